"""IAM for the emulator: what a call needs, and whether a policy gives it.

Where AWS's documents allow two readings, a call needs what the stricter one asks.
"""

import json
import re
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from moto.ec2.models import ec2_backends
from moto.iam.models import iam_backends
from moto.secretsmanager.models import secretsmanager_backends

from infer_cli.aws import policy
from tests.rig.aws.stack import ACCOUNT

_EC2_KINDS = {
    "vpc": "vpc",
    "igw": "internet-gateway",
    "rtb": "route-table",
    "subnet": "subnet",
    "sg": "security-group",
    "lt": "launch-template",
    "eipalloc": "elastic-ip",
    "i": "instance",
    "vol": "volume",
    "vpce": "vpc-endpoint",
    "eni": "network-interface",
}
_OPERATORS = {
    "StringEquals": lambda given, wanted: given in wanted,
    "StringLike": lambda given, wanted: _matches(given or "", wanted),
    "ArnEquals": lambda given, wanted: given in wanted,
    "ForAllValues:StringEquals": lambda given, wanted: set(given or ()) <= set(wanted),
    "Null": lambda given, wanted: str(given is None).lower() in wanted,
}
# The manual says to add rights to one's own buckets.
_OWN_BUCKETS = {"Action": "s3:*", "NotResource": "arn:aws:s3:::infer-cli-*"}
USERS_STATEMENTS = [
    *policy.document()["Statement"],
    *policy.documents()["cdk"]["Statement"],
    _OWN_BUCKETS,
]


class Need(NamedTuple):
    action: str
    resource: str | None = "*"
    """None for a resource that does not exist, which the service then says."""
    context: dict = {}  # noqa: RUF012 - never changed


def listed(value):
    return value if isinstance(value, list) else [value]


def _matches(text, patterns):
    return any(fnmatchcase(text, pattern) for pattern in listed(patterns))


def _gives(statement, need):
    if not _matches(need.action, statement["Action"]):
        return False
    if need.resource is None:
        return True
    if "NotResource" in statement:
        return not _matches(need.resource, statement["NotResource"])
    return _matches(need.resource, statement["Resource"]) and all(
        _OPERATORS[operator](need.context.get(key), listed(wanted))
        for operator, keys in statement.get("Condition", {}).items()
        for key, wanted in keys.items()
    )


def refused(statements, needs):
    return [need for need in needs if not any(_gives(s, need) for s in statements)]


@cache
def _services():
    return json.loads((files("cfnlint.data.AdditionalSpecs") / "Policies.json").read_text())


def takes(action, arn):
    """Whether the action takes a resource of this kind, by AWS's records as cfn-lint has them."""

    def kind(text):
        return re.split("[/:]", re.sub(r"\$\{[\w:]+\}", "x", text).split(":", 5)[5])[0].lower()

    service, name = action.lower().split(":")
    known = _services()[service]
    kinds = {
        kind(form)
        for each in known["Actions"][name].get("Resources", ())
        for form in known["Resources"][each.lower()]["ARNFormats"]
    }
    return kind(arn) in kinds or ".*" in kinds


def _values(request, prefix):
    return [value for key, value in request.items() if re.fullmatch(prefix, key)]


