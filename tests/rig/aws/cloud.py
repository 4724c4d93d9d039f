"""One endpoint for all of AWS: moto, our CloudFormation, and a check of each caller's rights."""

import functools
import itertools
import json
import os
import re
import threading
import time
import uuid
from datetime import UTC, datetime
from urllib.parse import parse_qsl, urlsplit

import boto3
import werkzeug.test
from botocore.config import Config
from moto.core import responses
from moto.iam.models import iam_backends
from moto.moto_api._internal.models import moto_api_backend
from moto.s3.models import s3_backends
from moto.secretsmanager.models import secretsmanager_backends
from moto.server import DomainDispatcherApplication, create_backend_app

from tests.rig.aws import inventory, lambdas, rights
from tests.rig.aws.account import Account
from tests.rig.aws.cloudformation import CloudFormation, Refusal, xml
from tests.rig.aws.cloudwatch import CloudWatch
from tests.rig.aws.scaling import AutoScaling, Capacity
from tests.rig.aws.stack import ACCOUNT, REGION
from tests.rig.serving import Server

USER, FORMATION, RIG = "testing", "formation", "rig"
"""Access keys: of the commands under test and of the stacks that they make, which both have
docs/policy.json, and our own, which has every right."""
_LAMBDA_ACTIONS = {  # by method, and the part of the function that it is about
    ("GET", ""): "GetFunction",
    ("POST", ""): "CreateFunction",
    ("DELETE", ""): "DeleteFunction",
    ("POST", "policy"): "AddPermission",
    ("DELETE", "policy"): "RemovePermission",
    ("PUT", "code"): "UpdateFunctionCode",
    ("PUT", "configuration"): "UpdateFunctionConfiguration",
}
_BUCKET_ACTIONS = {  # by method and query
    ("PUT", ""): "CreateBucket",
    ("DELETE", ""): "DeleteBucket",
    ("PUT", "lifecycle"): "PutLifecycleConfiguration",
    ("PUT", "tagging"): "PutBucketTagging",
    ("GET", "location"): "GetBucketLocation",
    ("GET", "encryption"): "GetEncryptionConfiguration",
}
_NAME_HELD = {
    "Code": "OperationAborted",
    "Message": "A conflicting conditional operation is currently in progress against this "
    "resource. Please try again.",
}
responses.method_names_from_class = functools.cache(responses.method_names_from_class)
_moto = DomainDispatcherApplication(create_backend_app)
_session, _making_client = boto3.Session(), threading.Lock()


class Caller:
    """boto3 clients as attributes, with the rights of `role` or else of `key`."""

    def __init__(self, cloud, region):
        self.cloud, self.region = cloud, region
        self.role, self.key, self.cancelled = None, RIG, False

    def __getattr__(self, service):
        key = self.cloud.key_for(self.role) if self.role else self.key
        return self.cloud.client(service, key, self.region)

    def arn(self, service, resource):
        return f"arn:aws:{service}:{self.region}:{ACCOUNT}:{resource}"


class Region:
    def __init__(self, cloud, name):
        self.formation, self.scaling = CloudFormation(cloud, name), AutoScaling(cloud, name)
        self.aws = cloud.caller(name)


