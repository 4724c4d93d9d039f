"""The copy of Open WebUI's chats that a deployment's host keeps in S3, as the commands see it."""

import json
from typing import NamedTuple

from infer_cli.aws import ownership
from infer_cli.aws.bucket import MISSING_OR_HIDDEN, Bucket, usd_per_month
from infer_cli.deployment.base import LeftoverResource, Owner
from infer_cli.naming import AwsNames
from infer_cli.reporting import moment
from infer_cli.runtime.parameters import stored_object


class SavedChats(NamedTuple):
    bucket: Bucket
    name: str
    size_bytes: int
    saved_at: float

    @classmethod
    def find(cls, bucket: Bucket, name: str) -> "SavedChats | None":
        """Find a deployment's saved chats. A login that may not list the bucket finds none."""
        listed = bucket.listing(AwsNames(name).chats, MISSING_OR_HIDDEN)
        times = [i["LastModified"] for i in listed if i["Key"].endswith("/database.zip")]
        size = sum(item["Size"] for item in listed)
        return cls(bucket, name, size, times[0].timestamp()) if times else None

    @property
    def owner(self) -> Owner:
        found = self.bucket.get(_owner_key(self.name))
        starter = ownership.Starter.in_tags(stored_object(found[0].decode()) if found else {})
        return ownership.owner(starter, ownership.caller(self.bucket.account))

    def delete(self) -> None:
        self.bucket.clear(AwsNames(self.name).chats)

    def as_kept(self) -> LeftoverResource:
        flags = self.bucket.account.flags
        return LeftoverResource(
            "chats",
            f"s3://{self.bucket.name}/{AwsNames(self.name).chats}",
            usd_per_month(self.size_bytes),
            f"infer-cli down {self.name} --yes {flags}",
            f"Open WebUI's chats were last saved at {moment(self.saved_at)}. To get them back: "
            f"infer-cli up --webui --name {self.name} {flags}",
        )


def _owner_key(name: str) -> str:
    return f"{AwsNames(name).chats}owner.json"


def note_owner(bucket: Bucket, name: str) -> None:
    """Record who owns the saved chats, since they outlive the stack and its tags."""
    note = {"version": 1, **ownership.caller(bucket.account).tags}
    bucket.put(_owner_key(name), json.dumps(note).encode())
