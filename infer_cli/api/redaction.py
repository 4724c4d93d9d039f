"""Take secrets, account ids and addresses out of what is to be shown to strangers."""

import ipaddress
import re
from collections.abc import Mapping
from typing import Any

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_SHORTEST_SECRET = 6
_TOKEN = "[A-Za-z0-9+/]"
# In order: a later one may rely on an earlier one having run.
_PATTERNS = {
    r"(?s)-----BEGIN [A-Z ]+-----.*?(-----END [A-Z ]+-----|\Z)": "<key>",
    r"(?<=://)[^/\s]+@": "<login>@",
    r"(://[^\s?]+\?)[^\s\"']+": r"\1<query>",
    r"(?i)\b(bearer|failure message:) \S+": r"\1 <secret>",
    r"\b(A[KS]IA|AROA|AIDA)[A-Z0-9]{16,17}\b|\bhf_\w{20,}": "<key>",
    rf"(?<!{_TOKEN})(?={_TOKEN}*[a-z])(?={_TOKEN}*[A-Z])(?={_TOKEN}*\d){_TOKEN}{{40,}}=*": "<key>",
    r"(arn:[\w-]+:(iam|sts)::\w+:(user|assumed-role|federated-user))/[\w+=,.@/-]+": r"\1/<user>",
    r"((?<![0-9A-Za-z])|(?<=%3A))\d{12}(?![0-9A-Za-z])": "<account>",
    r"(?<![\w.+-])[\w.+-]+@[\w-]+(\.[\w-]+)*\.[A-Za-z]{2,}": "<email>",
    r"\b(ec2|ip)(-\d{1,3}){4}\b|(?<![\d.])\d{1,3}(\.\d{1,3}){3}(?!\.?\d)": "<address>",
    # A proxy or a mirror is named after its company.
    r"(?<=://)(<login>@)?(?!([\w.-]+\.)?(amazonaws\.com|huggingface\.co|hf\.co|github\.com)"
    r"(?![\w.-]*\w))[\w.-]+": "<address>",
}
_MAYBE_IPV6 = re.compile(r"(?<![\w:])[0-9A-Fa-f]{0,4}(:[0-9A-Fa-f]{0,4}){2,7}(?![\w:])")


def secrets_in(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        value: "<secret>"
        for name, value in environment.items()
        if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET
    }


def _ipv6(found: re.Match[str]) -> str:
    try:
        ipaddress.IPv6Address(found[0])
    except ValueError:  # a time of day, most likely
        return found[0]
    return "<address>"


def redact(value: Any, known: Mapping[str, str]) -> Any:
    """Every text in a JSON value. `known` maps what no pattern could find to its stand-in."""
    if isinstance(value, dict):
        return {key: redact(item, known) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact(item, known) for item in value]
    if not isinstance(value, str):
        return value
    for text in sorted(filter(None, known), key=len, reverse=True):
        value = value.replace(text, known[text])
    for pattern, stand_in in _PATTERNS.items():
        value = re.sub(pattern, stand_in, value)
    return _MAYBE_IPV6.sub(_ipv6, value)
