"""Ask chardet which encoding some bytes are in. Every reader of text comes here."""

import codecs
import io
import re
from functools import partial
from pathlib import Path

# What Windows, Excel and older Unix save in. Mac Roman and DOS would win over a lone £ or €.
_CANDIDATES = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("cp932", "cp949", "gb18030", "big5hkscs", "koi8-r", "euc_jp", "iso8859-2"),
)
_LINE_BYTES, _SAMPLE_BYTES = 512, 16_384
_CELL_END = re.compile(rb'[,;\t\r\n"]')  # none is part of a character in any candidate
# chardet takes no prior, and reads a lone "è" as Cyrillic. A few English words make it lean
# towards Windows-1252 where the evidence is that thin. Many more would outweigh a Czech sentence.
_PRIOR = b"Please tell me when the order w"


def _sample(source: Path | bytes) -> bytes:
    """chardet weighs only its first 16 KiB, so it gets the lines that are not plain ASCII."""
    sample = b""
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as stream:
        for line in iter(partial(stream.readline, _LINE_BYTES), b""):
            if b"\0" in line or not line.isascii():
                sample += line
                if len(sample) > _SAMPLE_BYTES:
                    break
    if not sample or b"\0" in sample:
        return sample
    # A name that every row repeats is no more evidence than it is once.
    cells = list(dict.fromkeys(cell for cell in _CELL_END.split(sample) if not cell.isascii()))
    # One stray byte would make chardet garble a whole UTF-8 file. Reading then names its line.
    sound = [cell for cell in cells if cell.decode(errors="ignore").encode() == cell]
    first, *rest = sound if 2 * len(sound) >= len(cells) else cells
    return b"\n".join([first, _PRIOR, *rest])  # the last may end inside a character


def encoding_of(source: Path | bytes) -> str:
    """Return the name of a Python codec. It is UTF-8 for ASCII and for what is not text."""
    import chardet

    found = chardet.detect(_sample(source), max_bytes=_SAMPLE_BYTES, include_encodings=_CANDIDATES)
    return codecs.lookup(found["encoding"] or "utf-8").name
