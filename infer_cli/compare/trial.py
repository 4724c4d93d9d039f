"""One model with one prompt, on the sample."""

from statistics import fmean
from typing import NamedTuple

from infer_cli.batch.pipeline import Batch
from infer_cli.batch.protocol.reply import tokens_of
from infer_cli.batch.scoring import Score, answer_in
from infer_cli.http.replies import Json


class WholeFile(NamedTuple):
    """An estimate for all rows. What cannot be known is None."""

    rows: int
    usd: float | None
    hours: float | None


class Answer(NamedTuple):
    row: str
    truth: str
    text: str | None
    """None if the row failed."""
    is_right: bool | None


class Trial(NamedTuple):
    model: str
    prompt: str | None
    answers: list[Answer]
    score: Json
    tokens: tuple[float, float]
    whole: WholeFile


def mean_tokens(work: Batch) -> tuple[float, float]:
    """Return the mean input and output tokens of the rows that have a reply."""
    used = [n for result in work.journal.results() if any(n := tokens_of(result.outcome.reply))]
    read, written = zip(*used or [(1, 0)], strict=True)
    return fmean(read), fmean(written)


def trial_of(model: str, prompt: str | None, work: Batch, whole: WholeFile) -> Trial:
    score, answers = Score(work.truth), []
    for result in work.journal.results():
        cells = result.row.cells
        truth = work.truth.text(cells) if work.truth else ""
        shown = " | ".join(work.truth.others(cells) if work.truth else cells)
        answers.append(Answer(shown, truth, answer_in(result), score.add(result)))
    return Trial(model, prompt, answers, score.fields(), mean_tokens(work), whole)
