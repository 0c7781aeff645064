"""The Python client, and its transfers to and from a server."""
