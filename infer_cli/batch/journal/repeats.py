"""Find the rows that were answered before and are to be sent again, and say why."""

import json
import re
from collections import Counter
from collections.abc import Iterator

from infer_cli.batch.journal.store import Journal, digest_of
from infer_cli.batch.protocol import payload
from infer_cli.batch.protocol.cheap import CHEAP
from infer_cli.batch.protocol.reply import tokens_of
from infer_cli.batch.protocol.request import Request, meta_of, schema_of, with_meta
from infer_cli.batch.scope import differences
from infer_cli.batch.tokens import Workload, estimate
from infer_cli.catalog import bedrock
from infer_cli.errors import flag
from infer_cli.hashing import NO_PENALTY
from infer_cli.reporting import dollars

_ANSWERS = "SELECT rowid AS id, * FROM results WHERE code IS NULL AND occurrence > 0"
_SAME_REQUEST = f"""SELECT number, answer.model, max(answer.id)
    FROM {{unfinished}} JOIN ({_ANSWERS}) AS answer USING (digest, occurrence) GROUP BY number"""
_SAME_CELLS = f"""SELECT number, recipe FROM {{unfinished}} JOIN seen USING (number) JOIN (
    SELECT cells, recipes.recipe, max(answer.id) FROM ({_ANSWERS}) AS answer
    JOIN recipes ON recipes.id = answer.recipe GROUP BY cells
) USING (cells) WHERE occurrence = 1 OR digest NOT IN (SELECT digest FROM results)"""
_SAME_PLACE = f"""SELECT number FROM {{unfinished}} JOIN seen USING (number)
    WHERE (file, ordinal) IN (
        SELECT file, ordinal FROM ({_ANSWERS}) WHERE cells NOT IN (SELECT cells FROM seen)
    )"""
# Earlier releases did not record which row an answer was for.
_UNPLACED = f"""SELECT count(*) FROM ({_ANSWERS})
    WHERE cells IS NULL AND digest NOT IN (SELECT digest FROM rows)"""
_WERE_CHEAP = f"""SELECT count(*) FROM {{unfinished}}
    WHERE (digest, occurrence) IN (SELECT digest, occurrence FROM results WHERE code = '{CHEAP}')"""
_IS_ANSWERED = """SELECT 1 FROM results
    WHERE model = :model AND digest = :digest AND occurrence = :occurrence AND code IS NULL"""

_TEXT = (
    "their text has changed, in the input or in how this release reads it. The old answers hold "
    "only for the old text: to keep them, restore it or keep the output as it is."
)
_UNKNOWN = (
    "the journal has answers to other requests than today's. The prompt, a setting or the input "
    "has changed, or this release reads their text better. To reuse the answers, give the "
    "earlier options and input, with the earlier release if only that has changed."
)
_PENALISED = (
    "a repeat penalty could change their answers, and is now off. They cannot be reused: to keep "
    "them, keep the output as it is."
)
_VOTES, _TOO_FEW = 50, 0.75


def _why_sampled() -> str:
    undo = flag("extra_body", '{"temperature": null}')
    return (
        f"their answers were sampled, and {flag('schema')} now has the temperature 0 by default. "
        f"To reuse them, add {undo}."
    )


def _why_unshown() -> str:
    undo = flag("hide_schema")
    return f"the model was not shown the schema then, and now is. To reuse them, add {undo}."


def _hidden(request: Request) -> Request:
    return request._replace(body=with_meta(request.body, hide_schema=True))


def _sampled(request: Request) -> Request:
    return request._replace(body={k: v for k, v in request.body.items() if k != "temperature"})


def _shows_schema(request: Request) -> bool:
    body = request.body
    return bool(
        schema_of(body) and not meta_of(body).get("labels") and payload.instruction(request)
    )


def refile_unshown(journal: Journal) -> None:
    """Refile the answers of the first release, which did not show the model its schema.

    It used the same key as later ones. Only the count of the prompt's tokens tells them apart.
    """
    query = """SELECT number, body FROM rows JOIN results USING (digest, occurrence)
        WHERE model = :model AND recipe IS NULL AND code IS NULL ORDER BY results.rowid"""

    def shares() -> Iterator[tuple[int, Request, float]]:
        """Yield each answer's count of tokens, as a share of the estimate with the schema."""
        for number, reply in journal.replies(query):
            if not _shows_schema(request := journal.request(number)):
                return
            # A count that is too low even for the bare prompt is no evidence.
            if (read := tokens_of(reply)[0]) > max(estimate(_hidden(request))[0] / 2, 4):
                yield number, request, read / estimate(request)[0]

    oldest = [share for _, (_, _, share) in zip(range(_VOTES), shares(), strict=False)]
    if 2 * sum(share < _TOO_FEW for share in oldest) > len(oldest):
        for number in [number for number, _, share in shares() if share < 1]:
            journal.refile(number, _hidden(journal.request(number)))


