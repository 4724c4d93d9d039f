"""A stand-in engine for make.py and the tests. Its answer is a hash of the request.

Stored outputs hold these answers, so a change to a reply here fails the tests of every release.
"""

import hashlib
import json
import re
import threading

from tests.rig.serving import Server

REFUSED = "Refuse this row."
EMBEDDED = "Embed: "
"""Texts that start so get a vector each. Any other request for embeddings gets only one."""
USAGE = {"prompt_tokens": 3, "completion_tokens": 2, "total_tokens": 5}

# Later releases show the model its schema. That is no part of a journal's key, so it is ignored.
_TEXT = rb'Reply with JSON(\\.|[^"\\])*'
_SHOWN_SCHEMA = re.compile(rb'\\n\\n%b|\{"role": "system", "content": "%b"\}, ' % (_TEXT, _TEXT))


class HashingEngine(Server):
    """`requests` has each one's route and body, without the fields that ask for streaming.

    Once it has answered `stalls_after` requests, it sets `stalled` and answers no more.
    """

    def __init__(self, tls=None):
        self.tls, self.lock, self.keys, self.requests = tls, threading.Lock(), set(), []
        self.stalls_after, self.stalled, self.closing = None, threading.Event(), threading.Event()
        super().__init__()

    def server_activate(self):
        if self.tls:
            self.socket = self.tls.wrap_socket(self.socket, server_side=True)
        super().server_activate()

    def __exit__(self, *details):
        self.closing.set()
        super().__exit__(*details)

    def answer(self, request):
        if request.command == "GET":
            return request.send(200, {"data": [{"id": "m", "owned_by": "llamacpp"}]})
        body = json.loads(_SHOWN_SCHEMA.sub(b"", request.body()))
        streamed = body.pop("stream", False)
        body.pop("stream_options", None)
        with self.lock:
            if answering := self.stalls_after != len(self.requests):
                self.requests.append([request.path, body])
                self.keys.add(request.headers.get("Authorization"))
        if not answering:
            self.stalled.set()
            return self.closing.wait()
        text = json.dumps(body, sort_keys=True)
        if REFUSED in text:
            return request.send(400, {"error": {"code": 400, "message": "it is too long"}})
        digest = hashlib.sha256(text.encode())
        if request.path.endswith("/embeddings"):
            texts = body["input"] if isinstance(body["input"], list) else [body["input"]]
            digests = [digest]
            if all(str(one).startswith(EMBEDDED) for one in texts):
                digests = [hashlib.sha256(one.encode()) for one in texts]
            data = [
                {"object": "embedding", "index": n, "embedding": [b / 256 for b in d.digest()[:3]]}
                for n, d in enumerate(digests)
            ]
            return request.send(200, {"object": "list", "model": "m", "data": data, "usage": USAGE})
        answer = f"é {digest.hexdigest()[:8]}"
        if "response_format" in body:
            answer = f'{{"topic": "{answer}", "score": 1.10}}'
        choice = {"index": 0, "finish_reason": "stop"}
        if "grammar" in body:  # --labels: the first one, with a rival from which confidence comes
            answer, rival = re.findall(r'"(.*?)"', body["grammar"])[:2]
            steps = [{"token": answer, "logprob": -0.25}, {"token": rival, "logprob": -2}]
            choice["logprobs"] = {"content": [steps[0] | {"top_logprobs": steps}]}
        if "messages" in body:
            choice["delta" if streamed else "message"] = {"role": "assistant", "content": answer}
            kind = "chat.completion.chunk" if streamed else "chat.completion"
        else:
            choice["text"], kind = answer, "text_completion"
        reply = {"id": "c1", "object": kind, "model": "m", "choices": [choice], "usage": USAGE}
        if not streamed:
            return request.send(200, reply)
        events = f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n"
        return request.send(200, events, Content_Type="text/event-stream")
