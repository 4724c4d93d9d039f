"""A stand-in engine for make.py and the tests. Its answer is a hash of the request.

Stored outputs hold these answers, so a change to a reply here fails the tests of every release.
"""

import hashlib
import json
import threading

from tests.rig.serving import Server

REFUSED = "Refuse this row."
USAGE = {"prompt_tokens": 3, "completion_tokens": 2, "total_tokens": 5}


class HashingEngine(Server):
    def __init__(self):
        self.requests = []
        """The route and body of each, without the fields that only ask for streaming."""
        self.answers_left, self.stalled, self.closing = None, threading.Event(), threading.Event()
        super().__init__()

    def __exit__(self, *details):
        self.closing.set()
        super().__exit__(*details)

    def answer(self, request):
        if request.command == "GET":
            return request.send(200, {"data": [{"id": "m", "owned_by": "llamacpp"}]})
        body = json.loads(request.body())
        streamed = body.pop("stream", False)
        body.pop("stream_options", None)
        if self.answers_left == len(self.requests):
            self.stalled.set()
            return self.closing.wait()
        self.requests.append([request.path, body])
        text = json.dumps(body, sort_keys=True)
        if REFUSED in text:
            return request.send(400, {"error": {"code": 400, "message": "it is too long"}})
        digest = hashlib.sha256(text.encode())
        if request.path.endswith("/embeddings"):
            vector = [byte / 256 for byte in digest.digest()[:3]]
            data = [{"object": "embedding", "index": 0, "embedding": vector}]
            return request.send(200, {"object": "list", "model": "m", "data": data, "usage": USAGE})
        answer = f"é {digest.hexdigest()[:8]}"
        if "response_format" in body:
            answer = f'{{"topic": "{answer}", "score": 1.10}}'
        choice = {"index": 0, "finish_reason": "stop"}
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
