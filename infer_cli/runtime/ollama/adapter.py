"""Make Ollama behave as the other engines do: a key, few routes, and no silent cutting.

Ollama drops the start of a prompt that is too long, or of one whose reply outgrows the context,
and answers 200. Its OpenAI routes cannot turn that off, so each request is measured first and its
reply is capped at the room that is left. It also answers 200 to fields and images that it ignores,
so those are refused.

usage: adapter PORT OLLAMA_URL KEY_FILE MODEL CONTEXT SAMPLING_JSON
"""

from __future__ import annotations

import contextlib
import hmac
import json
import sys
import threading
import time
from collections.abc import Callable
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

from infer_cli.errors import StepError
from infer_cli.http import probe
from infer_cli.runtime.features import IGNORED_BY_OLLAMA, features_of, has_images
from infer_cli.runtime.ollama import api

TEMPLATE_TOKENS = 512
MARGIN_TOKENS = 8
SILENCE_SECONDS = 3600


def native(body: dict[str, Any]) -> dict[str, Any]:
    """Put a request's prompt in the form that Ollama's own routes take."""
    if "messages" not in body:
        return {"prompt": body["prompt"], "suffix": body.get("suffix")}
    messages = []
    for message in body["messages"]:
        content = message.get("content") or ""
        if isinstance(content, list):
            parts = [part.get("text", "") for part in content]
        else:
            parts = [content + (message.get("reasoning") or "")]
        if message.get("tool_calls"):
            parts.append(json.dumps(message["tool_calls"]))
        messages += [{"role": message["role"], "content": part} for part in parts]
    return {"messages": messages, "tools": body.get("tools")}


def effort(body: dict[str, Any]) -> dict[str, str]:
    """Translate `enable_thinking` into Ollama's own field. Thinking is on by default."""
    thinks = (body.get("chat_template_kwargs") or {}).get("enable_thinking")
    return {"reasoning_effort": "none"} if thinks is False else {}


def reply_limit(body: dict[str, Any], context: int, count: Callable[[dict[str, Any]], int]) -> int:
    """Cap a reply at the room that the prompt leaves.

    `count` costs a pass over the prompt, so a short one is judged by its bytes, which are more.
    """
    wanted = body.get("max_completion_tokens") or body.get("max_tokens") or 0
    prompt = native(body)
    room = context - len(json.dumps(prompt)) - TEMPLATE_TOKENS
    if room < (wanted if wanted > 0 else context * 3 // 4):
        room = context - count(prompt) - MARGIN_TOKENS
    return int(min(wanted, room) if wanted > 0 else room)


class Adapter(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(
        self, port: str, url: str, key_file: str, model: str, context: str, sampling: str
    ) -> None:
        self.sampling = json.loads(sampling)
        self.url, self.model, self.context = url, model, int(context)
        self.key = Path(key_file).read_text().strip()
        if not self.key:
            sys.exit("The key is empty.")
        self.chunks = 0
        self.waiting = False  # from a request until Ollama next says anything
        self.open: set[object] = set()
        super().__init__(("127.0.0.1", int(port)), _Handler)

    def count(self, prompt: dict[str, Any]) -> int:
        route = "chat" if "messages" in prompt else "generate"
        flags = {"stream": False, "truncate": False, "options": {"num_predict": 1}}
        request = {**prompt, **flags, "model": self.model}
        with probe.call(f"{self.url}/api/{route}", "", request, SILENCE_SECONDS) as reply:
            return int(json.load(reply).get("prompt_eval_count", 0))

    def loaded(self) -> bool:
        return bool((api.get(f"{self.url}/api/ps") or {}).get("models"))

    def keep_loaded(self) -> None:
        while True:
            time.sleep(5)
            with contextlib.suppress(OSError, HTTPException, StepError):
                if not self.loaded():
                    api.load(self.url, self.model)

    def run(self) -> None:
        threading.Thread(target=self.keep_loaded, daemon=True).start()
        self.serve_forever()


class _Handler(BaseHTTPRequestHandler):
    server: Adapter

    def log_message(self, *_: Any) -> None:
        pass

    def begin(self, status: int, kind: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()

    def say(self, status: int, text: str, kind: str = "application/json") -> None:
        self.begin(status, kind)
        self.wfile.write(text.encode())

    def refuse(self, status: int, message: str) -> None:
        self.say(status, json.dumps({"error": {"code": status, "message": message}}))

    def admitted(self) -> bool:
        given = self.headers.get("Authorization", "").encode()
        if not (right := hmac.compare_digest(given, f"Bearer {self.server.key}".encode())):
            self.refuse(401, "The API key is missing or wrong.")
        return right

    def do_GET(self) -> None:
        server, route = self.server, self.path.partition("?")[0]
        if route != "/health" and not self.admitted():
            return None
        if route == "/metrics":
            busy = len(server.open) or int(server.waiting)
            lines = f"ollama:requests_processing {busy}\nollama:chunks_total {server.chunks}\n"
            return self.say(200, lines, "text/plain")
        if route not in ("/health", "/v1/models"):
            return self.refuse(404, "No such route.")
        if not server.loaded():
            return self.refuse(503, "Loading the model.")
        model = {"id": server.model, "object": "model", "created": 0, "owned_by": "ollama"}
        listing = {"object": "list", "data": [model]}
        return self.say(200, json.dumps({"status": "ok"} if route == "/health" else listing))

    def do_POST(self) -> None:
        server, route = self.server, self.path.partition("?")[0]
        raw = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        if not self.admitted():
            return None
        if route not in ("/v1/chat/completions", "/v1/completions"):
            return self.refuse(404, "No such route.")
        server.open.add(self)
        try:
            body = json.loads(raw)
            body.pop("prompt" if "chat" in route else "messages", None)
            if ignored := features_of(body) & IGNORED_BY_OLLAMA:
                return self.refuse(400, f"Ollama would ignore the field {min(ignored)}.")
            if has_images(body) and not api.sees(server.url, server.model):
                return self.refuse(400, "This model reads only text, and the request has an image.")
            if body.get("tool_choice") == "none":
                body.pop("tools", None)
            limit = reply_limit(body, server.context, server.count)
            if limit < 1:
                return self.refuse(400, "the input length exceeds the context length")
            body.pop("max_completion_tokens", None)
            server.waiting = True
            request = {**server.sampling, **effort(body), **body}
            request.update(model=server.model, max_tokens=limit)
            self.relay(probe.call(server.url + route, "", request, SILENCE_SECONDS))
        except HTTPError as error:
            server.waiting = False
            self.refuse(error.code, error.read().decode())
        except (OSError, HTTPException) as error:
            self.refuse(503, f"Ollama does not answer: {error}")
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            self.refuse(400, f"The request is malformed: {error!r}")
        finally:
            server.open.discard(self)

    def relay(self, reply: Any) -> None:
        with reply, contextlib.suppress(OSError, HTTPException):
            self.server.waiting = False
            self.begin(200, reply.headers["Content-Type"])
            while block := reply.read1(1 << 16):
                self.server.chunks += 1
                self.wfile.write(block)


if __name__ == "__main__":
    Adapter(*sys.argv[1:]).run()
