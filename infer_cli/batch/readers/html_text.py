"""The text that a reader of an HTML message would see."""

import re
from html.parser import HTMLParser

_UNSEEN = {"script", "style", "title", "template", "xml"}
_PARAGRAPHS = {"p", "blockquote", "pre", "table", "ul", "ol", "hr", *(f"h{n}" for n in range(1, 7))}
_LINES = {"div", "tr", "li", "dt", "dd", "section", "article", "header", "footer"}
_MARKUP = re.compile(
    r"<!--.*?(?:-->|\Z)|<[!?][^<>]*+>"
    r"""|<(?P<tag>/?[a-zA-Z][\w:-]*+)(?:=\s*+"[^"<]*+"|=\s*+'[^'<]*+'|[^<>])*+>|(?P<stray><)""",
    re.S,
)


def _bare(found: re.Match[str]) -> str:
    return f"<{found['tag']}>" if found["tag"] else "&lt;" if found["stray"] else ""


class _TextExtractor(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._unseen: str | None = None
        self._verbatim, self._breaks = False, 0

    def _edge(self, tag: str) -> None:
        self._breaks = max(self._breaks, 2 if tag in _PARAGRAPHS else int(tag in _LINES))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._edge(tag)
        if tag in _UNSEEN:
            self._unseen = self._unseen or tag
        elif tag == "body":
            self._unseen = None
        elif tag == "br":
            self._breaks += 1
        elif tag in ("td", "th"):
            self.handle_data(" ")
        self._verbatim |= tag == "pre"

    def handle_endtag(self, tag: str) -> None:
        self._edge(tag)
        if tag == self._unseen:
            self._unseen = None
        self._verbatim &= tag != "pre"

    def handle_data(self, data: str) -> None:
        if not self._verbatim:
            data = re.sub(r"\s+", " ", data)
            if self._breaks or (self.pieces and self.pieces[-1].endswith(" ")):
                data = data.lstrip()
        if data and not self._unseen:
            self.pieces.append("\n" * min(self._breaks, 2) + data)
            self._breaks = 0


def readable(html: str) -> str:
    reader = _TextExtractor()
    # The parser takes minutes over tags that never close, so it gets only their names.
    reader.feed(_MARKUP.sub(_bare, html))
    reader.close()
    return "\n".join(line.rstrip() for line in "".join(reader.pieces).strip().split("\n"))
