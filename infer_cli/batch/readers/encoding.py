"""Ask chardet which encoding a text is in."""

import codecs
from functools import partial
from pathlib import Path

# What Windows and Excel save in. Every further candidate makes short files likelier to be misread.
_CANDIDATES = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("cp932", "cp949", "gb18030", "big5hkscs"),
)
_BLOCK, _SAMPLE_BYTES = 4096, 16_384


def encoding_of(data: bytes) -> str:
    """Python's name for it."""
    if not data:  # loading chardet takes a tenth of a second
        return "utf-8"
    import chardet

    found = chardet.detect(data, max_bytes=_SAMPLE_BYTES, include_encodings=_CANDIDATES)
    return codecs.lookup(found["encoding"] or "utf-8").name


def sample_of(path: Path) -> bytes:
    """The first blocks that are not plain ASCII, however far into the file they are."""
    sample = b""
    with path.open("rb") as stream:
        for block in iter(partial(stream.read, _BLOCK), b""):
            if b"\0" in block or not block.isascii():
                sample += block
                if len(sample) > _SAMPLE_BYTES:
                    break
    return sample
