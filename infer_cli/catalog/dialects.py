"""How a model marks its reasoning and its tool calls, by its architecture and its chat template."""

import re
from typing import NamedTuple

# Each row is an architecture, something that the template must hold, and vLLM's parser.
_REASONING = (
    ("gpt.oss", "", "openai_gptoss"),
    ("gemma4.*", "enable_thinking", "gemma4"),
    ("nemotron_h.*", "enable_thinking", "nemotron_v3"),
    ("glm4.*moe.*", "enable_thinking", "glm45"),
    ("deepseek_v32", "", "deepseek_v3"),
    ("deepseek_v4", "", "deepseek_v4"),
    ("deepseek_v3", "thinking is defined", "deepseek_v3"),
    ("mistral3?", "[THINK]", "mistral"),
)
_TOOLS = (
    ("gpt.oss", "", "openai"),
    ("gemma4.*", "tool_call", "gemma4"),
    ("deepseek_v32", "", "deepseek_v32"),
    ("deepseek_v4", "", "deepseek_v4"),
    ("deepseek_v3", "thinking is defined", "deepseek_v31"),
    ("glm4_moe", "<arg_key>", "glm45"),
    ("llama", "<|python_tag|>", "llama3_json"),
    ("llama", "Environment: ipython", "llama3_json"),
    ("mistral3?", "[TOOL_CALLS]", "mistral"),
    ("qwen.*|nemotron_h.*", "<function=", "qwen3_coder"),
    ("qwen.*|llama|mistral", "<tool_call>", "hermes"),
)
_FORMATS = {"<|im_start|>": "chatml", "<|eot_id|>": "llama3", "<\uff5cUser\uff5c>": "deepseek"}


class Dialect(NamedTuple):
    reasoning: str | None
    thinking_switch: bool
    tools: str | None
    shows_tools: bool
    chat_format: str | None


def _first(rows: tuple[tuple[str, str, str], ...], architecture: str, template: str) -> str | None:
    for pattern, mark, parser in rows:
        if re.fullmatch(pattern, architecture) and mark in template:
            return parser
    return None


def _format_of(template: str) -> str | None:
    found = next((name for mark, name in _FORMATS.items() if mark in template), None)
    # Some formats borrow ChatML's first token and nothing else.
    is_chatml = "<|im_end|>" in template and not re.search(r"<\|im_(sep|middle)\|>", template)
    return None if found == "chatml" and not is_chatml else found


def dialect_of(architecture: str, template: str) -> Dialect:
    """Work out a model's parsers and chat format.

    Many templates mention <think> only to drop it from earlier turns. Their models do not reason,
    and a parser would take the whole of each reply for unfinished reasoning.
    """
    switch, reasoning = "enable_thinking" in template, _first(_REASONING, architecture, template)
    if reasoning is None and "<think>" in template:
        opens = "<think>" in template.rpartition("add_generation_prompt")[2]
        reasoning = "qwen3" if switch else "deepseek_r1" if opens else None
    return Dialect(
        reasoning,
        thinking_switch=switch and bool(reasoning),
        tools=_first(_TOOLS, architecture, template),
        shows_tools=bool(re.search(r"\btools\b", template)),
        chat_format=_format_of(template),
    )
