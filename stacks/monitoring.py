"""What a stack does with the hosts' metrics: it shows them, and scales on them."""

import json

from aws_cdk import Aws, Duration
from aws_cdk import aws_autoscaling as autoscaling
from aws_cdk import aws_cloudwatch as cloudwatch
from constructs import Construct

from infer_cli.catalog.hosts import instance_types
from infer_cli.planning import sizing
from infer_cli.planning.plan import Plan
from infer_cli.runtime import metrics

_Policy = autoscaling.CfnScalingPolicy
_TARGET_SHARE = 0.7  # of a host's slots; the rest take up the load while another host boots
_GRAPHS = {
    "Requests and errors": (metrics.REQUESTS, metrics.ERRORS),
    "Tokens": (metrics.INPUT_TOKENS, metrics.OUTPUT_TOKENS),
    "Requests in flight and waiting, for each host": metrics.LEVELS,
}


def _statistic(name: str) -> str:
    return "Sum" if name in metrics.COUNTS else "Average"


def metric(plan: Plan, name: str) -> cloudwatch.Metric:
    return cloudwatch.Metric(
        namespace=metrics.NAMESPACE,
        metric_name=name,
        dimensions_map={metrics.DIMENSION: plan.name},
        statistic=_statistic(name),
        period=Duration.minutes(5),
    )


def target_load(plan: Plan) -> float:
    return round(_TARGET_SHARE * plan.serving.parallel, 2)


def scaling_policy(scope: Construct, plan: Plan, group: autoscaling.CfnAutoScalingGroup) -> None:
    """Grow a fleet with its load. A booting host counts, so one queue launches only one."""
    instance, size = instance_types()[plan.aws.instance_type], plan.weights.size_bytes
    boot = sizing.ready_seconds(size, instance, plan.engine, plan.aws.disk)
    load = _Policy.CustomizedMetricSpecificationProperty(
        namespace=metrics.NAMESPACE,
        metric_name=metrics.IN_FLIGHT,
        dimensions=[_Policy.MetricDimensionProperty(name=metrics.DIMENSION, value=plan.name)],
        statistic="Average",
    )
    _Policy(
        scope,
        "Scaling",
        auto_scaling_group_name=group.ref,
        policy_type="TargetTrackingScaling",
        estimated_instance_warmup=round(1.5 * boot),
        target_tracking_configuration=_Policy.TargetTrackingConfigurationProperty(
            customized_metric_specification=load,
            target_value=target_load(plan),
            disable_scale_in=True,  # the guard does that, and drains the host first
        ),
    )


def dashboard(scope: Construct, plan: Plan) -> cloudwatch.CfnDashboard:
    def graph(title: str, names: tuple[str, ...]) -> dict[str, object]:
        lines = [[metrics.NAMESPACE, name, metrics.DIMENSION, plan.name] for name in names]
        shown = {"title": title, "metrics": lines, "stat": _statistic(names[0]), "period": 60}
        return {"type": "metric", "width": 8, "properties": {**shown, "region": Aws.REGION}}

    return cloudwatch.CfnDashboard(
        scope,
        "Dashboard",
        dashboard_name=f"infer-cli-{plan.name}-{Aws.REGION}",  # all regions share these names
        dashboard_body=json.dumps({"widgets": [graph(*pair) for pair in _GRAPHS.items()]}),
    )
