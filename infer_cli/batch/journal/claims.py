"""Who is writing which partitions of an output in S3. This is a stored format.

All claims are in one object, which changes only by a conditional write. A run's claim lapses unless
it is renewed. A detached job's lasts for as long as the job has a fleet, and then tells the
next run where to find its answers.
"""

import json
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress

from infer_cli.batch.journal.database import InUse
from infer_cli.batch.storage import Job, Store, change
from infer_cli.errors import BadInput, InferError
from infer_cli.http.replies import Json
from infer_cli.reporting import Reporter

FORMAT, SECONDS = 1, 60.0
_RENEWALS = 6


def versioned(data: bytes | None, url: str, version: int) -> Json:
    """Read one of the JSON objects of a journal in S3."""
    try:
        found = json.loads(data) if data else {"version": version}
        if found["version"] > version:
            raise BadInput(f"{url} is from a newer infer-cli.", "Upgrade to resume it.")
        return dict(found)
    except (ValueError, LookupError, TypeError):
        raise BadInput(f"{url} is damaged.", "Delete it. No answer is lost.") from None


class Claim:
    """This run's claim on the partitions whose names start with some prefix."""

    def __init__(self, store: Store, url: str, output: str) -> None:
        self._store, self._url, self._output = store, url, output
        self._id, self._prefix, self.seconds = uuid.uuid4().hex[:12], "", SECONDS
        self._ended, self._lock = threading.Event(), threading.Lock()
        self.ended_jobs: list[Job] = []
        """Those that claimed some of the same partitions, and ended without writing them."""
        self._renewed, self._is_lost, self.is_held = 0.0, False, False

    def _change(self, edit: Callable[[Json], bool]) -> bool:
        def edited(data: bytes | None) -> bytes | None:
            claims = versioned(data, self._url, FORMAT).get("claims", {})
            if not edit(claims):
                return None
            return json.dumps({"version": FORMAT, "claims": claims}).encode()

        with self._lock:
            return change(self._store, self._url, edited)

    def _entry(self) -> Json:
        return {"prefix": self._prefix, "renewed": time.time(), "seconds": self.seconds}

    def take(self, prefix: str, job: str | None, reporter: Reporter) -> None:
        """Wait for a dead run's claim to lapse, and raise for a live one. `job` is this run's."""
        self._prefix, watched = prefix, dict[str, tuple[float, float]]()

        def is_dead(name: str, other: Json) -> bool:
            shown = self._output + max(prefix, other["prefix"], key=len)
            if "job" in other:
                if self._store.is_running(holder := Job(*other["job"])):
                    raise InUse(
                        f"The job {holder.name} is going to write {shown}.",
                        f"Wait for it, or cancel it: infer-cli cancel {holder.name} "
                        f"--region {holder.region}",
                    )
                return True
            renewed, since = watched.setdefault(name, (other["renewed"], time.monotonic()))
            if renewed != other["renewed"]:
                raise InUse(f"Another batch is writing {shown}.", "Wait for it to end.")
            # Its clock may be ahead of ours.
            return bool(max(time.time() - renewed, time.monotonic() - since) > other["seconds"])

        def enter(claims: Json) -> bool:
            rivals = {
                name: other
                for name, other in claims.items()
                if name not in (self._id, f"job {job}")
                and (prefix.startswith(other["prefix"]) or other["prefix"].startswith(prefix))
            }
            verdicts = [is_dead(name, other) for name, other in rivals.items()]
            self.ended_jobs = [Job(*other["job"]) for other in rivals.values() if "job" in other]
            for name in (name for name, other in rivals.items() if "job" not in other):
                del claims[name]
            claims[self._id] = self._entry()
            return all(verdicts)

        if not self._change(enter):
            reporter.note(f"Another batch has claimed {self._output}. Seeing if it is still alive.")
            while not self._change(enter):
                time.sleep(self.seconds / 30)
        self._renewed, self.is_held = time.monotonic(), True
        threading.Thread(target=self._keep, name="infer-cli claim", daemon=True).start()

    def forget(self, job: Job) -> None:
        """End the claim of one of `ended_jobs`, if this run's covers all of it."""

        def remove(claims: Json) -> bool:
            found = claims.pop(f"job {job.name}", None)
            return bool(found and found["prefix"].startswith(self._prefix))

        self._change(remove)

    def _keep(self) -> None:
        while not self._ended.wait(self.seconds / _RENEWALS):
            with suppress(InferError):  # `check` tells, if it lasts
                self.renew()

    def renew(self) -> None:
        """Raise if another run has taken over."""

        def extend(claims: Json) -> bool:
            is_held = self._id in claims
            claims[self._id] = self._entry()
            return is_held

        began = time.monotonic()
        if self._is_lost or not self._change(extend):
            self._is_lost = True
            raise InUse(
                f"This run was silent for so long that another has taken over {self._output}.",
                "Wait for that one to end.",
            )
        self._renewed = began

    def check(self) -> None:
        """Raise unless the claim is good for a while yet."""
        if self._is_lost or time.monotonic() - self._renewed > self.seconds / 2:
            self.renew()

    def release(self, to: Job | None = None, finished: str | None = None) -> None:
        """End the claim, or leave it `to` a job. That of a `finished` job ends too."""

        def leave(claims: Json) -> bool:
            if claims.pop(self._id, None) and to:
                claims[f"job {to.name}"] = {"prefix": self._prefix, "job": to}
            claims.pop(f"job {finished}", None)
            return True

        self._ended.set()
        if self.is_held:
            self.is_held = False
            with suppress(InferError):  # it lapses by itself
                self._change(leave)
