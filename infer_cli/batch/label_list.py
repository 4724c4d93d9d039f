"""Read --labels."""

import os
from collections.abc import Sequence
from pathlib import Path

from infer_cli.batch import strict_json
from infer_cli.batch.readers.text import read_text
from infer_cli.errors import BadInput
from infer_cli.reporting import Reporter

MOST_LABELS, MOST_CHARACTERS = 1000, 200
_EXAMPLE = "Give --labels yes,no or a file with one label on each line."


def _in_file(path: Path, reporter: Reporter) -> list[str]:
    text = read_text(path, reporter).strip()
    if not text.startswith("["):
        return text.splitlines() if "\n" in text else text.split(",")
    try:
        return [str(label) for label in strict_json.loads(text)]
    except ValueError as error:
        raise BadInput(f"{path} is not a JSON list: {error}.", _EXAMPLE) from None


def load(given: str | Sequence[str], reporter: Reporter) -> list[str]:
    if not isinstance(given, str):
        listed = list(map(str, given))
    elif os.path.isfile(path := os.path.expanduser(given)):  # noqa: PTH111, PTH113 - never raise
        listed = _in_file(Path(path), reporter)
    elif "," not in given:
        raise BadInput(f"--labels {given} is neither a file nor a list.", _EXAMPLE)
    else:
        listed = given.split(",")
    labels = list(dict.fromkeys(filter(None, map(str.strip, listed))))
    if not 2 <= len(labels) <= MOST_LABELS:
        raise BadInput(f"--labels needs from 2 to {MOST_LABELS:,} different labels.", _EXAMPLE)
    if odd := [x for x in labels if len(x) > MOST_CHARACTERS or not x.isprintable()]:
        raise BadInput(
            f"{odd[0][:40]!r} cannot be a label.",
            f"A label is one line of up to {MOST_CHARACTERS} characters.",
        )
    return labels
