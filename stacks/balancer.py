"""One HTTPS address for a fleet, or for any deployment inside a VPC."""

from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_elasticloadbalancingv2 as elb
from constructs import Construct

from infer_cli.runtime.limits import DRAIN_SECONDS
from infer_cli.runtime.purchasing import LONGEST_DRAIN_SECONDS
from infer_cli.stacks.roles import accept

IDLE_SECONDS = 3600  # a reply that is not streamed is silent until it ends


class Balancer(Construct):
    """A load balancer in the hosts' security group, so `infer-cli allow` opens both.

    Without a certificate of the user's it passes TCP through, and the hosts' own one names it.
    """

    def __init__(
        self,
        scope: Construct,
        construct_id: str,
        *,
        vpc_id: str,
        subnet_ids: list[str],
        firewall_id: str,
        certificate_arn: str | None,
        internal: bool,
    ) -> None:
        super().__init__(scope, construct_id)
        ec2.CfnSecurityGroupIngress(
            self,
            "In",
            group_id=firewall_id,
            source_security_group_id=firewall_id,
            ip_protocol="tcp",
            from_port=443,
            to_port=443,
        )
        protocol, routing = "HTTPS", {"load_balancing.algorithm.type": "least_outstanding_requests"}
        balancing = {"idle_timeout.timeout_seconds": str(IDLE_SECONDS)}
        if certificate_arn is None:
            # A host that is draining fails its check, and must keep its connections. They last
            # only for the draining interval, which is 0 by default.
            protocol, unhealthy = "TCP", "target_health_state.unhealthy"
            routing = {
                f"{unhealthy}.connection_termination.enabled": "false",
                f"{unhealthy}.draining_interval_seconds": str(LONGEST_DRAIN_SECONDS),
            }
            # The proxy's keep-alive packets outlast this kind's idle timeout.
            balancing = {"load_balancing.cross_zone.enabled": "true"}
        routing["deregistration_delay.timeout_seconds"] = str(DRAIN_SECONDS)
        self.targets = elb.CfnTargetGroup(
            self,
            "Targets",
            vpc_id=vpc_id,
            port=443,
            protocol=protocol,
            health_check_protocol="HTTPS",
            health_check_path="/health",
            health_check_interval_seconds=10,
            healthy_threshold_count=2,
            target_group_attributes=[
                {"key": key, "value": value} for key, value in routing.items()
            ],
        )
        self.resource = elb.CfnLoadBalancer(
            self,
            "Resource",
            subnets=subnet_ids,
            security_groups=[firewall_id],
            type=None if certificate_arn else "network",
            scheme="internal" if internal else None,
            load_balancer_attributes=[{"key": k, "value": v} for k, v in balancing.items()],
        )
        accept(self.resource, "ELB2", "A bucket of access logs would outlive the deployment.")
        self.listener = elb.CfnListener(
            self,
            "Door",  # deployed stacks have this id, and another would replace the listener
            load_balancer_arn=self.resource.ref,
            port=443,
            protocol=protocol,
            ssl_policy="ELBSecurityPolicy-TLS13-1-2-2021-06" if certificate_arn else None,
            certificates=[{"certificateArn": certificate_arn}] if certificate_arn else None,
            default_actions=[{"type": "forward", "targetGroupArn": self.targets.ref}],
        )
