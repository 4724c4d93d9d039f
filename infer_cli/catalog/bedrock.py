"""What Amazon Bedrock charges for the catalog's models."""

import tomllib
from typing import NamedTuple

from infer_cli.catalog import data
from infer_cli.catalog.models import spelt


class Offer(NamedTuple):
    """Bedrock's prices for a model, in dollars a million tokens."""

    id: str
    input: float
    output: float
    as_of: str
    tier: str = "batch"
    """Its cheapest: some models have no batch price."""

    def usd(self, requests: int, input_tokens: float, output_tokens: float) -> float:
        return requests * (input_tokens * self.input + output_tokens * self.output) / 1e6


def offer_for(model: str) -> Offer | None:
    table, named = tomllib.loads(data("bedrock.toml")), spelt(model)
    row = named and table["models"].get(named[0].name)
    return Offer(**row, as_of=table["as_of"]) if row else None
