"""The text that a reader of an HTML message would see, as inscriptis lays it out."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from infer_cli.batch.record import Unreadable

# Mail goes on after these, as when a list adds its footer, and the parser would stop there.
_ENDS = re.compile(r"</(body|html)\s*>", re.I)
_UNSEEN = "//title | //template | //xml | //*[@hidden]"


class Html(NamedTuple):
    text: str
    images: dict[str, int | None]
    """The Content-ID of each image that it shows, with the width that it gives the image."""


def readable(html: str) -> Html:
    import lxml.html
    from inscriptis.css_profiles import CSS_PROFILES
    from inscriptis.html_engine import Inscriptis
    from inscriptis.model.config import ParserConfig

    parser = lxml.html.HTMLParser(encoding="utf-8", huge_tree=True)
    tree = lxml.html.document_fromstring(f"<html>{_ENDS.sub('', html)}".encode(), parser)
    if stopped := parser.error_log.filter_from_fatals():
        raise Unreadable(f"its HTML cannot be read to the end: {stopped[0].message.strip()}")
    for element in tree.xpath(_UNSEEN):
        if element is not tree:
            element.drop_tree()
    images = {}
    for image in tree.xpath("//img[starts-with(@src, 'cid:')]"):
        width = re.fullmatch(r"([0-9]{1,5})(px)?", image.get("width", ""))
        images[unquote(image.get("src")[4:])] = int(width[1]) if width else None
    try:
        text = Inscriptis(tree, ParserConfig(css=CSS_PROFILES["strict"])).get_text()
    except RecursionError:
        raise Unreadable("its HTML is nested too deep") from None
    lines = "\n".join(line.rstrip() for line in text.split("\n"))
    lines = re.sub(" {80,}", " " * 80, lines)  # a table that sets paragraphs side by side
    return Html(re.sub(r"\n{3,}", "\n\n", lines).strip("\n"), images)
