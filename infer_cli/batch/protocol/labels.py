"""Constrain a reply to a list of labels, and read the label and its confidence from it.

A label's confidence is the product of its tokens' probabilities, each taken among the tokens that
lead to a label.
"""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate

from infer_cli.batch.protocol.reply import reasoning_and_answer
from infer_cli.http.replies import Json, Reply

LLAMACPP, VLLM = "grammar", "structured_outputs"
"""The request field that constrains each engine to labels. A batch tells engines apart by it."""
RIVALS = 20
"""The likeliest tokens that are asked for at each step. No engine gives more by default."""
TOLERANCE = 0.01
"""How far from the truth a confidence may be, where a server lists only its likeliest tokens."""
Likeliest = Callable[[list[int], int], list[Json]]
"""Asks the server for so many of the likeliest tokens after these ids. Empty if it cannot say."""
_FIRST_COUNT, _GROWTH = 256, 8


def instruction(labels: Sequence[str], descriptions: Mapping[str, str]) -> str:
    if descriptions:
        lines = (f"{x}: {descriptions[x]}" if x in descriptions else x for x in labels)
        lead = "Reply with exactly one of these labels, without its description, and nothing else:"
        return "\n".join([lead, *lines])
    return "Reply with exactly one of these labels, and nothing else:\n" + "\n".join(labels)


def constraint(labels: Sequence[str], field: str | None) -> Json:
    """Return the fields that constrain a reply to the labels.

    An engine's own field allows the bare label, which takes the fewest tokens. An unknown server is
    asked for a JSON object, which is the only schema that all accept.
    """
    if field == LLAMACPP:
        return {field: "root ::= " + " | ".join(json.dumps(x, ensure_ascii=False) for x in labels)}
    if field == VLLM:
        return {field: {"choice": labels}}
    schema: Json = {"type": "string", "enum": labels}
    if field != "enum":
        whole = {"type": "object", "required": ["label"], "additionalProperties": False}
        schema = whole | {"properties": {"label": schema}}
    described = {"name": "label", "strict": True, "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": described}}


def probabilities(field: str | None) -> Json:
    """Return the fields that ask for probabilities. See engines/llamacpp/label-probs.inc."""
    more = {"response_fields": ["constrained_logprobs"]} if field == LLAMACPP else {}
    return {"logprobs": True, "top_logprobs": 0 if field == VLLM else RIVALS, **more}


def _bytes_of(entry: Json) -> bytes | None:
    """Return a token's bytes, or None for part of a character whose bytes the server has lost."""
    data = bytes(entry["bytes"]) if entry.get("bytes") else str(entry["token"]).encode()
    return None if "\ufffd".encode() in data else data


def _is_end(token: bytes) -> bool:
    return not token or token.startswith(b"<|")


def _leads_to(token: bytes, rests: Sequence[bytes]) -> bool:
    return any(not rest if _is_end(token) else rest.startswith(token) for rest in rests)


def _most_tokens(rests: Sequence[bytes]) -> int:
    """Count the different tokens that could begin one of these texts."""
    return len({rest[:end] for rest in rests for end in range(len(rest) + 1)})


def _bounds(step: Json, rests: Sequence[bytes]) -> tuple[float, float]:
    """Bound a token's share among the allowed ones, from probabilities before the constraint.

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


def _confidence_by_asking(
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
    """Return the label's confidence, or None if neither the steps nor `likeliest` tell it.

    `is_constrained` says whether a step's probability is already among the allowed tokens.
    """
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
    return _confidence_by_asking(likeliest, ids, text[start:].encode(), rests, counted)


def _label_in(text: str, labels: Sequence[str]) -> str | None:
    text = text.strip()
    if text not in labels and text[:1] in '{"':
        try:
            value = json.loads(text)
        except ValueError:
            return None
        text = str(value.get("label") if isinstance(value, dict) else value)
    alike = [x for x in labels if x.casefold() == text.removesuffix(".").casefold()]
    return text if text in labels else alike[0] if len(alike) == 1 else None


def read(
    reply: Reply, labels: Sequence[str], field: str | None, likeliest: Likeliest | None
) -> Reply:
    """Make the bare label the reply's content, and put `confidence` in place of its logprobs."""

    def is_constrained(step: Json) -> bool:
        """Say whether only allowed tokens count. Our llama.cpp then lists no alternatives."""
        return field == VLLM or (field == LLAMACPP and step.get("top_logprobs") == [])

    try:
        (choice,) = reply.body["choices"]
        reasoning, answer = reasoning_and_answer(choice)
        # A template may open the reasoning, and the label is then taken for that.
        if (label := _label_in(answer or reasoning, labels)) is None:
            return reply
        steps = (choice.get("logprobs") or {}).get("content")
        sure = confidence(steps, label, labels, is_constrained, likeliest) if steps else None
    except (LookupError, TypeError, ValueError, AttributeError):
        return reply
    message = {"role": "assistant", "content": label}
    message |= {"reasoning_content": reasoning} if answer and reasoning else {}
    tidy = choice | {"message": message, "logprobs": None}
    return Reply(200, reply.body | {"choices": [tidy], "confidence": sure})
