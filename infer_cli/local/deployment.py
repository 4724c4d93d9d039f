"""An engine's process on this machine, and the folder that records it."""

import contextlib
import json
import logging
import secrets
import shutil
import time
from dataclasses import asdict
from pathlib import Path

import psutil

from infer_cli import paths
from infer_cli.deployment.base import (
    Deployment,
    DidNotStart,
    State,
    Status,
    as_started,
    problem_reaching,
)
from infer_cli.engines import engine_named
from infer_cli.engines.tuning import Started, Tuning
from infer_cli.errors import InferError, StepError, flag
from infer_cli.http import probe
from infer_cli.http.client import Client
from infer_cli.http.endpoint import Endpoint
from infer_cli.http.replies import EMBEDDINGS
from infer_cli.http.transport import NoReply
from infer_cli.local import processes
from infer_cli.local.machine import LocalMachine, compiling_was_declined
from infer_cli.model_files.integrity import only_one
from infer_cli.planning.plan import Plan, Serving
from infer_cli.reporting import Reporter, duration, indent
from infer_cli.runtime.parameters import stored_object

log = logging.getLogger(__name__)
FORMAT = 1
LOAD_TIMEOUT_SECONDS = 3600
_FIELDS = {
    *("version", "pid", "started_at", "base_url", "serving", "fingerprints"),
    *("engine_command", "cpu_features", "build"),
}


def _root() -> Path:
    return paths.home() / "local"


class LocalDeployment(Deployment):
    def __init__(self, name: str) -> None:
        self.name = name
        self.folder = _root() / name
        self.record = stored_object((self.folder / "record.json").read_text("utf-8", "replace"))
        version = self.record.get("version")
        if isinstance(version, int) and version > FORMAT:
            raise InferError(f"{name} was started by a newer infer-cli.", "Upgrade to manage it.")
        self.damaged = not self.record.keys() >= _FIELDS
        self.damage = f"The record of {name} is damaged. To clear it: infer-cli down {name}"

    def _has_our_key(self, process: psutil.Process) -> bool:
        """Say whether a process uses this deployment's key file, however its path is spelt."""
        with contextlib.suppress(psutil.Error, OSError):
            keys = (Path(word) for word in process.cmdline() if Path(word).name == "key")
            return any(key.is_absolute() and key.parent.samefile(self.folder) for key in keys)
        return False

    def _process(self) -> psutil.Process | None:
        """Find the engine's process, unless it has ended. Its pid may have been reused."""
        if self.damaged:
            ours = filter(self._has_our_key, psutil.process_iter())
            return next(filter(processes.leads_session, ours), None)
        with contextlib.suppress(psutil.Error):
            if self._has_our_key(process := psutil.Process(self.record["pid"])):
                return process
        return None

    def status(self) -> Status:
        if self.damaged:
            return Status(
                name=self.name,
                state="failed",
                detail=self.damage,
                where="local",
                serving=None,
                started_at=self.folder.stat().st_mtime,
            )
        state: State = "failed"
        detail: str | None = "The engine is not running."
        if self._process():
            detail = problem_reaching(self.endpoint())
            state = "starting" if detail else "ready"
        return Status(
            name=self.name,
            state=state,
            detail=detail,
            where="local",
            serving=as_started(Serving(**self.record["serving"]), self.record["engine_command"]),
            started_at=self.record["started_at"],
            base_url=self.record["base_url"],
            engine_command=self.record["engine_command"],
            cpu_features=self.record["cpu_features"],
            build=self.record["build"],
            fingerprints=self.record["fingerprints"],
        )

    def endpoint(self) -> Endpoint:
        if self.damaged:
            raise InferError(self.damage)
        key = (self.folder / "key").read_text().strip()
        return Endpoint(self.record["base_url"], key, self.record["serving"]["model"])

    def logs(self) -> list[str]:
        return (self.folder / "engine.log").read_text("utf-8", "replace").splitlines()

    @property
    def _embeds(self) -> bool:
        engine = engine_named(self.record["serving"]["engine"])
        return engine.is_embedding(self.record["engine_command"])

    def _comes_up(self) -> bool:
        """Wait until the model answers. An embedding model need only accept requests."""
        endpoint, began, embeds = self.endpoint(), time.monotonic(), self._embeds
        while not (
            problem_reaching(endpoint) is None
            if embeds
            else probe.answers(endpoint.base_url, endpoint.key, str(endpoint.model))
        ):
            if not self._process() or time.monotonic() - began > LOAD_TIMEOUT_SECONDS:
                return False
            time.sleep(0.05)
        return True

    def _check_embeddings(self) -> None:
        complaint = "it hung up"
        with contextlib.closing(Client(self.endpoint())) as client, contextlib.suppress(NoReply):
            if (reply := client.complete(EMBEDDINGS, {"input": "Hi"})).status == 200:
                return
            complaint = reply.complaint
        self.down(Reporter())
        fix = f"Check any {flag('engine_arg')}."
        raise InferError(f"The engine gives no embeddings: {complaint}", fix)

    def _check_tokenizer(self) -> None:
        if engine_named(self.record["serving"]["engine"]).has_tokenize_routes:
            endpoint = self.endpoint()
            try:
                probe.check_tokenizer(endpoint.base_url.removesuffix("/v1"), endpoint.key)
            except StepError as error:
                self.down(Reporter())
                raise InferError(str(error)) from None

    def wait(self, reporter: Reporter) -> None:
        began = time.monotonic()
        if not self._comes_up():
            alive, last = self._process(), self.logs()[-15:]
            self.down(Reporter())
            raise InferError(
                f"The engine {'never finished' if alive else 'stopped while'} loading the "
                f"model:\n{indent(last)}",
                f"Check any {flag('engine_arg')}, that the file is a whole GGUF model, and that "
                "memory is free.",
            )
        if self._embeds:
            self._check_embeddings()
        self._check_tokenizer()
        model, does = self.endpoint().model, "gives embeddings" if self._embeds else "answers"
        reporter.note(f"{model} {does}, after {duration(time.monotonic() - began)}.")

    def _stop(self) -> None:
        if process := self._process():
            for by_force in (False, True):
                processes.end(process.pid, by_force)
                deadline = time.monotonic() + 5
                while not processes.has_ended(process) and time.monotonic() < deadline:
                    time.sleep(0.02)
            if not processes.has_ended(process):
                raise InferError(f"The engine of {self.name}, process {process.pid}, will not end.")

    @property
    def tuned(self) -> list[str]:
        """Give the words that end the engine's command, which `restart` replaces."""
        return list(self.record.get("tuned", ()))

    def restart(self, tuned: list[str]) -> bool:
        """Restart the engine with other tuned words, and return whether it answers."""
        before = self.record["engine_command"]
        command = before[: len(before) - len(self.tuned)] + tuned
        self._stop()
        process = processes.spawn(command, self.folder / "engine.log", {})
        try:
            self.record |= {"pid": process.pid, "engine_command": command, "tuned": tuned}
            paths.write_private(self.folder / "record.json", json.dumps(self.record, indent=1))
        except BaseException:
            processes.end(process.pid, by_force=True)
            raise
        return self._comes_up()

    def down(self, reporter: Reporter, with_chats: bool = False) -> None:
        self._stop()
        shutil.rmtree(self.folder, ignore_errors=True)
        self.removed = True
        reporter.note(f"Removed {self.name}.")

    def reminder(self) -> str:
        down = f"infer-cli down {self.name}"
        return f"{self.name} is still running on this machine. To remove it: {down}"


