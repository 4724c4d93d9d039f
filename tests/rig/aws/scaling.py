"""Auto Scaling's API. moto's own fills a group at once, and has no Spot and no activities."""

import functools
from datetime import UTC, datetime

from moto.ec2.models import ec2_backends
from moto.ec2.models.amis import Ami
from moto.ec2.utils import random_ip

from tests.rig.aws.cloudformation import Refusal
from tests.rig.aws.group import NO_CAPACITY, NO_SPOT, Group, Refused, check_base
from tests.rig.aws.stack import ACCOUNT

_MIXED = "MixedInstancesPolicy."


def _listed(form, prefix, suffix=""):
    return [v for key, v in form.items() if key.startswith(prefix) and key.endswith(suffix)]


def _number(form, key):
    return int(form[key]) if key in form else None


class Capacity:
    """What EC2 has to give, in every region."""

    def __init__(self):
        self.refusal, self.no_spot = None, False
        self.sold_out = set()
        """Regions and instance types."""
        self.left = float("inf")
        """How many more hosts it will launch."""

    def check(self, region, kind, spot):
        if self.refusal:
            raise Refused(self.refusal)
        if self.left <= 0 or {region, kind} & self.sold_out or (spot and self.no_spot):
            raise Refused(NO_SPOT if spot else NO_CAPACITY)


