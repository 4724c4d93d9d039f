"""How each resource type changes in place. An update of any other type fails."""

import json

from tests.rig.aws.resources import group_request, launch_data, zipped_code

UPDATERS = {}


def updater(kind):
    return lambda function: UPDATERS.setdefault(f"AWS::{kind}", function)


@updater("EC2::LaunchTemplate")
def launch_template(aws, ref, old, new):
    data, aws.cloud.image_parameters[ref] = launch_data(aws, new)
    made = aws.ec2.create_launch_template_version(LaunchTemplateId=ref, LaunchTemplateData=data)
    aws.cloud.launch_data[ref] = data
    return {"LatestVersionNumber": str(made["LaunchTemplateVersion"]["VersionNumber"])}


@updater("AutoScaling::AutoScalingGroup")
def group(aws, ref, old, new):
    """A rolling update ends each host that an older launch template made."""
    aws.autoscaling.update_auto_scaling_group(**group_request(new))
    found = aws.cloud.region(aws.region).scaling.groups[ref]
    for host in list(found.hosts):
        if aws.cloud.launched_with[host] != aws.cloud.launch_data[found.template]:
            aws.autoscaling.terminate_instance_in_auto_scaling_group(
                InstanceId=host, ShouldDecrementDesiredCapacity=False
            )


@updater("SSM::Parameter")
def parameter(aws, ref, old, new):
    aws.ssm.put_parameter(**new, Overwrite=True)


@updater("IAM::Role")
def role(aws, ref, old, new):
    (policy,) = new["Policies"]
    document = json.dumps(policy["PolicyDocument"])
    aws.iam.put_role_policy(RoleName=ref, PolicyName=policy["PolicyName"], PolicyDocument=document)


@updater("Lambda::Function")
def function(aws, ref, old, new):
    client, code = getattr(aws, "lambda"), zipped_code(aws, new["Code"])
    settings = {key: new[key] for key in ("Environment", "Handler", "Runtime")}
    client.update_function_configuration(FunctionName=ref, **settings)
    arn = client.update_function_code(FunctionName=ref, ZipFile=code)["FunctionArn"]
    aws.cloud.functions[arn] = new | {"Code": {"ZipFile": code}}
