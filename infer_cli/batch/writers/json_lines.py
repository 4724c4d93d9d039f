"""Write JSON Lines: OpenAI Batch output, or for --embed each row with its vector."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from infer_cli.batch.protocol.reply import Result, with_reasoning_apart
from infer_cli.batch.rows import json_values
from infer_cli.batch.writers import columns
from infer_cli.batch.writers.base import OutputFormat, OutputLayout, Weave
from infer_cli.http.replies import Json
from infer_cli.reporting import Reporter

_IDS = re.compile(rb'\{"id": "batch_req_(\d+)"(, "custom_id": "row-\1")?')


def _line(result: Result, layout: OutputLayout) -> Json:
    """Make a line of Batch output. As at OpenAI, a refusal is a `response` and not an `error`."""
    number, row, outcome = result
    response = error = None
    if reply := outcome.reply:
        request_id = str(reply.body.get("id", ""))
        body = with_reasoning_apart(reply.body)
        response = {"status_code": reply.status, "request_id": request_id, "body": body}
    if outcome.code and (reply is None or reply.status == 200):
        error = {"code": outcome.code, "message": outcome.reason}
    return {
        "id": f"batch_req_{number}",
        "custom_id": row.request.custom_id or f"row-{number}",
        "response": response,
        "error": error,
        **dict(zip(["answered_by"], columns.answered_by(outcome, layout), strict=False)),
    }


def _with_vector(row: Json) -> str:
    """Write a row with its input's digits unchanged. Its vector goes the quick way."""
    *own, vector, error = row.items()
    start = str(json_values.from_python(dict(own)))
    return f"{start[:-1]}, {json.dumps(dict([vector, error]))[1:]}"


def _write(path: Path, results: Iterable[Result], layout: OutputLayout, _: Reporter) -> None:
    lines: Iterable[str]
    if layout.embedded:
        lines = map(_with_vector, columns.dicts(results, layout))
    elif layout.in_parts:
        lines = (json.dumps(_line(r, layout) | {"parts": columns.parts_of(r.row)}) for r in results)
    else:
        lines = map(json.dumps, (_line(result, layout) for result in results))
    with path.open("w", encoding="utf-8", errors="replace", newline="") as stream:
        stream.writelines(f"{line}\n" for line in lines)


def _lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as stream:
        yield from stream


def _merge(to: Path, old: list[Path], new: list[Path], weave: Weave, layout: OutputLayout) -> None:
    """Merge JSON Lines. A part of the input counts from 1, so made-up ids may be raised."""
    number, has_own_ids = 0, layout.header == ["custom_id"]
    with to.open("wb") as stream:
        for line in weave(_lines(old[0]), _lines(new[0])):
            start = 0
            if not layout.embedded and (found := _IDS.match(line)):
                number = max(number + 1, int(found[1]))
                ids = {"id": f"batch_req_{number}"}
                start = found.end(1) + 1
                if found[2] and not has_own_ids:
                    ids["custom_id"], start = f"row-{number}", found.end()
                stream.write(json.dumps(ids)[:-1].encode())
            stream.write(line[start:])


FORMAT = OutputFormat(
    ".jsonl",
    _write,
    _merge,
    count=lambda path: sum(1 for _ in _lines(path)),
    names=lambda path: json.loads(next(_lines(path))),
)
