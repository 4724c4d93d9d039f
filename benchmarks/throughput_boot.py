"""For throughput.py: a download from a hub that limits each connection, and a rehearsed boot."""

import hashlib
import json
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from infer_cli.hub.download import download
from infer_cli.hub.repos import HubFile

SIZE, BYTES_A_SECOND, BLOCK = 256 << 20, 20_000_000, 1 << 18
_CONTENT = bytes(range(256)) * (BLOCK // 256)


class _Paced(BaseHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass

    def do_HEAD(self) -> None:
        """As the hub may, sign the address for the range that was asked and no other."""
        self.send_response(302)
        self.send_header("Location", f"/store/{self.headers.get('Range', '')}")
        self.send_header("X-Linked-Etag", "m")
        self.end_headers()

    def do_GET(self) -> None:
        if not self.path.startswith("/store/"):
            self.do_HEAD()
        elif self.path.removeprefix("/store/") not in ("", self.headers.get("Range")):
            self.send_error(403)
        else:
            self.send_slowly()

    def send_slowly(self) -> None:
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        first, end = (int(asked[1]), int(asked[2]) + 1) if asked else (0, SIZE)
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", str(end - first))
        self.end_headers()
        began = time.monotonic()
        for at in range(first, end, BLOCK):
            time.sleep(max(began + (at + BLOCK - first) / BYTES_A_SECOND - time.monotonic(), 0))
            self.wfile.write(_CONTENT)


class _Hub(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def slow_hub() -> Iterator[HubFile]:
    digest = hashlib.sha256(_CONTENT * (SIZE // BLOCK)).hexdigest()
    with _Hub(("127.0.0.1", 0), _Paced) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        yield HubFile("m.gguf", f"http://127.0.0.1:{hub.server_port}/m.gguf", SIZE, digest)
        hub.shutdown()


def _speed(began: float, path: Path) -> float:
    speed = path.stat().st_size / 1e6 / (time.monotonic() - began)
    path.unlink()
    return speed


def own_speed(file: HubFile, folder: Path) -> float:
    """With its check of the hash, which curl does not make."""
    began = time.monotonic()
    return _speed(began, download([file], folder, lambda done, total: None)[0])


def curl_speed(file: HubFile, folder: Path) -> float:
    began = time.monotonic()
    subprocess.run(["curl", "-fsSL", "--noproxy", "*", "-o", folder / "curl", file.url], check=True)
    return _speed(began, folder / "curl")


def boot_times(pace: int) -> dict[str, float]:
    """Seconds of each stage, and of the `boot`, from the host's launch until it is ready."""
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-qs", "tests/rehearsal/timed_boot.py"],
        cwd=Path(__file__).parents[1],
        env={**os.environ, "PACE_SECONDS": str(pace)},
        capture_output=True,
        text=True,
    )
    if run.returncode or not (line := re.search(r"(?m)^BOOT (.*)", run.stdout)):
        sys.exit(run.stdout[-3000:])
    print(f"  {line[0]}", file=sys.stderr, flush=True)
    return dict(json.loads(line[1]))
