"""Turn a server's response, streamed or not, into the reply that it would give unstreamed."""

import json
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from infer_cli.http.transport import NoReply, Response

Json = dict[str, Any]
CHAT, COMPLETIONS, EMBEDDINGS = "/v1/chat/completions", "/v1/completions", "/v1/embeddings"
_APPENDED = {"content", "reasoning_content", "reasoning", "refusal", "text", "arguments"}
_STAMPS = {"id", "index", "created", "model", "object"}


@dataclass(frozen=True)
class Reply:
    status: int
    body: Json
    retry_after: float | None = None

    @property
    def complaint(self) -> str:
        error = self.body.get("error", self.body)
        message = error.get("message", error) if isinstance(error, dict) else error
        return f"HTTP {self.status}: {message}"


def _merge(whole: Json, part: Json) -> None:
    for name, value in part.items():
        held = whole.get(name)
        if name in _STAMPS and value is not None:
            whole[name] = value
        elif isinstance(value, dict):
            whole[name] = held = held or {}
            _merge(held, value)
        elif isinstance(value, list) and name in ("choices", "tool_calls"):
            whole[name] = held = held or []
            for item in value:
                index = item.get("index", 0)
                if not any(other["index"] == index for other in held):
                    held.append({"index": index})
                _merge(next(other for other in held if other["index"] == index), item)
        elif held and type(held) is type(value) and (name in _APPENDED or isinstance(held, list)):
            whole[name] = held + value
        elif value is not None or name not in whole:
            whole[name] = value


def assemble(chunks: Iterable[Json], route: str) -> Reply:
    whole: Json = {}
    for chunk in chunks:
        if error := chunk.get("error"):
            code = error.get("code") if isinstance(error, dict) else None
            return Reply(code if isinstance(code, int) and code >= 400 else 500, {"error": error})
        _merge(whole, chunk)
    choices = whole.get("choices")
    if not choices or not all(choice.get("finish_reason") for choice in choices):
        raise NoReply("the reply broke off")
    choices.sort(key=lambda choice: choice["index"])
    if route == CHAT:
        whole["object"] = "chat.completion"
        for choice in choices:
            choice["message"] = {"role": "assistant", "content": None, **choice.pop("delta", {})}
    return Reply(200, whole)


def events(blocks: Iterable[bytes]) -> Iterator[Json]:
    """Server-sent events. Only a line feed ends a line: answers may hold U+2028 and its kin."""
    pending = b""
    for block in blocks:
        *lines, pending = (pending + block).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and (data := line[5:].strip()) not in (b"", b"[DONE]"):
                yield json.loads(data.decode(errors="replace"))


def seconds_asked(retry_after: str, now: float) -> float | None:
    """Retry-After holds either seconds or a date."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after.strip()):
        return float(retry_after)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(retry_after):
            return max(0.0, mktime_tz(date) - now)
    return None


def plain_reply(response: Response, key: str) -> Reply:
    text = b"".join(response.blocks).decode(errors="replace")
    # Some servers quote the key in their refusals. A short one is a placeholder, such as "none".
    if response.status != 200 and len(key) >= 8:
        text = text.replace(key, "[key]")
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        body = {"error": {"message": " ".join(text.split())[:200]}}
    asked = seconds_asked(response.header("Retry-After") or "", time.time())
    return Reply(response.status, body, asked)
