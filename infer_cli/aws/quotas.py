"""The quotas that a deployment draws on."""

import re
from typing import NamedTuple


class Quota(NamedTuple):
    service: str
    code: str
    counts: str


VPCS = Quota("vpc", "L-F678F1CE", "VPCs")
ADDRESSES = Quota("ec2", "L-0263D0A3", "Elastic IP addresses")


def _vcpus(families: str, on_demand: str, spot: str, on_spot: str = "") -> tuple[Quota, Quota]:
    return (
        Quota("ec2", on_demand, f"On-Demand vCPUs of the {families}"),
        Quota("ec2", spot, f"Spot vCPUs of the {on_spot or families}"),
    )


# By the start of an instance type's name. The first row that matches counts.
_VCPUS = {
    r"([acdhimrtz]|i[ms])\d": _vcpus("standard families", "L-1216C47A", "L-34B43A08"),
    r"(gr?|vt)\d": _vcpus("G and VT families", "L-DB2E81BA", "L-3819A6DF"),
    r"p5": _vcpus("P families", "L-417A185B", "L-C4BD4855", "P5 family"),
    r"p\d": _vcpus("P families", "L-417A185B", "L-7212CCBC", "P2, P3 and P4 families"),
}


def drawn_on(instance_type: str, spot: bool) -> Quota | None:
    """Find a type's vCPU quota. Families that we never launch, such as x and inf, give None."""
    return next(
        (pair[spot] for start, pair in _VCPUS.items() if re.match(start, instance_type)), None
    )


def vcpu_quota(instance_type: str, spot: bool) -> Quota:
    """Find the vCPU quota of a type in the catalog."""
    if (quota := drawn_on(instance_type, spot)) is None:
        raise LookupError(f"No quota is known for {instance_type}")
    return quota


def raising(quota: Quota, region: str, wanted: int | str) -> str:
    """Give the command that asks for a higher quota."""
    return (
        f"aws service-quotas request-service-quota-increase --region {region} "
        f"--service-code {quota.service} --quota-code {quota.code} --desired-value {wanted}"
    )
