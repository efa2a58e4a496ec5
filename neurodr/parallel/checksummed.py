"""Cache files with a SHA-256 checksum. A corrupt file counts as absent."""

import hashlib
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

_DIGEST_BYTES = 32


def write_checksummed(path: Path, content: bytes) -> None:
    """Write `content` and its checksum atomically; concurrent writers are safe."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{uuid4().hex}.partial")
    try:
        partial.write_bytes(content + hashlib.sha256(content).digest())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_checksummed(path: Path) -> bytes | None:
    """Return the content of `path`, or None if it is missing or fails its checksum."""
    with suppress(OSError):
        stored = path.read_bytes()
        content, digest = stored[:-_DIGEST_BYTES], stored[-_DIGEST_BYTES:]
        if hashlib.sha256(content).digest() == digest:
            return content
    return None
