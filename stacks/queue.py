"""The queue that hands out a detached job's shards. The job itself is in S3, and outlives it."""

from aws_cdk import aws_sqs as sqs
from constructs import Construct

from infer_cli.naming import LEASE_SECONDS
from infer_cli.stacks.roles import accept

RECEIVES = 5


def shard_queues(scope: Construct) -> tuple[sqs.CfnQueue, sqs.CfnQueue]:
    """Make the queue of shards, and its dead-letter queue. SQS encrypts both."""
    dead = sqs.CfnQueue(scope, "DeadShards")
    live = sqs.CfnQueue(
        scope,
        "Shards",
        visibility_timeout=LEASE_SECONDS,
        redrive_policy={"deadLetterTargetArn": dead.attr_arn, "maxReceiveCount": RECEIVES},
    )
    for queue in (live, dead):
        accept(
            queue, "SQS4", "A message is a shard's number, and only the hosts' role can send one."
        )
    return live, dead
