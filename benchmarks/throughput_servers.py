"""For throughput.py: the same rows on each server, which starts cold for every run."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import psutil
import workloads
from workloads import MODEL, Body

from infer_cli import Options, make_plan
from infer_cli.batch.pipeline import prepared
from infer_cli.batch.send.runner import in_flight_for
from infer_cli.batch.send.sender import Sender
from infer_cli.batch.spec import BatchSpec
from infer_cli.deployment.base import problem_reaching
from infer_cli.engines import ollama
from infer_cli.engines.llamacpp import binaries
from infer_cli.http.client import Client
from infer_cli.http.endpoint import Endpoint
from infer_cli.local import deployment
from infer_cli.local.machine import LocalMachine
from infer_cli.model_files.lookup import look_up
from infer_cli.naming import PLAIN_PORT
from infer_cli.planning.planner import plan_offline
from infer_cli.reporting import Reporter
from infer_cli.runtime.ollama import api
from infer_cli.userdata.files import ENGINE_PORT, host_files

SAMPLE_EVERY = 11


class Tokens(NamedTuple):
    rows: int
    shared: float
    own: float
    written: float


def thread_flags() -> list[str]:
    """llama.cpp counts the machine's cores, even when taskset allows it fewer."""
    allowed = len(os.sched_getaffinity(0))
    return ["--threads", str(allowed)] if allowed != os.cpu_count() else []


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def serving(command: Sequence[str | Path], at: Endpoint, **variables: str) -> Iterator[int]:
    """Gives the server's process id."""
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env={**os.environ, **variables}, **quiet) as server:
        try:
            while problem_reaching(at):
                if server.poll() is not None:
                    sys.exit(f"{command[0]} did not start.")
                time.sleep(0.1)
            yield server.pid
        finally:
            server.terminate()


def _batch(work: Path, engine: int, *flags: str) -> float:
    """Rows a second. If the engine's CPU time falls short, other work had its cores."""

    def cpu_seconds() -> float:
        process = psutil.Process(engine)
        return sum(sum(one.cpu_times()[:2]) for one in (process, *process.children(True)))

    before, done = cpu_seconds(), workloads.batch(work, *flags)
    took = f"{done['seconds']:.1f} s, and {cpu_seconds() - before:.1f} s of the engine's CPU time"
    print(f"    {done['sent']} rows in {took}", file=sys.stderr)
    return float(done["sent"] / done["seconds"])


