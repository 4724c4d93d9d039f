"""Work out what Word puts before a paragraph, such as a clause's number. No file stores that."""

import re
from collections.abc import Iterator
from typing import Any

_ROMAN = dict(
    zip(
        (1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1),
        ("m", "cm", "d", "cd", "c", "xc", "l", "xl", "x", "ix", "v", "iv", "i"),
        strict=True,
    )
)
_DEEPEST_STYLE = 20


def name_of(element: Any) -> str:
    """Return a name without its namespace, which differs in Strict files."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def child(element: Any, name: str) -> Any:
    return None if element is None else element.find(f"{{*}}{name}")


def value_of(element: Any, name: str = "val") -> str:
    found = () if element is None else element.attrib.items()
    return next((str(value) for key, value in found if key.rpartition("}")[2] == name), "")


def _by(root: Any, name: str, key: str) -> dict[str, Any]:
    return {} if root is None else {value_of(x, key): x for x in root.iterfind(f"{{*}}{name}")}


def spelt(number: int, form: str) -> str:
    text = f"{number:02}" if form == "decimalZero" else str(number)
    if form.endswith("Letter") and 0 < number < 1000:
        text = chr(ord("a") + (number - 1) % 26) * ((number + 25) // 26)
    elif form.endswith("Roman") and 0 < number < 4000:
        text = ""
        for worth, letters in _ROMAN.items():
            text, number = text + letters * (number // worth), number % worth
    return text.upper() if form.startswith("upper") else text


class Lists:
    def __init__(self, styles: Any, numbering: Any) -> None:
        self._styles = _by(styles, "style", "styleId")
        self._lists = _by(numbering, "num", "numId")
        self._shapes = _by(numbering, "abstractNum", "abstractNumId")
        self._counts: dict[str, dict[int, int]] = {}
        """The latest number at each level. Lists of one shape count on from each other."""
        self._restarted: set[tuple[str, int]] = set()

    def _inherited(self, properties: Any) -> Iterator[Any]:
        """Yield a paragraph's own properties, and then those of its styles."""
        yield properties
        style = self._styles.get(value_of(child(properties, "pStyle")))
        for _ in range(_DEEPEST_STYLE):
            if style is None:
                return
            yield child(style, "pPr")
            style = self._styles.get(value_of(child(style, "basedOn")))

    def _shape_of(self, key: str) -> str:
        shape = value_of(child(self._lists.get(key), "abstractNumId"))
        style = self._styles.get(value_of(child(self._shapes.get(shape), "numStyleLink")))
        linked = self._lists.get(value_of(child(child(child(style, "pPr"), "numPr"), "numId")))
        return value_of(child(linked, "abstractNumId")) or shape

    def _number(self, key: str, depth: int) -> str:
        shape, changes = self._shape_of(key), _by(self._lists.get(key), "lvlOverride", "ilvl")
        levels = _by(self._shapes.get(shape), "lvl", "ilvl")
        levels |= {at: x for at, own in changes.items() if (x := child(own, "lvl")) is not None}

        def setting(at: int, name: str) -> str:
            return value_of(child(levels.get(str(at)), name))

        counts = self._counts.setdefault(shape, {})
        for at in range(depth):
            counts.setdefault(at, int(setting(at, "start") or 0))
        counts[depth] = counts[depth] + 1 if depth in counts else int(setting(depth, "start") or 0)
        restart = value_of(child(changes.get(str(depth)), "startOverride"))
        if restart and (key, depth) not in self._restarted:
            self._restarted.add((key, depth))
            counts[depth] = int(restart)
        for at in [at for at in counts if at > depth and setting(at, "lvlRestart") != "0"]:
            del counts[at]
        if setting(depth, "numFmt") == "bullet":
            return "-"
        is_legal = child(levels.get(str(depth)), "isLgl") is not None

        def shown(found: re.Match[str]) -> str:
            at = int(found[1]) - 1
            return spelt(counts.get(at, 1), "" if is_legal else setting(at, "numFmt"))

        return re.sub("%([1-9])", shown, setting(depth, "lvlText"))

    def lead(self, properties: Any) -> str:
        """Return a heading's # marks and a paragraph's number. Call it once for each, in order."""
        layers = list(self._inherited(properties))

        def first(*path: str) -> str:
            found = layers
            for name in path:
                found = [child(element, name) for element in found]
            return next(filter(None, map(value_of, found)), "")

        outline, key = int(first("outlineLvl") or 9), first("numPr", "numId")
        depth = min(int(first("numPr", "ilvl") or 0), 8)
        marks = "#" * min(outline + 1, 6) if outline < 9 else ""
        number = self._number(key, depth) if key in self._lists else ""
        return "".join(f"{word} " for word in (marks, number) if word)
