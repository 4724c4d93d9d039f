"""The copies of a model on one host. Each has its own unit and the next port."""

from __future__ import annotations

from typing import Any, NamedTuple


def engine_unit(number: int) -> str:
    return f"engine-{number}" if number else "engine"


class Copy(NamedTuple):
    unit: str
    url: str


def copies_in(config: dict[str, Any]) -> list[Copy]:
    address, _, port = config["engine_url"].rpartition(":")
    return [
        Copy(f"infer-{engine_unit(number)}.service", f"{address}:{int(port) + number}")
        for number in range(config["copies"])
    ]
