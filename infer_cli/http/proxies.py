"""Choose the way to a server: straight, or through the proxy that the environment names."""

import re
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.parse import unquote

from urllib3 import PoolManager, ProxyManager, make_headers
from urllib3.connection import HTTPConnection
from urllib3.util import Url, parse_url

from infer_cli.errors import BadInput
from infer_cli.http.endpoint import Endpoint, authorities, is_loopback

# The proxy looks the server's name up, since this machine may be unable to.
_SOCKS = {"socks5": "socks5h", "socks5h": "socks5h", "socks4": "socks4a", "socks4a": "socks4a"}


def _exempts(entry: str, host: str, port: int) -> bool:
    """Match an entry of NO_PROXY: `*`, an address, a range or a domain, perhaps with a port."""
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    name = re.sub(r"^\w+://|[\[\]]", "", entry).lstrip("*.")
    return entry == "*" or f".{host}".endswith(f".{name}") or f".{host}:{port}".endswith(f".{name}")


def proxy_for(url: str) -> Url | None:
    server, settings = parse_url(url), urllib.request.getproxies()
    kind = server.scheme if server.scheme in settings else "all"
    if is_loopback(url) or not (named := settings.get(str(kind), "").strip()):
        return None
    host = str(server.host).strip("[]")
    port = server.port or (443 if server.scheme == "https" else 80)
    entries = re.findall(r"[^,\s]+", settings.get("no", "").lower())
    # The standard library knows the exceptions of macOS and Windows, but no ranges.
    if any(_exempts(entry, host, port) for entry in entries) or urllib.request.proxy_bypass(host):
        return None
    variable = f"{str(kind).upper()}_PROXY"
    try:
        proxy = parse_url(named if "://" in named else f"http://{named}")
    except ValueError:  # its message would quote the proxy's password
        proxy = Url()
    if not proxy.host or proxy.scheme not in ("http", "https", *_SOCKS):
        raise BadInput(
            f"{variable} cannot be read.", "A proxy is http://[USER:PASSWORD@]HOST:PORT."
        )
    if proxy.scheme in _SOCKS and not find_spec("socks"):
        raise BadInput(
            f"{variable} names a SOCKS proxy, which needs the package PySocks.",
            "Run `pip install pysocks`, or unset the variable.",
        )
    return proxy


def way_to(endpoint: Endpoint) -> Callable[[], PoolManager]:
    """Return a factory of urllib3's managers. Certificates are loaded once, for all of them."""
    settings: dict[str, Any] = {"maxsize": 0}  # any number of connections may be kept
    if parse_url(endpoint.base_url).scheme == "https":
        settings["ssl_context"] = trust = endpoint.pinned_trust() or authorities()
        if not trust.check_hostname:
            settings["assert_hostname"] = False
    if not (proxy := proxy_for(endpoint.base_url)):
        return partial(PoolManager, **settings)
    user, _, password = map(unquote, (proxy.auth or "").partition(":"))
    if proxy.scheme in _SOCKS:
        from urllib3.contrib.socks import SOCKSProxyManager

        address = f"{_SOCKS[proxy.scheme]}://{proxy.netloc}"
        return partial(SOCKSProxyManager, address, user or None, password or None, **settings)
    if proxy.auth:
        login = f"{user}:{password}".encode().decode("latin-1")
        settings["proxy_headers"] = make_headers(proxy_basic_auth=login)
    if proxy.scheme == "https":
        settings["proxy_ssl_context"] = authorities()
    # urllib3 leaves Nagle's algorithm on for a proxy, which would delay each request's body.
    settings["socket_options"] = HTTPConnection.default_socket_options
    return partial(ProxyManager, f"{proxy.scheme}://{proxy.netloc}", **settings)
