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
Likeliest = Callable[[list[int], int], list[Json]]
"""Asks the server for so many of the likeliest tokens after these ids. Empty if it cannot say."""
_FIRST_COUNT, _GROWTH = 256, 8


def _bytes_of(entry: Json) -> bytes | None:
    """None for part of a character, if the server has lost its bytes."""
    data = bytes(entry["bytes"]) if entry.get("bytes") else str(entry["token"]).encode()
    return None if "\ufffd".encode() in data else data


def _is_end(token: bytes) -> bool:
    return not token or token.startswith(b"<|")


def _leads_to(token: bytes, rests: Sequence[bytes]) -> bool:
    return any(not rest if _is_end(token) else rest.startswith(token) for rest in rests)


def _most_tokens(rests: Sequence[bytes]) -> int:
    """How many different tokens could lead to one of them."""
    return len({rest[:end] for rest in rests for end in range(len(rest) + 1)})


def _bounds(step: Json, rests: Sequence[bytes]) -> tuple[float, float]:
    """The least and most that a token's share can be, from probabilities before the constraint.

    `rests` is what is left to write of each label that is still possible.
    """
    token, chosen = _bytes_of(step), math.exp(step["logprob"])
    listed = [(_bytes_of(x), math.exp(x["logprob"])) for x in step.get("top_logprobs") or ()]
    rivals = [(text, share) for text, share in listed if text != token]
    if token is None or (len(rivals) == len(listed) and not token.isascii()):
        return 0, 1  # llama.cpp leaves out the tokens that end inside a character
    allowed = chosen + sum(p for text, p in rivals if text is not None and _leads_to(text, rests))
    # Each token that is not listed is less likely than the last that is.
    unlisted = max(0.0, 1 - chosen - sum(share for _, share in rivals))
    unlisted = min(unlisted, _most_tokens(rests) * min((p for _, p in listed), default=1))
    unknown = unlisted + sum(share for text, share in rivals if text is None)
    return (chosen / (allowed + unknown), chosen / allowed) if chosen else (0, 1)


def _walked(
    likeliest: Likeliest, ids: list[int], goal: bytes, rests: list[bytes], counted: int
) -> float | None:
    """Write `goal` again after `ids`, a token at a time, and ask for as many rivals as it takes.

    Only the tokens that start in its first `counted` bytes count.
    """
    least, most, count = 1.0, 1.0, _FIRST_COUNT
    while counted > 0:
        if not (listed := likeliest(ids, count)):
            return None
        tokens = [(math.exp(x["logprob"]), bytes(x["bytes"]), x["id"]) for x in listed]
        is_all = len(listed) < count
        allowed = [each for each in tokens if _leads_to(each[1], rests)]
        chosen, token, number = max(
            (each for each in allowed if _leads_to(each[1], [goal])), default=(0, b"", 0)
        )
        known = sum(each[0] for each in allowed)
        unknown = 0 if is_all else _most_tokens(rests) * min(tokens)[0]
        low, high = (chosen / (known + unknown), chosen / known) if chosen else (0, 1)
        # A step may use half of the tolerance that is left.
        if most * (high - low) > (TOLERANCE - (most - least)) / 2 or not chosen:
            if is_all:
                return None
            count *= _GROWTH
            continue
        least, most, count = least * low, most * high, _FIRST_COUNT
        ids, goal, counted = [*ids, number], goal[len(token) :], counted - max(len(token), 1)
        rests = [rest[len(token) :] for rest in rests if rest.startswith(token)]
    return round(most, 4)


def confidence(
    steps: list[Json],
    label: str,
    labels: Sequence[str],
    is_constrained: Callable[[Json], bool],
    likeliest: Likeliest | None = None,
) -> float | None:
    """None unless the steps, or `likeliest`, tell it. `is_constrained` says whether a step's
    probability is already among the tokens that the constraint allowed."""
    tokens = [str(step["token"]) for step in steps]
    whole = "".join(tokens)
    in_quotes: list[Callable[[str], str]] = [
        lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
        lambda text: json.dumps(text)[1:-1],
    ]
    spell = next((each for each in in_quotes if f'"{each(label)}"' in whole), str)
    if spell(label) not in whole:
        return None
    # The last token may be a tag such as <|return|>, which could hold a short label's letters.
    text = whole.removesuffix(tokens[-1]) if _is_end(tokens[-1].encode()) else whole
    before, found, after = text.rpartition(spell(label))
    first, last = len(before), len(before) + len(found)
    texts = [before + spell(other) + after for other in labels]
    # If another label goes on from this one, stopping is a choice too.
    last += any(other != label and other.startswith(label) for other in labels)
    least, most, lead = 1.0, 1.0, 0
    for step, token, end in zip(steps, tokens, accumulate(map(len, tokens)), strict=True):
        if (start := end - len(token)) >= last or max(end, start + 1) <= first:
            lead += start < last
            continue
        if is_constrained(step):
            low = high = math.exp(step["logprob"])
        else:
            rests = [text[start:].encode() for text in texts if text.startswith(whole[:start])]
            low, high = _bounds(step, rests)
        least, most = least * low, most * high
    if last > len(whole) and not _is_end(tokens[-1].encode()):
        least = 0  # the server left out the choice to stop
    if found and most - least <= TOLERANCE:
        return round(most, 4)
    # The steps give the ids of what came before only if no character took several tokens.
    if not (found and likeliest and (written := "".join(tokens[:lead])).isascii()):
        return None
    ids, start = [step["id"] for step in steps[:lead]], len(written)
    counted = len((before + found)[start:].encode()) + last - len(before + found)
    rests = [other[start:].encode() for other in texts]
    return _walked(likeliest, ids, text[start:].encode(), rests, counted)