class Cloud(Server):
    """`aws` and `formation` are those of us-east-1. What counts resources looks in every region."""

    def __init__(self):
        self.lock = threading.RLock()  # moto is not safe for threads
        moto_api_backend.reset()
        self.regions = {}
        self.formation = self.region(REGION).formation
        self.signals, self.launch_data, self.functions, self.role_keys = {}, {}, {}, {}
        self.calls, self.denied, self.image_parameters = [], [], {}
        self.deleted_secrets = []
        """Which the user's listings go on showing, as AWS's may for five minutes."""
        self.bucket_names = set()
        """Every one that has been used. S3 may refuse a deleted bucket's name for an hour."""
        self.invalid = {}
        """Why CloudFormation's validation refuses resources, by their type."""
        self.refusals = {}
        """Error codes by action, for the user's calls."""
        self.capacity, self.instances, self.launched_with, self.addresses = Capacity(), {}, {}, {}
        self._polls = itertools.count()
        self.stuck = set()
        """Actions that CloudFormation and the deployment's roles are refused."""
        self.account, self.on_call = Account(), lambda action: None
        self.watch = CloudWatch()
        self.before_call = lambda action, path: None
        """For anyone's call that is allowed. It may raise a `Refusal`."""
        self.hosts = self.address_lookup = None
        self.before_imports = lambda stack: None
        """Called when a stack has been accepted, and has not yet resolved its imports."""
        self.client = functools.cache(self.client)
        super().__init__()
        self.aws = self.caller()

    def __exit__(self, *details):
        for stack in (s for region in self.in_use() for s in region.formation.staging):
            if stack.worker:
                stack.worker.join()
        super().__exit__(*details)

    def region(self, name):
        with self.lock:
            return self.regions.get(name) or self.regions.setdefault(name, Region(self, name))

    def in_use(self):
        """us-east-1, and any region that has had a stack."""
        found = list(self.regions.items())
        return [r for name, r in found if name == REGION or r.formation.staging]

    def caller(self, region=REGION):
        return Caller(self, region)

    def for_the_user(self, caller):
        caller.key = FORMATION

    def client(self, service, key, region=REGION):
        with _making_client:
            return _session.client(
                service,
                region_name=region,
                endpoint_url=self.url,
                aws_access_key_id=key,
                aws_secret_access_key="testing",
                config=Config(retries={"total_max_attempts": 1}),
            )

    def key_for(self, role):
        name = role.rpartition("/")[2]
        return self.role_keys.setdefault(name, f"ROLE{len(self.role_keys)}")

    def granted(self, key):
        """None once the role is deleted, which a dying host may outlast."""
        if key in (USER, FORMATION):
            return rights.USERS_STATEMENTS
        name = next(name for name, held in self.role_keys.items() if held == key)
        roles = iam_backends[ACCOUNT]["aws"].roles.values()
        documents = [d for role in roles if role.name == name for d in role.policies.values()]
        return [s for document in documents for s in json.loads(document)["Statement"]] or None

    def allows(self, key, action):
        return not rights.refused(self.granted(key) or (), [rights.Need(action)])

    def read_as_user(self, bucket, key):
        need = rights.Need("s3:GetObject", f"arn:aws:s3:::{bucket}/{key}")
        if rights.refused(self.granted(USER), [need]):
            self.denied.append(need)
            raise Refusal("ValidationError", "S3 error: Access Denied")
        held = s3_backends[ACCOUNT]["aws"].buckets.get(bucket)
        if not (found := held and held.keys.get(key)):
            raise Refusal("ValidationError", "S3 error: The specified key does not exist.")
        return found.value

    def answer(self, request):
        body = request.body()
        if request.path.startswith("/signal/"):
            # The address is signed for an empty content type.
            if request.command != "PUT" or request.headers.get("Content-Type"):
                return request.send(403)
            self.signals.setdefault(request.path, json.loads(body))
            return request.send(200)
        signed = re.search(
            r"Credential=(\w+)/\d+/([\w-]+)/([\w-]+)/", request.headers["Authorization"]
        )
        key, request.region, service = signed.groups()
        service = "cloudwatch" if service == "monitoring" else service
        is_form = "form" in request.headers.get("Content-Type", "")
        form = dict(parse_qsl(body.decode())) if is_form else {}
        name = form.get("Action") or request.headers.get("X-Amz-Target", "").rpartition(".")[2]
        if service == "lambda":
            about = re.search("functions/[^/]+/(\\w+)", request.path)
            name = _LAMBDA_ACTIONS[request.command, about[1] if about else ""]
        if service == "savingsplans":
            name = request.path.strip("/")
        if service == "s3":
            name = _s3_action(request)
        asked = form or _asked(request, service, body)
        try:
            with self.lock:
                self.check(key, f"{service}:{name.removesuffix('Batch')}", asked, request)
                self.before_call(f"{service}:{name}", request.path)
                if name != "ReceiveMessage":
                    self.note(key, name, asked, request.region)
                    status, reply, headers = self.perform(request, body, service, name, form)
                if service in ("autoscaling", "ec2"):
                    self.region(request.region).scaling.settle()
            if name == "ReceiveMessage":
                return self.long_poll(request, asked)
            if (key, name) == (USER, "ListSecrets"):
                reply = {"SecretList": json.loads(reply)["SecretList"] + self.deleted_secrets}
        except Refusal as refusal:
            status, reply, headers = 400, _error(service, is_form, *refusal.args), {}
        if key == USER:
            self.on_call(f"{service}:{name}")
        return request.send(status, reply, **headers)

    def note(self, key, name, asked, region):
        """What moto neither refuses nor remembers."""
        if name == "PutParameter" and (
            re.search(r"(?s)\{\{.*\}\}", asked["Value"]) or len(asked["Value"]) > 4096
        ):
            raise Refusal("ValidationException", "Parameter value failed to satisfy constraint")
        if name == "DeleteSecret" and key != RIG:
            known = secretsmanager_backends[ACCOUNT][region].secrets.values()
            self.deleted_secrets += [
                {"ARN": secret.arn, "Name": secret.name, "Tags": secret.tags}
                for secret in known
                if secret.arn == asked["SecretId"]
            ]

    def long_poll(self, request, asked):
        """moto would wait while holding up every other call. A short poll may miss messages."""
        if not asked.get("WaitTimeSeconds") and next(self._polls) % 2 == 0:
            return request.send(200, {})
        until, at_once = time.monotonic() + asked.get("WaitTimeSeconds", 0), {"WaitTimeSeconds": 0}
        while True:
            with self.lock:
                status, reply, headers = self.perform(
                    request, json.dumps(asked | at_once), "sqs", "", {}
                )
            if b"ReceiptHandle" in reply or status != 200 or time.monotonic() >= until:
                return request.send(status, reply, **headers)
            time.sleep(0.2)

    def check(self, key, action, asked, request):
        self.calls.append(action)
        if key == USER and (code := self.refusals.get(action) or self.refusals.get("*")):
            raise Refusal(code, "The rehearsal refuses this call")
        if key != USER and action in self.stuck:
            raise Refusal("AccessDenied", "The rehearsal refuses this call")
        if key == USER and self.account.throttles.get(action):
            self.account.throttles[action] -= 1
            raise Refusal("ThrottlingException", "Rate exceeded")
        if key != RIG and action != "sts:GetCallerIdentity":
            needs, granted = rights.Call(self, action, asked, request).needs(), self.granted(key)
            for need in rights.refused(granted or (), needs):
                self.denied += [need] if granted else []
                raise Refusal("AccessDenied", f"Not authorized for {need.action} {need.resource}")

    def was_deleted(self, bucket):
        """For a bucket that is about to be created."""
        used = bucket in self.bucket_names
        self.bucket_names.add(bucket)
        return used and bucket not in s3_backends[ACCOUNT]["aws"].buckets

    def perform(self, request, body, service, name, form):
        if service in ("cloudformation", "autoscaling"):
            region = self.region(request.region)
            ours = region.formation if service == "cloudformation" else region.scaling
            if not hasattr(ours, name):
                raise Refusal("InvalidAction", f"{name} is not emulated")
            result = getattr(ours, name)(form) or {}
        elif service == "cloudwatch":
            return 200, getattr(self.watch, name)(json.loads(body)), {}
        elif name in ("SendSSHPublicKey", "StartSession", "TerminateSession"):
            return 200, getattr(self.hosts, name)(json.loads(body)), {}
        elif hasattr(self.account, name):
            result = getattr(self.account, name)(form or json.loads(body))
            if service == "ec2":
                return 200, xml({f"{name}Response": result}).replace("member>", "item>"), {}
            if not form:
                return 200, result, {}
        elif name == "CreateBucket" and self.was_deleted(request.path.strip("/")):
            return 409, xml({"Error": _NAME_HELD}), {}
        else:
            reply = werkzeug.test.Client(_moto).open(
                request.path,
                method=request.command,
                headers={k: v for k, v in request.headers.items() if k.lower() != "content-length"},
                data=body,
            )
            kept = {k: v for k, v in reply.headers if k.lower() not in ("content-length", "date")}
            if request.command == "HEAD":
                kept["Content_Length"] = reply.headers.get("Content-Length", 0)
            return reply.status_code, reply.data, kept
        return 200, xml({f"{name}Response": {f"{name}Result": result}}), {}

    def tick(self, at, check=True):
        """Let it be the time `at` for Auto Scaling, and then for every rule."""
        for region in self.in_use():
            with self.lock:
                region.scaling.advance(at)
            self.fire(region.aws, at, check)

    def fire(self, aws, at, check=True, prefix="infer-cli-"):
        """Run the rules' functions, from their own code."""
        for rule in aws.events.list_rules(NamePrefix=prefix)["Rules"]:
            try:
                targets = aws.events.list_targets_by_rule(Rule=rule["Name"])["Targets"]
            except aws.events.exceptions.ResourceNotFoundException:
                continue  # its stack is being deleted
            for target in targets:
                function = self.functions[target["Arn"]]
                event = {"time": f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%SZ}"}
                environment = {
                    **os.environ,
                    "AWS_DEFAULT_REGION": aws.region,
                    "AWS_ENDPOINT_URL": self.url,
                    **function["Environment"]["Variables"],
                    "AWS_ACCESS_KEY_ID": self.key_for(function["Role"]),
                }
                run = lambdas.invoke(function, event, environment)
                is_denied = run.returncode and "AccessDenied" in run.stderr
                if is_denied and not aws.events.list_rules(NamePrefix=rule["Name"])["Rules"]:
                    continue  # its stack was deleted while it ran, and its rights with it
                assert not (check and run.returncode), run.stderr
                _log(aws, function["LoggingConfig"]["LogGroup"], run.stdout.splitlines())

    def running(self):
        return [host for region in self.in_use() for host in inventory.running(region.aws)]

    def billing(self):
        """Whatever costs money by the hour or the month."""
        things = [thing for region in self.in_use() for thing in inventory.billing(region.aws)]
        return [*things, *self.watch.dashboards]

    def make_vpc(self):
        """A user's own VPC, with a public and a private subnet."""
        ec2 = self.aws.ec2
        vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
        subnets = [
            ec2.create_subnet(VpcId=vpc, CidrBlock=f"10.0.{n}.0/24", AvailabilityZoneId="use1-az1")[
                "Subnet"
            ]["SubnetId"]
            for n in (1, 2)
        ]
        internet = ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
        nat = ec2.create_nat_gateway(SubnetId=subnets[0])["NatGateway"]["NatGatewayId"]
        for subnet, way in zip(
            subnets, ({"GatewayId": internet}, {"NatGatewayId": nat}), strict=True
        ):
            table = ec2.create_route_table(VpcId=vpc)["RouteTable"]["RouteTableId"]
            ec2.create_route(RouteTableId=table, DestinationCidrBlock="0.0.0.0/0", **way)
            ec2.associate_route_table(RouteTableId=table, SubnetId=subnet)
        return vpc, *subnets

    def groups(self):
        return self.aws.autoscaling.describe_auto_scaling_groups()["AutoScalingGroups"]

    def everything(self):
        stacks = [s.name for region in self.in_use() for s in region.formation.all_live()]
        free = [thing for region in self.in_use() for thing in inventory.free(region.aws)]
        return list(dict.fromkeys([*self.billing(), *stacks, *free]))


