"""The options that say how a batch reads its rows and what it asks of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from infer_cli.config.option import declare, declared_in

_AGREEING = ("agree", "cheap_model")


@dataclass(frozen=True, kw_only=True)
class RowOptions:
    prompt: str | None = declare(
        None,
        "A Jinja2 template that is filled from each row, such as 'Sum up: {{ text }}'.",
        "TEXT",
        beats=("prompt_file", "embed"),
    )
    embed: str | None = declare(
        None,
        "Make a vector of this template for each row, such as '{{ text }}'.",
        "TEXT",
        beats=(
            "prompt",
            "prompt_file",
            "system",
            "system_file",
            "schema",
            "labels",
            "truth",
            *_AGREEING,
        ),
    )
    image: str | None = declare(
        None,
        "Show the model the images in this column. For PDFs it is `file`, and for mail "
        "`attachments`.",
        "COLUMN",
    )
    chunk: str | int | None = declare(
        None,
        "Split long rows into parts of so many tokens. `auto` fills the model's window.",
        "auto|TOKENS",
        also=(int,),
    )
    system: str | None = declare(
        None, "A system message to send with each request.", "TEXT", beats=("system_file",)
    )
    schema: str | Mapping[str, Any] | None = declare(
        None,
        "A JSON Schema that replies must follow: a file, or the JSON itself.",
        "FILE|JSON",
        also=(Mapping,),
        is_path=True,
    )
    hide_schema: bool = declare(False, "Do not show the model the schema. It is still enforced.")
    flatten: bool = declare(False, "Give each nested field a column, such as sender.name.")
    labels: str | Sequence[str] | Mapping[str, str] | None = declare(
        None,
        "Classify: each reply is one of these. Give them with commas, or a file with one a line. "
        "A JSON object gives each a description.",
        "A,B|FILE",
        also=(list, tuple, Mapping),
        is_path=True,
    )
    agree: float | None = declare(
        None,
        "Let a cheap model label the easy rows. With 95% confidence, this share of the labels are "
        "those that --model would give.",
        "0.95",
        kind=float,
        bounds=(0, 1),
    )
    cheap_model: str | None = declare(
        None,
        "The embedding model or small chat model of --agree, which runs on this machine. "
        "Default: paraphrase-multilingual-MiniLM-L12-v2.",
        "MODEL",
    )
    truth: str | None = declare(
        None, "The column with the right answers, against which accuracy is measured.", "COLUMN"
    )
    max_tokens: int | None = declare(
        None, "The most tokens in a reply, counting reasoning.", "N", kind=int, bounds=(1, None)
    )
    reasoning_budget: int | None = declare(
        None, "The most tokens to spend on reasoning.", "N", kind=int, bounds=(0, None)
    )
    thinking: str | None = declare(
        None,
        "Switch reasoning on or off, for a model that has the switch.",
        "on|off",
        choices=("on", "off"),
    )
    temperature: float | None = declare(
        None,
        "The sampling temperature. 0 picks the likeliest words. Default: 0 for a batch with "
        "--schema or --labels, and otherwise the model's own.",
        "T",
        kind=float,
        bounds=(0, 2),
    )
    limit: int | None = declare(
        None, "Run only the first N rows.", "N", kind=int, bounds=(1, None), beats=("sample",)
    )
    sample: int | None = declare(
        None,
        "Run only N random rows, which are the same each time.",
        "N",
        kind=int,
        bounds=(1, None),
        beats=("limit",),
    )
    extra_body: str | Mapping[str, Any] | None = declare(
        None, "More fields for each request, such as '{\"seed\": 1}'.", "JSON", also=(Mapping,)
    )
    retry_failed: bool = declare(False, "Send the rows that failed last time again.")
    encoding: str | None = declare(None, "The input's encoding. Default: detect it.", "NAME")
    sheet: str | None = declare(None, "The sheet of a workbook to read.", "NAME")


ROW_OPTIONS = {option.name: option for option in declared_in(RowOptions)}
