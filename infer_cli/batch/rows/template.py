"""The template that turns a record into a prompt."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import jinja2
from jinja2 import meta, nodes

from infer_cli.batch.rows import json_values
from infer_cli.batch.rows.record import BLANK, MAX_ROW_CHARACTERS, Record
from infer_cli.batch.rows.template_values import (
    Keys,
    Sandbox,
    as_json,
    is_blank,
    is_empty,
    is_row,
    meaning,
    with_meaning,
)
from infer_cli.errors import BadInput, flag
from infer_cli.reporting import suggestion

_EXAMPLE = 'Name columns as in {{ text }} or {{ row["Customer name"] }}.'
_MAX_CHARACTERS = 2 * MAX_ROW_CHARACTERS
_IDENTIFIER = re.compile(r"(?i:(.*[\s_-])?(id|uuid|key)|file|index)|.*[a-z]I[dD]")
_KINDS = ("none", "boolean", "true", "false", "number", "integer", "float", "sameas")
Index = dict[str, int | None]
"""Where each name's cell is. None is for a column that these records lack."""


def fold(name: str) -> str:
    """Normalise a column's name: `Customer name` and `CUSTOMER-NAME` are one column."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip()).casefold()


def positions(header: Sequence[str], name: str) -> list[int]:
    """Find the columns that `name` may mean. An exact match wins."""
    exact = [at for at, cell in enumerate(header) if cell == name]
    return exact or [at for at, cell in enumerate(header) if fold(cell) == fold(name)]


def means(name: str, column: str, header: Sequence[str]) -> bool:
    """Say whether `name`, as the user wrote it, stands for this column."""
    return name == column or (name not in header and fold(name) == fold(column))


def numbered(header: Iterable[str]) -> list[tuple[str, int]]:
    """Number the columns, which may share a name."""
    seen = Counter[str]()
    return [seen.update([name]) or (name, seen[name]) for name in header]


def is_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(name))


def listed(header: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in header[:50])


def unknown_columns(option: str, lacking: Sequence[str], header: Sequence[str]) -> BadInput:
    return BadInput(
        f"{flag(option)} uses {', '.join(map(repr, lacking))}, which the input does not have."
        f"{suggestion(lacking[0], header)}",
        f"Its columns are {listed(header)}.",
    )


def needs_prompt(lead: str, header: Sequence[str]) -> BadInput:
    likely = [name for name in header if fold(name) in ("text", "body", "message", "question")]
    columns = f" Its columns are {listed(header)}." if header else ""
    example = f"Sum up: {{{{ {fold(likely[0]) if likely else 'row'} }}}}"
    return BadInput(f"{lead} {flag('prompt')}.{columns}", f"For example: {flag('prompt', example)}")


def _fix(option: str, source: str) -> str:
    if single := re.search(r"\{ *(\w+) *\}", source):
        return f"Double the braces: {{{{ {single[1]} }}}}."
    if re.fullmatch(r"\S+\.\w+", source) and option == "prompt":
        by_file = flag("prompt_file", source)
        return f"{flag(option)} takes the template itself. For a file, use {by_file}."
    return _EXAMPLE


def _by_meaning(test: Callable[..., bool]) -> Callable[..., bool]:
    return lambda value, *more: test(meaning(value), *more)


class _Cells(Mapping[str, object]):
    """What a template calls `row`."""

    def __init__(self, index: Index, record: Record) -> None:
        self._index, self._record = index, record

    def __getitem__(self, name: str) -> object:
        at = self._index[name]
        value = None if at is None else self._record.values[at]
        # No filter may turn it into the word "None".
        return BLANK if value is None else with_meaning(value)

    def __iter__(self) -> Iterator[str]:
        hidden = self._record.hidden
        return (name for at, name in enumerate(self._record.header) if at not in hidden)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __str__(self) -> str:
        show = _printed if self._record.native else str
        # By place, since two columns may have one name.
        cells = enumerate(zip(self._record.header, self._record.values, strict=True))
        return "\n".join(
            f"{name}: {show(BLANK if value is None else value)}"
            for at, (name, value) in cells
            if at not in self._record.hidden
        )


def _printed(value: object) -> object:
    """Make a Python value print as it would if it had been read from a JSON file."""
    if isinstance(value, bytes | bytearray):
        raise ValueError("it would print bytes; decode them to a str first")
    return value if isinstance(value, _Cells | jinja2.Undefined) else json_values.from_python(value)


def _without_repr(value: object) -> object:
    """Make what `map`, `values()` and `get()` return print as data, and not as its repr."""
    if isinstance(value, Iterator | MappingView) and isinstance(value, Iterable):
        return json_values.from_python(list(value))
    return "" if value is None else value


class _RowJson(str):
    """What `row|tojson` gives."""


class Rendered(NamedTuple):
    text: str
    inserted: list[str]
    """What each `{{ … }}` printed, as opposed to the template's own words."""
    is_blank: bool
    """Whether the record gave the template nothing to print but, at most, its id."""


