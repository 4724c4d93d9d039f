"""Read durations, networks and names."""

import ipaddress
import re
from collections.abc import Iterable

from infer_cli.errors import BadInput

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_RANGES = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10")
_INSIDE = tuple(map(ipaddress.IPv4Network, _RANGES))
_TERM = r"([0-9]{1,7}(?:\.[0-9]{1,7})?)([dhms])"


def parse_lifetime(text: str | None, what: str = "lifetime") -> int | None:
    if text is None or text.strip().lower() == "none":
        return None
    compact = text.lower().replace(" ", "")
    if not re.fullmatch(f"(?:{_TERM}){{1,4}}", compact):
        raise BadInput(
            f"{text!r} is not a {what}.", "Give a number and a unit (90m, 24h, 1d12h), or none."
        )
    return round(sum(float(n) * _SECONDS[unit] for n, unit in re.findall(_TERM, compact)))


def parse_network(text: str) -> str:
    try:
        return str(ipaddress.IPv4Network(text.strip()))
    except ValueError as error:
        raise BadInput(
            f"{text!r} is not an IPv4 address or network: {error}.",
            "Give one such as 203.0.113.7 or 203.0.113.0/24.",
        ) from None


def check_inside(networks: Iterable[str]) -> None:
    """Refuse networks on the internet, to which a rule would open the hosts' public addresses."""
    for network in networks:
        if not any(map(ipaddress.IPv4Network(network).subnet_of, _INSIDE)):
            raise BadInput(
                f"{network} is on the internet, and an internal deployment admits nobody there.",
                "Admit a private network, such as 10.0.0.0/16.",
            )


def check_name(name: str) -> str:
    # 40 leaves room for the prefixes within Lambda's limit of 64.
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9-]{0,39}", name):
        raise BadInput(
            f"{name!r} cannot name a deployment.",
            "Use up to 40 letters, digits and hyphens, beginning with a letter.",
        )
    return name


def parse_time_allowed(text: str | None, what: str) -> int | None:
    if (seconds := parse_lifetime(text, what)) == 0:
        raise BadInput(f"The {what} must be longer than {text}.", "Give a time such as 10m or 8h.")
    return seconds
