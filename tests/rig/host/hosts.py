"""Boot a sandbox for each instance that appears in the emulator."""

import base64
import functools
import ipaddress
import threading

from tests.rig.aws.cloudformation import Refusal
from tests.rig.host.relay import Relay
from tests.rig.host.sandbox import Sandbox

CALLER = "203.0.113.7"
"""Where the security group sees our connections come from."""


class Hosts:
    machine = Sandbox

    def __init__(self, cloud, hub, parts, source):
        self.cloud, self.hub, self.parts, self.source = cloud, hub, parts, source
        cloud.hosts = self
        self.faults, self.sandboxes, self.relays, self.past_logs = {}, {}, {}, []
        self.next_faults = []
        """The faults of the next hosts, one for each. Those after them have `faults`."""
        self.noticed = set()
        self.lock, self.stop, self.error = threading.Lock(), threading.Event(), None
        # bubblewrap dies with the thread that started it, so this one lives throughout.
        self.thread = threading.Thread(target=self.watch, daemon=True)
        self.thread.start()

    def watch(self):
        try:
            while not self.stop.wait(0.3):
                with self.lock:
                    self.step()
        except Exception as error:
            self.error = error

    def step(self):
        with self.cloud.lock:
            wanted = {
                name: self.cloud.launched_with[name]
                for name, instance in self.cloud.instances.items()
                if instance.state == "running"
            }
        for instance in set(self.sandboxes) - set(wanted):
            self.remove(instance)
        for instance, data in wanted.items():
            if instance not in self.sandboxes:
                self.launch(instance, data)
            elif self.sandboxes[instance].powered_off:
                self.terminate(instance)

    def aws(self, instance):
        return self.cloud.caller(self.cloud.instances[instance].region_name)

    def terminate(self, instance):
        """The group then launches another."""
        self.aws(instance).ec2.terminate_instances(InstanceIds=[instance])

    def launch(self, instance, data):
        profile = data["IamInstanceProfile"]["Arn"].rpartition("/")[2]
        found = self.cloud.aws.iam.get_instance_profile(InstanceProfileName=profile)[
            "InstanceProfile"
        ]
        self.sandboxes[instance] = self.machine(
            self.parts,
            base64.b64decode(data["UserData"]).decode(),
            instance_type=data["InstanceType"],
            ports=[self.cloud.server_port, self.hub.server_port, self.hub.store.server_port],
            access_key=self.cloud.key_for(found["Roles"][0]["RoleName"]),
            lookup=lambda path: self.metadata(instance, path, data),
            source=self.source,
            faults=self.next_faults.pop(0) if self.next_faults else self.faults,
        )
        self.open_ports(instance, self.cloud.addresses.get(instance), data)

    def open_ports(self, instance, address, data):
        if address and instance not in self.relays:
            groups = data["NetworkInterfaces"][0]["Groups"]
            self.relays[instance] = [
                Relay(
                    (address, port),
                    f"{self.sandboxes[instance].io}/{name}.sock",
                    functools.partial(self.admits, instance, groups, port),
                )
                for port, name in ((443, "proxy"), (22, "ssh"))
            ]

    def metadata(self, instance, path, data):
        if path == "instance-id":
            return instance
        if path == "instance-type":
            return self.cloud.instances[instance].instance_type
        if path == "spot/instance-action":
            return instance in self.noticed and '{"action": "terminate"}'
        if path == "instance-life-cycle":
            return self.cloud.instances[instance].lifecycle or "on-demand"
        addresses = self.aws(instance).ec2.describe_addresses()["Addresses"]
        address = next((a["PublicIp"] for a in addresses if a.get("InstanceId") == instance), None)
        self.open_ports(instance, address, data)
        return (address or "198.51.100.1") if path == "public-ipv4" else None

    def admits(self, instance, groups, port):
        found = self.aws(instance).ec2.describe_security_groups(GroupIds=groups)
        return any(
            ipaddress.ip_address(self.cloud.address_lookup.text.strip())
            in ipaddress.ip_network(allowed["CidrIp"])
            for group in found["SecurityGroups"]
            for rule in group["IpPermissions"]
            if rule["FromPort"] <= port <= rule["ToPort"]
            for allowed in rule["IpRanges"]
        )

    def remove(self, instance):
        for relay in self.relays.pop(instance, ()):
            relay.close()
        sandbox = self.sandboxes.pop(instance)
        self.past_logs.append(sandbox.logs())
        sandbox.destroy()

    def SendSSHPublicKey(self, request):
        assert request["InstanceOSUser"] == "ec2-user"
        with (self.sandboxes[request["InstanceId"]].io / "authorized_keys").open("a") as keys:
            keys.write(request["SSHPublicKey"] + "\n")
        return {"Success": True}

    def StartSession(self, request):
        host = self.sandboxes.get(request["Target"])
        if not host or not self.cloud.allows(host.access_key, "ssmmessages:OpenDataChannel"):
            raise Refusal("TargetNotConnected", "It is not connected")
        return {"SessionId": "s-1", "TokenValue": "token", "StreamUrl": f"{host.io}/ssh.sock"}

    def TerminateSession(self, request):
        return request

    def only(self):
        ((instance, sandbox),) = self.sandboxes.items()
        return instance, sandbox

    def close(self):
        self.stop.set()
        self.thread.join()
        for instance in list(self.sandboxes):
            self.remove(instance)
        print(*self.past_logs, sep="\n")
        assert self.error is None