class AutoScaling:
    """One region's. Each capitalised method is the action with that name."""

    def __init__(self, cloud, region):
        self.cloud, self.region, self.groups = cloud, region, {}

    @property
    def ec2(self):
        return ec2_backends[ACCOUNT][self.region]

    def _launch(self, name, spot):
        group, capacity = self.groups[name], self.cloud.capacity
        data = self.cloud.launch_data[group.template]
        kinds = group.kinds or [data["InstanceType"]]
        # On-Demand takes the types in order. Spot spreads over them.
        first = len(group.hosts) % len(kinds) if spot else 0
        for kind in (kinds := kinds[first:] + kinds[:first]):
            try:
                capacity.check(self.region, kind, spot)
                break
            except Refused:
                if kind == kinds[-1]:
                    raise
        capacity.left -= 1
        (tagged,) = (t for t in data["TagSpecifications"] if t["ResourceType"] == "instance")
        tags = {tag["Key"]: tag["Value"] for tag in tagged["Tags"]}
        if (image := data["ImageId"]) not in self.ec2.amis:
            self.ec2.amis[image] = Ami(self.ec2, image)
        (host,) = self.ec2.run_instances(
            image,
            1,
            None,
            [],
            instance_type=kind,
            is_instance_type_default=False,
            tags={"instance": tags | {"aws:autoscaling:groupName": name}},
            subnet_id=group.subnets[len(group.hosts) % len(group.subnets)],
        ).instances
        host.lifecycle = "spot" if spot else None
        self.cloud.instances[host.id], self.cloud.launched_with[host.id] = host, data
        if group.is_fleet:  # a single host is reached at its Elastic IP
            self.cloud.addresses[host.id] = host.nics[0].public_ip = random_ip()
        return host.id

    def settle(self):
        for group in self.groups.values():
            for host in [h for h in group.hosts if self.cloud.instances[h].state != "running"]:
                del group.hosts[host]
            group.settle()

    def advance(self, now):
        for group in self.groups.values():
            if policy := group.policy:
                averages = self.cloud.watch.series(policy["metric"], "Average", now - 240, now)
                group.track(now, policy["target"], policy["warmup"], [*averages.values()])
            group.advance(now)

    def _find(self, form):
        if (group := self.groups.get(form["AutoScalingGroupName"])) is None:
            raise Refusal("ValidationError", "AutoScalingGroup name not found")
        return group

    def holding(self, host):
        return next((name for name, group in self.groups.items() if host in group.hosts), None)

    def CreateAutoScalingGroup(self, form):
        if (name := form["AutoScalingGroupName"]) in self.groups:
            raise Refusal("AlreadyExists", "AutoScalingGroup by this name already exists")
        launch = functools.partial(self._launch, name)
        group = self.groups[name] = Group(launch, lambda host: self.ec2.terminate_instances([host]))
        group.created, group.kinds, group.policy = datetime.now(UTC), [], None
        group.tags = {}
        group.is_fleet = "CapacityRebalance" in form
        self.UpdateAutoScalingGroup(form)

    def UpdateAutoScalingGroup(self, form):
        group, shares = self._find(form), f"{_MIXED}InstancesDistribution."
        base = _number(form, f"{shares}OnDemandBaseCapacity")
        try:
            group.resize(_number(form, "MaxSize"), _number(form, "DesiredCapacity"), base)
        except ValueError as error:
            raise Refusal("ValidationError", str(error)) from None
        for group.template in _listed(form, "", ".LaunchTemplateId"):
            group.kinds = _listed(form, f"{_MIXED}LaunchTemplate.Overrides", ".InstanceType")
        if "VPCZoneIdentifier" in form:
            group.subnets = form["VPCZoneIdentifier"].split(",")
        group.percent = int(form.get(f"{shares}OnDemandPercentageAboveBaseCapacity", group.percent))
        if "CapacityRebalance" in form:
            group.rebalances_capacity = form["CapacityRebalance"] == "true"

    def CreateOrUpdateTags(self, form):
        tag = {key.removeprefix("Tags.member.1."): value for key, value in form.items()}
        if tag["ResourceType"] != "auto-scaling-group" or len(tag["Value"]) > 256:
            raise Refusal("ValidationError", "The tag is not valid")
        self._find({"AutoScalingGroupName": tag["ResourceId"]}).tags[tag["Key"]] = tag["Value"]

    def DeleteAutoScalingGroup(self, form):
        group = self._find(form)
        if group.hosts and form.get("ForceDelete") != "true":
            raise Refusal("ResourceInUse", "There are instances still in the group")
        group.resize(desired=0)
        group.settle()
        del self.groups[form["AutoScalingGroupName"]]

    def _described(self, name, group):
        shares = {
            "OnDemandBaseCapacity": group.base,
            "OnDemandPercentageAboveBaseCapacity": group.percent,
        }
        return {
            "AutoScalingGroupName": name,
            "MinSize": 0,
            "MaxSize": group.maximum,
            "DesiredCapacity": group.desired,
            "CreatedTime": group.created,
            "Instances": [{"InstanceId": host} for host in group.hosts],
            "MixedInstancesPolicy": {"InstancesDistribution": shares} if group.kinds else None,
            "Tags": [{"Key": key, "Value": value} for key, value in group.tags.items()],
            "SuspendedProcesses": [{"ProcessName": process} for process in group.suspended],
        }

    def DescribeAutoScalingGroups(self, form):
        asked = _listed(form, "AutoScalingGroupNames.") or self.groups
        found = [self._described(*pair) for pair in self.groups.items() if pair[0] in asked]
        return {"AutoScalingGroups": found}

    def DescribeScalingActivities(self, form):
        return {
            "Activities": [
                {"StatusCode": "Failed" if said else "Successful", "StatusMessage": said or None}
                for said in self._find(form).activities[: int(form.get("MaxRecords", 100))]
            ]
        }

    def TerminateInstanceInAutoScalingGroup(self, form):
        if (name := self.holding(form["InstanceId"])) is None:
            raise Refusal("ValidationError", "Instance Id not found")
        self.groups[name].remove(form["InstanceId"])
        self.groups[name].desired -= form["ShouldDecrementDesiredCapacity"] == "true"

    def PutScalingPolicy(self, form):
        asked = {key.rpartition(".")[2]: value for key, value in form.items()}
        assert (asked["DisableScaleIn"], asked["Statistic"]) == ("true", "Average")
        self._find(form).policy = {
            "metric": {**asked, "Dimensions": [asked]},
            "target": float(asked["TargetValue"]),
            "warmup": int(asked["EstimatedInstanceWarmup"]),
        }

    def DeletePolicy(self, form):
        self._find(form).policy = None

    def SuspendProcesses(self, form):
        self._find(form).suspended.update(_listed(form, "ScalingProcesses."))

    def ResumeProcesses(self, form):
        self._find(form).suspended.difference_update(_listed(form, "ScalingProcesses."))

    def PutScheduledUpdateGroupAction(self, form):
        if (at := datetime.fromisoformat(form["StartTime"])) <= datetime.now(UTC):
            raise Refusal("ValidationError", "Given start time is in the past")
        sizes = _number(form, "MaxSize"), _number(form, "DesiredCapacity")
        group, name = self._find(form), form["ScheduledActionName"]
        try:
            check_base(group.maximum if sizes[0] is None else sizes[0], group.base)
        except ValueError as error:
            raise Refusal("ValidationError", str(error)) from None
        assert form.get("Recurrence") in (None, "* * * * *"), "no other schedule is emulated"
        group.scheduled[name] = (at.timestamp(), sizes)
        (group.recurring.add if "Recurrence" in form else group.recurring.discard)(name)

    def DescribeScheduledActions(self, form):
        times = (datetime.fromtimestamp(at, UTC) for at, _ in self._find(form).scheduled.values())
        return {"ScheduledUpdateGroupActions": [{"StartTime": at} for at in times]}

    def DeleteScheduledAction(self, form):
        if not self._find(form).scheduled.pop(form["ScheduledActionName"], None):
            raise Refusal("ValidationError", "Scheduled action name not found")
