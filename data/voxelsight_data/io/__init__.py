"""Reading labs' files: archives, arrays, tables and images."""