def _log(aws, group, lines):
    stream, now = {"logGroupName": group, "logStreamName": uuid.uuid4().hex}, time.time()
    if lines:
        aws.logs.create_log_stream(**stream)
        events = [{"timestamp": int(now * 1000), "message": line} for line in lines]
        aws.logs.put_log_events(**stream, logEvents=events)


def _asked(request, service, body):
    if service != "s3":
        return json.loads(body or "{}")
    keys = re.findall(rb"<Key>(.*?)</Key>", body) if "?delete" in request.path else []
    return dict(parse_qsl(urlsplit(request.path).query), keys=[key.decode() for key in keys])


def _s3_action(request):
    if "/" not in urlsplit(request.path).path.strip("/") and "?delete" not in request.path:
        about = urlsplit(request.path).query.rstrip("=")
        return _BUCKET_ACTIONS.get((request.command, about), "ListBucket")
    if request.command == "DELETE" and "uploadId" in request.path:
        return "AbortMultipartUpload"
    if request.command == "DELETE" or "?delete" in request.path:
        return "DeleteObject"
    return "PutObject" if request.command in ("PUT", "POST") else "GetObject"


def _error(service, is_form, code, message):
    if not is_form:
        return json.dumps({"__type": code, "message": message})
    error = {"Error": {"Code": code, "Message": message}}
    return xml({"Response": {"Errors": error}} if service == "ec2" else {"ErrorResponse": error})
