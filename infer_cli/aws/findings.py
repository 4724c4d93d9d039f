"""What the facts about an account mean for a plan. Nothing here calls AWS."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from infer_cli.aws import quotas
from infer_cli.aws.account import Json
from infer_cli.aws.quotas import Quota
from infer_cli.errors import BadInput, InferError, flag
from infer_cli.planning.hardware import not_offered


class Finding(NamedTuple):
    check: str
    level: Literal["ok", "warning", "error"]
    message: str
    fix: str = ""
    exit_code: int = 1


class Allowance(NamedTuple):
    limit: int
    used: int

    @property
    def free(self) -> int:
        return max(self.limit - self.used, 0)


def failed(check: str, error: InferError) -> Finding:
    return Finding(check, "error", error.message, error.fix, error.exit_code)


def unchecked(check: str, error: InferError) -> Finding:
    return Finding(check, "warning", f"Not checked. {error.message}", error.fix)


def vcpus_in_use(instances: Iterable[Json], sizes: Mapping[str, int], quota: Quota) -> int:
    return sum(
        sizes[found["InstanceType"]]
        for found in instances
        if quotas.drawn_on(found["InstanceType"], found.get("InstanceLifecycle") == "spot") == quota
    )


def room(check: str, quota: Quota, allowance: Allowance, needed: int, region: str) -> Finding:
    counts = f"{allowance.limit:,} {quota.counts}, with {allowance.used:,} in use"
    message = f"This needs {needed:,}, and the quota in {region} is {counts}."
    if needed <= allowance.free:
        return Finding(check, "ok", message)
    command = quotas.raising(quota, region, allowance.used + needed)
    return Finding(check, "error", message, f"Ask for more: {command}")


def _is_certain(refusal: Json) -> bool:
    """Say whether a refusal holds under every condition, including an organisation's."""
    by_organisation = refusal.get("OrganizationsDecisionDetail", {}).get("AllowedByOrganizations")
    return not refusal.get("MissingContextValues") and by_organisation is not False


def permissions(results: list[Json]) -> Finding:
    refused = [result for result in results if result["EvalDecision"] != "allowed"]
    if not refused:
        return Finding("permissions", "ok", "The policy simulator allows every action.")
    certain = any(map(_is_certain, refused))
    actions = ", ".join(sorted({result["EvalActionName"] for result in refused}))
    return Finding(
        "permissions",
        "error" if certain else "warning",
        f"The policy simulator refuses {actions}{'' if certain else ', on some conditions'}.",
        "`infer-cli doctor --policy` prints the least policy that works.",
    )


def plain_zones(offered: Iterable[str]) -> list[str]:
    """Leave out Local and Wavelength zones, which have longer ids."""
    return sorted(zone for zone in offered if re.fullmatch(r"[a-z0-9]+-az\d+", zone))


def zones(instance_type: str, offered: list[str], region: str) -> Finding:
    if offered:
        return Finding("zones", "ok", f"{instance_type} is offered in {', '.join(offered)}.")
    return failed("zones", not_offered(instance_type, region))


def _way_out(subnet: str, tables: list[Json]) -> Json | None:
    routes = {a.get("SubnetId"): table["Routes"] for table in tables for a in table["Associations"]}
    # A subnet with no table of its own uses the main one, whose association names no subnet.
    ways = (
        way for way in routes.get(subnet, routes.get(None, [])) if way.get("State") != "blackhole"
    )
    return next((way for way in ways if way.get("DestinationCidrBlock") == "0.0.0.0/0"), None)


def is_public(subnet: str, tables: list[Json]) -> bool:
    return str((_way_out(subnet, tables) or {}).get("GatewayId")).startswith("igw-")


def subnet(
    subnet_id: str,
    in_vpc: list[Json],
    tables: list[Json],
    *,
    private: bool,
    instance_type: str,
    offered: list[str] | None,
) -> list[Finding]:
    zone = next((s["AvailabilityZoneId"] for s in in_vpc if s["SubnetId"] == subnet_id), None)
    if zone is None:
        fix = f"Check the ids and {flag('region')}."
        return [failed("subnets", BadInput(f"The VPC has no {subnet_id} in this region.", fix))]
    errors, out = [], _way_out(subnet_id, tables)
    if offered and zone not in offered:
        message = f"{subnet_id} is in {zone}, which does not offer {instance_type}."
        errors.append(BadInput(message, f"These zones do: {', '.join(offered)}."))
    if out is None or is_public(subnet_id, tables) == private:
        needed = "a NAT or other gateway" if private else "an internet gateway"
        other = f", or {'leave out' if private else 'add'} {flag('private')}" if out else ""
        message = (
            f"{subnet_id} has no default route through {needed}, so a host could not boot there."
        )
        errors.append(BadInput(message, f"Add the route, or choose another subnet{other}."))
    fine = Finding("subnets", "ok", f"{subnet_id} has a way out.")
    return [failed("subnets", error) for error in errors] or [fine]
