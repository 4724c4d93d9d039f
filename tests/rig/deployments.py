"""Drive a deployment in the emulator, doing by hand what its hosts would do."""

import json
import time

import certifi

from tests.rig.serving import until

NAME = "GravitonLlamaStack"
BATCH = ("batch", "in.csv", "-o", "out.csv", "--prompt", "{{ text }}", "--model", "r1-distill-70b")
MOVING = ("--capacity-wait", "0s", "--fallback-region", "us-west-2")
CERTIFICATE = "arn:aws:acm:us-east-1:123456789012:certificate/1"
OFFICE = "Mon-Fri 08:00-18:00 Europe/Berlin"


def purchases(cli):
    return sorted(host["purchase"] for host in cli("status", "--json").json["hosts"])


def mark(cloud, hosts, **tags):
    pairs = [{"Key": f"infer-cli:{key}", "Value": value} for key, value in tags.items()]
    cloud.aws.ec2.create_tags(Resources=[host["InstanceId"] for host in hosts], Tags=pairs)


def serve(cloud, hosts):
    """Do what these hosts would at the end of a good boot."""
    mark(cloud, hosts, ready="true", boot=str(int(time.time()) - 5), active=str(2**32))
    stack, secrets = cloud.formation.stacks[-1], cloud.aws.secretsmanager
    (secret,) = (s["ARN"] for s in secrets.list_secrets()["SecretList"] if "Certif" in s["Name"])
    secrets.put_secret_value(
        SecretId=secret, SecretString=json.dumps({"certificate": certifi.contents()})
    )
    (url,) = (value for value in stack.values.values() if "/signal/" in str(value))
    cloud.signals[url.removeprefix(cloud.url)] = {"Status": "SUCCESS"}
    until(lambda: stack.status == "CREATE_COMPLETE")


def ids(cloud):
    return {host["InstanceId"] for host in cloud.running()}


def settled(cloud):
    stack = cloud.formation.stacks[-1]
    until(lambda: stack.status in ("DELETE_COMPLETE", "DELETE_FAILED"))
    return stack.status


def deployed(run, cloud):
    """Answer the stack's wait condition as its host would, since none boots here."""
    until(lambda: cloud.running() or run.process.poll() is not None, 600)
    for stack in cloud.formation.live():
        for name, url in list(stack.values.items()):
            if name.startswith("Signal"):
                cloud.signals[url.removeprefix(cloud.url)] = {"Status": "SUCCESS"}
    return run.ends()


def expire(cloud, hours):
    until(cloud.running)
    cloud.tick(time.time() + hours * 3600)
    until(lambda: not cloud.formation.live())
