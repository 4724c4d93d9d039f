"""A preset's VPC, and the load balancer that gives a fleet or an internal service one address."""

from collections.abc import Sequence

from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_elasticloadbalancingv2 as elb
from constructs import Construct

from infer_cli.runtime.limits import DRAIN_SECONDS
from infer_cli.runtime.purchasing import LONGEST_DRAIN_SECONDS
from infer_cli.stacks.roles import accept, ec2_arn

IDLE_SECONDS = 3600  # a reply that is not streamed is silent until it ends


class Network(Construct):
    """A small VPC with public subnets and no NAT, which would charge for every GB of weights."""

    def __init__(self, scope: Construct, construct_id: str, *, zone_ids: Sequence[str]) -> None:
        super().__init__(scope, construct_id)
        vpc = ec2.CfnVPC(self, "Vpc", cidr_block="10.77.0.0/16")
        accept(vpc, "VPC7", "Flow logs would bill and outlive a stack that is meant to vanish.")
        gateway = ec2.CfnInternetGateway(self, "Gateway")
        attachment = ec2.CfnVPCGatewayAttachment(
            self, "Attachment", vpc_id=vpc.ref, internet_gateway_id=gateway.ref
        )
        table = ec2.CfnRouteTable(self, "Routes", vpc_id=vpc.ref)
        route = ec2.CfnRoute(
            self,
            "Out",
            route_table_id=table.ref,
            destination_cidr_block="0.0.0.0/0",
            gateway_id=gateway.ref,
        )
        route.node.add_dependency(attachment)
        self.way_out: list[Construct] = [route]
        subnets = []
        for zone in zone_ids:
            # By the zone's own number, so that another list of zones moves no subnet.
            number = int(zone.rpartition("-az")[2])
            subnet = ec2.CfnSubnet(
                self,
                f"Zone{number}",
                vpc_id=vpc.ref,
                availability_zone_id=zone,
                cidr_block=f"10.77.{number}.0/24",
            )
            subnets.append(subnet)
            self.way_out.append(
                ec2.CfnSubnetRouteTableAssociation(
                    self, f"Zone{number}Routes", subnet_id=subnet.ref, route_table_id=table.ref
                )
            )
        self.vpc = ec2.Vpc.from_vpc_attributes(
            self,
            "Handle",
            vpc_id=vpc.ref,
            availability_zones=[subnet.attr_availability_zone for subnet in subnets],
            public_subnet_ids=[subnet.ref for subnet in subnets],
            public_subnet_route_table_ids=[table.ref] * len(subnets),
        )
        self.arns = [
            ec2_arn("vpc", vpc),
            ec2_arn("internet-gateway", gateway),
            ec2_arn("route-table", table),
            *(ec2_arn("subnet", subnet) for subnet in subnets),
        ]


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
