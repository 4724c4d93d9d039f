"""What a deployment has served lately, from its hosts' metrics."""

from infer_cli.aws.account import Account
from infer_cli.runtime import metrics

_FIELDS = {
    "requests": metrics.REQUESTS,
    "errors": metrics.ERRORS,
    "input_tokens": metrics.INPUT_TOKENS,
    "output_tokens": metrics.OUTPUT_TOKENS,
    "in_flight": metrics.IN_FLIGHT,
    "waiting": metrics.WAITING,
}


def last_hour(account: Account, name: str, now: float) -> dict[str, float] | None:
    """Sums over the hour, and the latest minute's requests in flight and waiting on all hosts."""
    whose = {"Namespace": metrics.NAMESPACE, "Dimensions": metrics.dimensions(name)}
    queries = [
        {
            "Id": key,
            "MetricStat": {"Metric": {**whose, "MetricName": metric}, "Period": 60, "Stat": "Sum"},
        }
        for key, metric in _FIELDS.items()
    ]
    span = {"StartTime": now - 3600, "EndTime": now + 60}
    found = account.call("cloudwatch:GetMetricData", None, MetricDataQueries=queries, **span)
    figures = {}
    for series in found["MetricDataResults"]:
        points = sorted(zip(series["Timestamps"], series["Values"], strict=True))
        if _FIELDS[series["Id"]] in metrics.LEVELS:
            points = [point for point in points[-1:] if point[0].timestamp() > now - 300]
        figures[series["Id"]] = round(sum(value for _, value in points), 1)
    return figures if any(series["Values"] for series in found["MetricDataResults"]) else None
