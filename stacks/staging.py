"""The stack whose one bucket holds the presets' templates and assets, in place of a bootstrap.

All presets in an account and region share it. Each imports the bucket's name from it, so
CloudFormation refuses to delete it while a preset's stack exists.
"""

from collections.abc import Mapping
from typing import cast

import aws_cdk as cdk
from constructs import Construct

from infer_cli.naming import (
    STAGING_DESCRIPTION,
    STAGING_STACK,
    has_account_namespace,
    staging_bucket_name,
    staging_export,
)


def _bucket_name(region: str) -> str:
    """Name the bucket, with a placeholder that both the synthesizer and Fn::Sub fill in."""
    return staging_bucket_name("${AWS::AccountId}", region)


def staging_synthesizer(region: str) -> cdk.IStackSynthesizer:
    return cdk.CliCredentialsStackSynthesizer(file_assets_bucket_name=_bucket_name(region))


class StagingStack(cdk.Stack):
    def __init__(
        self,
        scope: Construct,
        construct_id: str,
        stack_name: str,
        env: cdk.Environment,
        tags: Mapping[str, str],
    ) -> None:
        super().__init__(
            scope,
            construct_id,
            stack_name=stack_name,
            description=STAGING_DESCRIPTION,
            env=env,
            tags=tags,
            synthesizer=cdk.LegacyStackSynthesizer(),
            analytics_reporting=False,
        )
        self.node.set_context("aws:cdk:enable-path-metadata", False)
        # S3 makes every new bucket private and encrypted. Saying so again would need rights that
        # many organisations deny. There is no expiry, since replacement hosts need the assets.
        properties = {"BucketName": cdk.Fn.sub(_bucket_name(self.region))}
        if stack_name == STAGING_STACK:
            # A stack's id ends in a UUID, whose first part marks the bucket.
            uuid = cdk.Fn.select(2, cdk.Fn.split("/", cdk.Aws.STACK_ID))
            mark = cdk.Fn.select(0, cdk.Fn.split("-", uuid))
            properties["BucketName"] = staging_bucket_name(cdk.Aws.ACCOUNT_ID, self.region, mark)
        if has_account_namespace(self.region):
            properties["BucketNamespace"] = "account-regional"
        bucket = cdk.CfnResource(self, "Bucket", type="AWS::S3::Bucket", properties=properties)
        cdk.CfnOutput(self, "BucketName", value=bucket.ref, export_name=staging_export(stack_name))


def depend_on_staging(stack: cdk.Stack, stack_name: str, tags: Mapping[str, str]) -> None:
    """Make `cdk deploy` deploy the staging stack of this stack's account and region first."""
    # The cdk command passes this empty list when it publishes no assets, as in `cdk destroy`. That
    # could not delete the staging stack, whose bucket is not empty and may be in use by others.
    if stack.node.try_get_context("aws:cdk:bundling-stacks") == []:
        return
    stage = cast(cdk.Stage, cdk.Stage.of(stack))  # a dependency cannot leave its stage
    account = None if cdk.Token.is_unresolved(stack.account) else stack.account
    name = "-".join(filter(None, ["InferCliStaging", account, stack.region]))
    env = cdk.Environment(account=account, region=stack.region)
    staging = stage.node.try_find_child(name) or StagingStack(stage, name, stack_name, env, tags)
    stack.add_stack_dependency(cast(StagingStack, staging), "It holds the template and assets.")
