"""Take the text of a saved web page. Nothing that it links to is fetched, and no script is run."""

import codecs
import html
import re

from infer_cli.batch.media import process
from infer_cli.batch.media.markup import html_text
from infer_cli.batch.readers.message import decoded
from infer_cli.batch.rows.record import MAX_ROW_CHARACTERS, Unreadable

SUFFIXES = (".html", ".htm", ".xhtml")
START = re.compile(r"(?is)\ufeff?\s*(<\?xml[^>]*>\s*|<!--.*?-->\s*)*<(!doctype\s+html|html)[\s>]")
_CHARSET = re.compile(rb"""(?i)<(?:meta[^>]+charset|\?xml[^>]+encoding)\s*=\s*["']?([\w-]+)""")
_TITLE = re.compile(r"(?i)<title(?:\s[^<>]*)?>([^<]{1,1000})</title")
# XHTML may close these at once. As HTML, they would run to the end of the page.
_CLOSED_AT_ONCE = re.compile(r"(?i)<(script|style|title|textarea|iframe)\b[^<>]*/>")
_SECONDS_FOR_A_MEGABYTE = 5


def _label(data: bytes) -> str | None:
    """Return the encoding that a page names. As in a browser, a byte-order mark counts for more."""
    marks = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    found = None if data.startswith(marks) else _CHARSET.search(data[:4096])
    label = found[1].decode().lower() if found else ""
    return label if label and not label.startswith(("utf-16", "utf-32")) else None


def read(data: bytes, encoding: str | None) -> str:
    process.allow(_SECONDS_FOR_A_MEGABYTE * min(len(data) >> 20, 100))
    source = _CLOSED_AT_ONCE.sub("", decoded(data, encoding or _label(data)))
    text = html_text(source).text
    if not text.strip() and re.search("(?i)<(script|i?frame|embed|object)", source):
        raise Unreadable("the page has no text of its own; scripts and frames are not loaded")
    if len(text) > MAX_ROW_CHARACTERS:
        raise Unreadable(f"its text is over the limit of {MAX_ROW_CHARACTERS:,} characters")
    found = _TITLE.search(re.split("(?i)<(?:body|svg)", source, maxsplit=1)[0])
    title = " ".join(html.unescape(found[1]).split()) if found else ""
    return text if text.lstrip().startswith(title) else f"{title}\n\n{text}"
