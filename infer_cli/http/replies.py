"""Turn a server's response, streamed or not, into the reply that it would give unstreamed."""

import json
import re
import time
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from itertools import chain
from typing import Any

from infer_cli.http.keys import Redactor
from infer_cli.http.transport import NoReply, Response

Json = dict[str, Any]
CHAT, COMPLETIONS, EMBEDDINGS = "/v1/chat/completions", "/v1/completions", "/v1/embeddings"
DONE: Json = {}
"""The event that ends a stream."""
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


def _text_of(value: object) -> str:
    if isinstance(value, dict):
        return _text_of(value.get("text") or value.get("thinking"))
    return "".join(map(_text_of, value)) if isinstance(value, list) else str(value or "")


def with_plain_content(message: Json) -> Json:
    """Flatten content that comes as a list of parts, with the reasoning among them."""
    if not isinstance(parts := message.get("content"), list):
        return message
    fields = {"content": ""}
    for part in parts:
        kind = part.get("type") if isinstance(part, dict) else None
        name = {"thinking": "reasoning_content", "reasoning": "reasoning_content"}.get(str(kind))
        name, value = ("refusal", part.get("refusal")) if kind == "refusal" else (name, part)
        fields[name or "content"] = fields.get(name or "content", "") + _text_of(value)
    return message | fields


def _continued(held: list[Json], item: Json) -> Json | None:
    """Find the item that a chunk continues. A new id begins a new call, whatever its index."""
    for other in reversed(held):
        if item.get("id") and other.get("id"):
            if item["id"] == other["id"]:
                return other
        elif "index" not in item and item.get("function", {}).get("name"):
            return None
        elif item.get("index", other["index"]) == other["index"]:
            return other
    return None


def _merge(whole: Json, part: Json) -> None:
    for name, value in part.items():
        held = whole.get(name)
        if name in _STAMPS and value not in (None, ""):
            whole[name] = value
        elif isinstance(value, dict):
            whole[name] = held = held or {}
            _merge(held, with_plain_content(value) if name == "delta" else value)
        elif isinstance(value, list) and name in ("choices", "tool_calls"):
            whole[name] = held = held or []
            for item in value:
                if (target := _continued(held, item)) is None:
                    held.append(target := {"index": len(held)})
                _merge(target, item)
        elif name == "finish_reason" and held and value == "stop":
            pass  # a gateway's closing chunk must not hide that the reply ran out of tokens
        elif held and type(held) is type(value) and (name in _APPENDED or isinstance(held, list)):
            whole[name] = held + value
        elif value not in (None, "") or (held is None and (value is not None or name not in whole)):
            whole[name] = value


def error_in(body: Json) -> Reply | None:
    """Find an error that came with the status 200."""
    error = body.get("error") or ("error" in (body.get("object"), body.get("type")) and body)
    if not error and isinstance(choices := body.get("choices"), list):
        error = next((c["error"] for c in choices if isinstance(c, dict) and c.get("error")), None)
    if not error:
        return None
    code = error.get("code") if isinstance(error, dict) else None
    return Reply(code if isinstance(code, int) and 400 <= code < 600 else 500, {"error": error})


def assemble(chunks: Iterable[Json], route: str) -> Reply:
    """Join a stream's chunks. Raise NoReply unless it ends in DONE or every choice has ended."""
    whole: Json = {}
    is_done = False
    for chunk in chunks:
        if failure := error_in(chunk):
            return failure
        is_done |= chunk is DONE
        _merge(whole, chunk)
    choices = whole.get("choices")
    if not choices or not (is_done or all(choice.get("finish_reason") for choice in choices)):
        raise NoReply("the reply broke off")
    choices.sort(key=lambda choice: choice["index"])
    if route == CHAT:
        whole["object"] = "chat.completion"
        for choice in choices:
            choice["message"] = {"role": "assistant", "content": None, **choice.pop("delta", {})}
    return Reply(200, whole)


def lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Split blocks at line feeds only, since answers may hold U+2028 and the like."""
    pending = b""
    for block in blocks:
        *whole, pending = (pending + block).split(b"\n")
        yield from whole
    yield pending


def _failure(data: bytes) -> Json:
    text = data.decode(errors="replace").strip() or "the stream ended with an error"
    with suppress(ValueError):
        if isinstance(parsed := json.loads(text), dict) and parsed:
            return {"error": parsed.get("error") or parsed}
    return {"error": text}


def events(blocks: Iterable[bytes]) -> Iterator[Json]:
    """Parse server-sent events. Raise ValueError if one is not JSON in UTF-8."""
    kind, data = b"", b""
    for line in chain(lines(blocks), [b""]):
        name, _, value = line.removeprefix(BOM_UTF8).strip().partition(b":")
        if name == b"data" and kind == b"error":
            data += value
        elif name == b"data" and (data := (data + value).strip()):
            # An event may have several lines, and some servers put no blank line between events.
            with suppress(json.JSONDecodeError):
                event, data = DONE if data == b"[DONE]" else json.loads(data.decode()), b""
                yield event
        elif name == b"event":
            kind = value.strip()
        elif name == b"error":  # as llama.cpp wrote it until 2025
            yield _failure(value)
        elif name.startswith(b"{"):  # an error that a server wrote without the stream's form
            yield _failure(line)
        elif not line.strip():
            if kind == b"error":
                yield _failure(data)
            elif data:
                raise ValueError("an event is not JSON")
            kind, data = b"", b""


def seconds_asked(retry_after: str, now: float) -> float | None:
    """Parse Retry-After, which holds either seconds or a date."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after.strip()):
        return float(retry_after)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(retry_after):
            return max(0.0, mktime_tz(date) - now)
    return None


def plain_reply(response: Response, redactor: Redactor) -> Reply:
    raw = b"".join(response.blocks)
    text = raw.decode("utf-8-sig", errors="replace")
    if response.status == 200 and text.count("\ufffd") != raw.count("\ufffd".encode()):
        return Reply(200, {"error": {"message": "the reply is not UTF-8"}})
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        # Cutting first could leave half of a key.
        body = {"error": {"message": " ".join(redactor.error(text).split())[:200]}}
    asked = seconds_asked(response.header("Retry-After") or "", time.time())
    return Reply(response.status, body, asked)
