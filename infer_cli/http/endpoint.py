"""Where a server is, and how to know that it is the right one."""

import re
import ssl
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import httpx

from infer_cli.errors import BadInput
from infer_cli.http.keys import masked


@dataclass(frozen=True)
class Endpoint:
    base_url: str
    key: str = field(repr=False)
    model: str | None
    certificate: str | None = field(default=None, repr=False)
    """When given, the only certificate that is trusted."""
    any_name: bool = False
    """That certificate is proof enough, whichever host it names."""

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

    def trust(self) -> ssl.SSLContext:
        """The pinned certificate, or else the usual authorities."""
        from_environment = not is_loopback(self.base_url)
        try:
            return self.pinned_trust() or httpx.create_ssl_context(trust_env=from_environment)
        except OSError as error:
            raise BadInput(
                f"The certificates that SSL_CERT_FILE names cannot be read: {error.strerror}.",
                "Correct the variable, or unset it.",
            ) from None


def is_loopback(url: str) -> bool:
    """Servers often announce themselves at 0.0.0.0, which also reaches only this machine."""
    host = urlsplit(url).hostname or ""
    return host in ("localhost", "::1", "0.0.0.0") or bool(re.fullmatch(r"127[.0-9]+", host))
