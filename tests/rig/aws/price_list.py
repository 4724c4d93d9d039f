"""The Price List API's products, in the shape of its replies.

The prices are AWS's published ones for Linux in us-east-1. A CPU family's are linear in its size.
"""

import functools
import hashlib

_XLARGE = {
    "c8g": 0.15952,
    "m8g": 0.17952,
    "r8g": 0.23564,
    "c9g": 2.782 / 16,
    "m9g": 3.131 / 16,
    "c7a": 0.20528,
    "m7a": 0.23184,
    "r7a": 0.3043,
    "c8a": 0.21554,
    "m8a": 0.24344,
    "r8a": 0.31952,
}
# From 2xlarge up.
_GPU_SIZES = (2, 4, 8, 12, 16, 24, 48)
_GPUS = {
    "g5": (1.212, 1.624, 2.448, 5.672, 4.096, 8.144, 16.288),
    "g6": (0.9776, 1.3232, 2.0144, 4.6016, 3.3968, 6.6752, 13.3504),
    "g7e": (3.363, 3.998, 5.268, 8.286, None, 16.572, 33.144),
    "p5": (None, 6.88, None, None, None, None, 55.04),
}
_SIZES = {"large": 0.5, "xlarge": 1} | {f"{n}xlarge": n for n in (2, 4, 8, 12, 16, 24, 32, 48)}
ON_DEMAND = {
    **{
        f"{family}.{s}": round(usd * n, 5)
        for family, usd in _XLARGE.items()
        for s, n in _SIZES.items()
    },
    **{
        f"{family}.{n}xlarge": usd
        for family, row in _GPUS.items()
        for n, usd in zip(_GPU_SIZES, row, strict=True)
        if usd
    },
    "g6e.xlarge": 1.861,
    "g6e.2xlarge": 2.24208,
    "g6e.4xlarge": 3.00424,
    "g6e.8xlarge": 4.52856,
    "g6e.12xlarge": 10.49264,
    "g6e.16xlarge": 7.57719,
    "g6e.24xlarge": 15.06559,
    "g6e.48xlarge": 30.13118,
    "g6.xlarge": 0.8048,
    "g5.xlarge": 1.006,
}
_LINUX = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
    "operation": "RunInstances",
}
_NOT_OURS = (
    {"operatingSystem": "Windows"},
    {"tenancy": "Dedicated"},
    {"preInstalledSw": "SQL Web"},
    {"capacitystatus": "UnusedCapacityReservation"},
    {"marketoption": "CapacityBlock"},
)


def _term(sku, code, unit, usd):
    rate = f"{sku}.{code}.6YS6EN2CT7"
    charge = {"unit": unit, "beginRange": "0", "endRange": "Inf", "appliesTo": [], "rateCode": rate}
    charge["pricePerUnit"] = {"USD": f"{usd:.10f}"}
    return {f"{sku}.{code}": {"priceDimensions": {rate: charge}, "sku": sku, "offerTermCode": code}}


def _product(family, attributes, unit, usd):
    sku = hashlib.sha256(str(attributes).encode()).hexdigest()[:16].upper()
    terms = {"OnDemand": _term(sku, "JRTCKXETXF", unit, usd)}
    if unit == "Hrs":
        terms["Reserved"] = _term(sku, "4NA7Y494T4", unit, usd * 0.66)
    product = {"productFamily": family, "attributes": attributes, "sku": sku}
    return {"product": product, "serviceCode": "AmazonEC2", "terms": terms}


@functools.cache
def products(region, markup):
    return list(_products(region, markup))


def _products(region, markup):
    for name, usd in ON_DEMAND.items():
        linux = {"regionCode": region, "instanceType": name, **_LINUX}
        yield _product("Compute Instance", linux, "Hrs", usd * markup)
        yield from (_product("Compute Instance", linux | other, "Hrs", 99) for other in _NOT_OURS)
    for family, unit, usd in (
        ("Storage", "GB-Mo", 0.08),
        ("System Operation", "IOPS-Mo", 0.005),
        ("Provisioned Throughput", "GiBps-mo", 40.96),
    ):
        yield _product(family, {"regionCode": region, "volumeApiName": "gp3"}, unit, usd * markup)
