"""Deployments share one staging stack, and `down` removes it only when nothing uses it."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
from botocore.exceptions import ClientError

from infer_cli import InferError, Options, make_plan
from infer_cli.aws import discovery, launch, policy, staging, teardown
from infer_cli.aws.account import Account
from infer_cli.reporting import Reporter
from infer_cli.stacks.presets import synthesise
from tests.rig.aws import rights
from tests.rig.serving import until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("hub")]
STACK, CDK_BUCKET = "infer-cli-staging-2", "infer-cli-staging-123456789012-us-east-1-an"


def bucket(cloud):
    """That of the latest staging stack."""
    return cloud.formation.staging[-1].values["Bucket"]


class Notes(Reporter):
    def __init__(self):
        self.text = ""

    def note(self, text):
        self.text += f"{text}\n"


@cache
def synthesised(name):
    plan = make_plan(Options(name=name, ttl="30m", tag=("team=data",)))
    return plan, synthesise(plan)


@pytest.fixture
def account(cloud):
    return Account(None, None)


@pytest.fixture
def deploy(account):
    return lambda name, notes=None: launch.create(account, *synthesised(name), notes or Notes())


@pytest.fixture
def unused(account):
    """A staging stack with an object in its bucket, as a deleted deployment leaves it."""
    shared = staging.Staging(account)
    stack_id = shared.ensure(synthesised("a")[1].staging_template, {})
    shared.bucket(stack_id).put("old.zip", b"old")


def assert_whole(cloud, *names):
    """Each has a host, and a replacement would find its asset."""
    until(lambda: len(cloud.running()) == len(names))
    assert sorted(cloud.formation.importers(f"{STACK}-bucket")) == list(names)
    assert cloud.formation.staging[-1].status == "CREATE_COMPLETE"
    held = {item["Key"] for item in cloud.aws.s3.list_objects_v2(Bucket=bucket(cloud))["Contents"]}
    assert all(held >= synthesised(name)[1].assets.keys() for name in names)


def once(cloud, action, step):
    """Run `step` after the first such call has taken effect, and before its caller hears back."""

    def on_call(called):
        if called == action:
            cloud.on_call = lambda _: None
            step()

    cloud.on_call = on_call


def test_two_made_at_once_share_it_and_the_last_down_removes_it(cli, cloud, account, deploy):
    both_saw_none, waited = threading.Barrier(2), []

    def on_call(action):
        if action == "cloudformation:DescribeStacks" and len(waited) < 2:
            waited.append(action)
            both_saw_none.wait(120)

    cloud.on_call = on_call
    with ThreadPoolExecutor() as pool:
        list(pool.map(deploy, "ab"))
    (shared,) = cloud.formation.staging
    assert shared.tags == [{"Key": "team", "Value": "data"}]
    assert_whole(cloud, "a", "b")
    assert [found.name for found in discovery.find_all(account)] == ["a", "b"]
    cli("down", STACK, code=2)

    assert "in use by b" in cli("down", "a").err
    assert_whole(cloud, "b")
    assert [kept.id for kept in teardown.release_staging(account)] == [STACK, bucket(cloud)]
    cli("down", "b")
    assert cloud.everything() == []


@pytest.mark.parametrize("moment", ["s3:ListBucket", "s3:PutObject"])
def test_up_starts_again_when_a_down_removes_it_during_the_upload(cloud, account, deploy, moment):
    once(cloud, moment, lambda: teardown.release_staging(account))
    deploy("a", notes := Notes())
    assert "Trying again" in notes.text
    assert [s.status for s in cloud.formation.staging] == ["DELETE_COMPLETE", "CREATE_COMPLETE"]
    assert_whole(cloud, "a")


def test_a_down_leaves_it_for_a_stack_that_has_not_imported_it_yet(cloud, account, deploy):
    kept = []
    cloud.before_imports = lambda s: (
        s.name == "a" and kept.extend(teardown.release_staging(account))
    )
    deploy("a")
    assert kept[0].reason == "It is in use by a."
    assert_whole(cloud, "a")


def test_up_starts_again_when_its_stack_misses_the_export(cloud, deploy):
    def delete(stack):
        """As a `down` does that looked for users just before the stack was created."""
        if stack.name == "a":
            cloud.before_imports = lambda _: None
            cloud.aws.cloudformation.delete_stack(StackName=STACK)

    cloud.before_imports = delete
    deploy("a")
    assert cloud.formation.stacks[0].status == "DELETE_COMPLETE"
    assert_whole(cloud, "a")


def test_the_export_stops_a_down_that_saw_no_user(cloud, account, deploy, unused, monkeypatch):
    users = staging.Staging._users

    def overtaken(self):
        monkeypatch.setattr(staging.Staging, "_users", users)
        seen = users(self)
        deploy("a")
        return seen

    monkeypatch.setattr(staging.Staging, "_users", overtaken)
    assert teardown.release_staging(account)[0].reason == "It is in use by a."
    assert "cloudformation:DeleteStack" in cloud.calls
    assert_whole(cloud, "a")


def test_a_slow_down_does_not_empty_the_next_staging_bucket(cloud, account, deploy, unused):
    for key in synthesised("a")[1].assets:
        cloud.aws.s3.put_object(Bucket=bucket(cloud), Key=key, Body=b"")
    once(cloud, "s3:ListBucket", lambda: deploy("a"))
    assert teardown.release_staging(account) == []
    assert len(cloud.formation.staging) == 2
    assert_whole(cloud, "a")


@pytest.mark.parametrize("damage", ["a deletion that failed", "no bucket", "an unused change set"])
def test_up_replaces_a_damaged_one(cloud, deploy, unused, damage, monkeypatch):
    (old,) = cloud.formation.staging
    if damage == "a deletion that failed":
        cloud.aws.cloudformation.delete_stack(StackName=STACK)
    else:
        cloud.aws.s3.delete_object(Bucket=bucket(cloud), Key="old.zip")
        cloud.aws.s3.delete_bucket(Bucket=bucket(cloud))
    if damage == "an unused change set":
        old.status = "REVIEW_IN_PROGRESS"
        monkeypatch.setattr(staging, "REVIEW_SECONDS", 0)
    deploy("a")
    assert old.status == "DELETE_COMPLETE"
    assert_whole(cloud, "a")


def test_an_up_that_fails_before_its_stack_exists_leaves_nothing(cloud, deploy, monkeypatch):
    cloud.stuck = {"s3:CreateBucket"}
    with pytest.raises(InferError, match=r"infer-cli-staging-\S+ could not be created") as failure:
        deploy("a")
    assert (launch.may_have_been_created(failure.value), cloud.everything()) == (False, [])

    cloud.stuck, cloud.refusals = set(), {"s3:PutObject": "AccessDenied"}
    with pytest.raises(InferError, match="s3:PutObject"):
        deploy("a")
    assert cloud.everything() == []

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(launch, "_upload", interrupt)
    with pytest.raises(KeyboardInterrupt):
        deploy("a")
    assert (len(cloud.formation.staging), cloud.everything()) == (3, [])


def test_a_refusal_after_the_stack_exists_does_not_lose_the_deployment(cloud, deploy):
    cloud.refusals["cloudformation:DescribeStackEvents"] = "ExpiredToken"
    assert deploy("a").name == "a"
    assert_whole(cloud, "a")


def test_down_removes_it_after_the_guard_has_deleted_the_stack(cli, cloud, deploy):
    deploy("a")
    until(cloud.running)
    cloud.tick(time.time() + 1800)
    until(lambda: not cloud.formation.live())
    assert {STACK, bucket(cloud)} <= set(cloud.everything())
    cli("down")
    assert cloud.everything() == []


def test_up_works_right_after_a_down_although_s3_holds_the_old_name(cli, cloud, deploy):
    deploy("a")
    first = bucket(cloud)
    cli("down", "a")
    with pytest.raises(ClientError, match="OperationAborted"):
        cloud.aws.s3.create_bucket(Bucket=first, BucketNamespace="account-regional")
    deploy("a")
    assert_whole(cloud, "a")


@pytest.mark.parametrize("kind", ["S3::Bucket", "Logs::LogGroup"], ids=["staging", "deployment"])
def test_a_failed_validation_names_the_resource_and_the_reason(cli, cloud, kind):
    cloud.invalid[f"AWS::{kind}"] = "A resource with this name already exists."
    name = "Bucket" if "S3" in kind else "Logs"
    told = cli("up", "--yes", code=1).err
    assert f"AWS::{kind} {name}: A resource with this name already exists." in told
    assert "Call DescribeEvents" not in told
    assert cloud.everything() == []


def test_status_explains_a_failed_validation_or_names_the_missing_right(cli, cloud, deploy):
    cloud.invalid["AWS::SSM::Parameter"] = "Required property [Value] not found"
    deploy("a")
    until(lambda: cloud.formation.stacks[0].status == "ROLLBACK_COMPLETE")
    detail = cli("status", "a", "--json").json["detail"]
    assert detail.count("[Value] not found (at /Resources/") > 1
    cloud.refusals["cloudformation:DescribeEvents"] = "AccessDenied"
    detail = cli("status", "a", "--json").json["detail"]
    assert "Validation failed" in detail
    assert "the right to call cloudformation:DescribeEvents" in detail


def test_down_removes_one_that_no_deployment_ever_used(cli, cloud, unused):
    assert cli("down", "--json").json["kept"] == []
    assert cloud.everything() == []


def test_a_bucket_that_cannot_be_deleted_is_reported(cli, cloud, unused):
    cloud.stuck = {"s3:DeleteBucket"}
    assert [left["id"] for left in cli("down", "a", "--json", code=1).json["left"]] == [
        STACK,
        bucket(cloud),
    ]
    cloud.stuck = set()
    cli("down", "a")
    assert cloud.everything() == []


def test_a_policy_without_the_new_rights_deploys_and_is_told_what_stays(
    cli, cloud, deploy, monkeypatch
):
    granted = (r for r in policy.RIGHTS if not r.name.startswith("Staging"))
    earlier = policy._policy(granted)["Statement"]
    monkeypatch.setattr(rights, "USERS_STATEMENTS", earlier)
    plan = make_plan(Options(name="a"))
    launch.create(Account(None, None), plan, synthesise(plan), Notes())
    assert "doctor --policy" in cli("down", "a").err
    assert cloud.everything() == [STACK, bucket(cloud)]
    assert {need.action for need in cloud.denied} == {"cloudformation:ListImports"}
    cloud.denied.clear()


def test_a_users_stack_or_bucket_with_its_name_is_never_touched(cli, cloud, account, deploy):
    cloud.aws.s3.create_bucket(Bucket=CDK_BUCKET, BucketNamespace="account-regional")
    cloud.aws.s3.put_object(Bucket=CDK_BUCKET, Key="mine", Body=b"")
    cloud.aws.cloudformation.create_stack(
        StackName=STACK, TemplateBody=json.dumps({"Resources": {}})
    )
    with pytest.raises(InferError, match="is not infer-cli's"):
        deploy("a")
    assert teardown.release_staging(account) == []
    assert cloud.everything() == [STACK, CDK_BUCKET]
    assert cloud.aws.s3.list_objects_v2(Bucket=CDK_BUCKET)["KeyCount"] == 1
    for name in (STACK, "infer-cli-staging"):
        assert "reserved" in cli("up", "--name", name, "--yes", code=2).err
