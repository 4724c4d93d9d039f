"""Find text that must not be sent: it says nothing, or it holds a model's control token."""

import re
from collections.abc import Iterable

from infer_cli.batch.rows.record import Unreadable
from infer_cli.http.replies import Json

# Engines turn these into the tokens that end a turn, begin one or stand for an image.
_CONTROL_TOKEN = re.compile(
    r"<\|(im_(start|end|sep|user|assistant|system|middle)|endoftext|startoftext|eo[tm](_id)?"
    r"|\w+_of_(text|role)|\w+_header_id|header_(start|end)|python_tag|start|end|message|channel"
    r"|constrain|call|return|user|assistant|system|observation|image|vision_(start|end)"
    r"|(image|video|vision)_pad)\|>"
    r"|<\uff5c[^\uff5c]{1,30}\uff5c>|<(start|end)_of_(turn|image)>|<\|(turn|channel)>"
    r"|<(turn|channel)\|>|\[/?(INST|SYSTEM_PROMPT)\]"
)
_NOTHING = re.compile(r'[\s\u200b-\u200d\u2060\ufeff]*|""')


def is_blank(text: str) -> bool:
    """Say whether a text is empty. Two quotes count, which is how `tojson` prints one."""
    return bool(_NOTHING.fullmatch(text))


def check_no_control_token(texts: Iterable[str]) -> None:
    for text in texts:
        if found := _CONTROL_TOKEN.search(text):
            raise Unreadable(
                f"it holds {found[0]}, which a model may take as a control token and not as text; "
                "remove it, or put a space inside it"
            )


def check_chat(messages: list[Json]) -> None:
    """Raise Unreadable if the messages of a ready-made request must not be sent."""
    asked = []
    for message in messages:
        content = message.get("content")
        parts = content if isinstance(content, list) else [content]
        texts = [str(p.get("text", p) if isinstance(p, dict) else p) for p in parts]
        check_no_control_token(texts)
        if message["role"] == "user":
            asked.append(texts)
    if asked and all(is_blank(text) for texts in asked for text in texts):
        raise Unreadable("its user message is blank")
