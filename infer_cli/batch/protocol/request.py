"""A request, and the row that holds it together with the input's own values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from infer_cli.batch.rows.record import Picture
from infer_cli.http.client import Lane
from infer_cli.http.replies import CHAT, EMBEDDINGS, Json

META_FIELD = "infer_cli"
"""A field of a request's body that is never sent. It says how the rest is to be sent."""


def meta_of(body: Json) -> Json:
    return found if isinstance(found := body.get(META_FIELD), dict) else {}


def labels_of(body: Json) -> list[str]:
    return list(meta_of(body).get("labels", ()))


def failure_of(body: Json) -> str | None:
    """Return the reason why the row is never sent, if there is one."""
    return meta_of(body).get("unreadable")


def is_one_text(body: Json) -> bool:
    """Say whether --embed made it, so that it may share a request with others."""
    return "embed" in meta_of(body)


def token_limit(body: Json) -> int:
    """Return the most tokens that a request allows its reply, or 0 if it sets no limit."""
    most = body.get("max_completion_tokens") or body.get("max_tokens")
    return max(int(most), 0) if isinstance(most, int | float) else 0


def texts_in(given: object) -> list[object]:
    """List the texts in a `prompt` or an `input`. A list of token ids is one text."""
    return given if isinstance(given, list) and given and not isinstance(given[0], int) else [given]


def function_name(tool: object) -> object:
    """Return the name in one of a request's `tools`, or in its `tool_choice`."""
    function = tool.get("function") if isinstance(tool, dict) else None
    return function.get("name") if isinstance(function, dict) else None


def schema_of(body: Json) -> Json | None:
    """Return the schema that a request asks for. Plain JSON mode asks for any object."""
    if not isinstance(asked := body.get("response_format"), dict) or asked.get("type") == "text":
        return None
    inner = asked.get("json_schema")
    found = (inner if isinstance(inner, dict) else asked).get("schema")
    return found if isinstance(found, dict) else {"type": "object"}


class Request(NamedTuple):
    """One row's request. Journals file each answer under the JSON of these three fields."""

    custom_id: str | None
    """The user's own id. A table's rows have none."""
    route: str
    body: Json


def chat_request(custom_id: str | None, text: str, pictures: Sequence[Picture] = ()) -> Request:
    """Build a chat request. Text alone is a string, which every server takes and journals hold."""
    if not pictures:
        return Request(custom_id, CHAT, {"messages": [{"role": "user", "content": text}]})
    parts = [{"type": "image_url", "image_url": {"url": picture.url}} for picture in pictures]
    message = {"role": "user", "content": [{"type": "text", "text": text}, *parts]}
    pixels = sum(picture.pixels for picture in pictures)
    return Request(custom_id, CHAT, {"messages": [message], META_FIELD: {"pixels": pixels}})


def embedding_request(custom_id: str | None, text: str) -> Request:
    return Request(custom_id, EMBEDDINGS, {"input": text, META_FIELD: {"embed": True}})


def with_meta(body: Json, **fields: object) -> Json:
    return body | {META_FIELD: meta_of(body) | fields}


class Task(NamedTuple):
    """A row that is to be sent."""

    number: int
    request: Request
    lane: Lane | None = None


class Row(NamedTuple):
    request: Request
    cells: list[str]
    """The input's values as text, in the order of the output's columns."""
    numbers: Sequence[tuple[int, float, str]] = ()
    """The column, value and format of each cell that a workbook stores as a number."""
    values: list[object] | None = None
    """The same values with their types, or None if they are all text."""

    def stored(self) -> list[Any]:
        """Return the form that a job's shards hold. It is a stored format, without `values`."""
        return [*self.request, self.cells, self.numbers]
