"""Hand an asset to the CDK, which publishes it wherever the stack's synthesizer says."""

from pathlib import Path
from typing import cast

import aws_cdk as cdk
from aws_cdk import aws_s3_assets as s3_assets
from constructs import Construct

from infer_cli.userdata.assets import Asset
from infer_cli.userdata.render import AssetLocation


def add_asset(scope: Construct, construct_id: str, asset: Asset) -> AssetLocation:
    """Add an asset to a stack, and return where it will be in S3."""
    # Not a temporary folder: with --no-staging, the cdk command reads it after the app has ended.
    folder = Path(cast(cdk.Stage, cdk.Stage.of(scope)).asset_outdir, "infer-cli", asset.sha256)
    asset.write(folder)
    added = s3_assets.Asset(scope, construct_id, path=str(folder), asset_hash=asset.sha256)
    return AssetLocation(added.s3_bucket_name, added.s3_object_key, owner=None)
