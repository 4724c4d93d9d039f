"""What a request may ask for that not every engine or model can do."""

from __future__ import annotations

from typing import Any

TOOLS, FORCED_TOOL, SEVERAL_CHOICES, LOGIT_BIAS = "tools", "tool_choice", "n", "logit_bias"
REASONING_BUDGET = "thinking_token_budget"
IGNORED_BY_OLLAMA = frozenset([FORCED_TOOL, SEVERAL_CHOICES, LOGIT_BIAS, REASONING_BUDGET])


def features_of(body: dict[str, Any]) -> set[str]:
    """List the features that a request asks for, each named after its field."""
    choice = body.get("tool_choice")
    asked = {
        TOOLS: body.get("tools") and choice != "none",
        FORCED_TOOL: choice not in (None, "auto", "none"),
        SEVERAL_CHOICES: body.get("n") not in (None, 1),
        LOGIT_BIAS: body.get("logit_bias"),
        REASONING_BUDGET: body.get(REASONING_BUDGET) is not None,
    }
    return {name for name, wanted in asked.items() if wanted}


def has_images(body: dict[str, Any]) -> bool:
    contents = (message.get("content") for message in body.get("messages", ()))
    return any(
        "image_url" in part for parts in contents if isinstance(parts, list) for part in parts
    )