class Prompt:
    def __init__(self, source: str, option: str) -> None:
        self._source, self._option, self.keys = source, option, Keys()
        self._inserted: list[object] = []
        environment = self._environment(self._insert)
        try:
            tree = self.keys.visit(environment.parse(source)).set_environment(environment)
            self._variables = meta.find_undeclared_variables(tree)
            items = tree.find_all(nodes.Getitem)
            by_name = [
                x.arg.value for x in items if is_row(x.node) and isinstance(x.arg, nodes.Const)
            ]
            self.prints_row = sum(map(is_row, tree.find_all(nodes.Name))) > len(by_name)
            self._template = environment.from_string(tree)
        except (jinja2.TemplateSyntaxError, RecursionError) as error:
            raise BadInput(f"{flag(option)} is not a valid template: {error}.", _EXAMPLE) from None
        self.columns = self._variables - {"row"} | set(map(str, by_name))
        self.is_fixed = not self._variables

    def _environment(self, insert: Callable[[object], object]) -> Sandbox:
        environment = Sandbox(undefined=jinja2.StrictUndefined)
        environment.finalize = lambda value: insert(_without_repr(value))
        environment.globals.clear()  # a column may be called `range`
        self.keys.install(environment)
        tests: dict[str, Any] = environment.tests
        tests |= {name: _by_meaning(tests[name]) for name in _KINDS}
        tests["string"] = lambda value: value is BLANK or isinstance(meaning(value), str)
        environment.policies["json.dumps_function"] = as_json
        to_json: Any = environment.filters["tojson"]

        @jinja2.pass_eval_context
        def json_of(context: nodes.EvalContext, value: object, indent: int | None = None) -> str:
            if isinstance(value, _Cells):
                cells = {name: None if cell is BLANK else cell for name, cell in value.items()}
                return _RowJson(to_json(context, cells, indent))
            return str(to_json(context, value, indent))

        environment.filters["tojson"] = json_of
        return environment

    def check_varies(self) -> None:
        if self.is_fixed:
            problem = f"{flag(self._option)} uses no column, so every row would be the same."
            raise BadInput(problem, _fix(self._option, self._source))

    def uses(self, column: str, header: Sequence[str]) -> bool:
        """Say whether the template prints this column, which need not be in the header."""
        return self.prints_row or any(means(name, column, header) for name in self.columns)

    def index(self, header: Sequence[str]) -> Index:
        index: Index = {name: at for at, name in enumerate(header)}
        for name in self.columns:
            found = positions(header, name)
            index[name] = found[0] if found else None
            if len(found) > 1:
                raise BadInput(f"Several columns are called {name!r}.", "Rename all but one.")
        return index

    @cached_property
    def _native_template(self) -> jinja2.Template:
        environment = self._environment(lambda value: self._insert(_printed(value)))
        tree = self.keys.visit(environment.parse(self._source))
        return environment.from_string(tree.set_environment(environment))

    def _insert(self, value: object) -> object:
        self._inserted.append(value)
        return value

    def _inserted_nothing(self, row: _Cells, needs_text: bool) -> bool:
        values: list[object] = []
        for value in self._inserted:
            is_whole = value is row or isinstance(value, _RowJson)
            values += [row[name] for name in row] if is_whole else [value]
        filled = [str(value) for value in values if not is_empty(value)]
        if len(filled) == len(values) and not needs_text:
            return False
        ids = {str(row[name]) for name in row if is_identifier(name)}
        return ids.issuperset(filled)

    def render(self, index: Index, record: Record, needs_text: bool = False) -> Rendered:
        """Fill the template in, or raise ValueError. A record's text is never read as a template.

        With `needs_text` it is blank if it prints only ids, even though none of them is empty.
        """
        row = _Cells(index, record)
        values = {name: row if name == "row" else row[name] for name in self._variables}
        template = self._native_template if record.native else self._template
        self._inserted.clear()
        try:
            text = template.render(values)
        except Exception as error:  # a template can raise whatever Python can
            raise ValueError(f"{flag(self._option)} fails here: {error}") from None
        if len(text) > _MAX_CHARACTERS:
            raise ValueError(f"its prompt is over the limit of {_MAX_CHARACTERS:,} characters")
        blank = is_blank(text) or self._inserted_nothing(row, needs_text)
        return Rendered(text, list(map(str, self._inserted)), blank)
