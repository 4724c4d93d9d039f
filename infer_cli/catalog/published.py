"""Speeds that others have published."""

import tomllib
from functools import cache
from typing import NamedTuple

from infer_cli.catalog import data


class Published(NamedTuple):
    source: str
    model: str
    engine: str
    quant: str
    figure: str
    value: float
    instance_type: str | None = None
    like: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    setting: str = ""
    hardware: str = ""
    first_token_seconds: float = 0


@cache
def published() -> list[Published]:
    """List the speeds of one request at a time."""
    runs = tomllib.loads(data("published.toml"))["run"]
    return [Published(**run, **result) for run in runs for result in run.pop("results")]
