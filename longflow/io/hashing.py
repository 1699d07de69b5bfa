"""Content digests for resume records."""

import hashlib


def compute_short_digest(content: bytes) -> str:
    """Return the first 12 hexadecimal digits of the SHA-256 digest of `content`."""
    return hashlib.sha256(content).hexdigest()[:12]
