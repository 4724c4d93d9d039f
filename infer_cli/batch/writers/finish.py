"""Once an output is written: erase what has left it, store the journal, and write the manifest."""

from collections import Counter
from collections.abc import Mapping

from infer_cli.batch import manifest
from infer_cli.batch.journal.store import Journal
from infer_cli.batch.manifest import Making
from infer_cli.batch.protocol.reply import NOT_RUN
from infer_cli.batch.storage import is_remote
from infer_cli.batch.unchanged import by_partition
from infer_cli.batch.writers.destination import Output
from infer_cli.batch.writers.update import Written
from infer_cli.catalog.bedrock import ANSWERED_THERE
from infer_cli.http.replies import Json

Failures = Mapping[str, Counter[str]]
"""Each partition's failed rows of this run, by their code."""


def _mirrors(place: Output, journal: Journal, making: Making, failures: Failures) -> bool:
    """Say whether answers go with their rows.

    A journal on this machine keeps those of a single file, in which an edit may be undone.
    """
    scope = journal.scope
    if scope.trial or any(NOT_RUN.code in codes for codes in failures.values()):
        return False
    return is_remote(place.name) or (not scope.part and any(making.inputs))


def after_writing(
    place: Output,
    journal: Journal,
    making: Making,
    written: Written,
    failures: Failures,
    is_partitioned: bool,
) -> None:
    scope, inputs = journal.scope, by_partition(making.inputs, is_partitioned)
    if _mirrors(place, journal, making, failures):
        journal.segments.erase_gone(scope, journal.model)
        journal.parts.erase_gone()
    place.settle(journal)
    paid = journal.paid() if journal.model.endswith(ANSWERED_THERE) else {}

    def entry(partition: str, before: Json) -> Json:
        rows, failed = written.counts.get(partition, (0, 0))
        is_merged = partition in written.merged
        earlier = before.get("inputs", {}) if is_merged else {}
        return {
            "files": written.files.get(partition, {}),
            "inputs": {n: v for n, v in earlier.items() if not scope.covers(n)}
            | inputs.get(partition, {}),
            "rows": rows,
            "failed": failed,
            "failures": dict(failures.get(partition, {})),
            "usd": paid.get(partition),
            "whole": not (is_merged or scope.trial),
            "columns": making.columns.get(partition, []) if is_partitioned else None,
            "schema": written.schemas.get(partition),
        }

    def edit(made: Json) -> Json:
        # A partition whose files have no rows has no output, and is entered so as not to be read.
        names = written.files.keys() | (() if scope.trial else inputs.keys() - written.untouched)
        unlisted = place.unlisted(made)
        return manifest.updated(
            made,
            making,
            manifest.run_of(making, scope, journal.model),
            {name: entry(name, made["partitions"].get(name, {})) for name in names},
            lambda name: unlisted.get(name, name in written.untouched or not place.is_own(name)),
            (place.name, place.files_in),
            filter(unlisted.get, unlisted),
        )

    place.change_manifest(edit)
