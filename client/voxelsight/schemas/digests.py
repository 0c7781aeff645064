"""Checksums as they travel in HTTP headers."""

import base64


def repr_digest(sha256: bytes) -> str:
    """A checksum as the `Repr-Digest` header of RFC 9530 gives it."""
    return f"sha-256=:{base64.b64encode(sha256).decode()}:"
