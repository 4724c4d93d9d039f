"""Small HTTP servers on loopback."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def body(self):
        if self.headers.get("Expect"):  # or boto3 waits a second before each upload
            self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        length = int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(length)) < length:  # as a real server, do not act on it
            raise ConnectionError("the client left in the middle of its request")
        return body

    def send(self, status, body=b"", /, **headers):
        if isinstance(body, dict | list):
            body = json.dumps(body)
        if isinstance(body, str):
            body = body.encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


class Server(ThreadingHTTPServer):
    """Subclasses answer in `answer(request)`."""

    request_queue_size = 128

    def __init__(self):
        def dispatch(request):
            self.answer(request)

        methods = {f"do_{verb}": dispatch for verb in ("GET", "POST", "PUT", "DELETE", "HEAD")}
        super().__init__(("127.0.0.1", 0), type("Request", (Handler,), methods))
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Text(Server):
    def __init__(self, text):
        self.text = text
        super().__init__()

    def answer(self, request):
        request.send(200, self.text)


def until(condition, seconds=120):
    """The condition's first true value. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while True:
        began = time.monotonic()
        if value := condition():
            return value
        assert began < deadline, "the condition never came true"
        # A costly look, such as a whole command, must leave the CPU to the work that it awaits.
        time.sleep(min(0.05 + 2 * (time.monotonic() - began), 3))
