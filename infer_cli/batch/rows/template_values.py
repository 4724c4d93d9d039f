"""Make a file's values work in a template: typed numbers and booleans, and optional keys.

Numbers still print as written. A key that a record lacks is empty, and is never the Python method
of that name.
"""

import json
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from functools import cached_property
from typing import Any

import jinja2
from jinja2 import Undefined, nodes
from jinja2.sandbox import SandboxedEnvironment
from jinja2.visitor import NodeTransformer

from infer_cli.batch.rows import json_values
from infer_cli.batch.rows.record import Cell

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_NUMBER_FORMAT = re.compile(r".*[,_%bdeEfFgGnoxX]")
_FILTER = "_key"
_NOTHING = re.compile(r'[\s\u200b-\u200d\u2060\ufeff]*|""')


def meaning(value: object) -> Any:
    """Return the Python value that a cell stands for."""
    if isinstance(value, Scalar):
        return value.value
    return None if isinstance(value, Cell) and value.typed is None else value


def _arithmetic(apply: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """Make an operator's method and its reflection. `+` and `%` still work on text."""

    def forward(self: "Scalar", other: object) -> Any:
        if apply is operator.add and isinstance(meaning(other), str):
            return str(self) + str(other)
        return apply(self.value, meaning(other))

    def reflected(self: "Scalar", other: object) -> Any:
        if apply in (operator.add, operator.mod) and isinstance(other, str):
            return NotImplemented
        return apply(other, self.value)

    return forward, reflected


def _ordering(apply: Callable[[Any, Any], Any]) -> Any:
    def compare(self: "Scalar", other: object) -> Any:
        if type(other) is str and _NUMBER.fullmatch(other):
            other = float(other) if "." in other else int(other)
        return apply(self.value, meaning(other))

    return compare


class Scalar(json_values.Literal):
    """A number or boolean that also acts as its text, as in `id[:3]` or `truncate`."""

    @cached_property
    def value(self) -> Any:
        return json_values.to_python(self)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str) and not isinstance(other, Scalar):
            return str(self) == other
        return bool(self.value == meaning(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(str(self))

    def __bool__(self) -> bool:
        return bool(self.value)

    def __repr__(self) -> str:
        return self.written

    def __format__(self, spec: str) -> str:
        return format(self.value if _NUMBER_FORMAT.fullmatch(spec) else str(self), spec)

    def __int__(self) -> int:
        return int(self.value)

    def __index__(self) -> int:
        return operator.index(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.value, digits)

    def __abs__(self) -> Any:
        return abs(self.value)

    def __neg__(self) -> Any:
        return -self.value

    def lower(self) -> str:
        """Keep the value, since Jinja sorts by what this returns."""
        return _scalar(str(self).lower(), self.written, self.value)

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __pow__, __rpow__ = _arithmetic(operator.pow)
    __lt__, __le__ = _ordering(operator.lt), _ordering(operator.le)
    __gt__, __ge__ = _ordering(operator.gt), _ordering(operator.ge)


def _scalar(text: str, written: str, value: object) -> Scalar:
    made = Scalar(text)
    made.written, made.value = written, value
    return made


def with_meaning(value: object) -> object:
    """Convert a value of a JSON file or a workbook for a template."""
    if isinstance(value, json_values.Literal):
        made = Scalar(value)
        made.written = value.written
        return made
    if isinstance(value, Cell) and isinstance(value.typed, int | float | Decimal):
        return _scalar(value, str(json_values.from_python(value.typed)), value.typed)
    if isinstance(value, json_values.Object):
        return json_values.Object((key, with_meaning(item)) for key, item in value.items())
    if isinstance(value, json_values.Array):
        return json_values.Array(map(with_meaning, value))
    return value


def as_json(value: object, indent: int | str | None = None, **_: object) -> str:
    """Write JSON as `json.dumps` does with sorted keys, but each number as it was written."""
    if isinstance(value, Undefined):
        return str(value) or "null"  # a strict one raises
    if isinstance(value, Mapping):
        keys = ((json.dumps(str(json_values.from_python(key))), key) for key in sorted(value))
        ends, items = "{}", [f"{name}: {as_json(value[key], indent)}" for name, key in keys]
    elif isinstance(value, list | tuple):
        ends, items = "[]", [as_json(item, indent) for item in value]
    elif isinstance(shown := json_values.from_python(value), json_values.Literal):
        return shown.written
    else:
        return json.dumps(shown) if isinstance(shown, str) else as_json(shown, indent)
    if indent is None or not items:
        return ends[0] + ", ".join(items) + ends[1]
    step = " " * indent if isinstance(indent, int) else indent
    return ends[0] + ("\n" + ",\n".join(items)).replace("\n", f"\n{step}") + "\n" + ends[1]


def is_row(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Name) and node.name == "row"


def is_blank(text: str) -> bool:
    """Say whether a text is empty. Two quotes count, which is how `tojson` prints one."""
    return bool(_NOTHING.fullmatch(text))


def is_empty(value: object) -> bool:
    """Say whether a value is blank or missing. pandas gives NaN or NA for a missing text."""
    if value is None or json_values.is_na(value):
        return True
    return is_blank(text := str(value)) or (text in ("NaN", "nan") and type(value) is not str)


class Sandbox(SandboxedEnvironment):
    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, Mapping) and isinstance(argument, json_values.Literal):
            text = str(argument)
            argument = text if text in obj else json_values.to_python(argument)
        found = super().getitem(obj, argument)
        if isinstance(found, jinja2.Undefined) or callable(found):
            return self.undefined(f"{str(obj)[:40]!r} has no {argument!r}")
        return found


class _Absent(jinja2.ChainableUndefined):
    """A missing key. It reports being used as a value, except by `default` and `is defined`."""

    def __init__(self, used: Callable[[], None]) -> None:
        super().__init__("a key that it needs is missing")
        self._used = used

    def __str__(self) -> str:
        self._used()
        return ""

    def __len__(self) -> int:
        return len(str(self))

    def __bool__(self) -> bool:
        return bool(str(self))

    def __iter__(self) -> Iterator[Any]:
        return iter(str(self))

    def __eq__(self, other: object) -> bool:
        return str(self) == other

    def __hash__(self) -> int:
        return hash(str(self))

    def __repr__(self) -> str:
        return repr(str(self))


class Keys(NodeTransformer):
    """A rewriter of a template's lookups. It tracks them, so that a misspelt key is noticed."""

    def __init__(self) -> None:
        self._paths: dict[int, str] = {}
        self._found: set[str] = set()
        self._missed: set[str] = set()

    @property
    def never_found(self) -> list[str]:
        return sorted(self._missed - self._found)

    def install(self, environment: Sandbox) -> None:
        def look_up(holder: object, key: str | int, path: str) -> object:
            if isinstance(holder, _Absent):
                return holder
            found = environment.getitem(holder, key)
            if not isinstance(found, jinja2.Undefined):
                self._found.add(path)
            elif isinstance(holder, list if isinstance(key, int) else Mapping) or _is_void(holder):
                return _Absent(lambda: self._missed.add(path))
            return found

        environment.filters[_FILTER] = look_up

    def _lookup(self, holder: nodes.Expr, key: str | int) -> nodes.Expr:
        if is_row(holder := self.visit(holder)):
            return nodes.Getitem(holder, nodes.Const(key), "load", lineno=holder.lineno)
        path = holder.name if isinstance(holder, nodes.Name) else self._paths.get(id(holder), "…")
        path += f".{key}" if isinstance(key, str) else f"[{key}]"
        arguments = [nodes.Const(key), nodes.Const(path)]
        made = nodes.Filter(holder, _FILTER, arguments, [], None, None, lineno=holder.lineno)
        self._paths[id(made)] = path
        return made

    def visit_Getattr(self, node: nodes.Getattr) -> nodes.Node:
        return self._lookup(node.node, node.attr)

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        if isinstance(node.arg, nodes.Const) and isinstance(node.arg.value, str | int):
            return self._lookup(node.node, node.arg.value)
        return self.generic_visit(node)

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        """Leave a name that is called as a method."""
        if not isinstance(method := node.node, nodes.Getattr):
            return self.generic_visit(node)
        node.node = method.node
        self.generic_visit(node)
        method.node, node.node = node.node, method
        return node

    def visit_Name(self, node: nodes.Name) -> nodes.Node:
        """Look `self` up as a column. Jinja would give the template itself."""
        if (node.name, node.ctx) != ("self", "load"):
            return node
        return self._lookup(nodes.Name("row", "load", lineno=node.lineno), node.name)


def _is_void(holder: object) -> bool:
    return not holder if isinstance(holder, list | Mapping) else is_empty(holder)
