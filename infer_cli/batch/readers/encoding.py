"""Ask chardet which encoding a file is in."""

import codecs
from functools import partial
from itertools import islice
from pathlib import Path

# What Windows and Excel save in. Every further candidate makes short files likelier to be misread.
_CANDIDATES = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("cp932", "cp949", "gb18030", "big5hkscs"),
)
_BLOCK_BYTES, _SAMPLE_BYTES = 4096, 16_384


def encoding_of(path: Path) -> str:
    """Plain ASCII says nothing, so chardet gets the first blocks that hold anything else."""
    import chardet

    with path.open("rb") as stream:
        blocks = iter(partial(stream.read, _BLOCK_BYTES), b"")
        telling = (block for block in blocks if b"\0" in block or not block.isascii())
        sample = b"".join(islice(telling, _SAMPLE_BYTES // _BLOCK_BYTES + 1))
    found = chardet.detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=_CANDIDATES)
    return codecs.lookup(found["encoding"] or "utf-8").name  # it names none for binary data
