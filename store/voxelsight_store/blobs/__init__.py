"""Stored bytes: uploads, outputs and checkpoints, with their checksums."""
