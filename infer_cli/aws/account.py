"""One account and region, with AWS's errors reworded for people."""

import logging
import os
import shlex
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import boto3
from botocore import exceptions, parsers, xform_name
from botocore.config import Config

from infer_cli.errors import BadInput, InferError, NoAccount, flag

log = logging.getLogger(__name__)
Json = dict[str, Any]
T = TypeVar("T")
Absent = str | tuple[str, ...] | None
"""What an error may mention that makes it an empty result."""
OUTAGE_SECONDS = 120
CLIENTS = {"servicequotas": "service-quotas", "elasticloadbalancing": "elbv2"}
"""Where boto3 and the AWS CLI call a service something other than IAM does."""
_PRICING_REGION = "us-east-1"  # it answers for every region, and is in only three
_BAD_LOGIN = (
    "ExpiredToken",
    "InvalidClientTokenId",
    "UnrecognizedClient",
    "AuthFailure",
    "RequestExpired",
    "SignatureDoesNotMatch",
)
_TOO_FAST = ("Throttl", "RequestLimitExceeded", "RequestThrottled", "TooManyRequests")


def _sign_in() -> str:
    return f"Sign in (`aws sso login` or `aws configure`), or choose a {flag('profile')}."


def tags_of(resource: Json) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in resource.get("Tags") or resource.get("TagSet", ())}


def body_of(reply: Json, name: str) -> bytes:
    """Read the whole body of a reply to GetObject."""
    try:
        with closing(reply["Body"]) as body:
            return bytes(body.read())
    except exceptions.BotoCoreError as error:
        raise Unreachable(f"The download of {name} broke off: {error}", "Try again.") from None


class Unreachable(InferError):
    """The network failed, perhaps only for a moment."""


class BadLogin(InferError):
    """Credentials are configured, and cannot be loaded."""


class AwsError(InferError):
    def __init__(self, action: str, code: str, text: str, status: int = 400) -> None:
        fix = ""
        self.transient = status >= 500 or code.startswith(_TOO_FAST)
        self.bad_login = code.startswith(_BAD_LOGIN)
        self.denied = code.startswith(("AccessDenied", "Unauthorized"))
        if self.bad_login:
            fix = _sign_in()
        elif self.denied:
            fix = f"Ask for the right to call {action}, or choose another {flag('profile')}."
        super().__init__(f"AWS refused {action} ({code}): {text}", fix)
        self.code, self._said = code, f"{code} {text}"

    def means(self, *phrases: str) -> bool:
        return any(phrase in self._said for phrase in phrases)


@contextmanager
def reworded(action: str) -> Iterator[None]:
    try:
        yield
    except exceptions.ClientError as error:
        found = error.response.get("Error", {})
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 400)
        raise AwsError(action, found.get("Code", ""), found.get("Message", ""), status) from None
    except exceptions.NoCredentialsError:
        fix = f"{_sign_in()} {flag('local')} needs none."
        raise NoAccount("No AWS credentials were found.", fix) from None
    except (exceptions.ProfileNotFound, exceptions.InvalidRegionError) as error:
        fix = f"Check {flag('profile')} and {flag('region')}."
        raise BadInput(f"{error}".rstrip(".") + ".", fix) from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
        raise Unreachable(
            f"AWS cannot be reached: {error}", "Check the network and region."
        ) from None
    except parsers.ResponseParserError:
        raise Unreachable(f"The reply to {action} is not AWS's.", "Check any proxy.") from None
    except exceptions.BotoCoreError as error:
        raise BadLogin(f"The AWS login does not work: {error}", _sign_in()) from None


@contextmanager
def _logged(action: str, absent: Absent = None) -> Iterator[None]:
    """Reword a call's errors, suppress those that mention `absent`, and log how it ended.

    Its request and reply are not logged, since they may hold secrets.
    """
    began, end = time.monotonic(), "ok"
    try:
        with reworded(action):
            yield
    except AwsError as error:
        end = error.code
        if not error.means(*([absent] if isinstance(absent, str) else absent or ())):
            raise
    except BaseException as error:
        end = type(error).__name__
        raise
    finally:
        log.debug("AWS %s: %s after %.2f s.", action, end, time.monotonic() - began)


def configured_region(region: str | None, profile: str | None) -> str | None:
    """Find the region as the AWS CLI does, from files and variables alone."""
    with reworded(""):
        chosen = region or os.environ.get("AWS_REGION")
        return chosen or boto3.Session(profile_name=profile).region_name


class Account:
    def __init__(self, region: str | None, profile: str | None) -> None:
        found = configured_region(region, profile)
        if not found:
            fix = f"Give {flag('region')}, or use {flag('local')}."
            raise NoAccount("No AWS region is set.", fix)
        self.region, self.profile = found, profile
        with reworded(""):
            self._session = boto3.Session(profile_name=profile, region_name=found)
        self._clients: dict[str, Any] = {}
        self._lock = threading.Lock()

    @property
    def flags(self) -> str:
        """Give the flags with which a later command looks in the same account and region."""
        profile = ["--profile", self.profile] if self.profile else []
        return shlex.join(["--region", self.region, *profile])

    def _client(self, action: str) -> tuple[Any, str]:
        service, operation = action.split(":")
        if service not in self._clients:
            region = _PRICING_REGION if service == "pricing" else self.region
            config = Config(connect_timeout=10, read_timeout=30, retries={"mode": "standard"})
            name = CLIENTS.get(service, service)
            with self._lock:  # clients are safe for threads, and making them is not
                self._clients[service] = self._session.client(name, region, config=config)  # type: ignore[call-overload]
        return self._clients[service], xform_name(operation)

    def endpoint_of(self, service: str) -> str:
        return str(self._client(f"{service}:")[0].meta.endpoint_url)

    def call(self, action: str, absent: Absent = None, **request: Any) -> Json:
        """Call an action, named as in IAM. An error that mentions `absent` gives {}."""
        with _logged(action, absent):
            client, method = self._client(action)
            return dict(getattr(client, method)(**request))
        return {}

    def download(self, bucket: str, key: str, path: Path) -> None:
        """Download an object in parallel parts, and retry any that breaks off."""
        from boto3.exceptions import RetriesExceededError
        from boto3.s3.transfer import TransferConfig

        # The other client, in C, has settings and errors of its own.
        config = TransferConfig(preferred_transfer_client="classic")
        with _logged(action := "s3:GetObject"):
            try:
                self._client(action)[0].download_file(bucket, key, str(path), Config=config)
            except RetriesExceededError as error:
                raise Unreachable(
                    f"The download of s3://{bucket}/{key} broke off: {error.__context__}",
                    "Try again.",
                ) from None

    def items(self, action: str, path: str, absent: Absent = None, **request: Any) -> list[Any]:
        """Return what the JMESPath `path` finds on all pages of an action's reply."""
        with _logged(action, absent):
            client, method = self._client(action)
            pages = client.get_paginator(method).paginate(**request)
            return [item for item in pages.search(path) if item is not None]
        return []


def patiently(look: Callable[[], T], pause: float) -> T:
    """Call `look`, and retry it through throttling and outages that outlast boto3's retries."""
    deadline = time.monotonic() + OUTAGE_SECONDS
    while True:
        try:
            return look()
        except (AwsError, Unreachable) as error:
            if time.monotonic() > deadline or (isinstance(error, AwsError) and not error.transient):
                raise
        time.sleep(pause)
