"""Work out how likely the model was to write its label.

That is the product of its tokens' probabilities, each taken among the tokens that lead to a label.
"""

import json
import math
from collections.abc import Callable, Sequence
from itertools import accumulate

from infer_cli.http.client import Json

TOLERANCE = 0.01
"""How far from the truth a confidence may be, where a server lists only its likeliest tokens."""


def _bytes_of(entry: Json) -> bytes | None:
    """None for part of a character, if the server has lost its bytes."""
    data = bytes(entry["bytes"]) if entry.get("bytes") else str(entry["token"]).encode()
    return None if "\ufffd".encode() in data else data


def _is_end(token: bytes) -> bool:
    return not token or token.startswith(b"<|")


def _bounds(step: Json, rests: Sequence[bytes]) -> tuple[float, float]:
    """The least and most that a token's share can be, from probabilities before the constraint.

    `rests` is what is left to write of each label that is still possible.
    """
    token, chosen = _bytes_of(step), math.exp(step["logprob"])
    listed = [(_bytes_of(x), math.exp(x["logprob"])) for x in step.get("top_logprobs") or ()]
    rivals = [(text, share) for text, share in listed if text != token]
    if token is None or (len(rivals) == len(listed) and not token.isascii()):
        return 0, 1  # llama.cpp leaves out the tokens that end inside a character
    allowed = chosen + sum(
        share
        for text, share in rivals
        if text is not None
        and any(not rest if _is_end(text) else rest.startswith(text) for rest in rests)
    )
    # Each token that is not listed is less likely than the last that is.
    possible = len({rest[:end] for rest in rests for end in range(len(rest) + 1)})
    unlisted = max(0.0, 1 - chosen - sum(share for _, share in rivals))
    unlisted = min(unlisted, possible * min((share for _, share in listed), default=1))
    unknown = unlisted + sum(share for text, share in rivals if text is None)
    return (chosen / (allowed + unknown), chosen / allowed) if chosen else (0, 1)


def confidence(
    steps: list[Json], label: str, labels: Sequence[str], is_constrained: Callable[[Json], bool]
) -> float | None:
    """None unless the steps tell it. `is_constrained` says whether a step's probability is already
    among the tokens that the constraint allowed."""
    tokens = [str(step["token"]) for step in steps]
    whole = "".join(tokens)
    spellings: list[Callable[[str], str]] = [
        lambda text: json.dumps(text)[1:-1],
        lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
        str,
    ]
    if (spell := next((each for each in spellings if each(label) in whole), None)) is None:
        return None
    # The last token may be a tag such as <|return|>, which could hold a short label's letters.
    text = whole.removesuffix(tokens[-1]) if _is_end(tokens[-1].encode()) else whole
    before, found, after = text.rpartition(spell(label))
    first, last = len(before), len(before) + len(found)
    texts = [before + spell(other) + after for other in labels]
    # If another label goes on from this one, stopping is a choice too.
    last += any(other != label and other.startswith(label) for other in labels)
    least = most = 1.0
    for step, token, end in zip(steps, tokens, accumulate(map(len, tokens)), strict=True):
        if (start := end - len(token)) >= last or max(end, start + 1) <= first:
            continue
        if is_constrained(step):
            low = high = math.exp(step["logprob"])
        else:
            rests = [text[start:].encode() for text in texts if text.startswith(whole[:start])]
            low, high = _bounds(step, rests)
        least, most = least * low, most * high
    return round(most, 4) if found and most - least <= TOLERANCE else None
