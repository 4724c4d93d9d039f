"""For throughput.py: the same rows on each server, which starts cold for every run."""

import csv
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from infer_cli import Options, make_plan
from infer_cli.batch.pipeline import prepared
from infer_cli.batch.priming import prime
from infer_cli.batch.runner import SPARE_REQUESTS
from infer_cli.batch.spec import BatchSpec
from infer_cli.deployment.base import problem_reaching
from infer_cli.engines import ollama
from infer_cli.engines.llamacpp import binaries
from infer_cli.http.client import CHAT, Endpoint
from infer_cli.http.direct import client_for
from infer_cli.local import deployment
from infer_cli.local.machine import LocalMachine
from infer_cli.naming import PLAIN_PORT
from infer_cli.reporting import Reporter
from infer_cli.runtime.ollama import api
from infer_cli.userdata.files import host_files
from infer_cli.userdata.units import ENGINE_PORT

MODEL, OUTPUT_TOKENS = "smollm2-135m", 32
INSTRUCTION = Path(__file__).with_name("instruction.txt").read_text(encoding="utf-8").rstrip()


def write_requests(source: Path, rows: int, target: Path) -> None:
    """Ollama cannot be held to a length, so it alone may write fewer tokens."""
    settings = {"model": MODEL, "temperature": 0, "max_tokens": OUTPUT_TOKENS, "ignore_eos": True}
    with source.open(encoding="utf-8", newline="") as table, target.open("w") as requests:
        for number, row in enumerate(islice(csv.DictReader(table), rows)):
            asked = [{"role": "user", "content": f"{INSTRUCTION} {row['text']}"}]
            line = {"custom_id": str(number), "method": "POST", "url": CHAT}
            print(json.dumps(line | {"body": {"messages": asked, **settings}}), file=requests)


class Tokens(NamedTuple):
    rows: int
    shared: float
    own: float
    written: float


def _check(failures: Mapping[str, int]) -> None:
    """Replies are meant to run into their limit."""
    if set(failures) - {"cut_short"}:
        sys.exit(f"Rows failed: {dict(failures)}")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def _serving(command: Sequence[str | Path], at: Endpoint, **variables: str) -> Iterator[None]:
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env={**os.environ, **variables}, **quiet) as server:
        try:
            while problem_reaching(at):
                if server.poll() is not None:
                    sys.exit(f"{command[0]} did not start.")
                time.sleep(0.1)
            yield
        finally:
            server.terminate()