class Rivals:
    def __init__(self, bodies: list[Body], model: str, quant: str, folder: Path) -> None:
        self._bodies, self._folder = bodies, folder
        self._work = workloads.write_requests(bodies, folder / "in.jsonl")
        # As `batch --model` does, plan for these rows, so that a shorter context allows more slots.
        longest = max(len(json.dumps(body)) // 3 + body["max_tokens"] for body in bodies)
        here = look_up(Options(model=model, quant=quant, local=True, build="native"))
        self._plan = plan_offline(
            replace(here, engine_arg=tuple(thread_flags()), row_tokens=(longest, longest))
        )
        self._machine = LocalMachine(self._plan, folder / "key", Reporter())
        self._binary = binaries.native(self._machine, binaries.sources())
        self._callers = in_flight_for(self._plan.serving.parallel)
        self.model = self._machine.model_file()
        self._replies: list[str] = []

    def _at(self, url: str, callers: int, bodies: list[Body], engine: int) -> float:
        work = workloads.write_requests(bodies, self._folder / "part.jsonl")
        flags = ("--model", MODEL, "--endpoint", url, "--concurrency", str(callers))
        return _batch(work, engine, *flags)

    def ours(self) -> float:
        with self._our_engine():
            engine = deployment.LocalDeployment(self._plan.name).record["pid"]
            rate = _batch(self._work, engine, "--local", "--name", self._plan.name)
        self._replies = (self._folder / "out.jsonl").read_text(encoding="utf-8").splitlines()
        return rate

    @contextmanager
    def _our_engine(self) -> Iterator[Endpoint]:
        running = deployment.start(self._plan, Reporter())
        try:
            running.wait(Reporter())
            yield running.endpoint()
        finally:
            running.down(Reporter())

    def as_they_come(self) -> float:
        with self._our_engine() as engine:
            return workloads.plain(self._bodies, engine.base_url, self._callers, engine.key)

    def tokens(self) -> Tokens:
        """The means of our last run. What a slot had cached is the shared instruction."""
        used = [json.loads(line)["response"]["body"]["usage"] for line in self._replies]
        shared = fmean(usage["prompt_tokens_details"]["cached_tokens"] for usage in used)
        own = fmean(usage["prompt_tokens"] for usage in used) - shared
        return Tokens(len(used), shared, own, used[0]["completion_tokens"])

    def defaults(self) -> float:
        """One request at a time has a steady rate, so a sample of the rows is enough.

        It reads any shared instruction before the clock starts.
        """
        url = f"http://127.0.0.1:{(port := free_port())}/v1"
        command = [str(self._binary), "-m", str(self.model), "--port", str(port), *thread_flags()]
        with serving(command, Endpoint(url, "", None)) as engine:
            workloads.plain([self._bodies[0] | {"max_tokens": 1}], url, 1)
            return self._at(url, 1, self._bodies[1::SAMPLE_EVERY], engine)

    def ollama(self) -> float:
        """It cannot be held to a length, so it may write fewer tokens."""
        root, store = f"http://127.0.0.1:{free_port()}", self._folder / "ollama"
        only = {"HOST": root, "MODELS": str(store), "NO_CLOUD": "1"}
        settings = {f"OLLAMA_{name}": value for name, value in only.items()}
        command = [ollama.prebuilt(self._machine), Path("serve")]
        at = Endpoint(f"{root}/v1", "", None)
        with serving(command, at, HOME=str(self._folder), **settings) as engine:
            api.create(root, MODEL, api.link(store, self.model), None)
            api.load(root, MODEL)
            return self._at(at.base_url, self._callers, self._bodies, engine)

    def _in_process(self, endpoint: Endpoint) -> float:
        """The command has no way to pin a certificate for a plain URL."""
        for old in self._folder.glob("out.*"):
            old.unlink()
        job = BatchSpec(input=str(self._work), output=str(self._folder / "out.jsonl"))
        with prepared(job, Reporter()) as batch, closing(Client(endpoint)) as client:
            batch.unfinished_for(MODEL)
            batch.run(Sender(client), lambda: self._callers, lambda _: False, None, lambda _: None)
            if set(failures := batch.write()) - {"cut_short"}:
                sys.exit(f"Rows failed: {dict(failures)}")
            return batch.rows / batch.tally.seconds

    def _proxy_for(self, engine: Endpoint) -> tuple[list[str], Endpoint]:
        """The hosts' own settings, moved to free ports on loopback and to our folder."""
        folder, port = self._folder, free_port()
        on_aws = make_plan(Options(parallel=self._plan.serving.parallel))
        text = next(file.text for file in host_files(on_aws) if file.path.endswith("nginx.conf"))
        moved = dict.fromkeys(("/etc/infer", "/run/infer", "/var/lib/infer/nginx"), str(folder))
        moved |= {"user nginx;": "", "listen 443": f"listen 127.0.0.1:{port}"}
        moved |= {f":{PLAIN_PORT}": f":{free_port()}"}
        moved |= {f"127.0.0.1:{ENGINE_PORT}": engine.base_url.split("/")[2]}
        for old, new in moved.items():
            text = text.replace(old, new)
        (folder / "nginx.conf").write_text(text)
        keys = {"key": engine.key} | dict.fromkeys(("bearer", "engine"), f"Bearer {engine.key}")
        (folder / "key.conf").write_text("".join(f'set ${k} "{v}";' for k, v in keys.items()))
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
        with self._our_engine() as straight:
            command, proxy = self._proxy_for(straight)
            with serving(command, proxy):
                yield lambda: self._in_process(proxy), lambda: self._in_process(straight)
