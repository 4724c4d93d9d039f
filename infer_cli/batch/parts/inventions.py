"""Keep the values that a model makes up, for parts that lack a field, out of the answer.

A small model answers "John Doe" or false where it should give null, and many such parts outvote the
one that has the field. But a value that is not in its part may also be right, as a translation is.

So the model is asked about a blank part, and what it gives there is its filler. A part with a
doubtful value is then read again beside passages that do have the field. A made-up value vanishes
there, and a real one stays.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from infer_cli.batch.parts.document import Asking, Document, Unanswered
from infer_cli.batch.parts.evidence import identity, narrowed, places_of, quote, words_of
from infer_cli.batch.parts.fields import Field

Path = tuple[str, ...]
Passage = tuple[int, str]
"""A part's number, and some of its text."""
BLANK_PART = "* * *"
_MOST_RIVALS = 3
_STANDS_FOR_NULL = re.compile(r"(?i)\W*(0|1|n/?a|nil|null|none|unknown|un\w+ed|not? .*|)\W*")
_NOTHING = re.compile(r"(?i)\s*(n/?a|nil|null|none|)\s*")
_NOT_COPIED = {"enum", "const", "format", "pattern"}


class _Claim(NamedTuple):
    """A field's value, or an item of a list."""

    path: Path
    identity: str
    is_item: bool
    is_choice: bool
    """Whether it says nothing by being in a text or not, as with a boolean, an enum or zero."""


def _claim(field: Field, value: Any, is_item: bool) -> _Claim:
    is_listed = bool(field.flat.keys() & _NOT_COPIED) or field.flat.get("type") == "boolean"
    has_no_words = (is_item or value is True) and not any(words_of(value))
    return _Claim(field.path, identity(value), is_item, is_listed or has_no_words or value == 0)


def _values(field: Field, value: Any) -> Iterator[tuple[_Claim, Any]]:
    if field.kind == "object" and isinstance(value, dict):
        for name, inner in value.items():
            yield from _values(field.inner(name), inner)
    elif field.kind == "list" and isinstance(value, list):
        yield from ((_claim(field.item, item, True), item) for item in value)
    else:
        yield _claim(field, value, False), value


def _without(claims: Collection[_Claim], field: Field, answer: Any) -> Any:
    if field.kind == "object" and isinstance(answer, dict):
        return {name: _without(claims, field.inner(name), one) for name, one in answer.items()}
    if field.kind == "list" and isinstance(answer, list):
        return [item for item in answer if _claim(field.item, item, True) not in claims]
    return None if _claim(field, answer, False) in claims else answer


def _is_in(text: str, value: Any) -> bool | None:
    """Say whether most of a value's words are in a text, or None if it has no words."""
    words = re.findall(r"[^\W_]+", " ".join(words_of(value)))
    return 2 * sum(bool(places_of(word, text)) for word in words) > len(words) if words else None


def _stands_for_null(value: Any) -> bool:
    return all(map(_STANDS_FOR_NULL.fullmatch, words_of(value)))


def _is_empty(item: Any) -> bool:
    """Say whether an item is "" or "N/A", or an object of such texts, nulls and false."""
    inner = item.values() if isinstance(item, dict) else [item]
    given = [one for one in inner if one is not None and one is not False]
    return bool(given) and all(isinstance(one, str) and _NOTHING.fullmatch(one) for one in given)


def _halves_among(passages: Collection[Passage], part: int, text: str) -> list[str]:
    """Return each half of a part, among other parts' passages, in the document's order."""
    length = len(text) * 3 // 5
    return [
        "\n\n".join(words for _, words in sorted([*passages, (part, half)]))
        for half in (text[:length], text[-length:])
    ]


def _made_up(path: Path) -> Unanswered:
    return Unanswered(
        f"the model may have made up {'.'.join(path) or 'the answer'}: its value is not in the "
        "text, and it gives one even for a blank part; try a larger model"
    )


