"""Taking a session's offset and gain out of its responses, and leaving what its images share."""
