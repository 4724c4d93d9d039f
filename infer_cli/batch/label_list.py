"""Read --labels."""

import json
import os
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

from infer_cli.batch.readers.text import read_text
from infer_cli.errors import BadInput
from infer_cli.reporting import Reporter

MOST_LABELS, MOST_CHARACTERS = 1000, 200
_EXAMPLE = (
    "Give --labels yes,no, a file with one label on each line, or JSON such as "
    '{"yes": "what it means", "no": "what it means"}.'
)
_NOT_IN_A_LINE = ("Cc", "Cs", "Zl", "Zp")

Labels = Mapping[str, str]
"""Each label with its description, which may be empty."""


def _in_text(text: str, name: str) -> object:
    """JSON keeps each number as it is written, so that 1.10 is not 1.1."""
    lines = [line for line in text.strip().split("\n") if line.strip()]
    as_json = text.lstrip().startswith(("[", "{"))
    if as_json:
        try:
            return json.loads(text, parse_float=str, parse_int=str, parse_constant=str)
        except (ValueError, RecursionError) as error:
            if not all(line.count("[") == line.count("]") and '"' not in line for line in lines):
                raise BadInput(f"{name} is not valid JSON: {error}.", _EXAMPLE) from None
    found = lines if len(lines) > 1 else text.split(",")
    if as_json and any(item.count("[") != item.count("]") or "{" in item for item in found):
        raise BadInput(f"{name} is not valid JSON. A shell may have taken its quotes.", _EXAMPLE)
    return found  # such as "[bug] crash"


def _text_of(value: object) -> str:
    if isinstance(value, Mapping | list | tuple) or value is None:
        raise BadInput(f"--labels holds {str(value)[:40]}, which is not a label.", _EXAMPLE)
    return (json.dumps(value) if isinstance(value, bool) else str(value)).strip()


def load(given: str | Sequence[str] | Labels, reporter: Reporter) -> Labels:
    listed: object = given
    if isinstance(given, str):
        if os.path.isfile(path := os.path.expanduser(given)):  # noqa: PTH111, PTH113 - never raise
            listed = _in_text(read_text(Path(path), reporter), path)
        elif "," in given:
            listed = _in_text(given, "--labels")
        else:
            raise BadInput(f"--labels {given} is neither a file nor a list.", _EXAMPLE)
    assert isinstance(listed, Mapping | Sequence)
    pairs = listed.items() if isinstance(listed, Mapping) else ((label, "") for label in listed)
    labels = {_text_of(label): " ".join(_text_of(about or "").split()) for label, about in pairs}
    labels.pop("", None)
    if not 2 <= len(labels) <= MOST_LABELS:
        raise BadInput(f"--labels needs from 2 to {MOST_LABELS:,} different labels.", _EXAMPLE)
    for label in labels:
        kinds = map(unicodedata.category, label)
        if len(label) > MOST_CHARACTERS or any(kind in _NOT_IN_A_LINE for kind in kinds):
            raise BadInput(
                f"{label[:40]!r} cannot be a label.",
                f"A label is one line of up to {MOST_CHARACTERS} characters, with no tab. "
                "To describe each label, give a JSON object.",
            )
    return labels
