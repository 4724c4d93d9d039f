"""Each policy against AWS's own records, as cfn-lint ships them."""

import json
import re
from fnmatch import fnmatchcase
from importlib.resources import files

import pytest
from cfnlint.schema import PROVIDER_SCHEMA_MANAGER

from infer_cli import Options, make_plan
from infer_cli.aws import policy
from infer_cli.stacks.presets import synthesise
from tests.rig.aws.rights import listed, takes
from tests.rig.samples.options import FLEET

pytestmark = pytest.mark.slow
SERVICES = json.loads((files("cfnlint.data.AdditionalSpecs") / "Policies.json").read_text())
# A handler lists every call that any property could need. We set none of the properties for these.
UNUSED = re.compile(
    r"managed-fleets:|vpc-lattice:|cloudwatch:|kms:|s3|ecr:|elasticfilesystem:|firehose:|.*Vpn"
    r"|.*Replicat|.*(Put|Delete)DataProtection|.*Encryption|.*Transfer|.*Replace|.*Metrics"
    r"|.*Notification"
    r"|.*Suspend|lambda:(Put|Associate)|.*CapacityProvider|.*LogDelivery|.*Put(Resource|Index)Polic"
    r"|.*BearerToken|(ec2|ssm):Get\*|iam:(AttachRolePolicy|UntagRole)|ec2:AssociateAddress|cognito"
    r"|elasticloadbalancing:(Register|ModifyCapacity|ModifyListenerAttributes|SetSecurityGroups)"
)


@pytest.fixture(
    scope="module", params=[Options(ttl="1h", webui=True), FLEET], ids=["one host", "fleet"]
)
def resources(request):
    return json.loads(synthesise(make_plan(request.param)).template)["Resources"]


def statements(resources, role):
    return resources[role]["Properties"]["Policies"][0]["PolicyDocument"]["Statement"]


def lacking(resources, verb, granted):
    patterns = [action for statement in granted for action in listed(statement["Action"])]
    needed = set()
    for resource in resources.values():
        if verb != "delete" or "DeletionPolicy" not in resource:
            schema = PROVIDER_SCHEMA_MANAGER.get_resource_schema(
                "us-east-1", resource["Type"]
            ).schema
            needed |= set(schema.get("handlers", {}).get(verb, {}).get("permissions", ()))
    assert len(needed) > 20
    return {
        a for a in needed if not UNUSED.match(a) and not any(fnmatchcase(a, p) for p in patterns)
    }


def test_the_guards_deleting_role_has_what_each_resources_handler_calls(resources):
    # These two are for a rule's target with a role, and for a role whose tags are changed.
    spare = {"iam:PassRole", "iam:TagRole"}
    assert lacking(resources, "delete", statements(resources, "CleanupRole")) == spare


def test_the_users_policy_has_what_each_resources_handler_calls(resources):
    granted = policy.document()["Statement"]
    for verb in ("create", "read", "delete"):  # it reads a resource for each Fn::GetAtt
        assert lacking(resources, verb, granted) == set()


def test_every_action_exists_and_is_given_a_resource_of_a_kind_that_it_takes(resources):
    roles = [name for name, resource in resources.items() if resource["Type"].endswith("::Role")]
    everything = [s for role in roles for s in statements(resources, role)]
    for statement in [*everything, *policy.document()["Statement"]]:
        given = [
            a.get("Fn::Sub") if isinstance(a, dict) else a for a in listed(statement["Resource"])
        ]
        arns = [arn for arn in given if arn and arn != "*"]
        for action in (action for action in listed(statement["Action"]) if "*" not in action):
            service, name = action.lower().split(":")
            assert SERVICES[service]["Actions"][name].get("Resources") or given == ["*"], action
            assert not arns or any(takes(action, arn) for arn in arns), action
