"""A journal in S3, beside its output. A run works on a copy. This is a stored format.

claims                      who is writing which partitions
shared                      what partitions share: servers, blobs and some counts of tokens
rows/PARTITION/NUMBER.all   all that was known of a partition, as a gzipped segment
rows/PARTITION/NUMBER       what has been added since

The folder of the partition "" is _/.
"""

import base64
import gzip
import json
import shutil
import sqlite3
import time
import zlib
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path

from infer_cli.batch.journal.claims import Claim, versioned
from infer_cli.batch.journal.ledger import Provenance
from infer_cli.batch.journal.segments import NewerSegment, makings_in
from infer_cli.batch.journal.store import Journal, Server
from infer_cli.batch.storage import Store, change
from infer_cli.batch.tokens import Sample
from infer_cli.errors import BadInput, InferError
from infer_cli.http.replies import Json

FORMAT, SAVE_SECONDS = 1, 20.0
_ALL, _UNNAMED, _SAMPLES = ".all", "_/", 200
Listing = dict[str, dict[str, str]]
"""Each partition's segments in order, with their versions."""
Marks = Mapping[str, Collection[str]]
"""The versions of each partition's output that the journal must know as its own."""


class RemoteJournal:
    def __init__(self, store: Store, url: str, output: str, scratch: Callable[[], Path]) -> None:
        self._store, self._url, self._scratch = store, url, scratch
        self.claim = Claim(store, f"{url}claims", output)
        self._listed: Listing = {}
        self._copies: dict[str, Path] = {}
        self._shared: Json = {}
        self._saved, self._due = 0, 0.0

    def listing(self, prefix: str) -> Listing:
        found: Listing = {}
        for name, version in sorted(self._store.under(f"{self._url}rows/{prefix}").items()):
            folder, _, last = (prefix + name).rpartition("/")
            if last.removesuffix(_ALL).isdecimal():
                partition = "" if (folder := f"{folder}/") == _UNNAMED else folder
                found.setdefault(partition, {})[last] = version
        return found

    def loose(self) -> Listing:
        """List only the segments of the partition "", which also has answers of no known row."""
        return self.listing(_UNNAMED)

    @staticmethod
    def is_settled(segments: Collection[str]) -> bool:
        """Say whether the last run of a partition left nothing more to do."""
        return len(segments) == 1 and all(name.endswith(_ALL) for name in segments)

    def partitions(self) -> list[str]:
        return [partition for partition, segments in self._listed.items() if segments]

    def _address(self, partition: str, name: str) -> str:
        return f"{self._url}rows/{partition or _UNNAMED}{name}"

    def _copy(self, url: str, version: str) -> Path:
        if (key := f"{url} {version}") not in self._copies:
            packed, path = (self._scratch() / name for name in ("packed", str(len(self._copies))))
            self._store.fetch(url, packed)
            with gzip.open(packed) as source, path.open("wb") as sink:
                shutil.copyfileobj(source, sink)
            self._copies[key] = path
        return self._copies[key]

    def _read(self, journal: Journal, partition: str, name: str, version: str) -> None:
        url = self._address(partition, name)
        try:
            journal.segments.read(partition, self._copy(url, version))
        except NewerSegment:
            raise BadInput(f"{url} is from a newer infer-cli.", "Upgrade to resume it.") from None
        except (gzip.BadGzipFile, EOFError, zlib.error, sqlite3.DatabaseError) as error:
            if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR")):
                raise
            raise BadInput(
                f"{url} is damaged.",
                "Restore it. Or delete it and that partition's output, and pay for its rows again.",
            ) from None
        except InferError:
            # A run that holds no claim only estimates, while another may be tidying up.
            if self.claim.is_held or self._store.look(url):
                raise

    def makings(self, partition: str) -> dict[str, Provenance]:
        """Say how each version of another run's partition was made, by its mark."""
        found: dict[str, Provenance] = {}
        for name, version in self.listing(partition).get(partition, {}).items():
            # That run may be tidying up. Damage is for the next run of the partition to report.
            with suppress(InferError, OSError, EOFError, zlib.error, sqlite3.DatabaseError):
                found |= makings_in(self._copy(self._address(partition, name), version))
        return found

    def load(self, journal: Journal, listed: Listing) -> None:
        """Fill an open journal with these partitions."""
        for partition, segments in listed.items():
            start = max((name for name in segments if name.endswith(_ALL)), default="")
            for name in (name for name in segments if name >= start):
                self._read(journal, partition, name, segments[name])
        journal.segments.join()
        found = self._store.get(url := f"{self._url}shared")
        shared = versioned(found[0] if found else None, url, FORMAT)
        for server in shared.get("servers", ()):
            journal.remember_server(Server(*server))
        for name, blob in shared.get("blobs", {}).items():
            journal.keep_blob(name, base64.b64decode(blob))
        for model, samples in shared.get("samples", {}).items():
            journal.spare_samples[model] = list(map(Sample._make, samples))
        self._listed, self._shared = listed, self._shared_of(journal)
        self._saved, self._due = journal.segments.latest(), time.monotonic() + SAVE_SECONDS

    def _shared_of(self, journal: Journal) -> Json:
        blobs = {name: base64.b64encode(blob).decode() for name, blob in journal.blobs().items()}
        return {"servers": [list(server) for server in journal.servers()[::-1]], "blobs": blobs}

    def _save_shared(self, journal: Journal, everything: bool, samples: list[Sample]) -> None:
        """Store what this run has changed, and leave what others have changed meanwhile."""
        now, url = self._shared_of(journal), f"{self._url}shared"
        if now == self._shared and not samples and not everything:
            return
        changed = now["blobs"].items() - ({} if everything else self._shared["blobs"]).items()

        def merged(data: bytes | None) -> bytes:
            found = versioned(data, url, FORMAT)
            ours = {tuple(server[:-1]) for server in now["servers"]}
            others = [one for one in found.get("servers", ()) if tuple(one[:-1]) not in ours]
            found["servers"] = others + now["servers"]
            found["blobs"] = found.get("blobs", {}) | dict(changed)
            if samples:
                found["samples"] = {journal.model: samples[:: len(samples) // _SAMPLES + 1]}
            return json.dumps(found).encode()

        change(self._store, url, merged)
        self._shared = now

    def _add(self, journal: Journal, partition: str, marks: Collection[str], suffix: str) -> None:
        segments = self._listed.setdefault(partition, {})
        number = int(max(segments, default="0").removesuffix(_ALL)) + 1
        path, packed = self._scratch() / "segment", self._scratch() / "packed"
        path.unlink(missing_ok=True)
        journal.segments.write(partition, marks, path)
        with path.open("rb") as source, gzip.open(packed, "wb", compresslevel=1) as sink:
            shutil.copyfileobj(source, sink)
        self.claim.check()
        # A write that seems to fail may have arrived, so its number is never used again.
        segments[name := f"{number:08}{suffix}"] = ""
        self._store.put(self._address(partition, name), packed, "", None)

    def save(self, journal: Journal, marks: Marks, everything: bool = False) -> None:
        """Store the new answers, or with `everything` all of them, and the ledger of `marks`."""
        self._due, latest = time.monotonic() + SAVE_SECONDS, journal.segments.latest()
        self._save_shared(journal, everything, [])  # first: it says whose the answers are
        if latest == self._saved and not (marks or everything):
            return
        for partition in sorted(
            journal.segments.choose(0 if everything else self._saved) | marks.keys()
        ):
            self._add(journal, partition, marks.get(partition, ()), "")
        self._saved = latest

    def save_if_due(self, journal: Journal) -> None:
        """Raise if two tries fail, so that no more is paid for that could not be kept."""
        self.claim.check()
        if time.monotonic() >= self._due:
            try:
                self.save(journal, {})
            except InferError:
                self.save(journal, {})

    def settle(self, journal: Journal, marks: Marks, is_own: Callable[[str], bool]) -> None:
        """Replace the segments of this run's partitions with one each, or none if it is empty."""
        answered = journal.segments.choose(0)
        for partition in sorted(filter(is_own, {*answered, *marks, *self._listed})):
            earlier = list(self._listed.get(partition, ()))
            if partition in answered or partition in marks:
                self._add(journal, partition, marks.get(partition, ()), _ALL)
            for name in earlier:
                self.claim.check()
                self._store.delete(self._address(partition, name))
                del self._listed[partition][name]
        self._saved = journal.segments.latest()
        self._save_shared(journal, False, journal.samples() if answered else [])
