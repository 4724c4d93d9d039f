"""What `bench` and `tune` found, kept on this machine. These are stored formats."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from infer_cli import paths
from infer_cli.engines import ENGINES
from infer_cli.errors import InferError
from infer_cli.planning.measured import Measurement, Subject
from infer_cli.reporting import Reporter

FORMAT = 1
_Entry = TypeVar("_Entry")
Json = dict[str, Any]


class _Newer(ValueError):
    pass


def _path(name: str) -> Path:
    return paths.home() / f"{name}.json"


def _entries(name: str, read: Callable[[Json], _Entry]) -> list[_Entry]:
    """Read a file's entries, or raise ValueError with the reason."""
    try:
        stored = json.loads(_path(name).read_bytes())
        if stored["version"] > FORMAT:
            raise _Newer("was written by a newer infer-cli")
        return [
            read({**entry, "subject": Subject(**entry["subject"])}) for entry in stored["entries"]
        ]
    except FileNotFoundError:
        return []
    except _Newer:
        raise
    except (ValueError, LookupError, TypeError, InferError):
        raise ValueError("is damaged") from None


def _read(name: str, read: Callable[[Json], _Entry], reporter: Reporter) -> list[_Entry]:
    try:
        return _entries(name, read)
    except ValueError as error:
        reporter.note(f"{_path(name)} {error}, so it is not used.")
        return []


def _change(name: str, edit: Callable[[list[Json]], list[Json]], reporter: Reporter) -> None:
    from filelock import FileLock

    path = _path(name)
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with FileLock(path.with_suffix(".lock")):
        try:
            entries: list[Json] = _entries(name, dict)
        except _Newer as error:
            return reporter.note(f"{path} {error}, so this is not saved.")
        except ValueError:
            aside, entries = path.replace(path.with_suffix(".damaged")), []
            reporter.note(f"{path} was damaged, and is set aside as {aside.name}.")
        kept = [entry | {"subject": entry["subject"]._asdict()} for entry in edit(entries)]
        return paths.write_private(path, json.dumps({"version": FORMAT, "entries": kept}, indent=1))


def _measurement(entry: Json) -> Measurement:
    run = Measurement(**entry)
    counts = run.parallel, run.concurrency, run.input_tokens, run.requests_per_minute, run.timestamp
    rates = run.prompt_tokens_per_second, run.generation_tokens_per_second
    if min(counts) <= 0 or any(rate is not None and rate <= 0 for rate in rates):
        raise ValueError
    return run


def measurements(reporter: Reporter) -> list[Measurement]:
    return _read("measured", _measurement, reporter)


def add_measurements(runs: list[Measurement], reporter: Reporter) -> None:
    """Save these runs, each in the place of an earlier one of the same load."""

    def edit(entries: list[Json]) -> list[Json]:
        everything = [*entries, *(run._asdict() for run in runs)]
        same = Measurement._fields[:5]
        return list({tuple(e.get(key) for key in same): e for e in everything}.values())

    _change("measured", edit, reporter)


def _tuning(entry: Json) -> tuple[Subject, dict[str, str]]:
    engine = ENGINES.get(entry["subject"].engine)
    tuning = engine and engine.tuning
    return entry["subject"], tuning.parse(str(entry["settings"])) if tuning else {}


def tunings(reporter: Reporter) -> dict[Subject, dict[str, str]]:
    return dict(_read("tuned", _tuning, reporter))


def save_tuning(subject: Subject, spelled: str | None, reporter: Reporter) -> None:
    """Save the settings for a subject, or with None forget them."""
    new = [{"subject": subject, "settings": spelled}] if spelled else []
    _change("tuned", lambda old: [e for e in old if e["subject"] != subject] + new, reporter)
