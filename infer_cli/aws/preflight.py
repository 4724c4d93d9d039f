"""Ask an account everything that could make a deployment fail. Every call here only reads."""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any

from infer_cli.aws import bedrock, findings, policy, quotas, weights
from infer_cli.aws.account import Account, AwsError, Json
from infer_cli.aws.connect import ssh
from infer_cli.aws.findings import Allowance, Finding
from infer_cli.aws.quotas import Quota
from infer_cli.catalog.hosts import InstanceType, instance_types
from infer_cli.errors import BadInput, InferError, flag
from infer_cli.planning.plan import Plan

_DESCRIBED_AT_ONCE = 100


class Preflight:
    def __init__(self, account: Account) -> None:
        self.account = account
        self.zones: list[str] | None = None
        self.commit: str | None = None
        self.unoffered: set[str] = set()
        self._vcpus: dict[Quota, Allowance] = {}
        self._unreadable: set[Quota] = set()

    @cached_property
    def caller(self) -> Json:
        """Ask who is signed in. That needs no permission, so a refusal means bad credentials."""
        return self.account.call("sts:GetCallerIdentity")

    def _limit(self, quota: Quota) -> int:
        which = {"ServiceCode": quota.service, "QuotaCode": quota.code}
        reply = self.account.call("servicequotas:GetServiceQuota", "NoSuchResource", **which)
        # A quota that was never raised may have no value of the account's own.
        reply = reply or self.account.call("servicequotas:GetAWSDefaultServiceQuota", **which)
        return int(reply["Quota"]["Value"])

    @cached_property
    def _running(self) -> tuple[list[Json], dict[str, int]]:
        alive = [{"Name": "instance-state-name", "Values": ["pending", "running"]}]
        items = self.account.items
        instances = items("ec2:DescribeInstances", "Reservations[].Instances[]", Filters=alive)
        names, sizes = sorted({found["InstanceType"] for found in instances}), {}
        for first in range(0, len(names), _DESCRIBED_AT_ONCE):
            some = names[first : first + _DESCRIBED_AT_ONCE]
            for kind in items("ec2:DescribeInstanceTypes", "InstanceTypes", InstanceTypes=some):
                sizes[kind["InstanceType"]] = kind["VCpuInfo"]["DefaultVCpus"]
        return instances, sizes

    def vcpus(self, quota: Quota) -> Allowance:
        if quota not in self._vcpus:
            used = findings.vcpus_in_use(*self._running, quota)
            self._vcpus[quota] = Allowance(self._limit(quota), used)
        return self._vcpus[quota]

    def hosts_allowed(self, instance: InstanceType, spot: bool) -> float:
        """Count the hosts that the quota has room for. One that cannot be read sets no limit."""
        quota = quotas.vcpu_quota(instance.name, spot)
        if quota not in self._unreadable:
            try:
                return self.vcpus(quota).free // instance.vcpus
            except InferError:
                self._unreadable.add(quota)
        return math.inf

    def raising(self, instance: InstanceType, spot: bool, hosts: int) -> str:
        """Give the command that asks for a quota with room for so many hosts."""
        quota = quotas.vcpu_quota(instance.name, spot)
        wanted = self.vcpus(quota).used + instance.vcpus * hosts
        return quotas.raising(quota, self.account.region, wanted)

    def _simulate(self, arn: str, actions: list[str], **where: Any) -> list[Json]:
        here = {"ContextKeyName": "aws:RequestedRegion", "ContextKeyValues": [self.account.region]}
        return self.account.items(
            "iam:SimulatePrincipalPolicy",
            "EvaluationResults",
            PolicySourceArn=arn,
            ActionNames=actions,
            ContextEntries=[{**here, "ContextKeyType": "string"}],
            **where,
        )

    @cached_property
    def _principal(self) -> str | None:
        """The user or role to simulate. The root user has every right, and cannot be simulated."""
        if ":assumed-role/" in (arn := self.caller["Arn"]):  # a session's ARN lacks its role's path
            arn = self.account.call("iam:GetRole", RoleName=arn.split("/")[1])["Role"]["Arn"]
        return None if arn.endswith(":root") else str(arn)

    def bedrock(self) -> Finding:
        """Ask whether the caller may send a batch to Bedrock. No deployment needs that."""
        try:
            results = self._simulate(self._principal, [bedrock.ACTION]) if self._principal else []
        except InferError as error:
            return findings.unchecked("bedrock", error)
        proof = f"With {flag('endpoint', 'bedrock')}, doctor tries one request."
        if (found := findings.permissions(results)).level == "ok":
            return Finding("bedrock", "ok", f"Bedrock has this model, and you may call it. {proof}")
        return Finding("bedrock", "warning", found.message, f"{found.fix} {proof}")

    def _permissions(self, plan: Plan) -> list[Finding]:
        arn, company = self._principal, plan.aws.account
        if arn is None:
            return []
        unneeded = {"Network": company.vpc_id, "Address": not plan.aws.has_address}
        unneeded |= {"Balancer": not plan.aws.limits.usd_fixed, "Queues": not plan.aws.job}
        scales = plan.aws.fleet and plan.aws.fleet.least_hosts
        unneeded |= {"Scaling": not scales, "Dashboard": not plan.aws.dashboard}
        needed = [r for r in policy.RIGHTS if r.vital and not unneeded.get(r.name)]
        # Everywhere first. That settles it for most callers, and the simulator throttles.
        anywhere = self._simulate(arn, sorted({a for rights in needed for a in rights.named}))
        refused = {r["EvalActionName"]: r for r in anywhere if r["EvalDecision"] != "allowed"}
        place = (arn.split(":")[1], self.account.region, self.caller["Account"], plan.name)
        results = []
        for rights in needed:
            actions = [action for action in rights.named if action in refused]
            if actions and (example := policy.example(rights, *place)) != "*":
                results += self._simulate(arn, actions, ResourceArns=[example])
            else:
                results += [refused[action] for action in actions]
        return [findings.permissions(results)]

    def _vcpus_for(self, instance_type: str, hosts: int, spot: bool) -> Finding:
        instance = instance_types()[instance_type]
        quota = quotas.vcpu_quota(instance_type, spot)
        return findings.room(
            "quota", quota, self.vcpus(quota), instance.vcpus * hosts, self.account.region
        )

    def room_for(
        self, instance_type: str, on_demand: int, spot: int, fallback: bool
    ) -> list[Finding]:
        try:
            bought = {False: on_demand, True: spot}
            found = {
                kind: self._vcpus_for(instance_type, n, kind) for kind, n in bought.items() if n
            }
            short = fallback and spot and found[True].level == "error"
            if short and self._vcpus_for(instance_type, on_demand + spot, False).level == "ok":
                message = f"{found[True].message} The rest will fall back to On-Demand."
                found[True] = found[True]._replace(level="warning", message=message)
        except InferError as error:
            return [findings.unchecked("quota", error)]
        return list(found.values())

    def _quota(self, plan: Plan) -> list[Finding]:
        fleet, hosts = plan.aws.fleet, plan.aws.limits.hosts
        on_demand = fleet.on_demand_hosts(hosts) if fleet else int(not plan.aws.spot)
        fallback = bool(fleet and fleet.fallback)
        return self.room_for(plan.aws.instance_type, on_demand, hosts - on_demand, fallback)

    def _one_more(self, check: str, quota: Quota, used: int) -> Finding:
        allowance = Allowance(self._limit(quota), used)
        return findings.room(check, quota, allowance, 1, self.account.region)

    def _vpcs(self, plan: Plan) -> list[Finding]:
        if plan.aws.account.vpc_id:
            return []
        used = len(self.account.items("ec2:DescribeVpcs", "Vpcs"))
        found = self._one_more("vpcs", quotas.VPCS, used)
        other = f"Or give {flag('vpc_id')} and {flag('subnet_id')}."
        return [found._replace(fix=found.fix and f"{found.fix}\n{other}")]

    def _addresses(self, plan: Plan) -> list[Finding]:
        if not plan.aws.has_address:
            return []
        held = self.account.call("ec2:DescribeAddresses")["Addresses"]
        # Those that AWS manages, and those from the account's own ranges, do not count.
        counted = [a for a in held if a.get("PublicIpv4Pool", "amazon") == "amazon"]
        used = sum("ServiceManaged" not in address for address in counted)
        return [self._one_more("addresses", quotas.ADDRESSES, used)]

    def _zones(self, plan: Plan) -> list[Finding]:
        types = plan.aws.instance_types
        offered = self.account.items(
            "ec2:DescribeInstanceTypeOfferings",
            "InstanceTypeOfferings",
            LocationType="availability-zone-id",
            Filters=[{"Name": "instance-type", "Values": types}],
        )
        zones = {
            name: [o["Location"] for o in offered if o["InstanceType"] == name] for name in types
        }
        if not plan.aws.account.vpc_id:
            zones = {name: findings.plain_zones(some) for name, some in zones.items()}
        required = plan.aws.required_types
        self.zones = sorted({zone for name in required for zone in zones[name]})
        self.unoffered = {name for name, some in zones.items() if not {*some} & {*self.zones}}
        return [findings.zones(name, zones[name], self.account.region) for name in required]

    def _subnets(self, plan: Plan) -> list[Finding]:
        company = plan.aws.account
        if not company.vpc_id:
            return []
        in_vpc = [{"Name": "vpc-id", "Values": [company.vpc_id]}]
        listed = self.account.items("ec2:DescribeSubnets", "Subnets", Filters=in_vpc)
        tables = self.account.items("ec2:DescribeRouteTables", "RouteTables", Filters=in_vpc)
        return [
            finding
            for subnet in company.subnet_ids
            for finding in findings.subnet(
                subnet,
                listed,
                tables,
                private=company.private,
                instance_type=plan.aws.instance_type,
                offered=self.zones,
            )
        ]

    def _plugin(self, plan: Plan) -> list[Finding]:
        if not plan.aws.account.private or plan.aws.account.internal:
            return []
        try:
            return [Finding("plugin", "ok", f"Session Manager's is {ssh.plugin()}.")]
        except InferError as error:
            return [findings.failed("plugin", error)]

    def _weights(self, plan: Plan) -> list[Finding]:
        try:
            found, self.commit = weights.check(self.account, plan)
        except AwsError as error:
            if error.denied:  # the host reads them with its own role
                raise
            return [findings.failed("weights", error)]
        return [Finding("weights", "ok", found)]

    def _topic(self, plan: Plan) -> list[Finding]:
        if not (topic := plan.aws.notify):
            return []
        there = Account(topic.split(":")[3], self.account.profile)
        if not there.call("sns:GetTopicAttributes", "NotFound", TopicArn=topic):
            raise BadInput(f"There is no topic {topic}.", f"Check {flag('notify')}.")
        return []

    def confirmed(self, plan: Plan) -> Plan:
        """Add what `run` found to a plan, and drop the optional types that could never launch."""
        hosting, types = plan.aws, instance_types()
        prices = {
            name: usd
            for name, usd in hosting.prices.items()
            if name in hosting.required_types
            or (name not in self.unoffered and self.hosts_allowed(types[name], hosting.spot) > 0)
        }
        limits = hosting.limits._replace(usd_per_host=max(prices.values()))
        hosting = replace(hosting, zone_ids=tuple(self.zones or ()), commit=self.commit)
        return replace(plan, hosting=replace(hosting, prices=prices, limits=limits))

    def run(self, plan: Plan, skipped: Collection[str] = ()) -> list[Finding]:
        """Run every check. One that AWS refuses, or throttles for too long, only warns."""
        checks = {
            "permissions": self._permissions,
            "quota": self._quota,
            "vpcs": self._vpcs,
            "addresses": self._addresses,
            "zones": self._zones,
            "subnets": self._subnets,
            "plugin": self._plugin,
            "weights": self._weights,
            "topic": self._topic,
        }
        found = [Finding("credentials", "ok", f"Signed in as {self.caller['Arn']}.")]
        for name, check in checks.items():
            try:
                found += [] if name in skipped else check(plan)
            except BadInput as error:
                found.append(findings.failed(name, error))
            except InferError as error:
                found.append(findings.unchecked(name, error))
        return found
