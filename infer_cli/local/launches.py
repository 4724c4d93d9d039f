"""How each engine is fetched and started on this machine."""

import socket
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from infer_cli import paths
from infer_cli.config.options import fingerprint
from infer_cli.engines import llamacpp, ollama
from infer_cli.errors import InferError, StepError
from infer_cli.http import probe
from infer_cli.local import native, prebuilt
from infer_cli.local.model_file import model_file
from infer_cli.planning import here
from infer_cli.planning.plan import Plan
from infer_cli.reporting import Reporter, size
from infer_cli.runtime.ollama import api


@dataclass(frozen=True, kw_only=True)
class Launch:
    port: int
    command: list[str]
    engine_command: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    build: str | None = None
    cpu_features: list[str] | None = None
    finish: Callable[[Callable[[], bool]], None] = lambda alive: None
    """What is left to do once the process runs."""


def _free_ports() -> tuple[int, int]:
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        return one.getsockname()[1], two.getsockname()[1]


def _llamacpp(plan: Plan, key_file: Path, reporter: Reporter) -> Launch:
    weights = model_file(plan, reporter)
    if (build := here.build_for(plan.build)) == "native":
        binary = native.binary(plan.engine_sources, reporter)
    else:
        binary = prebuilt.llama_server(reporter)
        reporter.note(llamacpp.SLOW_ENGINE)
    features, (port, _) = probe.cpu_features([str(binary)]), _free_ports()
    command = llamacpp.server_command(
        binary=str(binary),
        model_file=str(weights),
        key_file=str(key_file),
        port=port,
        alias=plan.model,
        context=plan.serving.context,
        parallel=plan.serving.parallel,
        weights=plan.weights,
        prebuilt=build == "prebuilt",
        more=llamacpp.WITHOUT_MAPPING if build == "native" else (),
    )
    command += [*plan.engine_args, *plan.tuned]
    return Launch(
        port=port, command=command, engine_command=command, build=build, cpu_features=features
    )


def _ollama(plan: Plan, key_file: Path, reporter: Reporter) -> Launch:
    tag, serving = plan.weights.tag, plan.serving
    weights = None if tag else model_file(plan, reporter)
    binary, (port, inner) = prebuilt.ollama_server(reporter), _free_ports()
    store = paths.cache() / "ollama" / f"{plan.model}-{fingerprint(tag or serving.weights_id)}"
    url = f"http://127.0.0.1:{inner}"

    def give_it_the_model(alive: Callable[[], bool]) -> None:
        while not api.get(f"{url}/api/version"):
            if not alive():
                return  # waiting for it to answer shows why
            time.sleep(0.1)
        try:
            if weights:
                api.create(url, plan.model, api.link(store, weights), None)
            elif not api.has(url, plan.model):
                with reporter.progress(f"Pulling {tag}") as advance:
                    source = api.pull(
                        url, plan.registry_url, str(tag), lambda n, of: advance(n, of, size(of))
                    )
                api.create(url, plan.model, source, None)
            api.load(url, plan.model)
        except StepError as error:
            raise InferError(f"{error}", "The same command resumes a download.") from None

    environment = ollama.environment(
        address=f"127.0.0.1:{inner}",
        folder=str(store),
        context=serving.context,
        parallel=serving.parallel,
        extra=plan.engine_args,
    )
    adapter = [str(port), url, str(key_file), plan.model, str(serving.context)]
    return Launch(
        port=port,
        command=[sys.executable, "-m", "infer_cli.local.ollama_process", str(binary), *adapter],
        engine_command=[str(binary), "serve"],
        environment={**environment, "HOME": str(key_file.parent)},  # where it keeps its identity
        finish=give_it_the_model,
    )


def prepare(plan: Plan, key_file: Path, reporter: Reporter) -> Launch:
    return (_ollama if plan.serving.engine == ollama.NAME else _llamacpp)(plan, key_file, reporter)
