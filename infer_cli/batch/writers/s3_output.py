"""An output in S3. Its journal and its manifest lie beside it, so any machine can go on with it.

A run claims, loads and changes only its own partitions. It stores what it is about to write before
it writes it, and the manifest last, so the next run can repair whatever is left of it.
"""

import hashlib
import os
import sqlite3
import tempfile
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from infer_cli import paths
from infer_cli.batch import manifest, unchanged
from infer_cli.batch.journal import database
from infer_cli.batch.journal.remote import Listing, RemoteJournal
from infer_cli.batch.journal.store import Journal
from infer_cli.batch.manifest import Making
from infer_cli.batch.scope import Recipe, Scope, partition_of
from infer_cli.batch.storage import Job, Store, change, scratch_folder
from infer_cli.batch.unchanged import ReadMore, Versions
from infer_cli.batch.writers.destination import ANOTHER, Held, Output
from infer_cli.errors import BadInput, InferError, flag
from infer_cli.http.replies import Json
from infer_cli.naming import beside_output
from infer_cli.reporting import Reporter


class S3Output(Output):
    def __init__(self, url: str, store: Store) -> None:
        self.name, self._store, self._held_open = url, store, ExitStack()
        self.manifest, self.journal_name = beside_output(url)
        self._scratch = cache(lambda: self._held_open.enter_context(scratch_folder()))
        self._remote = RemoteJournal(store, self.journal_name, url, self._scratch)
        self.lease, self.drafts_in = self._remote.claim, Path(tempfile.gettempdir())
        mark = hashlib.sha256(os.fsencode(url)).hexdigest()[:16]
        self._earlier = paths.home() / "journals" / f"{mark}.journal"
        """Where earlier releases kept its journal."""
        self._journal: Journal | None = None
        self._made: Json | None = None
        self._before: tuple[str, Listing] | None = None
        self._marks: dict[str, Collection[str]] = {}
        self._skipped: Collection[str] = ()
        self.job: str | None = None
        """The job whose output this run writes, or that it submits."""
        self.left_to: Job | None = None
        """The job that gets the claim when this run ends."""
        self.is_collecting = self.is_job_written = False

    def check(self, source: str | None) -> None:
        if source == self.name:
            raise BadInput(f"{self.name} is the input.", ANOTHER)
        if self.name.count("/") < 3:
            raise BadInput(f"{self.name} names only a bucket.", "Write it as s3://BUCKET/KEY.")

    def is_ours(self, folder: str, name: str) -> bool:
        url = f"{folder.rstrip('/')}/{name}"
        return url in (self.name, self.manifest) or url.startswith(self.journal_name)

    def read_manifest(self) -> Json:
        found = self._store.get(self.manifest)
        self._made = manifest.parsed(found[0] if found else None, self.manifest)
        return self._made

    @property
    def made(self) -> Json:
        """The manifest, as it was last read."""
        return self._made or self.read_manifest()

    def change_manifest(self, edit: Callable[[Json], Json]) -> None:
        def edited(data: bytes | None) -> bytes:
            return manifest.encoded(edit(manifest.parsed(data, self.manifest)))

        self.lease.check()
        change(self._store, self.manifest, edited)

    def last_roots(self) -> list[str]:
        roots = [run["input"] for run in self.made["runs"].values()]
        return [roots[-1] or ""] if roots else database.last_roots(self._earlier)

    def _prefix_for(self, scope: Scope) -> str:
        is_apart = self.is_folder and "" not in self.made["partitions"]
        return partition_of(scope.part) if is_apart and not self._earlier.exists() else ""

    def before_reading(self, scope: Scope) -> None:
        """Note the state of the journal, to tell later whether the input as read is out of date."""
        self._before = (prefix := self._prefix_for(scope)), self._remote.listing(prefix)

    def unchanged(self, making: Making, scope: Scope, inputs: Versions, retry: bool) -> list[str]:
        """List the partitions that already are as this run would write them."""
        if not (self._before and self.made["partitions"]) or self._earlier.exists():
            return []
        prefix, segments = self._before
        outputs = self._objects(prefix)
        found = unchanged.find(self.made, making, scope, inputs, outputs, retry)
        return [
            partition
            for partition in found
            if self._remote.is_settled(segments.get(partition, ()))
            or not (partition in segments or partition in outputs)
        ]

    def confine(self, journal: Journal, is_partitioned: bool) -> None:
        journal.segments.is_partitioned, self._skipped = is_partitioned, journal.scope.skipped
        self.prefix = self._prefix_for(journal.scope) if is_partitioned else ""

    def is_own(self, partition: str) -> bool:
        return partition.startswith(self.prefix) and partition not in self._skipped

    def others(self) -> Json:
        made = self.read_manifest() if self.prefix else self.made
        outside = {p: one for p, one in made["partitions"].items() if not p.startswith(self.prefix)}
        return made | {"partitions": outside}

    def unlisted(self, made: Json) -> dict[str, bool]:
        if not self.prefix:
            return {}
        found, listed = self._objects(""), {p: e["files"] for p, e in made["partitions"].items()}
        outside = (p for p in found.keys() | listed.keys() if not p.startswith(self.prefix))
        return {p: p in found for p in outside if found.get(p, {}) != listed.get(p, {})}

    def unlisted_recipes(self, made: Json) -> list[Recipe]:
        recipes = []
        for partition in (p for p, has_files in self.unlisted(made).items() if has_files):
            names = self._objects(partition).get(partition, ())
            found = filter(None, (self._store.look(self.files_in + name) for name in names))
            makings = self._remote.makings(partition)
            recipes += [makings[mark].recipe for _, mark in found if mark in makings]
        return recipes

    def _objects(self, prefix: str) -> dict[str, Versions]:
        """List its files under a prefix, by partition, each named from `files_in`."""
        found = self._store.look(self.name)
        return {"": {self.name.removeprefix(self.files_in): found[0]}} if found else {}

    @property
    def files_in(self) -> str:
        return self.name.rpartition("/")[0] + "/"

    def versions(self, files: dict[str, Versions]) -> dict[str, Versions]:
        return self._objects(self.prefix) if files else {}

    def _looked_at(self) -> dict[str, dict[str, tuple[str, str | None]]]:
        listed = {p: names for p, names in self._objects(self.prefix).items() if self.is_own(p)}
        urls = {p: [self.files_in + name for name in names] for p, names in listed.items()}
        return {p: {u: at for u in urls[p] if (at := self._store.look(u))} for p in urls}

    def held(self, journal: Journal) -> dict[str, Held]:
        held = {}
        for partition, found in self._looked_at().items():
            for url, (_, mark) in found.items():
                if not (mark and (mark in self.vouched or journal.wrote(mark))):
                    raise BadInput(
                        f"{url} exists, and this batch did not write it, or has lost its journal.",
                        "Move it away, and run the same command again. Or choose another output. "
                        "If an earlier release wrote it, run this once on the machine that did.",
                    )
            if found:
                marks = " ".join(sorted({str(mark) for _, mark in found.values()}))
                held[partition] = Held(marks, {url: about[0] for url, about in found.items()})
        return held

    def marks(self) -> list[str]:
        """List the hashes that were noted on this run's objects, as they are now."""
        return sorted({m or "" for found in self._looked_at().values() for _, m in found.values()})

    def fetch(self, held: Held, scratch: Path) -> list[Path]:
        copies = {url: scratch / str(number) for number, url in enumerate(held.files)}
        for url, copy in copies.items():
            self._store.fetch(url, copy)
        return list(copies.values())

    def _load(self, journal: Journal, listed: Listing, path: Path, reporter: Reporter) -> None:
        database.copy(self._earlier, path)
        journal.open(path, reporter, copy_of=self._earlier)
        own = {p: segments for p, segments in listed.items() if self.is_own(p)}
        if self.prefix and "" not in self.made["partitions"]:
            # Answers that came from an earlier release, or from a job, with no word of their rows.
            own |= self._remote.loose()
        self._remote.load(journal, own)

    def peek(self, journal: Journal, copy: Path) -> None:
        is_listed = self._before and self._before[0] == self.prefix
        listed = (
            self._before[1] if self._before and is_listed else self._remote.listing(self.prefix)
        )
        self._load(journal, listed, copy, Reporter())

    def check_writable(self) -> None:
        for url in (self.name + self.prefix, self.manifest, f"{self.journal_name}rows/"):
            self._store.check_writable(url)
        self._store.check_deletable(f"{self.journal_name}rows/")
        if self.is_folder:
            self._store.check_deletable(self.name + self.prefix)

    def claim(self, journal: Journal, reporter: Reporter) -> None:
        self.check_writable()
        self.lease.take(self.prefix, self.job, reporter)
        listed = self._remote.listing(self.prefix)
        if self._before and self._before[0] == self.prefix and self._before[1] != listed:
            raise ReadMore(())  # another run has worked on it since the input was listed
        self._load(journal, listed, self._scratch() / "journal", reporter)
        self._journal, held = journal, self.held(journal)
        self._marks = {partition: found.mark.split() for partition, found in held.items()}
        if self._earlier.exists():
            self._remote.save(journal, self._marks, everything=True)
            for path in (Path(f"{self._earlier}-wal"), self._earlier):
                with suppress(OSError):  # it is then taken in again
                    path.unlink()
            reporter.note(f"The journal has moved from {self._earlier} to {self.journal_name}.")
        elif new := {p: m for p, m in self._marks.items() if not all(map(journal.wrote, m))}:
            self._remote.save(journal, new)
        if not self.is_collecting:
            self._adopt_answers(journal, reporter)

    def _adopt_answers(self, journal: Journal, reporter: Reporter) -> None:
        """Take the answers of the jobs that ended before they could write this output."""
        for job in self.lease.ended_jobs:
            if count := journal.adopt(self._store.answers_of(job)):
                reporter.note(f"Took {count:,} answers from {job.name}, which did not finish.")
                self._remote.save(journal, {})
            if not journal.scope.trial:
                self.lease.forget(job)

    def refuse_if_newer_than(self, began: float) -> None:
        """Keep a job that ends late from undoing a later run."""
        made = self.read_manifest()
        for partition in filter(self.is_own, made["partitions"]):
            if manifest.last_run(made, partition)["began"] > manifest.timestamp(began):
                raise BadInput(
                    f"{self.name}{partition} has been written from newer input than this job's.",
                    f"Collect the job with another {flag('output')}, or delete the job.",
                )

    def save(self, only_if_due: bool = False) -> None:
        if self._journal and only_if_due:
            self._remote.save_if_due(self._journal)
        elif self._journal:
            self._remote.save(self._journal, {})

    def _replace(self, draft: Path, marks: dict[str, str], old: Versions) -> None:
        """Write these partitions, and delete those of the `old` objects that are not replaced."""
        if marks:
            self._store.put(self.name, draft, marks[""], old.get(self.name))

    def publish(
        self, draft: Path, marks: dict[str, str], held: dict[str, Held], untouched: set[str]
    ) -> None:
        assert self._journal
        same = untouched | {p for p, old in held.items() if old.mark == marks.get(p)}
        changed = {partition: mark for partition, mark in marks.items() if partition not in same}
        self._remote.save(self._journal, {p: [mark] for p, mark in changed.items()})
        self.lease.renew()
        old = {url: v for p in sorted(held.keys() - same) for url, v in held[p].files.items()}
        self._replace(draft, changed, old)
        self._marks = {p: held[p].mark.split() for p in same} | {p: [changed[p]] for p in changed}

    def is_up_to_date(self) -> bool:
        """Say whether a run that reads no file would find nothing of its own to remove."""
        found = (*self.made["partitions"], *self._marks, *self._remote.partitions())
        return not any(map(self.is_own, found))

    def settle(self, journal: Journal) -> None:
        self._remote.settle(journal, self._marks, self.is_own)

    def close(self, reporter: Reporter) -> None:
        try:
            self.save()
        except (InferError, sqlite3.Error) as error:
            reporter.note(f"The last answers were not saved in {self.journal_name}. {error}")
        finally:
            self.lease.release(self.left_to, self.job if self.is_job_written else None)

    def remove_copies(self) -> None:
        self._held_open.close()
