"""Decide whose answers in a journal are those of the server at --endpoint.

A model's name proves nothing, since any server can use it. Nor does an address, since a tunnel's
port changes. So a server is known by both and by what it lists, and where only the port has
changed, a few answered rows are sent again and compared.
"""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from infer_cli.batch.journal.store import Journal, Server
from infer_cli.batch.protocol.reply import answer_of, embedding_of, tokens_of
from infer_cli.batch.protocol.request import Task
from infer_cli.errors import BadInput
from infer_cli.hashing import fingerprint
from infer_cli.http.endpoint import is_loopback
from infer_cli.http.replies import Reply
from infer_cli.http.transport import NoReply
from infer_cli.reporting import Reporter

Ask = Callable[[Task], Reply]
MOST_CHECKS = 5
_SAME_DIRECTION, _SAME_CONFIDENCE = 0.999, 0.05


class Place(NamedTuple):
    name: str | None
    """The model's."""
    address: str
    typed: str
    """The address as it was given."""


def listing_of(models: Reply, name: str | None) -> str:
    """Hash the fields of /v1/models that tell weights apart and survive a restart.

    vLLM gives the weights' path as `root`, and llama.cpp their sizes in `meta`.
    """
    listed = models.body.get("data")
    entries = [one for one in listed if isinstance(one, dict)] if isinstance(listed, list) else []
    named = [one for one in entries if one.get("id") == name]
    # llama.cpp answers with its one model under any name.
    entry = next(iter(named or (entries if len(entries) == 1 else ())), {})
    meta = entry["meta"] if isinstance(entry.get("meta"), dict) else {}
    sizes = [meta.get(key) for key in ("n_params", "size", "n_vocab")]
    return fingerprint([entry.get("root"), sizes, entry.get("id") if meta else None])


def _but_for_the_port(address: str) -> tuple[str | None, str, str]:
    parts = urlsplit(address)
    return None if is_loopback(address) else parts.hostname, parts.path, parts.query


def _are_alike(one: Reply, other: Reply) -> bool:
    """Compare two replies, allowing for arithmetic that varies with the engine's other work."""
    vectors: list[Any] = [embedding_of(one), embedding_of(other)]
    with suppress(TypeError, ValueError, ZeroDivisionError):
        product = sum(a * b for a, b in zip(*vectors, strict=True))
        return bool(product / math.hypot(*vectors[0]) / math.hypot(*vectors[1]) > _SAME_DIRECTION)
    sure = one.body.get("confidence"), other.body.get("confidence")
    is_near = sure[0] is None or sure[1] is None or abs(sure[0] - sure[1]) < _SAME_CONFIDENCE
    return is_near and answer_of(one) == answer_of(other)


def _verdict(task: Task, before: Reply, ask: Ask) -> str:
    """Ask again, and judge the model the same, another, or one that differs even from itself."""
    if (now := ask(task)).status != 200:
        raise NoReply(now.complaint)
    counts = tokens_of(before)[0], tokens_of(now)[0]
    if all(counts) and counts[0] != counts[1] and not embedding_of(now):
        return "other"
    names = before.body.get("model"), now.body.get("model")
    if all(names) and names[0] != names[1]:
        return "other"
    if _are_alike(now, before):
        return "same"
    return "other" if _are_alike(now, ask(task)) else "sampled"


def _answers_alike(journal: Journal, earlier: Server, ask: Ask, reporter: Reporter) -> bool:
    """Tell whether the server repeats the earlier one's answers, or raise NoReply."""
    journal.model = earlier.model
    rows = journal.answers(min(math.ceil(journal.count_answers(earlier.model) / 4), MOST_CHECKS))
    reporter.note(
        f"The journal's answers came from {earlier.address}. Sending {len(rows)} of those rows "
        "again, to see whether this is the same model."
    )
    verdicts = Counter(_verdict(task, before, ask) for task, before in rows)
    return verdicts["other"] * MOST_CHECKS <= len(rows)


def model_id(
    journal: Journal,
    place: Place,
    listing: str | None,
    ask: Ask,
    reporter: Reporter,
    is_needed: Callable[[str], bool],
) -> str:
    """Return the id under which the journal files this server's answers.

    `listing` is None if the server was not reached, and no row is then sent.
    `is_needed` says whether the output keeps rows of that model beside this run's.
    """
    name, address = place.name or "", place.address
    known = journal.servers(name)
    here = [s for s in known if s.address == address and listing in (None, s.listing)]
    own = next((server.model for server in here if server.is_same), None)
    # Earlier releases recorded only the name, so the first server that comes takes their answers.
    unplaced = f"served:{name or place.typed}"
    if not own and journal.has_model(unplaced) and all(s.model != unplaced for s in known):
        own = unplaced
    own = own or f"served:{name} {address} {listing}"
    if listing is None:
        return own
    tried = {own, *(server.model for server in here if not server.is_same)}
    for earlier in known:
        moved = _but_for_the_port(earlier.address) == _but_for_the_port(address)
        if earlier.model in tried or not (earlier.is_same and moved and earlier.listing == listing):
            continue
        tried.add(earlier.model)
        answered = journal.count_answers(earlier.model), journal.count_answers(own)
        if answered[0] > answered[1]:
            if _answers_alike(journal, earlier, ask, reporter):
                own = earlier.model
                break
            journal.remember_server(Server(name, address, listing, earlier.model, False))
        elif not any(answered) and is_needed(earlier.model):
            # The rows are new, so there is nothing to compare.
            if listing != listing_of(Reply(200, {}), None):
                return earlier.model
            raise BadInput(
                f"The output's other rows were answered at {earlier.address}, and nothing shows "
                f"that {address} has the same model.",
                "Use the earlier address. Or run the whole input once, which checks the model.",
            )
    journal.remember_server(Server(name, address, listing, own))
    return own
