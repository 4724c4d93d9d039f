"""The one place that changes a batch's output.

A whole run mirrors its input. A narrower one leaves the other rows where they are, and so must
have the same prompt and model as they had.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

from infer_cli.batch import manifest
from infer_cli.batch.journal.ledger import Provenance
from infer_cli.batch.journal.store import Journal
from infer_cli.batch.parts.chunks import expanded
from infer_cli.batch.parts.document import count_parts
from infer_cli.batch.protocol.reply import NOT_RUN, Outcome, Result
from infer_cli.batch.scope import differences
from infer_cli.batch.storage import is_remote, scratch_folder
from infer_cli.batch.writers.base import OutputLayout
from infer_cli.batch.writers.destination import Held, Output, not_ours
from infer_cli.batch.writers.registry import FORMATS, check_room
from infer_cli.errors import BadInput, InferError, flag
from infer_cli.reporting import Reporter


class LeftAlone(InferError):
    """Writing the output would have lost answers that it holds."""


class Written(NamedTuple):
    """What an update has done."""

    files: dict[str, dict[str, str]]
    """The files of each partition that it wrote, with their versions."""
    schemas: dict[str, str | None]
    counts: dict[str, tuple[int, int]]
    """The rows of each of those, and how many have no answer."""
    merged: set[str]
    """Those that also hold rows of earlier runs."""
    untouched: set[str]
    """The partitions that it left as they were."""


def mostly_gone(place: Output, now: int, before: int) -> BadInput:
    beside = f"{place.name}, {place.journal_name} and {place.manifest}"
    way = f"delete those rows' partitions from {place.name}, or all of it, and run this again"
    return BadInput(
        f"The input has {now:,} rows, and {place.name} has {before:,}. This run would erase "
        "the others and their answers, so it is refused.",
        "Check the input's address, and that its writing has finished. If the rows are to go, "
        + (f"{way}. No answered row is sent again." if now else f"delete {beside}."),
    )


class Update:
    """A change to the output. Creating it raises if the change would lose or mix answers.

    It changes nothing until `write`.
    """

    def __init__(self, place: Output, journal: Journal, layout: OutputLayout) -> None:
        self._place, self._journal, self._layout = place, journal, layout
        self._scope = scope = journal.scope
        self._trial = f"{scope.part} {scope.trial}".strip()
        self._ledger, self._recipe = journal.ledger, scope.recipe(journal.model)
        if not (place.is_folder and layout.originals):
            self._ledger.unpartition()
        self._held, self._counts = place.held(journal), self._ledger.counts()
        self._others = place.others()
        self._made: dict[str, Provenance] = {}
        self._unrecorded: set[str] = set()
        """The partitions that stay although an earlier release wrote them, with no ledger."""
        self._replaces_unrecorded = False
        self._why_copy = ""
        self._ledger.forget_old()
        for partition, held in self._held.items():
            self._load(partition, held)
        self._ledger.decide(scope)
        if self._is_another_trial():
            self._ledger.replace_all()
        self._staying = self._ledger.staying()
        self._check()

    @property
    def keeps_rows(self) -> bool:
        return bool(self._staying or self._unrecorded or self._others["partitions"])

    def _load(self, partition: str, held: Held) -> None:
        if not held.is_known:
            self._load_unknown(held)
            return
        if not (made := self._ledger.making(partition, held.mark)):
            if held.mark not in self._place.vouched:
                self._load_unrecorded(partition, held)
            return
        self._made[partition], root, within = made, self._scope.root, ""
        for earlier in self._place.roots_now(made.roots):
            if earlier and root.startswith(f"{earlier}/"):
                raise BadInput(
                    f"{self._place.name} has changed since the input was read.",
                    f"Run the same command again, or choose another {flag('output')}.",
                )
            if root and earlier.startswith(f"{root}/"):
                within = earlier[len(root) + 1 :]
                within += "/" if self._ledger.has_files(partition, held.mark) else ""
        self._ledger.load(partition, held.mark, within)

    def _count(self, held: Held) -> int:
        with scratch_folder() as scratch:
            return sum(map(FORMATS[self._place.suffix].count, self._place.fetch(held, scratch)))

    def _load_unknown(self, held: Held) -> None:
        """Refuse to replace an edited output with fewer rows, as its rows cannot be told apart."""
        is_wide = not self._trial
        with suppress(Exception):  # another program saved it, and it may not be readable
            is_wide = is_wide or self._count(held) <= self._counts[""][1]
        if not is_wide:
            raise not_ours(self._place.name)
        self._why_copy = "was edited, or its journal is gone"

    def _load_unrecorded(self, partition: str, held: Held) -> None:
        """Judge an output that has no ledger, by its count of rows and the journal's answers."""
        scope, journal = self._scope, self._journal
        read, taken = self._counts.get(partition, (0, 0))
        is_covered = scope.covers(partition)
        if is_covered and not scope.trial:
            self._replaces_unrecorded = True
            # This input may be a part of the one that it was made from.
            is_half_written = " " in held.mark
            if not (scope.part or is_half_written) and self._count(held) > taken:
                self._keep_copy_of_more_rows()
            return
        if partition and not (read or is_covered) and journal.has_answer():
            self._unrecorded.add(partition)
            return
        rows = self._count(held)
        if rows == taken or (rows < taken and not journal.count_other_answers()):
            self._replaces_unrecorded = True
        elif rows == read and self._has_nothing_new(taken):
            self._unrecorded.add(partition)
        else:
            raise BadInput(
                f"{self._place.name} holds rows that this run does not cover, and its journal "
                "does not say which they are or how they were made.",
                "Run the whole input into it once, which sends no answered row again. "
                f"Or choose another {flag('output')}.",
            )

    def _keep_copy_of_more_rows(self) -> None:
        if is_remote(name := self._place.name):
            raise BadInput(
                f"{name} holds rows that this input lacks. An earlier release wrote it, so its "
                "journal does not say whether this is only a part of its input.",
                "Run the whole input into it once, which sends no answered row again. "
                f"If those rows are to go, move or delete it. Or choose another {flag('output')}.",
            )
        self._why_copy = "had more rows, from an earlier release"

    def _has_nothing_new(self, taken: int) -> bool:
        """Say whether the run adds no answer, so that a partition with no ledger can stay."""
        journal = self._journal
        is_answered = not (taken and journal.count_unfinished(retry_failed=True)[0])
        return is_answered and journal.has_answer() and journal.has_one_answer_a_row()

    def _is_from_elsewhere(self, made: Provenance) -> bool:
        """Say whether it had another input. Stdin and Python data are known by their rows."""
        if self._scope.root not in self._place.roots_now(made.roots):
            return True
        return not (self._scope.root or self._ledger.shares_a_row())

    def _is_another_trial(self) -> bool:
        """Say whether this repeats the output's trial with a new prompt, model or input."""
        return (
            bool(self._scope.trial)
            and all(
                made.trial == self._trial
                and (made.recipe != self._recipe or self._is_from_elsewhere(made))
                for made in self._made.values()
            )
            and len(self._made) == len(self._held)
        )

    def _check_not_mostly_gone(self) -> None:
        scope = self._scope
        if scope.root and scope.part[-1:] in "/" and not scope.trial:
            skipped = sum(scope.skipped.values())
            now = skipped + sum(read for read, _ in self._counts.values())
            if (held := self._ledger.count_from_folders()) and 2 * now < skipped + held:
                raise mostly_gone(self._place, now, skipped + held)

    def _check(self) -> None:
        self._check_not_mostly_gone()
        name, outside = self._place.name, self._others["partitions"]
        staying = sum(self._staying.values()) + sum(one["rows"] for one in outside.values())
        others = f"{name} holds {staying:,} rows that this run does not cover"
        recipes = [made.recipe for made in filter(None, map(self._made.get, self._staying))]
        for recipe in self._place.unlisted_recipes(self._others):
            if changed := differences(recipe, self._recipe):
                raise BadInput(
                    f"An unfinished run has written other partitions of {name}, with another "
                    f"{changed}.",
                    "One output never mixes the two. Run the whole input to replace them all.",
                )
        for recipe in [*recipes, *(manifest.recipe_of(self._others, p) for p in outside)]:
            if changed := differences(recipe, self._recipe):
                raise BadInput(
                    f"{others}, and they were made with another {changed}.",
                    f"One output never mixes the two. Choose another {flag('output')}, or run "
                    "the whole input to replace them all.",
                )
        made_elsewhere = any(map(self._is_from_elsewhere, self._made.values()))
        roots = (f"{manifest.last_run(self._others, p)['input']}/" for p in outside)
        is_other_table = not all(root.startswith(f"{self._scope.root}/") for root in roots)
        if is_other_table or (made_elsewhere and self._ledger.keeps_foreign_rows()):
            raise BadInput(f"{others}, from another input.", f"Choose another {flag('output')}.")
        if doubtful := self._ledger.count_doubtful():
            raise BadInput(
                f"The input has changed, and {doubtful:,} of the rows in {name} cannot be found "
                f"in it. In a run of only some rows, they could be lost or appear twice.",
                f"Choose another {flag('output')}, or run the whole input, which sends no "
                "answered row again.",
            )
        check_room(self._place.suffix, staying + sum(n for _, n in self._counts.values()))

    def _provenance(self) -> Provenance:
        trial = None if self.keeps_rows or not self._scope.trial else self._trial
        return Provenance(self._place.roots_to_store(self._scope.root), self._recipe, trial)

    def _check_nothing_is_lost(self, stopped: bool, failure: Outcome | None) -> None:
        """Raise LeftAlone if writing would lose answers. `failure` is set if every row failed."""
        name, ledger = self._place.name, self._ledger
        if stopped:
            changed = any(made.recipe != self._recipe for made in self._made.values())
            unknown = self._replaces_unrecorded and self._journal.count_other_answers()
            if unknown or ledger.count_lost() or (changed and ledger.count_replaced()):
                raise LeftAlone(
                    f"{name} keeps the answers of an earlier run until this one is finished.",
                    "The new answers are in its journal, and the same command resumes.",
                )
        elif failure and ledger.count_replaced():
            raise LeftAlone(
                f"Every row failed, so {name} keeps the answers of an earlier run. "
                f"The first failure was {failure.code}: {failure.reason}",
                f"Correct the cause, and add {flag('retry_failed')}.",
            )

    def _weave(self, partition: str, old: Iterator[Any], new: Iterator[Any]) -> Iterator[Any]:
        staying = compress(old, self._ledger.stays(partition))
        for line in (one for one in self._ledger.lines(partition) for _ in range(one.size)):
            if (row := next(staying if line.is_old else new, None)) is None:
                raise InferError("It has fewer rows than its journal says.", "Move it away.")
            yield row

    def _merge(self, partition: str, new: list[Path], draft: Path) -> None:
        """Merge `new` files into a partition. With none, drop the rows that left the input."""
        with scratch_folder(draft.parent) as aside:
            old = self._place.fetch(self._held[partition], aside)
            weave, merged = partial(self._weave, partition), aside / "merged"
            FORMATS[self._place.suffix].merge(merged, old, new or old, weave, self._layout)
            for path in new:
                path.unlink()
            merged.replace(self._place.first_file(draft, partition))

    def _check_types(self, schemas: set[str | None], columns: Mapping[str, list[str]]) -> None:
        """Refuse to give a column another type than other partitions have. Readers misread that."""
        if not (self._scope.part and columns):
            return
        ours = dict(column.split(":") for own in columns.values() for column in own)
        for partition, entry in self._place.read_manifest()["partitions"].items():
            theirs = (column.split(":") for column in entry["columns"] or ())
            is_apart = partition not in columns and entry["schema"] not in {*schemas, None}
            if is_apart and any(ours.get(name, kind) != kind for name, kind in theirs):
                raise LeftAlone(
                    f"A column has another type than in {self._place.name}{partition}, so the "
                    "output was not changed.",
                    "Run the whole input, which gives it one type and sends no answered row again.",
                )

    def write(
        self, results: Iterable[Result], columns: Mapping[str, list[str]], reporter: Reporter
    ) -> Written:
        """`columns` are those of each partition that was read, as the manifest has them."""
        place, ledger, answered = self._place, self._ledger, bytearray()
        stopped, failure = False, None

        def watched() -> Iterator[Result]:
            nonlocal stopped, failure
            for result in results:
                answered.append(not result.outcome.code)
                stopped |= result.outcome is NOT_RUN
                failure = failure or result.outcome
                if self._layout.chunks:
                    ledger.set_size(result.number, count_parts(result.row.request))
                yield result

        with scratch_folder(place.drafts_in) as scratch:
            draft = scratch / "draft"
            if self._counts:
                lines = expanded(watched(), self._layout.chunks, self._journal.parts)
                place.write(draft, lines, self._layout, reporter)
            ledger.set_answered(answered)
            self._check_nothing_is_lost(stopped, None if any(answered) else failure)
            untouched = set(self._unrecorded)
            drafted = place.partitions_in(draft)
            if left := [path for p in untouched for path in drafted.get(p, [])]:
                reporter.note(
                    f"{place.name} keeps the rows that an earlier release wrote, as they are. "
                    "A whole run brings them up to date."
                )
                if not place.is_folder:
                    return Written({}, {}, {}, set(), untouched)
                for path in left:
                    path.unlink()
            for partition in self._staying:
                if partition not in drafted and all(ledger.stays(partition)):
                    untouched.add(partition)
                else:
                    self._merge(partition, drafted.get(partition, []), draft)
            drafted = place.partitions_in(draft)
            marks = {p: place.mark_of(files) for p, files in drafted.items()}
            schemas = {p: place.schema_of(files[0]) for p, files in drafted.items()}
            self._check_types(set(schemas.values()), columns)
            for partition, mark in marks.items():
                if partition in self._counts or partition in self._staying:
                    ledger.record(partition, mark, self._provenance())
            if place.held(self._journal) != self._held:
                raise InferError("Something else changed it meanwhile.")
            self._journal.remember_output(*marks.values())
            if self._why_copy and (spare := place.keep_copy()):
                reporter.note(f"{place.name} {self._why_copy}. What it held is kept as {spare}.")
            place.publish(draft, marks, self._held, untouched)
        ledger.forget_all_but({p: self._held[p].mark for p in untouched} | marks)
        self._journal.commit()
        own = Path(place.name).name
        files = {
            p: {p + path.name if place.is_folder else own: marks[p] for path in paths}
            for p, paths in drafted.items()
        }
        counts = {p: ledger.count_lines(p, mark) for p, mark in marks.items()}
        versions = place.versions(files)
        files = {p: versions.get(p, {}) for p in files}
        return Written(files, schemas, counts, set(self._staying), untouched)
