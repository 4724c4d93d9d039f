"""Prompts of a given length, which no cache has seen."""

import random
from typing import NamedTuple

# So common that tokenizers give each one token.
_WORDS = """time year people way day man thing woman life child world school state family student
group country problem hand part place case week company system program question work night point
home water room mother area money story fact month lot right study book eye job word business issue
side kind head house service friend father power hour game line end member law car city name team
minute idea body back parent face level office door health person art war history party result
change morning reason girl moment air teacher force river market light paper tree road food table
"""
WORDS = _WORDS.split()
# For a server that cannot be made to go on past the end of its answer.
ASKING = "\nWrite a very long story."
FEWEST_WORDS = 3
SPREAD = 0.25


class RequestShape(NamedTuple):
    input_tokens: int
    output_tokens: int
    shared_tokens: int = 0
    """So much of the input is an instruction that every request begins with."""


class Ruler(NamedTuple):
    """How a server counts the tokens of our prompts, its chat template included."""

    fixed: float
    per_word: float


UNMEASURED = Ruler(16, 1)


class BenchRequest(NamedTuple):
    text: str
    output_tokens: int


def ruler(short: tuple[int, int], long: tuple[int, int]) -> Ruler:
    """Fit a `Ruler` to two prompts, each given as its words and the tokens that were counted."""
    per_word = (long[1] - short[1]) / (long[0] - short[0])
    return Ruler(short[1] - short[0] * per_word, per_word) if per_word > 0.5 else UNMEASURED


def text(words: int, chance: random.Random) -> str:
    return " ".join(chance.choices(WORDS, k=words)) + ASKING


def requests(
    shape: RequestShape, count: int, measure: Ruler, chance: random.Random, ragged: bool = False
) -> list[BenchRequest]:
    """Make requests. `ragged` ones differ in length as real ones do, and so end apart."""
    shared = round(shape.shared_tokens / measure.per_word)
    instruction = "".join(f"{word} " for word in random.Random(shared).choices(WORDS, k=shared))
    words = round((shape.input_tokens - measure.fixed) / measure.per_word)
    own = max(words - shared, FEWEST_WORDS)
    # They are evenly spread around one, in the same order every time.
    factors = [1 + ragged * SPREAD * (2 * at + 1 - count) / count for at in range(count)]
    random.Random(count).shuffle(factors)
    firsts = chance.sample(WORDS, len(WORDS))
    return [
        BenchRequest(
            f"{instruction}{firsts[at % len(firsts)]} {text(round(own * read) - 1, chance)}",
            max(round(shape.output_tokens * written), 1),
        )
        for at, (read, written) in enumerate(zip(factors, reversed(factors), strict=True))
    ]
