"""Each role is refused what is not its own, which also shows that the emulator can refuse."""

import pytest
from botocore.exceptions import ClientError

from tests.rig.serving import until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("hub")]


def test_no_role_reaches_another_deployment(cloud, up):
    for name in ("a", "b"):
        up("--name", name)
    ours, theirs = (stack.values for stack in cloud.formation.stacks)
    until(lambda: "Group" in theirs)
    own, other = (group["Instances"][0]["InstanceId"] for group in cloud.groups())
    address = {"AllocationId": ours["Address.AllocationId"]}

    def call(role, action, **request):
        service, method = action.split(".")
        return getattr(cloud.client(service, cloud.key_for(ours[role])), method)(**request)

    def tag(key):
        return [{"Key": key, "Value": "x"}]

    forbidden = [
        ("HostRole", "ec2.create_tags", {"Resources": [other], "Tags": tag("infer-cli:ready")}),
        ("HostRole", "ec2.create_tags", {"Resources": [own], "Tags": tag("infer-cli:name")}),
        ("HostRole", "ec2.associate_address", {**address, "InstanceId": other}),
        ("HostRole", "secretsmanager.get_secret_value", {"SecretId": theirs["Key"]}),
        ("HostRole", "ssm.put_parameter", {"Name": "/infer-cli/a/limits", "Value": "{}"}),
        (
            "GuardRole",
            "autoscaling.update_auto_scaling_group",
            {"AutoScalingGroupName": theirs["Group"], "MaxSize": 0},
        ),
        ("GuardRole", "cloudformation.delete_stack", {"StackName": theirs["AWS::StackId"]}),
        ("CleanupRole", "ec2.delete_subnet", {"SubnetId": theirs["Zone1"]}),
        ("CleanupRole", "iam.delete_role", {"RoleName": theirs["HostRole"]}),
        ("CleanupRole", "lambda.delete_function", {"FunctionName": theirs["GuardFunction"]}),
    ]
    for role, action, request in forbidden:
        with pytest.raises(ClientError):
            call(role, action, **request)
    assert len(cloud.denied) == len(forbidden)
    cloud.denied.clear()

    # The stack must be able to take its address from a host that still holds it.
    held = call("HostRole", "ec2.associate_address", **address, InstanceId=own)
    call("CleanupRole", "ec2.disassociate_address", AssociationId=held["AssociationId"])
