"""The script that a host runs at its first boot."""

import json
from dataclasses import asdict, dataclass
from typing import NamedTuple

from infer_cli.naming import BOOT_TAG
from infer_cli.planning.plan import Plan
from infer_cli.userdata.assets import MANIFEST, Asset
from infer_cli.userdata.files import programs, render_template


class AssetLocation(NamedTuple):
    """Where an asset is in S3. The defaults are placeholders, for a person to read."""

    bucket: str = "STAGING_BUCKET"
    key: str = "ASSET.zip"
    owner: str | None = "ACCOUNT"
    """The account that must own the bucket. None for a bucket that a user's own app chose."""


@dataclass(frozen=True)
class References:
    """What only CloudFormation knows. The defaults are placeholders, for a person to read."""

    region: str = "REGION"
    signal_url: str = "WAIT_CONDITION"
    log_group: str = "LOG_GROUP"
    address: str = "ELASTIC_IP"
    allocation_id: str | None = "ELASTIC_IP_ALLOCATION"
    key_secret: str = "SECRET_WITH_THE_KEY"
    certificate_secret: str = "SECRET_WITH_THE_CERTIFICATE"
    webui_secret: str | None = None
    bucket: str | None = None
    queue: str | None = None
    token_secret: str | None = None
    s3: str | None = None
    """These two take the place of the plan's own."""


def user_data(plan: Plan, asset: Asset, location: AssetLocation, refs: References) -> str:
    return render_template(
        "user-data.sh",
        refs=refs,
        stack_json=json.dumps({k: v for k, v in asdict(refs).items() if v}, indent=2),
        location=location,
        manifest=MANIFEST,
        sha256=asset.sha256,
        programs=[f"{program}:{package}" for program, package in programs(plan).items()],
        fleet=bool(plan.aws.fleet),
        metadata_url=plan.aws.metadata_url,
        boot_tag=BOOT_TAG,
    )


def sample_user_data(plan: Plan, asset: Asset) -> str:
    """Render the script with placeholders for what only CloudFormation knows."""
    return user_data(plan, asset, AssetLocation(), References())
