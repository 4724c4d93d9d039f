"""Give the text of HTML, from a mail or a page, as a browser shows it."""

import re
from typing import Any, NamedTuple
from urllib.parse import unquote

from infer_cli.batch.media.word_lists import spelt
from infer_cli.batch.rows.record import Unreadable

# Mail goes on after these, as when a list adds its footer, and the parser would stop there.
_ENDS = re.compile(r"</(body|html)\s*>", re.I)
_UNSEEN = (
    "//title | //template[not(@shadowrootmode)] | //xml | //math//annotation"
    " | //*[@hidden and @hidden != 'until-found' and not(@role = 'tabpanel')]"
)
# inscriptis would run the words of these together.
_BLOCKS = "section center dl dt dd hr details summary form fieldset legend textarea option button"
_WIDEST_SPAN = 50
_NUMBERINGS = {"a": "lowerLetter", "A": "upperLetter", "i": "lowerRoman", "I": "upperRoman"}
_FORMULAS = {
    "mfrac": ("(", ")/(", ")"),
    "msup": ("", "^(", ")"),
    "msub": ("", "_(", ")"),
    "msubsup": ("", "_(", ")^(", ")"),
    "mroot": ("(", ")^(1/", ")"),
}
_SIDE_BY_SIDE = (
    "//svg//text | //mtd | //*[contains(@style, 'table-cell')]"
    " | //*[contains(@style, 'flex') or contains(@style, 'grid')]/*"
)


class Html(NamedTuple):
    text: str
    images: dict[str, int | None]
    """The Content-ID of each image that it shows, with the width that it gives the image."""


def _span(cell: Any, name: str) -> int:
    given = re.fullmatch(r"\s*([1-9][0-9]{0,3})\s*", cell.get(name, ""))
    return min(int(given[1]), _WIDEST_SPAN) if given else 1


def _fill_spans(table: Any) -> None:
    """Put an empty cell wherever another reaches, so that later ones stay under their headings."""
    taken: dict[int, int] = {}  # for each column, the first row in which it is free
    for number, row in enumerate(table.xpath("tr | thead/tr | tbody/tr | tfoot/tr")):
        column = 0
        for cell in row.xpath("td | th"):
            while column < _WIDEST_SPAN and taken.get(column, 0) > number:
                cell.addprevious(row.makeelement("td"))
                column += 1
            reach = range(column, column + _span(cell, "colspan"))
            taken |= dict.fromkeys(reach, number + _span(cell, "rowspan"))
            column += 1


def _number(items: Any) -> None:
    """Write out the numbers of a list that counts down, or in letters."""
    own, step = items.xpath("li"), 1 if items.get("reversed") is None else -1
    given, number = items.get("start", ""), 1 if step > 0 else len(own)
    for item in own:
        given = item.get("value", given)
        number, given = int(given) if re.fullmatch("-?[0-9]{1,9}", given) else number, ""
        shown = spelt(number, _NUMBERINGS.get(items.get("type"), ""))
        item.tag, item.text, number = "div", f"{shown}. {item.text or ''}", number + step


def _spell_out_formulas(tree: Any) -> None:
    for formula in tree.iter(*_FORMULAS):
        formula.text, *after = _FORMULAS[formula.tag]
        for term, words in zip(formula, after, strict=False):
            term.tail = words
    for root in tree.iter("msqrt"):
        root.text, root.tail = f"\u221a({root.text or ''}", f"){root.tail or ''}"


def _spell_out(tree: Any) -> None:
    """Put in the text what inscriptis does not draw, where that would change the meaning."""
    for table in tree.xpath("//table[.//@colspan or .//@rowspan]"):
        _fill_spans(table)
    for raised in tree.xpath("//sup[not(*)]"):
        if (raised.text or "").isdigit():
            raised.text = f"^{raised.text}"
    for struck in tree.xpath("//s | //del | //strike | //*[contains(@style, 'line-through')]"):
        if struck.text_content().strip() and not struck.xpath(".//td"):
            struck.text = f"[Struck out: {struck.text or ''}"
            struck.append(end := struck.makeelement("span"))
            end.text = "]"
    _spell_out_formulas(tree)
    for element in tree.xpath(_SIDE_BY_SIDE):
        element.tail = f" {element.tail or ''}"
    for items in tree.xpath("//ol[@type or @reversed]"):
        _number(items)
    for frame in tree.xpath("//iframe[@srcdoc]"):
        frame.tag, frame.text = "pre", html_text(frame.get("srcdoc")).text
    for shadow in tree.xpath("//template"):
        shadow.tag = "div"
    for item in tree.xpath("//ol[@start]/li[1][not(@value)]"):
        item.set("value", item.getparent().get("start")[:9])
    for option in tree.xpath("//select[.//option[@selected]]//option[not(@selected)]"):
        option.drop_tree()
    for field in tree.xpath("//input"):
        if (kind := field.get("type", "").lower()) in ("checkbox", "radio"):
            field.text = "[ ] " if field.get("checked") is None else "[x] "
        elif kind not in ("hidden", "password"):
            field.text = f" {field.get('value', '')} "


def html_text(html: str) -> Html:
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
    _spell_out(tree)
    images = {}
    for image in tree.xpath("//img[starts-with(@src, 'cid:')]"):
        width = re.fullmatch(r"([0-9]{1,5})(px)?", image.get("width", ""))
        images[unquote(image.get("src")[4:])] = int(width[1]) if width else None
    css = CSS_PROFILES["strict"]
    try:
        config = ParserConfig(css=css | dict.fromkeys(_BLOCKS.split(), css["div"]))
        text = Inscriptis(tree, config).get_text()
    except RecursionError:
        raise Unreadable("its HTML is nested too deep") from None
    lines = "\n".join(line.rstrip() for line in text.split("\n"))
    lines = re.sub(" {80,}", " " * 80, lines)  # a table that sets paragraphs side by side
    return Html(re.sub(r"\n{3,}", "\n\n", lines).strip("\n"), images)
