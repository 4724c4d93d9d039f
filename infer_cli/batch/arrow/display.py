"""Text for the values of Arrow and Parquet that Python has no type for."""

import io
import struct
from typing import Any

import numpy as np

_PERIOD_UNITS = {"H": "h", "T": "min", "S": "s", "L": "ms", "U": "us", "N": "ns", "A": "Y"}
_WEEK_ENDS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_SHAPES = "POINT LINESTRING POLYGON MULTIPOINT MULTILINESTRING MULTIPOLYGON GEOMETRYCOLLECTION"
_NANOSECONDS = 10**9


def moment(count: int, unit: str) -> str:
    """Format a date or time in any year, counted from 1970. DuckDB's infinity is the top count."""
    if abs(count) == (2**31 if unit == "D" else 2**63) - 1:
        return "infinity" if count > 0 else "-infinity"
    whole, _, fraction = str(np.array(count).astype(f"datetime64[{unit}]")).partition(".")
    return whole.replace("T", " ") + (f".{fraction}" if fraction.strip("0") else "")


def clock(nanoseconds: int) -> str:
    """Format hours, minutes and seconds. The hours may pass 23."""
    seconds, fraction = divmod(abs(nanoseconds), _NANOSECONDS)
    text = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:09}"
    return ("-" if nanoseconds < 0 else "") + text.rstrip("0").removesuffix(".")


def interval(months: int, days: int, nanoseconds: int) -> str:
    """Format an interval as SQL does: 1 year 2 months 3 days 04:05:06."""
    years = int(months / 12)
    counts = {"year": years, "month": months - 12 * years, "day": days}
    parts = [f"{n} {unit}{'' if abs(n) == 1 else 's'}" for unit, n in counts.items() if n]
    return " ".join([*parts, clock(nanoseconds)] if nanoseconds or not parts else parts)


def period(ordinal: int, frequency: str) -> str:
    """Format a period as pandas does. pandas need not be installed."""
    unit, _, anchor = frequency.lstrip("0123456789").partition("-")
    unit = _PERIOD_UNITS.get(unit, unit)
    if unit == "Q":
        return f"{1970 + ordinal // 4}Q{ordinal % 4 + 1}"
    if unit == "W":
        start = 7 * ordinal - 10 + _WEEK_ENDS.index(anchor or "SUN")
        return f"{moment(start, 'D')}/{moment(start + 6, 'D')}"
    if unit == "B":
        weeks, day = divmod(ordinal + 3, 5)  # 1970 began on a Thursday
        return moment(7 * weeks + day - 3, "D")
    count, unit = {"h": (60 * ordinal, "m"), "min": (ordinal, "m")}.get(unit, (ordinal, unit))
    return str(np.array(count).astype(f"datetime64[{unit}]")).replace("T", " ")


def _shape(stream: io.BytesIO) -> tuple[str, str]:
    """Read one shape, and return its name and its coordinates in brackets."""
    order = "<" if stream.read(1) == b"\1" else ">"

    def read(layout: str) -> tuple[Any, ...]:
        return struct.unpack(order + layout, stream.read(struct.calcsize(order + layout)))

    def point() -> str:
        return " ".join(repr(n).removesuffix(".0") for n in read("d" * (2 + len(axes))))

    def several(part: Any) -> str:
        parts = [part() for _ in range(read("I")[0])]
        return f"({', '.join(parts)})" if parts else "EMPTY"

    extra, kind = divmod(read("I")[0], 1000)
    axes = ("", "Z", "M", "ZM")[extra]
    name = f"{dict(enumerate(_SHAPES.split(), 1))[kind]} {axes}".strip()
    if kind == 1:
        return name, "EMPTY" if set((text := point()).split()) == {"nan"} else f"({text})"
    parts = {2: point, 3: lambda: several(point), 7: lambda: " ".join(_shape(stream))}
    return name, several(parts.get(kind, lambda: _shape(stream)[1]))


def geometry(data: bytes) -> str | bytes:
    """Convert well-known binary to text, such as POINT (1 2). Other bytes stay as they are."""
    try:
        return " ".join(_shape(io.BytesIO(data)))
    except (struct.error, LookupError, RecursionError):
        return data
