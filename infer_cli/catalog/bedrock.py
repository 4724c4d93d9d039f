"""Which of the catalog's models Amazon Bedrock serves, where, and at what price."""

import tomllib
from functools import cache
from typing import Any, NamedTuple

from infer_cli.catalog import data
from infer_cli.catalog.models import spelt

NAME, HOME = "bedrock", "us-east-1"
PREFIX = f"{NAME}:"
"""Before a model's name, this puts one candidate of `compare` there."""
ANSWERED_THERE = f"@{NAME}"
SHARES = {"flex": 0.5, "batch": 0.5, "default": 1.0, "priority": 1.75}
"""What each tier costs, as a share of the standard price."""


class Offer(NamedTuple):
    """A model in one of Bedrock's regions. Prices are in dollars a million tokens."""

    model: str
    """Its name in the catalog."""
    id: str
    region: str
    standard: tuple[float, float]
    """The standard tier's prices, in and out."""
    tier: str
    """The cheapest tier, which requests ask for."""
    as_of: str
    path: str = ""
    context: int = 0
    max_tokens: int = 0
    always_reasons: bool = False
    sees: bool = False
    closed: str = ""
    """Why no batch can be sent to it, if none can."""

    @property
    def answers_id(self) -> str:
        """What a journal files its answers under. Bedrock does not state its precision."""
        return self.model + ANSWERED_THERE

    @property
    def input(self) -> float:
        return self.standard[0] * SHARES[self.tier]

    @property
    def output(self) -> float:
        return self.standard[1] * SHARES[self.tier]

    def usd(self, requests: int, input_tokens: float, output_tokens: float) -> float:
        """Price a job, given the tokens of each request."""
        return requests * (input_tokens * self.input + output_tokens * self.output) / 1e6

    def quoted(self, requests: int, input_tokens: float, output_tokens: float) -> float:
        """The same, as `plan` and a dry run give it."""
        return round(self.usd(requests, input_tokens, output_tokens), 6)


def offer_for(model: str, region: str = HOME) -> Offer | None:
    """Find a model that a batch can be sent to, with its text staying in the region."""
    offer = listed(model, region)
    return offer if offer and not offer.closed else None


def listed(model: str, region: str = HOME) -> Offer | None:
    """Find a model in the price list, even one that is closed."""
    name = _name(model)
    if region not in regions(name):
        return None
    row = dict(_table()["models"][name])
    standard = tuple(row.pop("usd")[region])
    return Offer(name, region=region, standard=standard, as_of=_table()["as_of"], **row)


def regions(model: str) -> list[str]:
    """List the regions in which a model has a price."""
    return list(_table()["models"].get(_name(model), {}).get("usd", ()))


def models(region: str = HOME) -> list[str]:
    """List the models that a batch can be sent to."""
    return [name for name in _table()["models"] if offer_for(name, region)]


def _name(model: str) -> str:
    named = spelt(model)
    return named[0].name if named else model


@cache
def _table() -> dict[str, Any]:
    return tomllib.loads(data("bedrock.toml"))
