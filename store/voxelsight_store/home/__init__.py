"""Guards on the folder that holds an embedded service."""
