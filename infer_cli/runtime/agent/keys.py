"""Fetch the keys and the certificate.

The engine has a key of its own, so that the deployment's can be replaced while it runs.
"""

from __future__ import annotations

import json
import re
import secrets
from pathlib import Path

from infer_cli.errors import StepError
from infer_cli.naming import KEY_TAG, SSH_KEY_TAG
from infer_cli.runtime.agent.host import ETC, RUN, Host, api_key, output, reload_proxy, write

SSH_KEY = Path("/etc/ssh/ssh_host_ed25519_key.pub")


def _new_certificate(host: Host) -> str:
    key, certificate = RUN / "new.key", RUN / "new.crt"
    address = host.config["address"]
    # Subjects differ, or clients that trust two deployments would confuse them.
    output(
        "openssl", "req", "-x509", "-nodes", "-days", "825",
        "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
        "-config", "/dev/null", "-subj", f"/CN=infer-cli-{secrets.token_hex(8)}",
        "-addext", f"subjectAltName={'IP' if address[-1].isdigit() else 'DNS'}:{address}",
        "-addext", "basicConstraints=critical,CA:FALSE",
        "-addext", "extendedKeyUsage=serverAuth",
        "-keyout", str(key), "-out", str(certificate),
    )  # fmt: skip
    pair = {"version": 1, "certificate": certificate.read_text(), "private_key": key.read_text()}
    key.unlink()
    return json.dumps(pair)


def _tell_proxy(host: Host) -> None:
    key = host.secret("key_secret")
    # An empty key would turn the check off, and other characters are syntax to nginx.
    if not re.fullmatch(r"[A-Za-z0-9_-]{16,}", key):
        raise StepError("The API key must be 16 or more letters, digits, hyphens or underscores")
    values = {"key": key, "bearer": f"Bearer {key}", "engine": f"Bearer {api_key()}"}
    write("key.conf", "".join(f'set ${name} "{value}";\n' for name, value in values.items()))


def proxy_key() -> str:
    """Read the deployment's key from the proxy's settings."""
    return (ETC / "key.conf").read_text().split('"')[1]


def fetch(host: Host) -> None:
    host.tag(SSH_KEY_TAG, " ".join(SSH_KEY.read_text().split()[:2]))
    if not ((ETC / "key").exists() and api_key()):  # Open WebUI remembers it over a reboot
        write("key", secrets.token_hex(24) + "\n", 0o640)
    write("key.env", f"VLLM_API_KEY={api_key()}\n")
    _tell_proxy(host)

    stored = host.secret("certificate_secret", "ResourceNotFoundException")
    if not stored:
        # With one token for all hosts, the first to write wins and the rest read its certificate.
        first = {
            "SecretId": host.config["certificate_secret"],
            "ClientRequestToken": "first-certificate-of-this-deployment",
            "SecretString": _new_certificate(host),
        }
        host.aws("secretsmanager put-secret-value", first, "ResourceExistsException")
        stored = host.secret("certificate_secret")
    pair = json.loads(stored)
    write("tls.crt", pair["certificate"], 0o644)
    write("tls.key", pair["private_key"])
    # For callers, who must not read the secret, since it holds the private key.
    name = {"Name": host.names.certificate}
    if host.aws("ssm get-parameter", name)["Parameter"]["Value"] != pair["certificate"]:
        request = {**name, "Value": pair["certificate"], "Overwrite": True}
        host.aws("ssm put-parameter", request, "TooManyUpdates")


def replace(host: Host, mark: int) -> int:
    """Take up the key that `rotate-key` has stored. Requests in flight finish."""
    _tell_proxy(host)
    reload_proxy()
    host.tag(KEY_TAG, str(mark))
    return mark