def _parts_of(model: str) -> tuple[str, str, bool]:
    """Split NAME:QUANT[+ADAPTER][:HASH] into its name, its quant and whether it has a hash."""
    name, _, rest = model.partition(":")
    return name, re.split("[+:]", rest)[0], ":" in rest


def _other_model(journal: Journal, model: str) -> str:
    if journal.model == model + NO_PENALTY:
        return _PENALISED
    if model.startswith("served:"):
        name, *server = model.removeprefix("served:").split(" ")
        where = f"{name} at {server[0]}" if len(server) > 1 else name
        return f"{where} answered them, and this is another model. To reuse them, use that one."
    if (name := model.removesuffix(bedrock.ANSWERED_THERE)) != model:
        there = f"{flag('model', name)} and {flag('endpoint', bedrock.NAME)}"
        return f"{name} on Bedrock answered them. To reuse them, give {there}."
    name, quant, has_hash = _parts_of(model)
    name_now, quant_now, _ = _parts_of(journal.model)
    if name != name_now:
        fix = f"give {flag('model', name)} and {flag('quant', quant)}"
        if journal.model.endswith(bedrock.ANSWERED_THERE):
            fix += f", and no {flag('endpoint')}"
    elif quant != quant_now:
        fix = f"add {flag('quant', quant)}"
    else:
        fix = f"give the earlier {flag('engine')}, its arguments and any adapter or revision"
    if has_hash and (name, quant) != (name_now, quant_now):
        fix += ", with the same engine and its arguments"
    return f"{model} answered them. To reuse them, {fix}."


def _reasons(journal: Journal) -> Iterator[tuple[int, str]]:
    """Yield why each row is sent again. It may have several reasons, the most exact first."""
    for number, model, _ in journal.select(_SAME_REQUEST):
        yield number, _other_model(journal, model)
    if next(journal.select(_UNPLACED))[0]:
        sampled, unshown = _why_sampled(), _why_unshown()
        for number, occurrence in journal.select("SELECT number, occurrence FROM {unfinished}"):
            if not schema_of((request := journal.request(number)).body):
                break
            for earlier, why in ((_sampled(request), sampled), (_hidden(request), unshown)):
                found = journal.select(
                    _IS_ANSWERED, digest=digest_of(earlier), occurrence=occurrence
                )
                if next(found, None):
                    yield number, why
    recipe = journal.scope.recipe(journal.model)
    for number, made in journal.select(_SAME_CELLS):
        changed = differences(json.loads(made), recipe)
        again = f"they were answered with another {changed}. To reuse them, give the earlier one."
        yield number, again if changed else _TEXT
    for (number,) in journal.select(_SAME_PLACE):
        yield number, _TEXT


def price(load: Workload, usd: float | None) -> str:
    """Say what all the rows that are to be sent will cost, or else how many tokens they are."""
    start = f"In all, {load.rows:,} requests will be sent"
    if usd is not None:
        return f"{start}, for about {dollars(usd)}."
    written = f" and {load.rows * load.output_tokens:,} out" if load.output_tokens else ""
    tokens = f"{load.rows * load.input_tokens:,} tokens in{written}"
    return f"{start}: about {tokens}, at the server's price."


def cheap_notices(journal: Journal) -> Iterator[str]:
    has_any = next(journal.select(f"SELECT 1 FROM results WHERE code = '{CHEAP}'"), None)
    if has_any and (count := next(journal.select(_WERE_CHEAP))[0]):
        yield (
            f"{count:,} rows have only a cheap model's label, and will be labelled again. To keep "
            f"those labels, give the earlier {flag('agree')} and models."
        )


def notices(journal: Journal, is_candidate: bool) -> list[str]:
    """Return what to tell the user before rows are paid for again.

    A candidate of `compare` is meant to have another model or prompt, so that goes unsaid.
    """
    if not (journal.count_other_answers() and (unfinished := journal.count_unfinished(False)[0])):
        return []
    counts, sampled, unshown = Counter[str](), _why_sampled(), _why_unshown()
    explained = bytearray(next(journal.select("SELECT max(number) FROM rows"))[0] + 1)
    for number, why in _reasons(journal):
        counts[why] += not explained[number]
        explained[number] = True
    said = [
        f"{count:,} answered rows will be sent again: {why}"
        for why, count in counts.items()
        if count and (not is_candidate or why in (_TEXT, sampled, unshown, _PENALISED))
    ]
    unplaced = next(journal.select(_UNPLACED))[0] - counts[sampled] - counts[unshown]
    if (rest := min(unplaced, unfinished - counts.total())) > 0:
        said.append(f"Up to {rest:,} answered rows will be sent again: {_UNKNOWN}")
    return said
