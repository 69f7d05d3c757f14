"""Text files as editors and spreadsheets save them."""

import io

import chardet

from pipeline.errors import InputError

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")  # With more, chardet misreads é.


def decode_text(data: bytes, name: str) -> str:
    """Lines end in a line feed. The Ctrl-Z that some Windows programs end a file with is dropped."""
    encoding = chardet.detect(data.rstrip(b"\x1a"), include_encodings=ENCODINGS, max_bytes=len(data) + 1)["encoding"]
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding or "undefined").read().rstrip("\x1a")
    except UnicodeError:
        raise InputError(f"{name} is not a text file. Save it as UTF-8.") from None
