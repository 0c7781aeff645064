"""Declarations that the client, the service and the science share."""
