"""Today's prices for a region."""

import contextlib
import json
from collections.abc import Iterable
from datetime import UTC, datetime
from statistics import median

from infer_cli.aws.account import Account, Json
from infer_cli.catalog.hosts import instance_types
from infer_cli.catalog.prices import Prices, snapshot
from infer_cli.errors import InferError

_LINUX = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}
_DISK_UNITS = {"gb-mo": ("gib", 1), "iops-mo": ("iops", 1), "gibps-mo": ("mibps", 1024)}
_YEAR = 365 * 86400
_SAVINGS = {(1, "No Upfront"): "savings_1y", (3, "All Upfront"): "savings_3y"}
_TYPES_A_REQUEST = 50  # a filter's value may have 1,024 characters


def _charges(products: Iterable[str]) -> list[tuple[Json, str, float]]:
    """List each product's attributes, unit and price."""
    return [
        (product["product"]["attributes"], charge["unit"].lower(), price)
        for product in map(json.loads, products)
        for term in product["terms"].get("OnDemand", {}).values()
        for charge in term["priceDimensions"].values()
        if (price := float(charge["pricePerUnit"].get("USD", 0)))
    ]


def _products(account: Account, any_of: dict[str, list[str]], **fields: str) -> list[str]:
    fields = {"regionCode": account.region, **fields}
    filters = [
        {"Type": "TERM_MATCH", "Field": key, "Value": value} for key, value in fields.items()
    ]
    filters += [{"Type": "ANY_OF", "Field": k, "Value": ",".join(v)} for k, v in any_of.items()]
    return account.items(
        "pricing:GetProducts", "PriceList", ServiceCode="AmazonEC2", Filters=filters
    )


def _on_demand(account: Account, names: list[str]) -> dict[str, float]:
    products = []
    for first in range(0, len(names), _TYPES_A_REQUEST):
        some = names[first : first + _TYPES_A_REQUEST]
        products += _products(account, {"instanceType": some}, **_LINUX)
    return {about["instanceType"]: usd for about, unit, usd in _charges(products) if unit == "hrs"}


def _disk(account: Account) -> dict[str, float]:
    charges = _charges(_products(account, {}, volumeApiName="gp3"))
    known = ((_DISK_UNITS[unit], usd) for _, unit, usd in charges if unit in _DISK_UNITS)
    return {name: usd / each for (name, each), usd in known}


def _spot(account: Account, names: list[str]) -> dict[str, float]:
    """Look up the median zone's Spot prices, since a group chooses by capacity as well as price."""
    history = account.items(
        "ec2:DescribeSpotPriceHistory",
        "SpotPriceHistory",
        InstanceTypes=names,
        ProductDescriptions=["Linux/UNIX"],
        StartTime=datetime.now(UTC),
    )
    latest: dict[str, dict[str, float]] = {}
    for entry in sorted(history, key=lambda entry: entry["Timestamp"]):
        zones = latest.setdefault(entry["InstanceType"], {})
        zones[entry["AvailabilityZone"]] = float(entry["SpotPrice"])
    return {name: round(median(zones.values()), 5) for name, zones in latest.items()}


def _savings(account: Account, names: list[str]) -> dict[str, dict[str, float]]:
    wanted = {"region": [account.region], "instanceType": names, "tenancy": ["shared"]}
    request: Json = {
        "savingsPlanTypes": ["Compute"],
        "savingsPlanPaymentOptions": ["No Upfront", "All Upfront"],
        "products": ["EC2"],
        "operations": ["RunInstances"],  # Linux
        "filters": [{"name": name, "values": values} for name, values in wanted.items()],
    }
    found: dict[str, dict[str, float]] = {name: {} for name in _SAVINGS.values()}
    while True:  # boto3 has no paginator for it
        reply = account.call("savingsplans:DescribeSavingsPlansOfferingRates", **request)
        for rate in reply.get("searchResults", []):
            offer, (usage, _, name) = rate["savingsPlanOffering"], rate["usageType"].partition(":")
            kind = _SAVINGS.get((round(offer["durationSeconds"] / _YEAR), offer["paymentOption"]))
            if kind and usage.endswith("BoxUsage"):
                found[kind][name] = float(rate["rate"])
        if not reply.get("nextToken"):
            return found
        request["nextToken"] = reply["nextToken"]


def live(account: Account, savings: bool = False) -> Prices:
    """Look up a region's prices. Only a lack of On-Demand prices is an error."""
    try:
        on_demand, disk = _on_demand(account, list(instance_types())), _disk(account)
    except (KeyError, ValueError, TypeError):
        raise InferError("AWS's price list is not in the form that infer-cli knows.") from None
    if not on_demand:
        raise InferError(f"AWS lists no prices in dollars for {account.region}.")
    today = f"{datetime.now(UTC):%Y-%m-%d}"
    found = Prices(account.region, today, on_demand, {}, {}, {}, {**snapshot().disk, **disk}, True)
    with contextlib.suppress(InferError):
        found = found._replace(spot=_spot(account, list(on_demand)))
    with contextlib.suppress(InferError):
        if savings:
            plans = _savings(account, list(on_demand))
            found = found._replace(savings_1y=plans["savings_1y"], savings_3y=plans["savings_3y"])
    return found
