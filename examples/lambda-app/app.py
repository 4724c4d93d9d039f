"""A model that runs in office hours inside a VPC, and a Lambda function that calls it."""

from pathlib import Path

import aws_cdk as cdk
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_lambda as lambda_

from infer_cli import Options
from infer_cli.stacks import ModelService

app = cdk.App()
stack = cdk.Stack(app, "Assistant")
# Its NAT gateway bills about $33 a month, and $0.045 for each GB of weights at every start.
vpc = ec2.Vpc(stack, "Vpc", max_azs=2, nat_gateways=1)
service = ModelService(
    stack,
    "Model",
    vpc=vpc,
    options=Options(model="qwen3-8b", internal=True, schedule="Mon-Fri 08:00-18:00 Europe/Berlin"),
    ttl=cdk.Duration.days(30),
)
caller = lambda_.Function(
    stack,
    "Caller",
    runtime=lambda_.Runtime.PYTHON_3_14,
    handler="ask.handler",
    code=lambda_.Code.from_asset(str(Path(__file__).with_name("function"))),
    timeout=cdk.Duration.minutes(5),
    vpc=vpc,
    environment={
        "MODEL": service.plan.model,
        "MODEL_URL": service.url,
        "KEY_SECRET": service.api_key.secret_arn,
        "CERTIFICATE_PARAMETER": service.certificate_parameter,
    },
)
service.grant_invoke(caller)
service.metric_errors().create_alarm(stack, "Errors", threshold=5, evaluation_periods=1)
app.synth()
