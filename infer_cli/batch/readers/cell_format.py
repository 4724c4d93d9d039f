"""Show a workbook's value as Excel does in English, but with every digit that it would round away.

openpyxl reads formats and applies none.
"""

import re
from datetime import datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache

_TOKEN = re.compile(
    r'"[^"]*"|[\\_*].|\[[^\]]*\]|general|am/pm|a/p|y+|m+|d+|h+|s+|e[+-]|.', re.I | re.S
)
_DIGITS = ("0", "#", "?")
_EXACT = Context(prec=400, rounding=ROUND_HALF_UP)
# These stand for "the reader's own short date". ISO 8601 is right for every reader.
_LOCAL = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd hh:mm"}


@lru_cache(256)
def _sections(number_format: str) -> list[list[str]]:
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(_LOCAL.get(number_format, number_format)):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return sections


def _literal(token: str) -> str:
    if token.startswith("[$"):
        return token[2:-1].partition("-")[0]
    if token[0] in '"\\':
        return token[1:].removesuffix('"') if token[0] == '"' else token[1:]
    return "" if token[0] in "[_*" else token


def general(value: float) -> str:
    """Format a number with every digit but the noise of binary arithmetic, as in 0.1 + 0.2."""
    if isinstance(value, int):
        return str(value)
    kept = Decimal(f"{value:.15g}")
    if len(kept.normalize().as_tuple().digits) > 12 or abs(value) >= 1e15:
        kept = Decimal(repr(value)).normalize()
    return f"{kept:f}" if abs(kept.adjusted()) < 21 else f"{kept:E}"


def _fill(tokens: list[str], digits: str) -> str:
    """Put digits in their places from the right. The first place takes all that remain."""
    first = next((at for at, token in enumerate(tokens) if token in _DIGITS), -1)
    shown = []
    for at, token in reversed(list(enumerate(tokens))):
        if token in _DIGITS:
            keep = 0 if at == first else -1
            shown.append(digits[keep:] or ("0" if token == "0" else ""))
            digits = digits[:keep]
        elif token != ",":
            shown.append(_literal(token))
    return "".join(reversed(shown)) + digits


def _decimal(value: Decimal, tokens: list[str]) -> str:
    point = tokens.index(".") if "." in tokens else len(tokens)
    whole, rest = tokens[:point], tokens[point + 1 :]
    pattern = "".join(token if token in (*_DIGITS, ",") else " " for token in tokens)
    thousands = len(re.findall(r",(?=,*(?: |$))", re.sub(r"(?<![0#?,]),+", "", pattern)))
    value = value.scaleb(2 * tokens.count("%") - 3 * thousands, _EXACT)
    units, _, decimals = f"{value:f}".partition(".")
    decimals, pointed = decimals.rstrip("0"), "." in tokens
    places = [at for at, token in enumerate(rest) if token in _DIGITS]
    if (more := len(decimals) - len(places)) > 0:
        if not pointed:
            end = max(at for at, token in enumerate(whole) if token in _DIGITS) + 1
            whole, rest, pointed = whole[:end], whole[end:], True
        end = places[-1] + 1 if places else 0
        rest = [*rest[:end], *"0" * more, *rest[end:]]
    units = units.lstrip("0")
    if units and re.search(r"[0#?],[0#?]", pattern):
        units = f"{int(units):,}"
    left = iter(decimals)
    after = (
        next(left, "0" if t == "0" else "") if t in _DIGITS else _literal(t)
        for t in rest
        if t != ","
    )
    return _fill(whole, units) + ("." if pointed else "") + "".join(after)


def number(value: float, number_format: str) -> str:
    sections = _sections(number_format)
    chosen = 1 if value < 0 and sections[1:] else 2 if value == 0 and sections[2:] else 0
    tokens, sign = sections[chosen], "-" if value < 0 and not chosen else ""
    if chosen == 1 and "[" in "".join(tokens):
        looks = {"".join(map(_literal, section)).strip() for section in sections[:2]}
        sign = "-" if len(looks) == 1 else ""  # only its colour showed it
    if any(re.match(r"\[[<>=]", token) for token in sections[0]):  # it has conditions
        tokens = next((section for section in sections if _holds(section, value)), [])
        sign = "-" if value < 0 else ""
    # A hidden value or a fraction is given in full.
    if not tokens or "@" in tokens or ("/" in tokens and "?" in tokens):
        return general(value)
    if not any(token in _DIGITS for token in tokens):
        words = (general(abs(value)) if t.lower() == "general" else _literal(t) for t in tokens)
        return sign + "".join(words).strip()
    size = Decimal(general(abs(value)))
    if marks := [at for at, token in enumerate(tokens) if token.lower() in ("e+", "e-")]:
        places = sum(token in _DIGITS for token in tokens[: marks[0]]) - 1
        places = max(places, len(size.normalize(_EXACT).as_tuple().digits) - 1)
        mantissa, _, power = f"{size:.{places}E}".partition("E")
        return f"{sign}{mantissa}E{int(power) if size else 0:+03}"
    return sign + _decimal(size, tokens).strip()


