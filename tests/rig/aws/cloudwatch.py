"""CloudWatch's metrics and dashboards, on a clock that a test can set."""

import json
import time
from collections import defaultdict
from statistics import mean

from tests.rig.aws.cloudformation import Refusal

_STATISTICS = {"Sum": sum, "Average": mean}


def _named(namespace, metric):
    dimensions = sorted((each["Name"], each["Value"]) for each in metric["Dimensions"])
    return namespace, metric["MetricName"], *dimensions


class CloudWatch:
    """Each capitalised method is the action with that name."""

    def __init__(self):
        self.values, self.dashboards = defaultdict(list), {}
        self.ahead = 0

    def PutMetricData(self, request):
        for datum in request["MetricData"]:
            point = datum.get("Timestamp", time.time() + self.ahead), datum["Value"]
            self.values[_named(request["Namespace"], datum)].append(point)
        return {}

    def series(self, metric, statistic, start, end):
        """By the minute, newest first. A minute with no value is absent."""
        minutes = defaultdict(list)
        for at, value in self.values[_named(metric["Namespace"], metric)]:
            if start // 60 * 60 <= at < end:
                minutes[at // 60 * 60].append(value)
        return {at: _STATISTICS[statistic](minutes[at]) for at in sorted(minutes, reverse=True)}

    def GetMetricStatistics(self, request):
        (statistic,) = request["Statistics"]
        assert request["Period"] == 60
        found = self.series(request, statistic, request["StartTime"], request["EndTime"])
        return {"Datapoints": [{"Timestamp": at, statistic: value} for at, value in found.items()]}

    def GetMetricData(self, request):
        results = []
        for query in request["MetricDataQueries"]:
            asked, span = query["MetricStat"], (request["StartTime"], request["EndTime"])
            assert asked["Period"] == 60
            found = self.series(asked["Metric"], asked["Stat"], *span)
            results.append({"Id": query["Id"], "Timestamps": [*found], "Values": [*found.values()]})
        return {"MetricDataResults": results}

    def PutDashboard(self, request):
        self.dashboards[request["DashboardName"]] = json.loads(request["DashboardBody"])
        return {}

    def DeleteDashboards(self, request):
        for name in request["DashboardNames"]:
            if self.dashboards.pop(name, None) is None:
                raise Refusal("ResourceNotFound", f"Dashboard {name} does not exist")
        return {}
