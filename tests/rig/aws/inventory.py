"""What exists in one region of the emulator."""

from tests.rig.aws.cloudformation import STAGING


def running(aws):
    pages = aws.ec2.get_paginator("describe_instances").paginate()
    return list(pages.search("Reservations[].Instances[] | [?State.Name!='terminated']"))


def billing(aws):
    groups = aws.autoscaling.describe_auto_scaling_groups()["AutoScalingGroups"]
    return [
        *(found["InstanceId"] for found in running(aws)),
        *(found["PublicIp"] for found in aws.ec2.describe_addresses()["Addresses"]),
        *(found["Name"] for found in aws.secretsmanager.list_secrets()["SecretList"]),
        *(group["AutoScalingGroupName"] for group in groups),
        *(found["DNSName"] for found in aws.elbv2.describe_load_balancers()["LoadBalancers"]),
    ]


def free(aws):
    return [
        *(b["Name"] for b in aws.s3.list_buckets()["Buckets"] if STAGING in b["Name"]),
        *(vpc["VpcId"] for vpc in aws.ec2.describe_vpcs()["Vpcs"] if not vpc["IsDefault"]),
        *(
            role["RoleName"]
            for role in aws.iam.list_roles()["Roles"]
            if not role["Path"].startswith("/aws-service-role/")
        ),
        *(group["logGroupName"] for group in aws.logs.describe_log_groups()["logGroups"]),
        *(
            found["Name"]
            for found in aws.ssm.get_parameters_by_path(Path="/infer-cli", Recursive=True)[
                "Parameters"
            ]
        ),
        *(
            found["InstanceProfileName"]
            for found in aws.iam.list_instance_profiles()["InstanceProfiles"]
        ),
        *(found["FunctionName"] for found in getattr(aws, "lambda").list_functions()["Functions"]),
        *(
            found["LaunchTemplateId"]
            for found in aws.ec2.describe_launch_templates()["LaunchTemplates"]
        ),
        *(
            found["VolumeId"]
            for found in aws.ec2.describe_volumes()["Volumes"]
            if not found["Attachments"]
        ),
        *aws.sqs.list_queues().get("QueueUrls", ()),
        *(rule["Name"] for rule in aws.events.list_rules()["Rules"]),
    ]
