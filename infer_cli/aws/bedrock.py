"""Bedrock's address, and requests to it that are signed with the user's AWS login."""

import re
import threading
from typing import Any

import botocore.session
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.configprovider import ConfiguredEndpointProvider
from botocore.exceptions import NoCredentialsError

from infer_cli.aws.account import BadLogin, reworded
from infer_cli.errors import BadInput

SERVICE = "bedrock-mantle"
ACTION = "bedrock-mantle:CreateInference"


def address(region: str, profile: str | None) -> str:
    """Find the region's endpoint. It is replaced in the ways that any other of AWS's is."""
    session, given = botocore.session.Session(profile=profile), None
    with reworded(ACTION):
        if not session.get_config_variable("ignore_configured_endpoint_urls"):
            places = session.full_config, session.get_scoped_config()
            given = ConfiguredEndpointProvider(*places, SERVICE).provide()
    if given and not re.match(r"https?://([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?(/|$)", given):
        raise BadInput(
            "The address that your AWS settings give for Bedrock is not a URL.",
            "Check AWS_ENDPOINT_URL_BEDROCK_MANTLE, AWS_ENDPOINT_URL and the profile.",
        )
    return (given or f"https://{SERVICE}.{region}.api.aws").rstrip("/")


class Login:
    """A `Signer` that threads may share. botocore renews a login whose end it knows."""

    def __init__(self, region: str, profile: str | None) -> None:
        self._region, self._profile, self._lock = region, profile, threading.Lock()
        self._credentials, self.renewals = self._load(), 0
        self._current()

    def _load(self) -> Any:
        with reworded(ACTION):
            if found := botocore.session.Session(profile=self._profile).get_credentials():
                return found
            raise NoCredentialsError

    def _current(self) -> Any:
        try:
            with reworded(ACTION):
                return self._credentials.get_frozen_credentials()
        except RuntimeError:  # how botocore says that its source gave an expired login
            raise BadLogin("The AWS login has expired.", "Sign in again.") from None

    def renew(self, seen: int) -> None:
        with self._lock:
            if seen == self.renewals:
                self._credentials, self.renewals = self._load(), seen + 1

    def headers(self, method: str, url: str, content: bytes | None) -> dict[str, str]:
        request = AWSRequest(method, url, data=content)
        SigV4Auth(self._current(), SERVICE, self._region).add_auth(request)
        return dict(request.headers.items())
