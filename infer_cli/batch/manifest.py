"""The manifest, which says how each partition of an output was made. This is a stored format.

format, version
output, rows, failed   of the whole output
files                  its files; local ones are named from the manifest's folder
unfinished             partitions that another run has changed, and has not entered here
partitions             for each: its files and inputs with their versions, its counts, and its runs
runs                   for each: the model, the task, our version, the time, tokens and cost
tasks                  for each: the prompt, the schema or labels, and the sampling

An output that is not partitioned is the one partition "".
"""

import json
import re
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from infer_cli.batch.scope import Recipe, Scope
from infer_cli.errors import BadInput
from infer_cli.hashing import fingerprint
from infer_cli.http.replies import Json

FORMAT, _KIND = 1, "infer-cli manifest"
_SECRET = re.compile(r"key|secret|passw|credential|auth|signature|cookie|header|(?<!_)token$", re.I)
_SECRET_TOKEN = re.compile(r"(access|api|bearer|session|hf|id|refresh)[_-]token$", re.I)
_SAMPLING = ("temperature", "max_tokens", "reasoning_budget", "thinking", "extra_body")


def timestamp(seconds: float) -> str:
    """Write a time so that later ones sort after it."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def our_version() -> str:
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version("infer-cli")
    except PackageNotFoundError:  # a checkout that is not installed
        return "unknown"


@dataclass
class Making:
    """What a run tells the manifest. A job stores it, for whoever writes its output."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    began: float = field(default_factory=time.time)
    infer_cli: str = field(default_factory=our_version)
    task: Json = field(default_factory=dict)
    model: Json = field(default_factory=dict)
    """What is known of it, such as `name`, `revision`, `quant` and `engine`."""
    effort: Json = field(default_factory=dict)
    """`sent`, `input_tokens`, `output_tokens`, `seconds` and `usd`."""
    inputs: dict[str, str] = field(default_factory=dict)
    """The version of each file that was read. An input of one file has the name ""."""
    columns: dict[str, list[str]] = field(default_factory=dict)
    """For each partition of a Parquet input, a hash of each column's name and type."""
    embeddings: bool = False
    images: bool = False
    sections: Json = field(default_factory=dict)
    """What stages add to the run's entry, by name. They must hold no key and no row's text."""


def _without_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            name: "***"
            if _SECRET.search(name) or _SECRET_TOKEN.search(name)
            else _without_secrets(v)
            for name, v in value.items()
        }
    return list(map(_without_secrets, value)) if isinstance(value, list) else value


def task_of(options: Mapping[str, object], encoding: str | None, hashes: Recipe) -> Json:
    """Describe what is asked of each row. `hashes` are those of the options."""
    given = {name: value for name, value in options.items() if name not in _SAMPLING}
    sampling = _without_secrets({name: options[name] for name in _SAMPLING})
    return {**given, "sampling": sampling, "encoding": encoding, "hashes": hashes}


def task_id(task: Json) -> str:
    return fingerprint([task.get("hashes"), task.get("encoding")])


def parsed(data: bytes | None, name: str) -> Json:
    """Read a manifest, or make an empty one. Raise if the file is something else."""
    if data is None:
        return {"partitions": {}, "runs": {}, "tasks": {}}
    try:
        found = json.loads(data)
        if found["format"] == _KIND and found["version"] > FORMAT:
            raise BadInput(f"{name} is from a newer infer-cli.", "Upgrade to go on with it.")
        if found["format"] == _KIND and all(_is_whole(found, p) for p in found["partitions"]):
            return {**found, "runs": dict(found["runs"]), "tasks": dict(found["tasks"])}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    raise BadInput(
        f"{name} is damaged or not a manifest.",
        "Move it away, and run the same command again. No answered row is sent again.",
    )


def _is_whole(manifest: Json, partition: str) -> bool:
    entry, run = manifest["partitions"][partition], last_run(manifest, partition)
    kinds = {"files": dict, "inputs": dict, "failures": dict, "rows": int, "failed": int}
    return (
        all(isinstance(entry[name], kind) for name, kind in kinds.items())
        and entry.keys() >= {"whole", "columns", "schema"}
        and run.keys() >= {"infer_cli", "input", "began", "embeddings", "images"}
        and all(
            "id" in (each := manifest["runs"][name])["model"] and each["task"] in manifest["tasks"]
            for name in entry["runs"]
        )
    )


def encoded(manifest: Json) -> bytes:
    return f"{json.dumps(manifest, indent=1, default=str)}\n".encode()


def last_run(manifest: Json, partition: str) -> Json:
    return dict(manifest["runs"][manifest["partitions"][partition]["runs"][-1]])


def recipe_of(manifest: Json, partition: str) -> Recipe:
    run = last_run(manifest, partition)
    return {"model": run["model"]["id"], **manifest["tasks"][run["task"]].get("hashes", {})}


def run_of(making: Making, scope: Scope, model_id: str) -> Json:
    return {
        "infer_cli": making.infer_cli,
        "input": scope.root or None,
        "part": scope.part or None,
        "trial": scope.trial or None,
        "began": timestamp(making.began),
        "ended": timestamp(time.time()),
        "model": {"id": model_id, **making.model},
        "task": task_id(making.task),
        "embeddings": making.embeddings,
        "images": making.images,
        **making.effort,
        **making.sections,
    }


def updated(
    manifest: Json,
    making: Making,
    run: Json,
    written: Mapping[str, Json],
    stays: Callable[[str], bool],
    place: tuple[str, str],
    unfinished: Iterable[str],
) -> Json:
    """Enter a run and the partitions that it wrote. `stays` says which others are still there.

    `place` is the output's name, and what its files' names are put after.
    """
    before, runs = manifest["partitions"], manifest["runs"] | {making.id: run}

    tasks = manifest["tasks"] | {run["task"]: making.task}

    def asked(made: Json) -> Json:
        """What decides the large model's answers."""
        hashes = tasks[made["task"]].get("hashes", {}) | {"agree": None, "cheap_model": None}
        return {**hashes, "model": made["model"]["id"]}

    def contributed(name: str) -> bool:
        """Say whether an earlier run gave answers that this one may have reused."""
        made = runs[name]
        return name != making.id and asked(made) == asked(run) and made.get("sent") != 0

    partitions = {name: entry for name, entry in before.items() if stays(name)}
    for name, entry in written.items():
        earlier = filter(contributed, before.get(name, {}).get("runs", ()))
        partitions[name] = {**entry, "runs": [*earlier, making.id]}
    partitions = dict(sorted(partitions.items()))
    named = {making.id, *(name for entry in partitions.values() for name in entry["runs"])}
    runs = {name: made for name, made in runs.items() if name in named}
    return {
        "format": _KIND,
        "version": FORMAT,
        "output": place[0],
        "rows": sum(entry["rows"] for entry in partitions.values()),
        "failed": sum(entry["failed"] for entry in partitions.values()),
        "files": [place[1] + name for entry in partitions.values() for name in entry["files"]],
        "unfinished": sorted(unfinished),
        "partitions": partitions,
        "runs": runs,
        "tasks": {made["task"]: tasks[made["task"]] for made in runs.values()},
    }
