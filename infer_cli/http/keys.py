"""Which server may have the key in OPENAI_API_KEY, and how keys are kept out of what is shown."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote, urlsplit

HIDDEN = "[key]"
# Older keys of OpenAI's have no prefix of their own, but hold "OpenAI" in base64.
_OF_OPENAI = r"sk-(proj|svcacct|admin|None)-.*|sk-.*T3BlbkFJ.*"
_OF_A_DEPLOYMENT = r"[A-Za-z0-9]{48}"
_IN_A_QUERY = re.compile(
    r"(?i)([?&][^=&]*(?:key|token|secret|password|auth|sig|code)[^=&]*=)([^&#]+)"
)
_ONLY_NUMBERS = ("embedding", "logprobs")
"""Fields that are not searched. They are most of a reply's size, and cannot hold a key."""


def _server(url: str) -> tuple[str, str, int, str]:
    """Identify a server. Its path counts, because a gateway tells its customers apart by it."""
    try:
        parts = urlsplit(url.strip())
        port = parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return "", "", 0, url
    host = "127.0.0.1" if parts.hostname == "localhost" else parts.hostname or ""
    return parts.scheme, host, port, parts.path.rstrip("/").removesuffix("/v1")


def other_owner(key: str, url: str, environment: Mapping[str, str]) -> str | None:
    """Name the key's owner, if that is known and is not the server at `url`.

    `infer-cli env` exports a deployment's key together with its address, in OPENAI_BASE_URL.
    """
    server, base_url = _server(url), environment.get("OPENAI_BASE_URL", "").strip()
    if base_url and server == _server(base_url):
        return None
    if re.fullmatch(_OF_OPENAI, key):
        is_openai = server[0] == "https" and f".{server[1]}".endswith(".api.openai.com")
        return None if is_openai else "OpenAI"
    if base_url and re.fullmatch(_OF_A_DEPLOYMENT, key):
        return "the server in OPENAI_BASE_URL"
    return None


def masked(url: str) -> str:
    """Hide any key in a URL's query."""
    return _IN_A_QUERY.sub(rf"\1{HIDDEN}", url)


def _is_unmistakable(key: str) -> bool:
    """Say whether a key cannot be part of a right answer, as "anything" or "12345678" can."""
    mixed = re.search(r"[A-Za-z].*\d|\d.*[A-Za-z]|^sk-", key)
    return len(key) >= 16 or bool(mixed)


def _replaced(value: Any, keys: list[str]) -> Any:
    if isinstance(value, str):
        for key in keys:
            value = value.replace(key, HIDDEN)
        return value
    if isinstance(value, list):
        return [_replaced(item, keys) for item in value]
    if isinstance(value, dict):
        return {
            _replaced(name, keys): item if name in _ONLY_NUMBERS else _replaced(item, keys)
            for name, item in value.items()
        }
    return value


class Redactor:
    """A filter that takes the keys that a server was sent out of what it sends back.

    It works on parsed JSON, where no escape can disguise a key.
    """

    def __init__(self, key: str, url: str) -> None:
        sent = [key, *(unquote(value) for _, value in _IN_A_QUERY.findall(url))]
        forms = {form for one in sent if len(one) >= 8 for form in (one, quote(one, safe=""))}
        self._in_errors = sorted(forms, key=len, reverse=True)
        self._in_answers = list(filter(_is_unmistakable, self._in_errors))
        if 0 < len(key) < 8:
            self._in_errors.append(f"Bearer {key}")

    def error(self, value: Any) -> Any:
        return _replaced(value, self._in_errors)

    def answer(self, value: Any) -> Any:
        return _replaced(value, self._in_answers) if self._in_answers else value

    def split(self, text: str) -> tuple[str, str]:
        """Split an answer so far into what can be shown, and an end that may begin a key."""
        text = self.answer(text)
        longest = max(map(len, self._in_answers), default=0)
        for at in range(max(len(text) - longest, 0), len(text)):
            if any(key.startswith(text[at:]) for key in self._in_answers):
                return text[:at], text[at:]
        return text, ""
