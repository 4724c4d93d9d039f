"""Look up the keys that a template spells out, as in `order.items[0].name`.

A key that a record lacks is empty, and is never the Python method of that name.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.sandbox import SandboxedEnvironment
from jinja2.visitor import NodeTransformer

from infer_cli.batch import verbatim
from infer_cli.batch.content import is_blank

_FILTER = "_key"


def is_row(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Name) and node.name == "row"


def is_empty(value: object) -> bool:
    """pandas gives NaN or NA for a missing text."""
    if value is None or verbatim.is_na(value):
        return True
    return is_blank(text := str(value)) or (text in ("NaN", "nan") and type(value) is not str)


class Sandbox(SandboxedEnvironment):
    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, Mapping) and isinstance(argument, verbatim.Literal):
            text = str(argument)
            argument = text if text in obj else verbatim.to_python(argument)
        found = super().getitem(obj, argument)
        if isinstance(found, jinja2.Undefined) or callable(found):
            return self.undefined(f"{str(obj)[:40]!r} has no {argument!r}")
        return found


class _Absent(jinja2.ChainableUndefined):
    """It reports being used as a value, which `default` and `is defined` do not do."""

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
    """Rewrites a template's lookups, and keeps track of them, so that a misspelt key is noticed."""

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
        """A name that is called is a method."""
        if not isinstance(method := node.node, nodes.Getattr):
            return self.generic_visit(node)
        node.node = method.node
        self.generic_visit(node)
        method.node, node.node = node.node, method
        return node

    def visit_Name(self, node: nodes.Name) -> nodes.Node:
        """Jinja would give the template itself for a column called `self`."""
        if (node.name, node.ctx) != ("self", "load"):
            return node
        return self._lookup(nodes.Name("row", "load", lineno=node.lineno), node.name)


def _is_void(holder: object) -> bool:
    return not holder if isinstance(holder, list | Mapping) else is_empty(holder)
