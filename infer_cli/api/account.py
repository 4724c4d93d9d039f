"""What planning needs to know of the user's AWS account, or may assume without one."""

import logging
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from infer_cli.api.choosing import Chooser
from infer_cli.api.registry import Registry
from infer_cli.catalog.prices import Prices, snapshot
from infer_cli.config.options import Options, check_patterns
from infer_cli.errors import InferError, NoAccount
from infer_cli.planning import results_store
from infer_cli.planning.ranking import JobFor
from infer_cli.planning.weights import describe_stored, hub_place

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
    """Judged without boto3, which takes longer to load than a plan takes to make."""
    files = (Path(os.environ.get(name) or usual).expanduser() for name, usual in _FILES.items())
    named = profile or any(os.environ.get(name) for name in _LOGINS)
    return bool(named or any(file.is_file() and file.stat().st_size for file in files))


class AccountContext:
    def __init__(self, registry: Registry, access: Access, savings: bool = False) -> None:
        self.registry, self._savings = registry, savings
        self._access: Access = "none" if registry.local_only else access

    def in_region(self, region: str) -> "AccountContext":
        return AccountContext(self.registry.in_region(region), self._access)

    @property
    def region(self) -> str | None:
        if self._access == "full":
            return self.registry.account.region
        if self.prices.live:
            return self.prices.region
        named = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        return self.registry.region or named

    @cached_property
    def prices(self) -> Prices:
        found = snapshot()
        if self._access != "none":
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

    def chooser(self, options: Options, job_for: JobFor = lambda _: None) -> Chooser:
        measured = results_store.measurements(self.registry.reporter)
        # Live prices show that the login works, and so that the quotas are worth asking for.
        knows = self._access == "full" or self.prices.live
        quotas = self.preflight if knows else None
        return Chooser(self.prices, self.region, quotas, job_for, measured)

    def _describe(self, url: str, quant: str | None) -> None:
        from infer_cli.aws import weights

        try:
            describe_stored(url, weights.model_at(self.registry.account, url, quant))
        except InferError as error:  # a host reads them with its own role
            self.registry.reporter.note(f"{url} is taken to be like its model. {error.message}")

    def read_sources(self, options: Options) -> None:
        """Tell the planner what only AWS can show: a token for the hub, and the user's files."""
        if self._access == "none":
            return
        check_patterns(options)
        if options.hf_token_secret:
            from infer_cli.aws import weights
            from infer_cli.planning import on_hub

            for place in filter(None, map(hub_place, (options.model, options.lora or ""))):
                token = weights.token(self.registry.account, options.hf_token_secret)
                on_hub.lend_token(place["repo"], token)
        if options.weights:
            self._describe(options.weights, options.quant)
        if options.lora and options.lora.startswith("s3://"):
            from infer_cli.aws import weights

            weights.fetch_adapter(self.registry.account, options.lora)
