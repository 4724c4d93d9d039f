"""Decide which partitions a run need not read, because the output already has them as they are.

Two things are known only later: which model answers, and the columns of the files that are read.
If either shows that a partition was wrongly passed over, the run starts over, before it bills.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from infer_cli.batch import manifest
from infer_cli.batch.manifest import Making
from infer_cli.batch.protocol.reply import NOT_RUN
from infer_cli.batch.scope import Scope, partition_of
from infer_cli.http.replies import Json

Versions = dict[str, str]
"""The version of each file, by its name."""


class ReadMore(Exception):
    """The run must start over, and read these partitions too."""

    def __init__(self, partitions: Iterable[str]) -> None:
        super().__init__()
        self.partitions = frozenset(partitions)


@dataclass
class Skipped:
    """What the manifest says of the partitions that a run does not read."""

    rows: dict[str, int] = field(default_factory=dict)
    files: set[str] = field(default_factory=set)
    failures: Counter[str] = field(default_factory=Counter)
    models: set[str] = field(default_factory=set)
    embeddings: bool = False
    images: bool = False
    usd: float = 0
    """What their answers cost on Bedrock."""

    @classmethod
    def of(cls, made: Json, partitions: Iterable[str]) -> "Skipped":
        found = cls()
        for partition in sorted(partitions):
            entry, run = made["partitions"][partition], manifest.last_run(made, partition)
            found.rows[partition] = entry["rows"]
            found.files.update(entry["inputs"])
            found.failures.update(entry["failures"])
            found.usd += entry.get("usd") or 0
            found.models.add(run["model"]["id"])
            found.embeddings |= run["embeddings"]
            found.images |= run["images"]
        return found


def by_partition(files: Mapping[str, str], is_partitioned: bool = True) -> dict[str, Versions]:
    found: dict[str, Versions] = {}
    for name, version in files.items():
        found.setdefault(partition_of(name) if is_partitioned else "", {})[name] = version
    return found


def find(
    made: Json,
    making: Making,
    scope: Scope,
    inputs: Versions,
    outputs: Mapping[str, Versions],
    retry_failed: bool,
) -> list[str]:
    """List the partitions whose input, output and task are those that the manifest `made` has."""
    entries = made["partitions"]
    here = [entry for name, entry in entries.items() if name.startswith(partition_of(scope.part))]
    if len({entry["schema"] for entry in here if entry["files"]}) > 1:
        return []  # readers need one schema, which only a run of all the rows can choose
    now = (making.infer_cli, scope.root, manifest.task_id(making.task))

    def is_unchanged(partition: str, files: Versions) -> bool:
        if not (entry := entries.get(partition)) or not entry["whole"]:
            return False
        run = manifest.last_run(made, partition)
        return (
            (run["infer_cli"], run["input"], run["task"]) == now
            and (entry["inputs"], entry["files"]) == (files, outputs.get(partition, {}))
            and not (entry["failed"] if retry_failed else NOT_RUN.code in entry["failures"])
        )

    is_partitioned = all(entry["columns"] is not None for entry in entries.values())
    groups = by_partition(inputs, is_partitioned)
    return [partition for partition, files in groups.items() if is_unchanged(partition, files)]


def _joined(columns: Iterable[list[str]]) -> list[str]:
    return list(dict.fromkeys(column for each in columns for column in each))


def check_columns(made: Json, scope: Scope, read: Mapping[str, list[str]]) -> None:
    """Raise ReadMore unless the partitions that were `read` get the columns of the skipped ones."""
    before = {
        name: entry["columns"] or []
        for name, entry in made["partitions"].items()
        if name.startswith(partition_of(scope.part))
    }
    now = dict(sorted({**{name: before[name] for name in scope.skipped}, **read}.items()))
    if (wanted := _joined(now.values())) != _joined(before.values()):
        raise ReadMore(scope.skipped)
    if read and _joined(now[name] for name in sorted(read)) != wanted:
        # The first partition that has each column gives it its type and its place.
        first = {column: name for name in reversed(now) for column in now[name]}
        raise ReadMore(set(first.values()).intersection(scope.skipped) or scope.skipped)
