"""Steps that make.py takes with a release's code, and that the tests take with today's."""

import hashlib
import json
import ssl
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

from tests.rig.serving import until

BUCKET = "infer-cli-123456789012-us-east-1"
BOOTSTRAP_BUCKET = "cdk-hnb659fds-assets-123456789012-us-east-1"
HOSTNAME = "laptop"
MODIFIED = 1_700_000_000
"""The time given to a model's file, which is part of that model's id."""
_LASTING = {
    "AWS::EC2::EIP": ("Domain", "NetworkBorderGroup"),
    "AWS::SecretsManager::Secret": ("Name", "GenerateSecretString", "SecretString"),
    "AWS::AutoScaling::AutoScalingGroup": ("AutoScalingGroupName",),
}


def batch_deployment_name(output):
    """make.py checks this against the release. A stored name would need a fixed folder."""
    place = f"{HOSTNAME}:{Path(output).resolve()}"
    return f"batch-{hashlib.sha256(place.encode()).hexdigest()[:8]}"


def _create_staging(place, files):
    """Return the name of its bucket."""
    asked = json.loads(files["staging/stack.json"])
    place.aws.cloudformation.create_stack(
        **asked, TemplateBody=files["staging/template.json"].decode()
    )
    return until(lambda: place.formation.exports().get("infer-cli-staging-bucket"))


def create_stack(cloud, files, region="us-east-1"):
    """From a stored template, with the name, tags and assets that it was deployed with."""
    template, place = files["template.json"].decode(), cloud.region(region)
    if "@VPC@" in template:
        vpc, public, _ = cloud.make_vpc()
        template = template.replace("@VPC@", vpc).replace("@SUBNET@", public)
        # A user's own stack is deployed with that user's own rights, and not docs/policy.json.
        cloud.for_the_user = lambda caller: None
    assets = {name: data for name, data in files.items() if name.startswith("assets/")}
    if "staging/stack.json" in files:
        bucket = _create_staging(place, files)
    elif assets:
        place.aws.s3.create_bucket(Bucket=(bucket := BOOTSTRAP_BUCKET))
    for name, data in assets.items():
        place.aws.s3.put_object(Bucket=bucket, Key=name.removeprefix("assets/"), Body=data)
    place.aws.cloudformation.create_stack(
        **json.loads(files["stack.json"]), TemplateBody=template, Capabilities=["CAPABILITY_IAM"]
    )
    return place.formation.stacks[-1]


def _failures(stack):
    return [reason for event in stack.events if (reason := event["ResourceStatusReason"])]


def _made(stack, kind):
    """The physical ids of a stack's resources of one type, once they all exist."""
    names = [name for name, made in stack.template["Resources"].items() if made["Type"] == kind]
    until(lambda: stack.status != "CREATE_IN_PROGRESS" or all(n in stack.values for n in names))
    assert stack.status.startswith("CREATE_"), _failures(stack)
    return [stack.values[name] for name in names]


def change_record(cloud, name, **fields):
    path = f"/infer-cli/{name}/record"
    record = json.loads(cloud.aws.ssm.get_parameter(Name=path)["Parameter"]["Value"]) | fields
    cloud.aws.ssm.put_parameter(Name=path, Value=json.dumps(record), Overwrite=True)
    return record


def _certificate():
    words = "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -config /dev/null"
    words += " -subj /CN=host -addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.crt"
    subprocess.run(["openssl", *words.split()], check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain("tls.crt", "tls.key")
    certificate, key = Path("tls.crt").read_text(), Path("tls.key").read_text()
    return tls, {"version": 1, "certificate": certificate, "private_key": key}


@contextmanager
def boot(cloud, stack, make_engine):
    """Leave in AWS what a host's boot leaves, and yield a stand-in engine for that host.

    No host runs. The engine has a free port and not 443, so the record's URL is changed to it.
    """
    tls, pair = _certificate()
    (path,) = (p for p in _made(stack, "AWS::SSM::Parameter") if p.endswith("/record"))
    _made(stack, "AWS::AutoScaling::AutoScalingGroup")
    with make_engine(tls) as engine:
        engine.url = engine.url.replace("http:", "https:")
        single = _made(stack, "AWS::EC2::EIP")
        moved = {"base_url": f"{engine.url}/v1"} if single else {}
        record = change_record(cloud, path.split("/")[2], **moved)
        secrets = cloud.aws.secretsmanager
        secrets.put_secret_value(
            SecretId=record["certificate_secret"], SecretString=json.dumps(pair)
        )
        engine.key = secrets.get_secret_value(SecretId=record["key_secret"])["SecretString"]
        hosts = [host["InstanceId"] for host in until(cloud.running)]
        cloud.aws.ec2.create_tags(
            Resources=hosts, Tags=[{"Key": "infer-cli:ready", "Value": "true"}]
        )
        signal = {"Status": "SUCCESS", "Reason": "The model answers", "UniqueId": hosts[0]}
        for url in _made(stack, "AWS::CloudFormation::WaitConditionHandle"):
            with closing(HTTPConnection(*cloud.server_address)) as connection:
                connection.request("PUT", url.removeprefix(cloud.url), json.dumps(signal))
                assert connection.getresponse().status == 200
        until(lambda: stack.status != "CREATE_IN_PROGRESS")
        assert stack.status == "CREATE_COMPLETE", _failures(stack)
        yield engine


def lasting_resources():
    """The address, secrets and group of each preset and of the construct, by logical id.

    Each comes with the properties whose change would replace it, or give a secret a new value.
    """
    from infer_cli import Options, stacks

    import aws_cdk as cdk  # isort: skip

    app, options = cdk.App(), Options(webui=True)
    for name in (name for name in stacks.__all__ if name.endswith("Stack")):
        getattr(stacks, name)(app, name, options=Options() if "Fleet" in name else options)
    mine = cdk.Stack(app, "Mine")
    vpc = cdk.aws_ec2.Vpc(mine, "Vpc", nat_gateways=0)
    stacks.ModelService(mine, "Big", vpc=vpc, options=options)
    return {
        stack.stack_name: {
            name: [made["Type"], *map(made.get("Properties", {}).get, _LASTING[made["Type"]])]
            for name, made in stack.template["Resources"].items()
            if made["Type"] in _LASTING
        }
        for stack in app.synth().stacks
    }
