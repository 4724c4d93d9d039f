"""What AWS charges, in dollars."""

import json
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from infer_cli.catalog import data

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
