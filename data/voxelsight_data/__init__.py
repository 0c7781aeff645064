"""Lab files in, one Dataset out."""
