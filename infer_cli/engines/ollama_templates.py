"""Chat templates for a GGUF file on Ollama, which cannot read the one in the file.

Ollama only compares that one with a list of its own. If nothing there is close, it sends the model
the bare text of each message, and the answers are nonsense.
"""

from infer_cli.catalog.models import Weights

LONGEST_LISTED = 1700
"""Apart from the formats below, Ollama matches no template of more characters than this."""
BUILT_IN = ("gemma4", "nemotron_h", "nemotron_h_moe")
"""Architectures for which it needs no template."""

# Each has what begins a turn, what ends one, and what begins the reply.
_TURNS = {
    "chatml": ("<|im_start|>{{ .Role }}\n", "<|im_end|>\n", "<|im_start|>assistant\n"),
    "llama3": (
        "<|start_header_id|>{{ .Role }}<|end_header_id|>\n\n",
        "<|eot_id|>",
        "<|start_header_id|>assistant<|end_header_id|>\n\n",
    ),
    "deepseek": (
        '{{ if eq .Role "user" }}<\uff5cUser\uff5c>'
        '{{ else if eq .Role "assistant" }}<\uff5cAssistant\uff5c>{{ end }}',
        '{{ if eq .Role "assistant" }}<\uff5cend\u2581of\u2581sentence\uff5c>{{ end }}',
        "<\uff5cAssistant\uff5c>",
    ),
}
# Ollama learns the tags of reasoning and of calls from these lines.
_REASONING = "{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}"
_SKIP_REASONING = "{{ if and .IsThinkSet (not .Think) }}<think>\n\n</think>\n\n{{ end }}"
_CALLS = (
    "{{ if .ToolCalls }}{{ range .ToolCalls }}<tool_call>\n"
    '{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}\n'
    "</tool_call>{{ end }}{{ end }}"
)
_TOOLS = (
    "{{ if .Tools }}<|im_start|>system\nThese tools are available:\n"
    "<tools>\n{{ range .Tools }}{{ . }}\n{{ end }}</tools>\n\nTo call one, write:\n"
    '<tool_call>\n{"name": NAME, "arguments": OBJECT}\n</tool_call><|im_end|>\n{{ end }}'
)
_RESULT = (
    '{{ if eq .Role "tool" }}<|im_start|>user\n'
    "<tool_response>\n{{ .Content }}\n</tool_response>{{ else }}"
)


def has_tools(weights: Weights) -> bool:
    return (weights.chat_format, weights.tools) == ("chatml", "hermes")


def template_for(weights: Weights) -> str | None:
    """Write a model's template in Go's syntax, or return None to leave the choice to Ollama."""
    if weights.chat_format not in _TURNS or weights.architecture in BUILT_IN:
        return None
    begin, end, reply = _TURNS[weights.chat_format]
    reasoning, skip = (_REASONING, _SKIP_REASONING) if weights.reasoning else ("", "")
    tools, turn = "", begin + reasoning + "{{ .Content }}"
    if has_tools(weights):
        tools, turn = _TOOLS, _RESULT + turn + _CALLS + "{{ end }}"
    return tools + "{{ range .Messages }}" + turn + end + "{{ end }}" + reply + skip
