"""What AWS charges for hosts and on Bedrock, in dollars."""

import json
import tomllib
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from infer_cli.catalog import data
from infer_cli.catalog.models import spelt

HOURS_A_MONTH = 730
IPV4_USD_PER_HOUR = 0.005


class Prices(NamedTuple):
    """A region's prices. Instance types' are for an hour, and unknown ones are left out."""

    region: str
    as_of: str
    on_demand: Mapping[str, float]
    spot: Mapping[str, float]
    savings_1y: Mapping[str, float]
    """A Compute Savings Plan with nothing up front."""
    savings_3y: Mapping[str, float]
    """One with everything up front."""
    disk: Mapping[str, float]
    """A month of a gp3 volume's `gib`, and of `mibps` and `iops` beyond the free ones."""
    live: bool = False

    def describe(self) -> str:
        if self.live:
            return f"live prices for {self.region}"
        return f"a snapshot of prices for {self.region} as of {self.as_of}"


@cache
def snapshot() -> Prices:
    return Prices(**json.loads(data("prices.json")))


class BedrockOffer(NamedTuple):
    """Bedrock's prices for a model, in dollars a million tokens."""

    id: str
    input: float
    output: float
    as_of: str
    tier: str = "batch"
    """Its cheapest: some models have no batch price."""

    def usd(self, requests: int, input_tokens: float, output_tokens: float) -> float:
        return requests * (input_tokens * self.input + output_tokens * self.output) / 1e6


def on_bedrock(model: str) -> BedrockOffer | None:
    table, named = tomllib.loads(data("bedrock.toml")), spelt(model)
    row = named and table["models"].get(named[0].name)
    return BedrockOffer(**row, as_of=table["as_of"]) if row else None
