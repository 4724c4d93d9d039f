"""The catalog and the weights cache as tables."""

from collections.abc import Sequence

from infer_cli.api.results import CacheResult, CatalogModel
from infer_cli.reporting import size, table


def catalog(models: Sequence[CatalogModel]) -> str:
    rows: list[Sequence[object]] = [
        ("NAME", "DEFAULT HOST", "$/HOUR", "SIZE", "QUANTISATIONS BY ENGINE")
    ]
    for model in models:
        offered = "; ".join(f"{name}: {' '.join(some)}" for name, some in model.engines.items())
        weight = size(model.engines[model.engine][model.quant])
        rows.append((model.name, model.instance_type, f"{model.usd_per_hour:.2f}", weight, offered))
    return table(rows)


def cached(result: CacheResult) -> str:
    rows = [
        (
            one.repo,
            one.quant,
            str(one.revision)[:7],
            size(one.bytes),
            one.usd_per_month,
        )
        for one in result.weights or result.cleared or ()
    ]
    return table([("REPOSITORY", "QUANT", "REVISION", "SIZE", "$/MONTH"), *rows]) if rows else ""
