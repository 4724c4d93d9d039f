"""Decide what to ask about a document, round by round, and make one answer of the replies.

Each function that may ask is a generator: it yields a round's requests, and is sent their replies.
The same replies always lead to the same requests, so a journal can play a document again.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from infer_cli.batch.parts.borders import Border, Bridge, can_be_cut
from infer_cli.batch.parts.document import Asking, Document, Unanswered, cautious_count
from infer_cli.batch.parts.evidence import SHORTEST_QUOTE, identity, is_written_in, narrowed, quote
from infer_cli.batch.parts.fields import Field
from infer_cli.batch.parts.inventions import Inventions
from infer_cli.batch.protocol.reply import answer_of
from infer_cli.batch.protocol.request import Request, labels_of, schema_of
from infer_cli.batch.rows import json_values
from infer_cli.http.replies import EMBEDDINGS, Json, Reply

T = TypeVar("T")

PART = "The text is one part of a longer document. Answer from this part alone."
PART_FIELDS = f"{PART} Give null for a field that is not in this part."
COMBINE = (
    "The document was too long to read at once. In its place are the answers that this request "
    "got for its parts, in order. Combine them into one answer for the whole document, in the form "
    "that the request asks for. Keep what any part found, and do not mention the parts."
)
SETTLE = (
    "The document was too long to read at once, and its parts gave different answers. In its "
    "place are those answers, in order, with the passages that they came from. Give the answer "
    "that is right for the whole document. A later passage may amend an earlier one."
)
_AROUND_AN_ANSWER, _AROUND_A_QUOTE = 32, 10


class _Claim(NamedTuple):
    """A value, and the parts that gave it. It has none if the model made it of other claims."""

    value: Any
    parts: Sequence[int]


def _json(value: Any) -> str:
    return str(json_values.from_python([value]))[1:-1]


def _parsed(reply: Reply) -> Any:
    try:
        return json_values.to_python(json_values.REPLIES.decode(answer_of(reply)))
    except ValueError:  # a job's worker checks no schema
        raise Unanswered("the reply for one of its parts is not JSON") from None


def _at(value: Any, path: Sequence[str]) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _groups(items: Sequence[T], size: Callable[[T], int], room: int) -> Iterator[list[T]]:
    """Group neighbours that fit together. Two always do, so that each round leaves fewer."""
    group: list[T] = []
    used = 0
    for item in items:
        tokens = size(item) + _AROUND_AN_ANSWER
        if group[1:] and used + tokens > room:
            yield group
            group, used = [], 0
        group.append(item)
        used += tokens
    yield group


def _reduced(
    items: list[T],
    size: Callable[[T], int],
    room: int,
    ask: Callable[[list[T]], Request],
    read: Callable[[list[T], Reply], T],
) -> Asking[T]:
    while items[1:]:
        groups = list(_groups(items, size, room))
        replies = iter((yield [ask(group) for group in groups if group[1:]]))
        items = [read(group, next(replies)) if group[1:] else group[0] for group in groups]
    return items[0]


def _free_text(document: Document, replies: Iterable[Reply]) -> Asking[str]:
    def ask(answers: list[str]) -> Request:
        listed = (f"Answer for part {n}:\n{answer}" for n, answer in enumerate(answers, 1))
        return document.request("\n\n".join(listed), COMBINE)

    answers = list(map(answer_of, replies))
    return _reduced(answers, cautious_count, document.room, ask, lambda _, got: answer_of(got))


def _claims(values: Iterable[Any]) -> list[_Claim]:
    found: dict[str, tuple[Any, list[int]]] = {}
    for part, value in enumerate(values):
        if value is not None:
            found.setdefault(identity(value), (value, []))[1].append(part)
    return [_Claim(*claim) for claim in found.values()]


class _Question(NamedTuple):
    """What parts disagree on: a field, or with an empty `path` the whole answer."""

    path: Sequence[str]
    description: str
    is_choice: bool
    """Whether the answer is one of some given words, which then say nothing of where it is from."""
    schema: Json | None
    """Of the reply that settles it. Labels have none."""
    of_part: Callable[[str], Request]
    read: Callable[[Reply], Any]


def _gives(question: _Question, value: Any, text: str) -> Asking[bool]:
    (reply,) = yield [question.of_part(text)]
    return identity(question.read(reply)) == identity(value)


def _settled(document: Document, claims: list[_Claim], question: _Question) -> Asking[Any]:
    """Have the model choose among claims, or join them."""
    name, about = ".".join(question.path) or "the answer", [*question.path[-1:]]
    about.append(question.description)

    def sources(claim: _Claim) -> list[int]:
        # A value's last passage counts too: it may restore what another one amended.
        return list(dict.fromkeys([*claim.parts[:1], *claim.parts[-1:]]))

    def heading(claim: _Claim, part: int) -> str:
        where = f"Part {part + 1} of {len(document.spans)}" if claim.parts else "Other parts"
        also = f", as did {len(claim.parts) - 1} more" if claim.parts[1:] else ""
        return f"{where} gave {name} as {_json(claim.value)}{also}"

    def size(claim: _Claim) -> int:
        return (cautious_count(heading(claim, 0)) + _AROUND_A_QUOTE) * (len(sources(claim)) or 1)

    def room_for_each(group: list[_Claim]) -> int:
        spare = document.room - sum(size(claim) + _AROUND_AN_ANSWER for claim in group)
        return max(spare // max(sum(len(sources(claim)) for claim in group), 1), 0)

    def ask(group: list[_Claim]) -> Request:
        each, shown = room_for_each(group), []
        given = ((part, claim) for claim in group for part in sources(claim) or [-1])
        for part, claim in sorted(given, key=lambda pair: pair[0]):
            words = quote(passages[part], claim.value, about, each) if claim.parts else ""
            shown.append(heading(claim, part) + (words and f"\nPassage: {words}"))
        return document.request("\n\n".join(shown), SETTLE, question.schema)

    def winner(group: list[_Claim], reply: Reply) -> _Claim:
        value = question.read(reply)
        same = (claim for claim in group if identity(claim.value) == identity(value))
        return next(same, _Claim(value, ()))

    def with_quotes(claim: _Claim) -> int:
        return size(claim) + SHORTEST_QUOTE * len(sources(claim))

    passages, tokens = {}, max(room_for_each(claims), SHORTEST_QUOTE)
    for claim in claims if claims[1:] else ():
        for part in sources(claim):
            passages[part] = text = document.part(part)
            is_found = not question.is_choice and is_written_in(text, claim.value)
            if not (is_found or isinstance(claim.value, list)):
                passages[part] = yield from narrowed(
                    text, tokens, partial(_gives, question, claim.value)
                )
    return (yield from _reduced(claims, with_quotes, document.room, ask, winner)).value


def _label(document: Document, given: Iterable[Reply]) -> Asking[tuple[str, float | None]]:
    """Return the label with the deciding reply's confidence, or the parts' lowest if they agree."""
    said = [(answer_of(reply), reply.body.get("confidence")) for reply in given]
    sure = [confidence for _, confidence in said]

    def read(reply: Reply) -> str:
        sure[:] = [reply.body.get("confidence")]
        return answer_of(reply)

    question = _Question((), "", True, None, lambda text: document.request(text, PART), read)
    label = yield from _settled(document, _claims(label for label, _ in said), question)
    return label, None if None in sure else min(filter(None, sure), default=0.0)


class _Extraction:
    def __init__(self, document: Document, schema: Json) -> None:
        self._document, self._whole = document, Field.whole(schema)
        self._loose = self._whole.for_a_part()

    def request(self, text: str) -> Request:
        return self._document.request(text, PART_FIELDS, self._loose)

    def _border(self, after: int) -> Border:
        document = self._document
        overlap = document.text[document.spans[after][0] : document.spans[after - 1][1]]
        return Border(document.part(after - 1), overlap, document.part(after))

    def _mend_borders(self, field: Field, lists: list[list[Any]]) -> Asking[None]:
        """Read across each border that may have cut an item short."""
        bridges = {
            n: Bridge(self._border(n), lists[n - 1][-1:], self._document.size, not lists[n + 1 :])
            for n in range(1, len(lists))
            if any(map(can_be_cut, [*lists[n - 1][-1:], *lists[n][:1]]))
        }
        replies = (yield [self.request(one.text) for one in bridges.values()]) if bridges else ()
        for (n, bridge), reply in zip(bridges.items(), replies, strict=True):
            if not bridge.mend(lists[n - 1], _as_list(_at(_parsed(reply), field.path)), lists[n]):
                name = ".".join(field.path) or "the answer"
                raise Unanswered(f"an item of {name} is too long for its parts; give --chunk more")

    def _without_repeats(self, field: Field, lists: list[list[Any]]) -> Asking[list[Any]]:
        """Join the parts' lists. Where the text leaves a doubt, the overlap is sent by itself."""
        borders = {n: self._border(n) for n in range(1, len(lists)) if lists[n - 1] and lists[n]}
        is_choice = "enum" in field.item.flat
        repeats, doubts = dict[int, Counter[str]](), dict[int, Counter[str]]()
        for n, border in borders.items():
            items = {identity(item): item for item in lists[n]}
            shared = Counter(map(identity, lists[n - 1])) & Counter(map(identity, lists[n]))
            counts = {key: border.repeats(items[key], n, is_choice) for key, n in shared.items()}
            repeats[n] = Counter({key: count or 0 for key, count in counts.items()})
            if unsure := {key: shared[key] for key, count in counts.items() if count is None}:
                doubts[n] = Counter(unsure)
        if doubts:
            replies = yield [self.request(borders[n].overlap) for n in doubts]
            for (n, doubted), reply in zip(doubts.items(), replies, strict=True):
                seen = _at(_parsed(reply), field.path)
                repeats[n] += doubted & Counter(map(identity, _as_list(seen)))
        joined = []
        for n, own in enumerate(lists):
            for item in own:
                if n in repeats and repeats[n][key := identity(item)] > 0:
                    repeats[n][key] -= 1
                else:
                    joined.append(item)
        return joined

    def _settle(self, field: Field, claims: list[_Claim], only: Sequence[str] = ()) -> Asking[Any]:
        """Settle a field. Of an object, settle `only` these of its fields, which may be absent."""

        def read(reply: Reply) -> Any:
            found = _at(_parsed(reply), field.path)
            return _some_of(found, only) if only else found

        about, schema = str(field.flat.get("description", "")), field.alone(is_loose=bool(only))
        question = _Question(field.path, about, "enum" in field.flat, schema, self.request, read)
        return _settled(self._document, claims, question)

    def _list(self, field: Field, values: list[Any]) -> Asking[Any]:
        lists = [[*_as_list(value)] for value in values]
        yield from self._mend_borders(field, lists)
        if field.flat.get("uniqueItems"):
            joined = list({identity(item): item for own in lists for item in own}.values())
        else:
            joined = yield from self._without_repeats(field, lists)
        if len(joined) > field.flat.get("maxItems", len(joined)):
            return (yield from self._settle(field, _claims(own or None for own in lists)))
        return joined

    def _absent(self, field: Field) -> Asking[Any]:
        """Fill in a required field that no part has. No text or number is made up for it."""
        if field.takes_null:
            return None
        if field.kind != "value":
            return [] if field.kind == "list" else (yield from self._object(field, []))
        if "const" in field.flat:
            return field.flat["const"]
        name = ".".join(field.path) or "an answer"
        if field.flat.get("type") != "boolean":
            raise Unanswered(f"no part of the document has {name}, which the schema requires")
        nothing = f"No part of the document says anything about {name}."
        (reply,) = yield [self._document.request(nothing, "", field.alone())]
        return _at(_parsed(reply), field.path)

    def _object(self, field: Field, values: list[Any]) -> Asking[Json]:
        given = [name for value in values if isinstance(value, dict) for name in value]
        names, found, together = dict.fromkeys([*field.names, *given]), {}, None
        plain = [name for name in field.names if field.inner(name).kind == "value"]
        records = [_some_of(value, plain) for value in values]
        differing = (_claims(one and one.get(name) for one in records)[1:] for name in plain)
        # If parts name two contacts, the phone of one must not go with the name of the other.
        if field.path and plain[1:] and any(differing):
            together = (yield from self._settle(field, _claims(records), plain)) or {}
        for name in names:
            inner, own = field.inner(name), [_at(value, [name]) for value in values]
            if together is not None and name in plain:
                own = [together.get(name)]
            if any(map(_has_content, own)):
                found[name] = yield from self._joined(inner, own)
            elif "" in own and name in field.required:
                found[name] = ""
            elif name in field.required:
                found[name] = yield from self._absent(inner)
            elif [] in own:
                found[name] = []
        return found

    def _joined(self, field: Field, values: list[Any]) -> Asking[Any]:
        if field.kind == "object":
            return (yield from self._object(field, values))
        if field.kind == "list":
            return (yield from self._list(field, values))
        claims = _claims(value if _has_content(value) else None for value in values)
        return (yield from self._settle(field, claims) if claims else self._absent(field))

    def _read(self, texts: Sequence[str]) -> Asking[list[Any]]:
        return list(map(_parsed, (yield list(map(self.request, texts))))) if texts else []

    def answer(self, texts: Sequence[str]) -> Asking[str]:
        values = yield from self._read(texts)
        inventions = Inventions(self._document, self._whole, values, self._read)
        joined = yield from self._joined(self._whole, (yield from inventions.sifted()))
        inventions.check(joined)
        return _json(joined)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _some_of(value: Any, names: Sequence[str]) -> Json | None:
    return {name: found for name in names if _has_content(found := _at(value, [name]))} or None


def _has_content(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_content, value.values()))
    return value not in (None, "", [])


def _completion(text: str, **more: object) -> Json:
    choice = {"index": 0, "message": {"role": "assistant", "content": text}}
    return {"object": "chat.completion", "choices": [choice | {"finish_reason": "stop"}], **more}


def answer(document: Document) -> Asking[Json]:
    """Return the body of the whole row's reply. The first round is one request for each part."""
    texts = map(document.part, range(len(document.spans)))
    if document.route == EMBEDDINGS:
        yield list(map(document.request, texts))
        return {}
    if (schema := schema_of(document.body)) is not None:
        return _completion((yield from _Extraction(document, schema).answer(list(texts))))
    replies = yield [document.request(text, PART) for text in texts]
    if not labels_of(document.body):
        return _completion((yield from _free_text(document, replies)))
    label, confidence = yield from _label(document, replies)
    return _completion(label, confidence=confidence)
