"""Parse JSON that will be sent or written again, so refuse what could not be."""

import json
import math
from collections.abc import Mapping
from typing import Any

MAX_DEPTH = 64
TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a JSON number")
    return number


DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def check_depth(value: object) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nested = (item for item in level if isinstance(item, dict | list))
        level = [v for item in nested for v in (item.values() if isinstance(item, dict) else item)]
        if not level:
            return
    raise ValueError(TOO_DEEP)


def loads(text: str) -> Any:
    """Raises ValueError with the reason."""
    try:
        value = DECODER.decode(text)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, " if error.lineno > 1 else ""
        raise ValueError(f"{error.msg} ({where}column {error.colno})") from None
    check_depth(value)
    return value


def _as_dict(value: object) -> dict[Any, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    raise ValueError(f"it holds a value of type {type(value).__name__}")


def copy(value: object) -> Any:
    """Python data as JSON would carry it. Raises ValueError with the reason."""
    try:
        return loads(json.dumps(value, default=_as_dict))
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    except TypeError as error:  # a key that is not text
        raise ValueError(str(error)) from None