class Inventions:
    """Sifts the answers of one document's parts. `read` gets the model's answer for each text."""

    def __init__(
        self,
        document: Document,
        field: Field,
        answers: Sequence[Any],
        read: Callable[[Sequence[str]], Asking[list[Any]]],
    ) -> None:
        self._document, self._field, self._answers, self._read = document, field, answers, read
        self._values: dict[_Claim, Any] = {}
        # The parts that gave each value: one that is in its part, one that is not, and a choice.
        self._supported, self._doubted, self._chosen = (dict[_Claim, list[int]]() for _ in range(3))
        self._set_aside: list[set[_Claim]] = [set() for _ in answers]
        self._filled: set[Path] = set()
        """The fields for which the model makes up a text or a number."""
        for part, answer in enumerate(answers):
            for claim, value in dict(_values(field, answer)).items():
                if value in (None, "") and not claim.is_item:
                    continue
                self._values[claim] = value
                if claim.is_choice:
                    self._chosen.setdefault(claim, []).append(part)
                elif (is_in := _is_in(document.part(part), value)) is not None:
                    (self._supported if is_in else self._doubted).setdefault(claim, []).append(part)

    def _drop(self, claim: _Claim, parts: Collection[int]) -> None:
        for part in parts:
            self._set_aside[part].add(claim)

    def _rival(self, of: _Claim) -> tuple[_Claim, int] | None:
        """Find another value of the same field, and the first part that gave it."""
        for given in (self._supported, self._chosen, self._doubted):
            for claim, parts in given.items():
                if claim.path == of.path and claim != of:
                    return claim, parts[0]
        return None

    def _habits(self, fillers: Collection[_Claim]) -> dict[_Claim, list[int]]:
        """Find the values that the model may give out of habit, with the parts that gave them.

        A dispute is settled from each value's first and last part, so a real one among them hides.
        """
        unsifted = {
            claim: parts
            for claim, parts in self._doubted.items()
            if claim.path not in self._filled or (claim.is_item and claim in fillers)
        }
        found: dict[_Claim, list[int]] = {}
        for claim, parts in sorted((self._chosen | unsifted).items(), key=lambda one: -len(one[1])):
            if claim.is_item and (claim.is_choice or claim in fillers):
                is_habit = claim in fillers
            else:
                is_first = claim.is_item or claim.path not in {one.path for one in found}
                is_habit = is_first and bool(parts[2:] and self._rival(claim))
            if is_habit:
                found[claim] = parts
        return found

    def _gives(self, claim: _Claim, text: str) -> Asking[bool]:
        (answer,) = yield from self._read([text])
        return claim in dict(_values(self._field, answer))

    def _passage(self, claim: _Claim, part: int, tokens: int) -> Asking[Passage]:
        text = self._document.part(part)
        if claim not in self._supported:
            text = yield from narrowed(text, tokens, partial(self._gives, claim))
        return part, quote(text, self._values[claim], claim.path[-1:], tokens)

    def _sift_doubted(self, fillers: Collection[_Claim]) -> Asking[None]:
        """Set aside the fillers of single values, and what else vanishes beside its rivals."""
        asked: list[tuple[_Claim, str]] = []
        for claim, parts in self._doubted.items():
            if claim.path not in self._filled:
                continue
            if not (rivals := [one for one in self._supported if one.path == claim.path]):
                raise _made_up(claim.path)
            if claim not in fillers:
                del rivals[_MOST_RIVALS:]
                tokens, passages = self._document.size // 3 // len(rivals), []
                for one in rivals:
                    passages.append(
                        (yield from self._passage(one, self._supported[one][0], tokens))
                    )
                texts = _halves_among(passages, parts[0], self._document.part(parts[0]))
                asked += [(claim, text) for text in texts]
        answers = yield from self._read([text for _, text in asked])
        stayed = {
            claim
            for (claim, text), answer in zip(asked, answers, strict=True)
            for again, value in _values(self._field, answer)
            # It may come back in yet other words.
            if again.path == claim.path and again not in fillers and _is_in(text, value) is False
        }
        # To reread every part for a single value's filler too would triple the requests, and a
        # small model then gives it again so often that most rows fail.
        stayed |= {claim for claim in fillers if claim.is_item}
        for claim, parts in self._doubted.items():
            if claim.path in self._filled and claim not in stayed:
                self._drop(claim, parts)

    def _sift_habits(self, habits: dict[_Claim, list[int]]) -> Asking[None]:
        """Set a value aside in each part where it vanishes beside its rival."""
        passages, doubts = set(), dict[int, set[_Claim]]()
        for claim, given in habits.items():
            if not (found := self._rival(claim)):
                raise _made_up(claim.path)
            rival, first = found
            # Only a later part can amend a value.
            if parts := [part for part in given if claim.is_item or part > first]:
                tokens = self._document.size // 3 // len(habits)
                passages.add((yield from self._passage(rival, first, tokens)))
            for part in parts:
                doubts.setdefault(part, set()).add(claim)
        asked = [
            (part, text)
            for part in doubts
            for text in _halves_among(passages, part, self._document.part(part))
        ]
        answers = yield from self._read([text for _, text in asked])
        for (part, _), answer in zip(asked, answers, strict=True):
            doubts[part] -= dict(_values(self._field, answer)).keys()
        for part, vanished in doubts.items():
            self._set_aside[part] |= vanished

    def _fillers(self) -> Asking[dict[_Claim, Any]]:
        """Ask about a blank part, if it matters what the model gives for one."""
        if not (self._doubted or any(claim.is_item for claim in self._chosen)):
            return {}
        (blank,) = yield from self._read([BLANK_PART])
        return dict(_values(self._field, blank))

    def _drop_empty_items(self, fillers: dict[_Claim, Any]) -> None:
        """Set aside items such as "N/A", in each list that the model writes so when it is empty."""
        paths = {c.path for c, value in fillers.items() if c.is_item and _stands_for_null(value)}
        for given in (self._doubted, self._chosen):
            for claim in [one for one in given if one.is_item and one.path in paths]:
                value = self._values[claim]
                is_listed = claim.is_choice and any(words_of(value))  # an enum may have "none"
                if _is_empty(value) and not is_listed:
                    self._drop(claim, given.pop(claim))

    def sifted(self) -> Asking[list[Any]]:
        """Return the parts' answers without what the model made up."""
        fillers = yield from self._fillers()
        copied = {claim: value for claim, value in fillers.items() if not claim.is_choice}
        if None not in copied.values():  # a model that can give null makes up no text
            self._filled = {c.path for c, value in copied.items() if not _stands_for_null(value)}
        self._drop_empty_items(fillers)
        yield from self._sift_doubted(fillers)
        yield from self._sift_habits(self._habits(fillers))
        pairs = zip(self._set_aside, self._answers, strict=True)
        return [_without(claims, self._field, answer) for claims, answer in pairs]

    def check(self, joined: Any) -> None:
        """Refuse a document's answer if a field that the model fills is not in the text."""
        for claim, value in _values(self._field, joined):
            if claim.is_choice or claim.path not in self._filled or claim in self._supported:
                continue
            if claim in self._doubted or _is_in(self._document.text, value) is False:
                raise _made_up(claim.path)
