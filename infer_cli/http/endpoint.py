"""Where a server is, and how to know that it is the right one."""

import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol
from urllib.parse import urlsplit

import certifi

from infer_cli.errors import BadInput
from infer_cli.http.keys import masked

Kind = Literal["plain ollama", "unknown"] | None


class Signer(Protocol):
    """A login that signs each request, in place of a key."""

    renewals: int

    def headers(self, method: str, url: str, content: bytes | None) -> dict[str, str]: ...

    def renew(self, seen: int) -> None:
        """Read the login again, unless that has been done since `renewals` was `seen`."""


@dataclass(frozen=True)
class Endpoint:
    base_url: str
    key: str = field(repr=False)
    model: str | None
    certificate: str | None = field(default=None, repr=False)
    """When given, the only certificate that is trusted."""
    any_name: bool = False
    """Whether that certificate is trusted whichever host it names."""
    kind: Kind = None
    """Set for a server that may cut a long text silently: Ollama without our adapter, or one that
    does not name its engine."""
    signer: Signer | None = field(default=None, repr=False)

    @property
    def address(self) -> str:
        """The base URL as it may be shown or stored."""
        return masked(self.base_url)

    def pinned_trust(self) -> ssl.SSLContext | None:
        if not self.certificate:
            return None
        trust = ssl.create_default_context(cadata=self.certificate)
        trust.check_hostname = not self.any_name
        return trust


def authorities() -> ssl.SSLContext:
    """Load the certificate authorities that are trusted where no certificate is pinned.

    SSL_CERT_FILE and SSL_CERT_DIR replace the system's and certifi's. The other variables add.
    """
    trust = ssl.create_default_context()  # it reads those two itself, and ignores their faults
    if not (os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")):
        trust.load_verify_locations(certifi.where())
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        if place := os.environ.get(name):
            try:
                trust.load_verify_locations(*(None, place) if Path(place).is_dir() else (place,))
            except OSError as error:
                raise BadInput(
                    f"The certificates that {name} names cannot be read: {error.strerror}.",
                    "Correct the variable, or unset it.",
                ) from None
    return trust


def is_loopback(url: str) -> bool:
    """Say whether a URL is on this machine. Servers often announce 0.0.0.0, which counts."""
    host = urlsplit(url).hostname or ""
    return bool(re.fullmatch(r"localhost\.?|::1?|0\.0\.0\.0|(::ffff:)?127\.[.0-9]+", host))
