"""The digests that name streams, weights and files by their content."""

import hashlib
import json
from pathlib import Path
from typing import Any


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(value: Any) -> str:
    """A short digest of JSON data. Stream ids are made of these, so the encoding must never change."""
    return sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())[:16]


def file_name(data: bytes, suffix: str) -> str:
    return sha256(data)[:16] + suffix
