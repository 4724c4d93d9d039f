"""Find the damage that PDFium reads past, giving only the pages or the lines that are left."""

import re
import zlib
from collections.abc import Iterator

from infer_cli.batch.record import Unreadable

_LONGEST_DICTIONARY, _STEP = 8192, 16_384  # bytes


def _packed_pages(data: bytes) -> Iterator[bytes]:
    """A page's stream has no type, and is known by a dictionary that says nothing else."""
    for found in re.finditer(rb">>\s*stream\r?\n", data):
        head = data[max(found.start() - _LONGEST_DICTIONARY, 0) : found.start()]
        head = head.rpartition(b"obj")[2]
        names = set(re.findall(rb"/(\w+)", head))
        is_page = b"Form" in names or names == {b"Length", b"Filter", b"FlateDecode"}
        if is_page and re.search(rb"/Filter[\s\[]*/FlateDecode", head):
            yield data[found.end() : data.find(b"endstream", found.end())].rstrip(b"\r\n")


def check(data: bytes, is_encrypted: bool) -> None:
    if data.rfind(b" obj") > max(map(data.rfind, (b"%%EOF", b"startxref", b"trailer"))):
        raise Unreadable("the PDF is damaged: it is cut short")
    for packed in () if is_encrypted else _packed_pages(data):
        stream = zlib.decompressobj()
        try:
            for at in range(0, len(packed), _STEP):
                stream.decompress(packed[at : at + _STEP])
        except zlib.error:
            raise Unreadable("the PDF is damaged: part of a page cannot be unpacked") from None