def find_all(reporter: Reporter) -> list[Deployment]:
    """List the local deployments. One that cannot be read is reported and skipped."""
    found: list[Deployment] = []
    for path in sorted(_root().glob("*/record.json")):
        try:
            found.append(deployment := LocalDeployment(path.parent.name))
        except InferError as error:
            reporter.note(f"{error.message} {error.fix}")
        else:
            if deployment.damaged:
                reporter.note(deployment.damage)
    return found


def find(name: str) -> Deployment | None:
    return LocalDeployment(name) if (_root() / name / "record.json").exists() else None


def start(plan: Plan, reporter: Reporter) -> Deployment:
    """Start the engine in a session of its own, so that it outlives this command."""
    folder = _root() / plan.name
    machine = LocalMachine(plan, folder / "key", reporter)
    launch = plan.engine.launch(plan.engine_settings, plan.build, machine)
    if not compiling_was_declined() and (advice := plan.engine.advice_on(plan.build)):
        reporter.note(advice)
    log.debug("Starting %s on port %d.", launch.engine_command[0], launch.port)
    with only_one(folder, reporter):
        if started_meanwhile := find(plan.name):
            raise InferError(f"Another command started {plan.name}.", started_meanwhile.reminder())
        paths.write_private(folder / "key", secrets.token_hex(24) + "\n")
        process = processes.spawn(launch.command, folder / "engine.log", launch.environment)
        try:
            record = {
                "version": FORMAT,
                "pid": process.pid,
                "started_at": time.time(),
                "base_url": f"http://127.0.0.1:{launch.port}/v1",
                "serving": asdict(plan.serving),
                "fingerprints": plan.fingerprints,
                "engine_command": launch.engine_command,
                "cpu_features": launch.cpu_features,
                "build": plan.build,
                "tuned": plan.tuned,
            }
            paths.write_private(folder / "record.json", json.dumps(record, indent=1))
            launch.finish(lambda: process.poll() is None)
            return LocalDeployment(plan.name)
        except BaseException:
            processes.end(process.pid, by_force=True)
            shutil.rmtree(folder, ignore_errors=True)
            raise


class LocalEngine:
    """A local deployment's engine, as `tune` restarts it."""

    instance_type: str | None = None

    def __init__(self, deployment: LocalDeployment, tuning: Tuning) -> None:
        self._deployment, self._tuning = deployment, tuning

    def endpoint(self) -> Endpoint:
        return self._deployment.endpoint()

    def started(self) -> Started:
        command, tuned = self._deployment.record["engine_command"], self._deployment.tuned
        own = list(self._tuning.added_to(command[: len(command) - len(tuned)]))
        # No NUMA modes: nothing here places the engine, or turns the kernel's balancing off.
        return Started(command, tuned, own, psutil.cpu_count(logical=False) or 1, nodes=1)

    def restart(self, words: list[str]) -> Started:
        deployment, before = self._deployment, self._deployment.tuned
        if deployment.restart(words):
            return self.started()
        said = f"The engine did not start.\n{indent(deployment.logs()[-3:])}"
        if deployment.restart(before):
            raise DidNotStart(said)
        raise InferError(
            said, f"Nor did it start as before. See `infer-cli logs {deployment.name}`."
        )

    def keep(self, started: Started) -> None:
        """Do nothing, since `restart` has recorded the settings already."""
