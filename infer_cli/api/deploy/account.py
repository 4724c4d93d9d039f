"""What planning needs to know of the user's AWS account, or may assume without one."""

import logging
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from infer_cli.api import results_store
from infer_cli.api.deploy.lookup import Registry
from infer_cli.catalog.prices import Prices, snapshot
from infer_cli.config.options import Options, check_patterns
from infer_cli.errors import InferError, NoAccount
from infer_cli.model_files import lookup
from infer_cli.planning.ranking import JobFor
from infer_cli.planning.recommend import Chooser
from infer_cli.planning.weights import PlanInput

if TYPE_CHECKING:
    from infer_cli.aws.preflight import Preflight

log = logging.getLogger(__name__)
Access = Literal["none", "prices", "full"]
"""What may be asked of AWS: nothing, its prices if they can be had, or the account's quotas too."""
_LOGINS = (
    *("AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    *("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
)
_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}


def has_login(profile: str | None) -> bool:
    """Tell whether a login is configured, without boto3, which is slow to load."""
    files = (Path(os.environ.get(name) or usual).expanduser() for name, usual in _FILES.items())
    named = profile or any(os.environ.get(name) for name in _LOGINS)
    return bool(named or any(file.is_file() and file.stat().st_size for file in files))


class AccountContext:
    def __init__(self, registry: Registry, access: Access, savings: bool = False) -> None:
        self.registry, self._savings = registry, savings
        self.access: Access = "none" if registry.local_only else access

    def in_region(self, region: str) -> "AccountContext":
        is_same = self.access == "full" and region == self.region
        return self if is_same else AccountContext(self.registry.in_region(region), self.access)

    @property
    def region(self) -> str | None:
        if self.access == "full":
            return self.registry.account.region
        if self.prices.live:
            return self.prices.region
        named = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        return self.registry.region or named

    @cached_property
    def prices(self) -> Prices:
        found = snapshot()
        if self.access != "none":
            from infer_cli.aws import prices

            try:
                found = prices.live(self.registry.account, self._savings)
            except NoAccount:
                pass
            except InferError as error:
                self.registry.reporter.note(f"Live prices are not available. {error.message}")
        log.debug("Using %s.", found.describe())
        return found

    @cached_property
    def preflight(self) -> "Preflight":
        from infer_cli.aws.preflight import Preflight

        return Preflight(self.registry.account)

    def chooser(self, job_for: JobFor = lambda _: None) -> Chooser:
        measured = results_store.measurements(self.registry.reporter)
        # Live prices show that the login works, and so that the quotas are worth asking for.
        quotas = self.preflight if self.access == "full" or self.prices.live else None
        return Chooser(self.prices, self.region, quotas, job_for, measured)

    def look_up(self, options: Options) -> PlanInput:
        """Find the options' model, with what only AWS has: a token for the hub, and files in S3."""
        check_patterns(options)
        has_stored_adapter = str(options.lora).startswith("s3://")
        if self.access == "none" or not (
            options.hf_token_secret or options.weights or has_stored_adapter
        ):
            return lookup.look_up(options)
        from infer_cli.aws import weights

        account, token, stored = self.registry.account, "", None
        if lookup.hub_place(options.model) or lookup.hub_place(options.lora or ""):
            token = weights.token(account, options.hf_token_secret)
        if url := options.weights:
            try:
                stored = weights.model_at(account, url, options.quant)
            except InferError as error:  # a host reads them with its own role
                self.registry.reporter.note(f"{url} is taken to be like its model. {error.message}")
        if has_stored_adapter:
            weights.fetch_adapter(account, str(options.lora))
        return lookup.look_up(options, token, stored)
