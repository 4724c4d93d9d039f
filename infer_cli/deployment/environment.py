"""The variables with which other programs reach a deployment."""

import hashlib
import os
import re
import ssl
from pathlib import Path

import certifi

from infer_cli import paths
from infer_cli.http.endpoint import Endpoint

_BUNDLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


def _bundle(certificate: str) -> Path:
    """Write a bundle of the certificates that this shell trusts already, and one more.

    The file stays after `down`: a shell that still names it would otherwise trust nothing.
    """
    sources = [certifi.where(), ssl.get_default_verify_paths().cafile, *map(os.getenv, _BUNDLES)]
    texts = [Path(s).read_text("latin-1") for s in sources if s and Path(s).is_file()]
    text = "\n".join(sorted(set(_CERTIFICATE.findall("\n".join([*texts, certificate]))))) + "\n"
    path = paths.home() / "trust" / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.pem"
    paths.write_private(path, text)
    return path


def variables(endpoint: Endpoint) -> dict[str, str]:
    """Give the variables with which other programs reach an endpoint."""
    found = {
        "OPENAI_BASE_URL": endpoint.base_url,
        "OPENAI_API_KEY": endpoint.key,
        "OPENAI_MODEL": endpoint.model or "",
    }
    if endpoint.certificate:
        found |= dict.fromkeys(_BUNDLES, str(_bundle(endpoint.certificate)))
    return found
