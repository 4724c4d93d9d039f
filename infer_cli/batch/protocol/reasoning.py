"""Take a model's reasoning out of its text, for servers that leave it there.

A text that only mentions one of the tags is left whole.
"""

import re

from infer_cli.batch.rows import json_values

_TAGS = {
    "<think>": "</think>",  # DeepSeek, Qwen, GLM and most others
    "[THINK]": "[/THINK]",  # Mistral
    "<|channel>thought": "<channel|>",  # Gemma 4
    "<unused94>thought": "<unused95>",  # MedGemma
    "◁think▷": "◁/think▷",  # Kimi
    "<|open|>think<|sep|>": "<|close|>think<|sep|>",  # Kimi
    "<seed:think>": "</seed:think>",
    "<mm:think>": "</mm:think>",  # MiniMax
    "<|START_THINKING|>": "<|END_THINKING|>",  # Cohere
    "<|begin_of_thought|>": "<|end_of_thought|>",  # OpenThinker
    "<|inner_prefix|>": "<|inner_suffix|>",  # Apertus
    "<|plamo:begin_think:plamo|>": "<|plamo:end_think:plamo|>",
    "<ifm|think>": "</ifm|think>",
}
_WORDS = {
    "<thought>": "</thought>",  # EXAONE, and Gemma on Google's API
    "<thinking>": "</thinking>",
    "<reasoning>": "</reasoning>",  # gpt-oss on Bedrock
    "Here is my thought process:": "Here is my response:",  # Granite
    "Here's my thought process:": "Here's my response:",
}
"""Marks that an answer may use too, as XML or prose. They count only as a pair before it."""
_AROUND_ANSWER = re.compile(
    r"(?s)<\|(?:START_RESPONSE|START_TEXT|begin_of_solution)\|>(.*?)"
    r"(?:<\|(?:END_RESPONSE|END_TEXT|end_of_solution)\|>)?"
)
_SIGNS = ("<", "THINK]", "◁", "assistantfinal", "my thought process:")
"""Pieces of text, one of which is in every form of reasoning. They spare most answers a search."""
_ANY_CLOSING = re.compile("|".join(map(re.escape, _TAGS.values())))
# What follows a tag when a sentence is about it.
_ABOUT_IT = re.compile(
    r"[,.] |/| ?(\.\.\.|…) ?[<\[◁]\S* [a-z]"
    r"| (is|are|and|or|tags?|tokens?|blocks?|marks|opens|starts|begins|means|tells)\b"
)
_ABOUT_CLOSING = re.compile(r"['\"),.]| [a-z]")
_HARMONY_HEADER = re.compile(
    r"(?:<\|end\|>\s*)?(?:<\|start\|>assistant)?( to=[\w.-]+)?"
    r"<\|channel\|>((?:analysis|commentary|final)[^\n]{0,200}?)<\|message\|>"
)
_HARMONY_END = re.compile(r"<\|(return|end|call)\|>\s*$")
# What is left of Harmony when a server drops its special tokens.
_BARE_HARMONY = re.compile(r"(?s)(?:analysis(?=\S)(.*?\S\s*)(?<! ))?assistantfinal(?! [a-z])(.*)")


def _of_harmony(text: str) -> tuple[str, str] | None:
    """Split gpt-oss's messages, of which only those on the channel `final` are the answer."""
    if bare := _BARE_HARMONY.fullmatch(text):
        return bare[1] or "", bare[2]
    first = _HARMONY_HEADER.search(text) if "<|channel|>" in text else None
    if not first or _ABOUT_IT.match(text, first.end()):
        return None
    # The prompt may hold the first header. The text before the second is then reasoning.
    before, *messages = _HARMONY_HEADER.split(text)
    if before and (not first[0].startswith("<|end|>") or _is_quoted(text, first.start())):
        return None
    thoughts, answers = [before], list[str]()
    for channel, said in zip(messages[1::3], messages[2::3], strict=True):
        (answers if channel.startswith("final") else thoughts).append(_HARMONY_END.sub("", said))
    return "\n".join(filter(None, thoughts)), "\n".join(answers)


def _end_of_thought(rest: str, opening: str, closing: str) -> int:
    """Find the real closing tag. The reasoning may quote it, or use it in a sentence."""
    ends = [found.start() for found in re.finditer(re.escape(closing), rest)]
    first = next((at for at in ends if not rest.endswith("`", 0, at)), rest.find(closing))
    after = first + len(closing)
    in_a_sentence = rest.endswith(tuple(" '\"("), 0, first)
    # Models put the real one on a line of its own, and the answer below it.
    alone = re.compile(rf"(?m)^{re.escape(closing)}(?=\n\s*\S)").search(rest, after)
    if in_a_sentence and alone and _ABOUT_CLOSING.match(rest, after):
        between = rest[after : alone.start()]
        if f"\n{opening}" not in between and between.count("```") % 2 == 0:
            return alone.start()
    return first


def _between_tags(text: str) -> tuple[str, str] | None:
    for opening, closing in (_TAGS | _WORDS).items():
        if text.startswith(opening) and not _ABOUT_IT.match(text, len(opening)):
            rest = text.removeprefix(opening)
            end = _end_of_thought(rest, opening, closing)
            thought, answer = (rest, "") if end < 0 else (rest[:end], rest[end + len(closing) :])
            if opening in _TAGS or (answer.strip() and not re.match(r"\s*<\w+[ >]", answer)):
                return thought, answer
    return None


def _is_json(text: str) -> bool:
    try:
        json_values.loads(text)
    except ValueError:
        return False
    return True


def _is_quoted(text: str, at: int) -> bool:
    return text.count("```", 0, at) % 2 == 1 or _is_json(text)


def _before_closing_tag(text: str) -> tuple[str, str] | None:
    """Split at a lone closing tag. The prompt may hold the opening one, as R1's does."""
    for tag in _ANY_CLOSING.finditer(text):
        before, after = text[: tag.start()], text[tag.end() :]
        if any(opening in before for opening in _TAGS):
            return None
        ends_its_line = re.match(r"\s*\n\s*\S", after)
        around = before[-1:] + after[:1]
        # Chinese and Japanese put no spaces around a word.
        is_in_a_sentence = before.endswith(tuple(" `'\"“‘「(*")) or (  # noqa: RUF001
            len(around) == 2 and all(x.isalpha() and x >= "\u3040" for x in around)
        )
        is_mentioned = (is_in_a_sentence and not ends_its_line) or _is_quoted(text, tag.start())
        if not is_mentioned and (before or not _ABOUT_IT.match(after)):
            return before, after
    return None


def split(text: str, has_reasoning: bool = False) -> tuple[str, str]:
    """Return the reasoning and the answer. With `has_reasoning`, the server gave some apart."""
    if not any(sign in text for sign in _SIGNS):
        return "", text
    rest, thoughts = text.strip(), []
    while found := _between_tags(rest):
        thoughts.append(found[0].strip())
        rest = found[1].strip()
    if not thoughts:
        found = _of_harmony(rest) or (None if has_reasoning else _before_closing_tag(text))
        if found:
            thoughts, rest = [found[0].strip()], found[1].strip()
    if wrapped := _AROUND_ANSWER.fullmatch(rest):
        rest = wrapped[1].strip()
    return "\n".join(filter(None, thoughts)), rest if thoughts or wrapped else text