class Call:
    """Each private method that bears a service's name gives the needs of a call to it."""

    def __init__(self, cloud, action, request, http):
        self.cloud, self.action, self.request, self.http = cloud, action, request, http
        self.service, self.name = action.split(":")
        self.ec2 = ec2_backends[ACCOUNT][http.region]
        self.scaling = cloud.region(http.region).scaling

    def needs(self):
        return list(getattr(self, f"_{self.service}", lambda: [Need(self.action)])())

    def arn(self, resource, service=None):
        return f"arn:aws:{service or self.service}:{self.http.region}:{ACCOUNT}:{resource}"

    def on(self, *resources, context=None):
        return [Need(self.action, each, context or {}) for each in resources or ("*",)]

    def named(self, kind, *keys):
        return self.on(*(self.arn(kind + self.request[key]) for key in keys if key in self.request))

    def _interface_of(self, instance):
        """moto does not tag one as its launch template says."""
        name = self.ec2.tags[instance.id].get("infer-cli:name")
        tags = {
            f"aws:ResourceTag/{tag['Key']}": tag["Value"]
            for data in self.cloud.launch_data.values()
            for kind in data["TagSpecifications"]
            if kind["ResourceType"] == "network-interface"
            and {"Key": "infer-cli:name", "Value": name} in kind["Tags"]
            for tag in kind["Tags"]
        }
        return Need(self.action, self.arn(f"network-interface/{instance.nics[0].id}"), tags)

    def _ec2(self):
        if self.name.startswith("Describe"):
            return self.on()
        ids = _values(self.request, r"\w+Id(\.\d+)?")
        holder = self.request.get("InstanceId") and self.ec2.get_instance(
            self.request["InstanceId"]
        )
        if self.name == "DisassociateAddress":
            held = [a for a in self.ec2.addresses if a.association_id in ids]
            ids, holder = [a.allocation_id for a in held], held and held[0].instance
        if self.name == "DisassociateRouteTable":
            tables = [t for t in self.ec2.route_tables.values() if ids[0] in t.associations]
            ids = [each for table in tables for each in (table.id, table.associations[ids[0]])]
        keys = {"aws:TagKeys": _values(self.request, r"Tag\.\d+\.Key")}
        needs = [
            Need(
                self.action,
                self.arn(f"{_EC2_KINDS[each.partition('-')[0]]}/{each}"),
                keys | {f"aws:ResourceTag/{k}": v for k, v in self.ec2.tags.get(each, {}).items()},
            )
            for each in ids
            if each.partition("-")[0] in _EC2_KINDS
        ]
        if holder:
            needs.append(self._interface_of(holder))
        return needs or self.on(None if self.name.startswith("Disassociate") else "*")

    def _launching(self, template):
        """Auto Scaling resolves the image, and tries a launch, with its caller's rights."""
        image = self.cloud.image_parameters[template]
        yield Need("ssm:GetParameters", f"arn:aws:ssm:{self.http.region}::parameter{image}")
        if _values(self.request, r"(MixedInstancesPolicy|LaunchTemplate)\..*"):
            source = {"ec2:LaunchTemplate": self.arn(f"launch-template/{template}", "ec2")}
            new = self.arn("instance/*", "ec2")
            yield Need("ec2:RunInstances", new, source)
            yield Need("ec2:CreateTags", new, {"ec2:CreateAction": "RunInstances"})
            name = self.cloud.launch_data[template]["IamInstanceProfile"]["Arn"].rpartition("/")[2]
            for role in iam_backends[ACCOUNT]["aws"].instance_profiles[name].roles:
                yield Need("iam:PassRole", role.arn)

    def _autoscaling(self):
        if self.name.startswith("Describe"):
            return self.on()
        groups, asked = self.scaling.groups, self.request
        name = asked.get("AutoScalingGroupName") or asked.get("Tags.member.1.ResourceId")
        name = name or self.scaling.holding(asked["InstanceId"])
        needs = self.on(name and self.arn(f"autoScalingGroup:id:autoScalingGroupName/{name}"))
        if self.name == "CreateAutoScalingGroup":
            needs += self._launching(*_values(asked, r".*\.LaunchTemplateId"))
        if self.name == "UpdateAutoScalingGroup" and name in groups:
            needs += self._launching(groups[name].template)
        return needs

    def _cloudwatch(self):
        names = self.request.get("DashboardNames") or _values(self.request, "DashboardName")
        boards = (f"arn:aws:cloudwatch::{ACCOUNT}:dashboard/{name}" for name in names)
        return self.on(*boards, context={"cloudwatch:namespace": self.request.get("Namespace")})

    def _cloudformation(self):
        name = self.request.get("StackName")
        needs = self.on(name if ":" in name else self.arn(f"stack/{name}/*")) if name else self.on()
        return needs + [Need("iam:PassRole", role) for role in _values(self.request, "RoleARN")]

    def _iam(self):
        """A role or profile that does not exist has no path."""
        iam, given = iam_backends[ACCOUNT]["aws"], self.request
        roles = {role.name: role for role in iam.roles.values()}

        def arn(kind, known, name):
            path = known[name].path if name in known else given.get("Path", "/")
            return f"arn:aws:iam::{ACCOUNT}:{kind}{path}{name}"

        if service := given.get("AWSServiceName"):
            return self.on(arn("role", {}, f"aws-service-role/{service}/Role"))
        role = [arn("role", roles, name) for name in _values(given, "RoleName")]
        if name := given.get("InstanceProfileName"):
            passed = [Need("iam:PassRole", *role)] if self.name.startswith("Add") else []
            return self.on(arn("instance-profile", iam.instance_profiles, name)) + passed
        return self.on(*role)

    def _secretsmanager(self):
        name = self.request.get("SecretId") or self.request.get("Name")
        known = secretsmanager_backends[ACCOUNT][self.http.region].secrets
        if not name or ":" in name:
            tags = [tag for one in known.values() if one.arn == name for tag in one.tags or ()]
            context = {f"aws:ResourceTag/{tag['Key']}": tag["Value"] for tag in tags}
            return self.on(name or "*", context=context)
        return self.on(known[name].arn if name in known else self.arn(f"secret:{name}-abcdef"))

    def _ssm(self):
        names = self.request.get("Names") or _values(self.request, "Name|Path")
        return self.on(
            *(
                f"arn:aws:ssm:{self.http.region}:{ACCOUNT * (name[:5] != '/aws/')}:parameter{name}"
                for name in names
            )
        )

    def _logs(self):
        stream = self.request.get("logStreamName", "")
        groups = _values(self.request, "logGroupName")
        return self.on(*(self.arn(f"log-group:{name}:log-stream:{stream}") for name in groups))

    def _events(self):
        return self.named("rule/", "Name", "Rule")

    def _lambda(self):
        name = self.request.get("FunctionName") or urlsplit(self.http.path).path.split("/")[3]
        passed = [Need("iam:PassRole", role) for role in _values(self.request, "Role")]
        return self.on(self.arn(f"function:{name}")) + passed

    def _sns(self):
        return self.on(*_values(self.request, "TopicArn"))

    def _sqs(self):
        names = _values(self.request, "QueueUrl|QueueName")
        return self.on(*(self.arn(name.rpartition("/")[2]) for name in names))

    def _elasticloadbalancing(self):
        return self.on(*_values(self.request, "(LoadBalancer|Listener|TargetGroup)Arn"))

    def _s3(self):
        path = unquote(urlsplit(self.http.path).path).strip("/")
        context = {"aws:ResourceAccount": ACCOUNT, "s3:prefix": self.request.get("prefix")}
        places = [f"{path}/{key}" for key in self.request.get("keys", ())] or [path]
        needs = self.on(*(f"arn:aws:s3:::{place}" for place in places), context=context)
        if self.name == "PutObject" and self.http.headers.get("If-Match"):
            needs.append(needs[0]._replace(action="s3:GetObject"))
        return needs
