"""The template that turns a record into a prompt."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import jinja2
from jinja2 import meta, nodes
from jinja2.sandbox import SandboxedEnvironment

from infer_cli.batch import verbatim
from infer_cli.batch.content import is_blank
from infer_cli.batch.record import BLANK, MAX_ROW_CHARACTERS, Record
from infer_cli.errors import BadInput
from infer_cli.reporting import suggestion

_EXAMPLE = 'Name columns as in {{ text }} or {{ row["Customer name"] }}.'
_MAX_CHARACTERS = 2 * MAX_ROW_CHARACTERS
_IDENTIFIER = re.compile(r"(?i:(.*[\s_-])?(id|uuid|key)|file|index)|.*[a-z]I[dD]")
Index = dict[str, int | None]
"""Where each name's cell is. None is for a column that these records lack."""


def fold(name: str) -> str:
    """`Customer name`, ` customer_name ` and `CUSTOMER-NAME` are one column."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip()).casefold()


def positions(header: Sequence[str], name: str) -> list[int]:
    """The columns that `name` may mean. An exact match wins."""
    exact = [at for at, cell in enumerate(header) if cell == name]
    return exact or [at for at, cell in enumerate(header) if fold(cell) == fold(name)]


def means(name: str, column: str, header: Sequence[str]) -> bool:
    """Whether `name`, as the user wrote it, stands for this column."""
    return name == column or (name not in header and fold(name) == fold(column))


def _is_row(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Name) and node.name == "row"


def listed(header: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in header[:50])


def unknown_columns(lacking: Sequence[str], header: Sequence[str]) -> BadInput:
    return BadInput(
        f"--prompt uses {', '.join(map(repr, lacking))}, which the input does not have."
        f"{suggestion(lacking[0], header)}",
        f"Its columns are {listed(header)}.",
    )


def needs_prompt(lead: str, header: Sequence[str]) -> BadInput:
    likely = [name for name in header if fold(name) in ("text", "body", "message", "question")]
    columns = f" Its columns are {listed(header)}." if header else ""
    return BadInput(
        f"{lead} --prompt.{columns}",
        f"For example: --prompt 'Sum up: {{{{ {fold(likely[0]) if likely else 'row'} }}}}'",
    )


def _fix(source: str) -> str:
    if single := re.search(r"\{ *(\w+) *\}", source):
        return f"Double the braces: {{{{ {single[1]} }}}}."
    if re.fullmatch(r"\S+\.\w+", source):
        return f"--prompt takes the template itself. For a file, use --prompt-file {source}."
    return _EXAMPLE


class _Sandbox(SandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """`order.items` is the record's field, not the method of that name."""
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)


def _environment() -> _Sandbox:
    environment = _Sandbox(undefined=jinja2.StrictUndefined)
    environment.globals.clear()  # a column may be called `range`
    return environment


class _Cells(Mapping[str, object]):
    """What a template calls `row`."""

    def __init__(self, index: Index, record: Record) -> None:
        self._index, self._record = index, record

    def __getitem__(self, name: str) -> object:
        at = self._index[name]
        value = None if at is None else self._record.values[at]
        return BLANK if value is None else value  # no filter may turn it into the word "None"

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
    """A Python value prints as it would if it had been read from a JSON file."""
    if isinstance(value, bytes | bytearray):
        raise ValueError("it would print bytes; decode them to a str first")
    return value if isinstance(value, _Cells | jinja2.Undefined) else verbatim.from_python(value)


def _is_empty(value: object) -> bool:
    """pandas gives NaN for a missing text."""
    return is_blank(text := str(value)) or (text in ("NaN", "nan") and type(value) is not str)


class Rendered(NamedTuple):
    text: str
    inserted: list[str]
    """What each `{{ … }}` printed, as opposed to the template's own words."""
    is_blank: bool
    """Whether the record gave the template nothing to print but, at most, its id."""


class Prompt:
    def __init__(self, source: str) -> None:
        self._source, environment = source, _environment()
        self._inserted: list[object] = []
        environment.finalize = self._insert
        try:
            tree = environment.parse(source)
            self._variables = meta.find_undeclared_variables(tree)
            self._template = environment.from_string(source)
        except (jinja2.TemplateSyntaxError, RecursionError) as error:
            raise BadInput(f"--prompt is not a valid template: {error}.", _EXAMPLE) from None
        self.columns, self.is_fixed = self._variables - {"row"}, not self._variables
        for dotted in tree.find_all(nodes.Getattr):
            if _is_row(dotted.node) and not hasattr(_Cells, dotted.attr):
                self.columns.add(dotted.attr)
        for item in tree.find_all(nodes.Getitem):
            if _is_row(item.node) and isinstance(item.arg, nodes.Const):
                self.columns.add(str(item.arg.value))
        dotted_names = [node.attr for node in tree.find_all(nodes.Getattr) if _is_row(node.node)]
        by_name = sum(not hasattr(_Cells, name) for name in dotted_names)
        items = tree.find_all(nodes.Getitem)
        by_name += sum(_is_row(item.node) and isinstance(item.arg, nodes.Const) for item in items)
        self.prints_row = sum(map(_is_row, tree.find_all(nodes.Name))) > by_name

    def check_varies(self) -> None:
        if self.is_fixed:
            fix = _fix(self._source)
            raise BadInput("--prompt uses no column, so every row would be the same.", fix)

    def uses(self, column: str, header: Sequence[str]) -> bool:
        """`column` need not be in the header."""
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
        environment = _environment()
        environment.finalize = lambda value: self._insert(_printed(value))
        environment.tests["none"] = lambda value: value is None or value is BLANK
        return environment.from_string(self._source)

    def _insert(self, value: object) -> object:
        self._inserted.append(value)
        return value

    def _inserted_nothing(self, row: _Cells) -> bool:
        values: list[object] = []
        for value in self._inserted:
            values += [row[name] for name in row] if value is row else [value]
        filled = [str(value) for value in values if not _is_empty(value)]
        if len(filled) == len(values):
            return False
        ids = {str(row[name]) for name in row if _IDENTIFIER.fullmatch(name)}
        return ids.issuperset(filled)

    def render(self, index: Index, record: Record) -> Rendered:
        """Raises ValueError with the reason. A record's text is never read as a template."""
        row = _Cells(index, record)
        values = {name: row if name == "row" else row[name] for name in self._variables}
        template = self._native_template if record.native else self._template
        self._inserted.clear()
        try:
            text = template.render(values)
        except Exception as error:  # a template can raise whatever Python can
            raise ValueError(f"--prompt fails here: {error}") from None
        if len(text) > _MAX_CHARACTERS:
            raise ValueError(f"its prompt is over the limit of {_MAX_CHARACTERS:,} characters")
        blank = is_blank(text) or self._inserted_nothing(row)
        return Rendered(text, list(map(str, self._inserted)), blank)