def _holds(section: list[str], value: float) -> bool:
    for token in section:
        if test := re.fullmatch(r"\[([<>=]+)(-?\d+\.?\d*)\]", token):
            bound = float(test[2])
            return ("<" if value < bound else ">" if value > bound else "=") in test[1]
    return True


def _full_format(when: datetime, elapsed: timedelta) -> str:
    clock = ":mm:ss.000" if when.microsecond else ":mm:ss"
    if elapsed.days < 366:  # Excel's first year is used only for times and durations
        return f"[h]{clock}"
    return f"yyyy-mm-dd hh{clock}" if when.time() != time() else "yyyy-mm-dd"


def _hides_part(when: datetime, elapsed: timedelta, tokens: list[str]) -> bool:
    shown = "".join(t[:2].lower() for t in tokens if re.fullmatch(r"(?i)\[?[ymdhs]+\]?|0", t))
    counts_up, is_date = "[" in shown, elapsed.days >= 366
    held = {
        "y": is_date and not counts_up,
        "d": (when.day > 1 if is_date else elapsed.days) and not counts_up,
        "h": when.hour and not counts_up,
        "m": when.minute and "[s" not in shown,
        "s": when.second,
        "0": when.microsecond,
    }
    return any(value and unit not in shown for unit, value in held.items())


def moment(when: datetime, elapsed: timedelta, number_format: str) -> str:
    """Format a date or time. `elapsed` is the same value as a duration, for [h]:mm and the like."""
    tokens = _sections(number_format)[0]
    letters = "".join(token for token in tokens if token.isalpha() and token.isascii())
    # These letters stand for an era, or a year of another calendar.
    if re.search("(?i)[geb]", letters) or _hides_part(when, elapsed, tokens):
        tokens = _sections(_full_format(when, elapsed))[0]
    lower = [token.lower() for token in tokens]
    step = 10 ** (6 - min(lower.count("0"), 3))
    half = timedelta(microseconds=step // 2)
    when, seconds = min(when, datetime.max - half) + half, (elapsed + half).total_seconds()  # noqa: DTZ901
    hour = (when.hour % 12 or 12) if {"am/pm", "a/p"} & set(lower) else when.hour
    units = [
        (at, t.strip("[")[0]) for at, t in enumerate(lower) if re.fullmatch(r"\[?[ymdhs]+\]?", t)
    ]
    fraction, shown = iter(f"{when.microsecond:06}"), []
    for at, token in enumerate(lower):
        before = next((unit for where, unit in reversed(units) if where < at), "")
        after = next((unit for where, unit in units if where > at), "")
        minutes = before == "h" or after == "s"
        parts = {
            "d": when.day,
            "h": hour,
            "s": when.second,
            "m": when.minute if minutes else when.month,
        }
        if re.fullmatch(r"\[(h+|m+|s+)\]", token):
            count = int(seconds // {"h": 3600, "m": 60, "s": 1}[token[1]])
            shown.append(f"{count:0{len(token) - 2}}")
        elif token[0] == "y":
            shown.append(f"{when:%Y}" if len(token) > 2 else f"{when:%y}")
        elif token[0] in "md" and len(token) > 2:
            name = f"{when:%B}" if token[0] == "m" else f"{when:%A}"
            shown.append(name[: {3: 3, 5: 1}.get(len(token))])
        elif token[0] in parts:
            shown.append(f"{parts[token[0]]:0{len(token)}}")
        elif token in ("am/pm", "a/p"):
            shown.append(tokens[at].split("/")[when.hour >= 12])
        else:
            shown.append(next(fraction, "0") if token == "0" else _literal(tokens[at]))
    return "".join(shown).strip()
