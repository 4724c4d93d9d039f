"""What moto's groups lack: Spot, several instance types, and addresses that stay on loopback."""

from datetime import timedelta

from moto.autoscaling.models import autoscaling_backends
from moto.ec2.models import ec2_backends
from moto.ec2.utils import random_ip

from tests.rig.cloudformation import xml
from tests.rig.stack import ACCOUNT, REGION

NO_SPOT = "Could not launch Spot Instances. UnfulfillableCapacity - Unable to fulfill capacity."
_BASE = "MixedInstancesPolicy.InstancesDistribution.OnDemandBaseCapacity"


class Fleets:
    def __init__(self):
        self.policies, self.addresses = {}, {}
        self.no_spot, self.refused = False, set()
        """moto launches whatever a group wants, so a refused host is one that has long ended."""

    def add(self, group, policy):
        self.policies[group] = policy

    def instance(self, name):
        return ec2_backends[ACCOUNT][REGION].get_instance(name)

    def refusal(self):
        return NO_SPOT if self.refused else None

    def update(self, form):
        """Says whether the call changed nothing else."""
        if _BASE in form:
            shares = self.policies[form["AutoScalingGroupName"]]["InstancesDistribution"]
            shares["OnDemandBaseCapacity"] = int(form[_BASE])
        return _BASE in form and "DesiredCapacity" not in form

    def described(self, reply):
        for group, policy in self.policies.items():
            name = f"<AutoScalingGroupName>{group}</AutoScalingGroupName>"
            shares = {
                "MixedInstancesPolicy": {"InstancesDistribution": policy["InstancesDistribution"]}
            }
            reply = reply.replace(name.encode(), (name + xml(shares)).encode())
        return reply

    def _launch(self, host, kind, spot):
        if spot and self.no_spot:
            if host.id not in self.refused:
                host._state.name, host._state.code = "terminated", 48
                host.launch_time -= timedelta(days=1)
                self.refused.add(host.id)
            return
        if host.id in self.refused:
            host._state.name, host._state.code = "running", 16
            host.launch_time += timedelta(days=1)
            self.refused.remove(host.id)
        self.addresses[host.id] = host.nics[0].public_ip = random_ip()
        host.lifecycle, host.instance_type = "spot" if spot else None, kind

    def settle(self):
        groups = autoscaling_backends[ACCOUNT][REGION].autoscaling_groups
        for name in self.policies.keys() & groups.keys():
            policy, hosts = self.policies[name], [s.instance for s in groups[name].instance_states]
            kinds = [entry["InstanceType"] for entry in policy["LaunchTemplate"]["Overrides"]]
            for at, host in enumerate(hosts):
                if host.id not in self.addresses:
                    bought = sum(h.id in self.addresses and not h.lifecycle for h in hosts)
                    spot = bought >= policy["InstancesDistribution"]["OnDemandBaseCapacity"]
                    self._launch(host, kinds[at % len(kinds) if spot else 0], spot)
