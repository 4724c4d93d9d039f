"""CloudFormation's API. moto's own has no rollback, wait conditions or resource events."""

import json
import re
from datetime import datetime
from xml.sax.saxutils import escape

from tests.rig.aws.stack import Stack, parsed

BODY_LIMIT, URL_LIMIT = 51200, 10**6
STAGING = "infer-cli-staging"


class Refusal(Exception):
    """Its arguments are AWS's error code and message."""


def xml(value):
    if isinstance(value, dict):
        return "".join(f"<{k}>{xml(v)}</{k}>" for k, v in value.items() if v is not None)
    if isinstance(value, list):
        return "".join(f"<member>{xml(item)}</member>" for item in value)
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return escape(str(value))


class CloudFormation:
    """Each public method is the action with that name."""

    def __init__(self, cloud, region):
        self.cloud, self.region, self.stacks, self.staging = cloud, region, [], []
        """Staging stacks are listed apart, since few tests are about them."""

    def live(self):
        return [stack for stack in self.stacks if stack.status != "DELETE_COMPLETE"]

    def all_live(self):
        return [*self.live(), *(s for s in self.staging if s.status != "DELETE_COMPLETE")]

    def exports(self):
        return {name: value for s in self.all_live() for name, value in s.exports.items()}

    def importers(self, export):
        return [stack.name for stack in self.all_live() if export in stack.imports]

    def _find(self, request):
        name = request.get("StackName") or request["ChangeSetName"].removesuffix("/changes")
        for stack in (*self.stacks, *self.staging):
            if name == stack.id or (name == stack.name and stack.status != "DELETE_COMPLETE"):
                return stack
        raise Refusal("ValidationError", f"Stack with id {name} does not exist")

    def _template(self, request):
        """One in S3 is read with the caller's rights."""
        if ("TemplateBody" in request) == ("TemplateURL" in request):
            raise Refusal("ValidationError", "Specify exactly one of TemplateBody or TemplateUrl")
        if "TemplateBody" in request:
            if len(request["TemplateBody"].encode()) > BODY_LIMIT:
                raise Refusal("ValidationError", "templateBody must have length at most 51200")
            return request["TemplateBody"]
        # The cdk command builds the address from AWS_ENDPOINT_URL.
        hosts = rf"https://s3\.[\w-]+\.amazonaws\.com|{re.escape(self.cloud.url)}"
        if not (place := re.fullmatch(rf"(?:{hosts})/([^/]+)/(.+)", request["TemplateURL"])):
            raise Refusal("ValidationError", "TemplateURL must be a supported URL.")
        body = self.cloud.read_as_user(*place.groups())
        if len(body) > URL_LIMIT:
            raise Refusal("ValidationError", "Template may not exceed 1000000 bytes in size.")
        return body.decode()

    def _new(self, request):
        name, body = request["StackName"], self._template(request)
        if any(stack.name == name for stack in self.all_live()):
            raise Refusal("AlreadyExistsException", f"Stack [{name}] already exists")
        allowed = {"CAPABILITY_IAM", "CAPABILITY_NAMED_IAM"} & set(request.values())
        if "AWS::IAM::" in body and not allowed:
            raise Refusal("InsufficientCapabilitiesException", "Requires CAPABILITY_IAM")
        if "RoleARN" in request:
            raise Refusal("ValidationError", "This account is not bootstrapped")
        tags = [
            {"Key": value, "Value": request[key.replace(".Key", ".Value")]}
            for key, value in request.items()
            if key.startswith("Tags.") and key.endswith(".Key")
        ]
        stack = Stack(self.cloud, name, body, tags, self.region)
        (self.staging if name.startswith(STAGING) else self.stacks).append(stack)
        self.cloud.for_the_user(stack.aws)
        return stack

    def CreateStack(self, request):
        stack = self._new(request)
        stack.create()
        return {"StackId": stack.id}

    def DeleteChangeSet(self, request):
        self._find(request).proposed = None

    def CreateChangeSet(self, request):
        stack = self._new(request) if request["ChangeSetType"] == "CREATE" else self._find(request)
        stack.proposed = self._template(request)
        return {"Id": f"{stack.id}/changes", "StackId": stack.id}

    def DescribeChangeSet(self, request):
        stack = self._find(request)
        if stack.proposed is None:
            raise Refusal("ChangeSetNotFound", "The change set does not exist")
        changes = [
            {"Action": "Add", "LogicalResourceId": name, "ResourceType": resource["Type"]}
            for name, resource in stack.template["Resources"].items()
        ]
        outcome = {
            "Status": "CREATE_COMPLETE",
            "ExecutionStatus": "AVAILABLE",
            "Changes": [{"Type": "Resource", "ResourceChange": change} for change in changes],
        }
        if stack.status != "REVIEW_IN_PROGRESS" and parsed(stack.proposed) == stack.template:
            reason = "The submitted information didn't contain changes."
            outcome = {"Status": "FAILED", "StatusReason": reason, "Changes": []}
        return {
            "ChangeSetId": f"{stack.id}/changes",
            "ChangeSetName": request["ChangeSetName"],
            "StackId": stack.id,
            "StackName": stack.name,
            "CreationTime": stack.created,
            **outcome,
        }

    def ExecuteChangeSet(self, request):
        stack = self._find(request)
        stack.create() if stack.status == "REVIEW_IN_PROGRESS" else stack.update(stack.proposed)

    def DeleteStack(self, request):
        stack, force = self._find(request), request.get("DeletionMode") == "FORCE_DELETE_STACK"
        if force and stack.status != "DELETE_FAILED":
            raise Refusal("ValidationError", "DeletionMode needs the DELETE_FAILED state")
        if re.fullmatch("UPDATE_.*IN_PROGRESS", stack.status):
            raise Refusal(
                "ValidationError", f"Stack cannot be deleted while in status {stack.status}"
            )
        stack.delete(request.get("RoleARN"), force)

    def ListStackResources(self, request):
        return {"StackResourceSummaries": self._find(request).resources()}

    def DescribeStacks(self, request):
        return {
            "Stacks": [
                {
                    "StackId": stack.id,
                    "StackName": stack.name,
                    "StackStatus": stack.status,
                    "Description": stack.template.get("Description"),
                    "CreationTime": stack.created,
                    "Tags": stack.tags,
                    "Outputs": stack.outputs,
                }
                for stack in ([self._find(request)] if "StackName" in request else self.all_live())
            ]
        }

    def DescribeStackEvents(self, request):
        return {"StackEvents": self._find(request).events[::-1]}

    def DescribeEvents(self, request):
        stack = self._find(request)
        fields = ("LogicalResourceId", "ResourceType", "ResourceStatus", "ResourceStatusReason")
        progress = [
            {"EventType": "PROGRESS_EVENT", **{field: event[field] for field in fields}}
            for event in stack.events
        ]
        return {"OperationEvents": [*stack.validation_errors, *progress][::-1]}

    def DescribeStackResource(self, request):
        """The release's hosts read their agent from a resource's metadata."""
        resource = self._find(request).template["Resources"][request["LogicalResourceId"]]
        return {"StackResourceDetail": {"Metadata": json.dumps(resource.get("Metadata", {}))}}

    def ListImports(self, request):
        name = request["ExportName"]
        if not (importers := self.importers(name)):
            raise Refusal("ValidationError", f"Export '{name}' is not imported by any stack.")
        return {"Imports": importers}

    def GetTemplate(self, request):
        return {"TemplateBody": self._find(request).body}