class Rivals:
    def __init__(self, work: Path, quant: str, folder: Path) -> None:
        self._work, self._folder, self._quant = work, folder, quant
        self._plan = make_plan(Options(model=MODEL, quant=quant, local=True, build="native"))
        self._machine = LocalMachine(self._plan, folder / "key", Reporter())
        self._binary = binaries.native(self._machine, binaries.sources())
        self._callers = self._plan.serving.parallel + SPARE_REQUESTS
        self.model = self._machine.model_file()
        self.written: dict[str, float] = {}

    def _new_output(self) -> Path:
        for old in self._folder.glob("out.*"):
            old.unlink()
        return self._folder / "out.jsonl"

    def _batch(self, side: str, *target: str) -> float:
        command = [sys.executable, "-m", "infer_cli.cli", "batch", str(self._work), "--json"]
        command += ["-o", str(self._new_output()), "--model", MODEL, *target]
        run = subprocess.run(command, capture_output=True, text=True)
        done = json.loads(run.stdout or sys.exit(run.stderr))
        _check(done["failures"])
        self.written[side] = round(done["output_tokens"] / done["rows"], 1)
        return float(done["rows"] / done["seconds"])

    def ours(self) -> float:
        return self._batch("infer-cli", "--local", "--build", "native", "--quant", self._quant)

    def tokens(self) -> Tokens:
        """The means of one run. What a slot had cached is the shared instruction."""
        self.ours()
        lines = (self._folder / "out.jsonl").read_text(encoding="utf-8").splitlines()
        used = [json.loads(line)["response"]["body"]["usage"] for line in lines]
        shared = fmean(usage["prompt_tokens_details"]["cached_tokens"] for usage in used)
        own = fmean(usage["prompt_tokens"] for usage in used) - shared
        return Tokens(len(used), shared, own, self.written["infer-cli"])

    def defaults(self) -> float:
        url = f"http://127.0.0.1:{(port := _free_port())}/v1"
        with _serving(
            [self._binary, "-m", self.model, "--port", str(port)], Endpoint(url, "", None)
        ):
            return self._batch("defaults", "--endpoint", url, "--concurrency", "1")

    def ollama(self) -> float:
        root, store = f"http://127.0.0.1:{_free_port()}", self._folder / "ollama"
        only = {"HOST": root, "MODELS": str(store), "NO_CLOUD": "1"}
        settings = {f"OLLAMA_{name}": value for name, value in only.items()}
        command = [ollama.prebuilt(self._machine), Path("serve")]
        with _serving(
            command, Endpoint(f"{root}/v1", "", None), HOME=str(self._folder), **settings
        ):
            api.create(root, MODEL, api.link(store, self.model), None)
            api.load(root, MODEL)
            return self._batch(
                "Ollama", "--endpoint", f"{root}/v1", "--concurrency", str(self._callers)
            )

    def _in_process(self, endpoint: Endpoint) -> float:
        """The command has no way to pin a certificate for a plain URL."""
        job = BatchSpec(input=str(self._work), output=str(self._new_output()))
        ready = partial(prime, [endpoint], self._plan.serving.parallel)
        with prepared(job, Reporter()) as batch, closing(client_for(endpoint)) as client:
            batch.unfinished_for(MODEL)
            batch.run(client, lambda: self._callers, lambda _: False, None, lambda _: None, ready)
            _check(batch.write())
            return batch.rows / batch.tally.seconds

    def _proxy_for(self, engine: Endpoint) -> tuple[list[str], Endpoint]:
        """The hosts' own settings, moved to free ports on loopback and to our folder."""
        folder, port = self._folder, _free_port()
        on_aws = make_plan(Options(model=MODEL, parallel=self._plan.serving.parallel))
        text = next(file.text for file in host_files(on_aws) if file.path.endswith("nginx.conf"))
        moved = dict.fromkeys(("/etc/infer", "/run/infer", "/var/lib/infer/nginx"), str(folder))
        moved |= {"user nginx;": "", "listen 443": f"listen 127.0.0.1:{port}"}
        moved |= {f":{PLAIN_PORT}": f":{_free_port()}"}
        moved |= {f"127.0.0.1:{ENGINE_PORT}": engine.base_url.split("/")[2]}
        for old, new in moved.items():
            text = text.replace(old, new)
        (folder / "nginx.conf").write_text(text)
        (folder / "key.conf").write_text(f'set $expected "Bearer {engine.key}";')
        make = (
            "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=proxy"
        )
        make += " -keyout tls.key -out tls.crt"
        subprocess.run(make.split(), cwd=folder, check=True, capture_output=True)
        pinned = (folder / "tls.crt").read_text()
        proxy = Endpoint(f"https://127.0.0.1:{port}/v1", engine.key, MODEL, pinned, any_name=True)
        return ["/usr/sbin/nginx", "-e", "stderr", "-c", str(folder / "nginx.conf")], proxy

    @contextmanager
    def behind_nginx(self) -> Iterator[tuple[Callable[[], float], Callable[[], float]]]:
        """One engine, through the proxy and straight."""
        with ExitStack() as held:
            running = deployment.start(self._plan, Reporter())
            held.callback(running.down, Reporter())
            running.wait(Reporter())
            command, proxy = self._proxy_for(straight := running.endpoint())
            held.enter_context(_serving(command, proxy))
            yield lambda: self._in_process(proxy), lambda: self._in_process(straight)
