"""The SQL tables, and connecting to them."""
