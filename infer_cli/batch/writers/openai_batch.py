"""Write OpenAI Batch output, as JSON Lines."""

import json
from collections.abc import Iterable
from pathlib import Path

from infer_cli.batch.outcome import Result, with_reasoning_apart
from infer_cli.batch.writers.base import OutputFormat, OutputLayout
from infer_cli.http.client import Json
from infer_cli.reporting import Reporter


def _line(result: Result) -> Json:
    """As at OpenAI, a refusal by the server is a `response` and not an `error`."""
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
    }


def _write(path: Path, results: Iterable[Result], layout: OutputLayout, _: Reporter) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        stream.writelines(json.dumps(_line(result)) + "\n" for result in results)


FORMAT = OutputFormat(".jsonl", _write)
