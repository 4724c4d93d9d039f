"""Create, update, roll back and delete one stack, in the order that its template asks for."""

import base64
import json
import re
import threading
import uuid
from datetime import UTC, datetime
from graphlib import TopologicalSorter

import yaml

from tests.rig.aws.resources import MAKERS
from tests.rig.aws.updates import UPDATERS

ACCOUNT, REGION = "123456789012", "us-east-1"


def parsed(body):
    return json.loads(body) if body.lstrip().startswith("{") else yaml.safe_load(body)


def dependencies(template):
    graph = {}
    for name, resource in template["Resources"].items():
        text = json.dumps(resource.get("Properties", {}))
        mentioned = re.findall(r'(?:"Ref": "|"Fn::GetAtt": \["|\$\{)(\w+)', text)
        graph[name] = {*mentioned, *resource.get("DependsOn", ())} & template["Resources"].keys()
    return graph


class Stack:
    def __init__(self, cloud, name, body, tags, region=REGION):
        self.name, self.body, self.tags = name, body, tags
        self.template = parsed(body)
        self.aws = cloud.caller(region)
        self.formation = cloud.region(region).formation
        self.aws.tags = [*tags, {"Key": "aws:cloudformation:stack-name", "Value": name}]
        self.id = self.aws.arn("cloudformation", f"stack/{name}/{uuid.uuid4()}")
        self.created, self.status = datetime.now(UTC), "REVIEW_IN_PROGRESS"
        self.events, self.outputs, self.made = [], [], {}
        self.exports, self.imports, self.properties, self.kinds = {}, {}, {}, {}
        self.values = {
            "AWS::Region": region,
            "AWS::AccountId": ACCOUNT,
            "AWS::Partition": "aws",
            "AWS::StackId": self.id,
        }
        self.worker = self.proposed = None
        self.validation_errors = []

    def resolve(self, node):
        if isinstance(node, list):
            return [self.resolve(item) for item in node]
        if not isinstance(node, dict):
            return node
        node = {key: self.resolve(value) for key, value in node.items()}
        match node:
            case {"Ref": name}:
                return self.values[name]
            case {"Fn::GetAtt": [name, attribute]}:
                return self.values[f"{name}.{attribute}"]
            case {"Fn::Sub": text}:
                filled = re.sub(r"\$\{(?!!)(.*?)\}", lambda found: self.values[found[1]], text)
                return filled.replace("${!", "${")
            case {"Fn::ImportValue": name}:
                return self.imports[name]
            case {"Fn::Join": [glue, parts]}:
                return glue.join(parts)
            case {"Fn::Split": [glue, text]}:
                return text.split(glue)
            case {"Fn::Select": [index, items]}:
                return items[index]
            case {"Fn::Base64": text}:
                assert len(text.encode()) <= 16384, "User data is limited to 16384 bytes"
                return base64.b64encode(text.encode()).decode()
        return node

    def event(self, status, name=None, reason=None):
        kind = self.kinds[name] if name else "AWS::CloudFormation::Stack"
        self.events.append(
            {
                "EventId": str(uuid.uuid4()),
                "StackId": self.id,
                "StackName": self.name,
                "LogicalResourceId": name or self.name,
                "PhysicalResourceId": self.values.get(name, "") if name else self.id,
                "ResourceType": kind,
                "Timestamp": datetime.now(UTC),
                "ResourceStatus": status,
                "ResourceStatusReason": reason,
            }
        )
        if name is None:
            self.status = status

    def in_background(self, status, work):
        earlier = self.worker
        self.event(status)
        self.worker = threading.Thread(target=lambda: (earlier and earlier.join(), work()))
        self.worker.daemon = True
        self.worker.start()

    def create(self):
        self.in_background("CREATE_IN_PROGRESS", self.create_all)

    def take_imports(self):
        """Return a name that no stack exports, if there is one."""
        self.aws.cloud.before_imports(self)
        names = set(re.findall(r'"Fn::ImportValue": "(.*?)"', json.dumps(self.template)))
        with self.aws.cloud.lock:
            exports = self.formation.exports()
            missing = min(names - exports.keys(), default=None)
            self.imports = {} if missing else {name: exports[name] for name in names}
        return missing

    def make(self, name, kind, props):
        physical = f"{self.name}-{name}-{uuid.uuid4().hex[:8]}"
        self.values[name], attributes, self.made[name] = MAKERS[kind](self.aws, physical, props)
        if kind.endswith(("::VPC", "::EIP", "::SecurityGroup")):
            tagged = attributes.get("AllocationId", self.values[name])
            self.aws.ec2.create_tags(Resources=[tagged], Tags=self.aws.tags)
        return attributes

    def apply(self):
        """Make or change each resource as the template says. Gives whether all went well."""
        for name in TopologicalSorter(dependencies(self.template)).static_order():
            resource, verb = (
                self.template["Resources"][name],
                "UPDATE" if name in self.made else "CREATE",
            )
            kind = self.kinds[name] = resource["Type"]
            try:
                props = self.resolve(resource.get("Properties", {}))
                if name in self.made and props == self.properties[name]:
                    continue
                self.event(f"{verb}_IN_PROGRESS", name)
                if name in self.made:
                    old = self.properties[name]
                    attributes = UPDATERS[kind](self.aws, self.values[name], old, props) or {}
                else:
                    attributes = self.make(name, kind, props)
            except Exception as error:
                self.event(f"{verb}_FAILED", name, str(error) or repr(error))
                return False
            self.properties[name] = props
            self.values |= {f"{name}.{key}": value for key, value in attributes.items()}
            self.event(f"{verb}_COMPLETE", name)
        return True

    def update(self, body):
        def work():
            before, ending = (self.body, self.template), "UPDATE_COMPLETE"
            self.body, self.template = body, parsed(body)
            self.take_imports()
            if not self.apply():
                self.event("UPDATE_ROLLBACK_IN_PROGRESS")
                self.body, self.template = before
                ending = "UPDATE_ROLLBACK_COMPLETE" if self.apply() else "UPDATE_ROLLBACK_FAILED"
            for name in reversed([n for n in self.made if n not in self.template["Resources"]]):
                self.made.pop(name)()
                self.event("DELETE_COMPLETE", name)
            self.finish(ending)

        self.in_background("UPDATE_IN_PROGRESS", work)

    def validate(self):
        """Before any resource is made. Only DescribeEvents says what is wrong."""
        self.validation_errors = [
            {
                "EventType": "VALIDATION_ERROR",
                "LogicalResourceId": name,
                "ResourceType": resource["Type"],
                "ValidationStatus": "FAILED",
                "ValidationFailureMode": "FAIL",
                "ValidationStatusReason": reason,
                "ValidationPath": f"/Resources/{name}/Properties",
            }
            for name, resource in self.template["Resources"].items()
            if (reason := self.aws.cloud.invalid.get(resource["Type"]))
        ]
        return len(self.validation_errors)

    def create_all(self):
        if errors := self.validate():
            reason = (
                f"Validation failed with {errors} error(s). Call DescribeEvents to retrieve the "
                "full list of issues with resource and property details, resolve each error, "
                "then retry the operation."
            )
            self.event("CREATE_FAILED", reason=reason)
            self.event("ROLLBACK_IN_PROGRESS")
            self.event("ROLLBACK_COMPLETE")
        elif missing := self.take_imports():
            self.event("ROLLBACK_IN_PROGRESS", reason=f"No export named {missing} found")
            self.event("ROLLBACK_COMPLETE")
        elif self.apply():
            self.finish("CREATE_COMPLETE")
        elif not self.aws.cancelled:
            self.event("ROLLBACK_IN_PROGRESS")
            ending = self.delete_all("ROLLBACK", kept=("Retain",))
            if not self.aws.cancelled:
                self.event(ending)

    def finish(self, status):
        self.outputs = [
            {"OutputKey": key, "OutputValue": self.resolve(output["Value"])}
            for key, output in self.template.get("Outputs", {}).items()
        ]
        if not self.aws.cancelled:
            self.exports = {
                output["Export"]["Name"]: self.resolve(output["Value"])
                for output in self.template.get("Outputs", {}).values()
                if "Export" in output
            }
            self.event(status)

    def delete(self, role=None, force=False):
        for name in self.exports:
            # The call succeeds, and the stack goes back to the state that it was in.
            if users := self.formation.importers(name):
                reason = f"Export {name} cannot be deleted as it is in use by {users[0]}"
                self.event(self.status, reason=reason)
                return
        if self.status not in ("DELETE_IN_PROGRESS", "DELETE_COMPLETE"):
            self.aws.cancelled, self.exports = True, {}

            def work():
                self.aws.role = role or self.aws.role  # once tied to a stack, a role stays
                self.event(self.delete_all("DELETE", ("Retain", "RetainExceptOnCreate"), force))

            self.in_background("DELETE_IN_PROGRESS", work)

    def delete_all(self, action, kept, force=False):
        """What a failed resource depends on stays, and the rest goes."""
        graph, held = dependencies(self.template), set()
        for name in reversed(list(self.made)):
            ending = "DELETE_SKIPPED"
            try:
                if name in held:
                    held |= graph[name]
                    continue
                if self.template["Resources"][name].get("DeletionPolicy") not in kept:
                    self.made[name]()
                    ending = "DELETE_COMPLETE"
            except Exception as error:
                if not force and not re.search("NotFound|NoSuch|not found|index out", str(error)):
                    self.event("DELETE_FAILED", name, str(error))
                    held |= graph[name]
                    continue
            del self.made[name]
            self.event(ending, name)
        return f"{action}_{'FAILED' if self.made else 'COMPLETE'}"

    def resources(self):
        latest = {
            e["LogicalResourceId"]: e for e in self.events if e["LogicalResourceId"] != self.name
        }
        keys = ("LogicalResourceId", "PhysicalResourceId", "ResourceType", "ResourceStatus")
        return [{key: event[key] or None for key in keys} for event in latest.values()]
