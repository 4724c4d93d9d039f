"""One of our buckets: by default the one for jobs, weights and chats, which is in no stack."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import Any

from infer_cli.aws.account import Absent, Account, AwsError, Json, body_of
from infer_cli.naming import bucket_name

USD_PER_GB_MONTH = 0.023
MISSING_OR_HIDDEN = ("NoSuchBucket", "AccessDenied")
_KEYS_PER_REQUEST = 1000
LOST_RACE = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")
_TIDY = {
    "ID": "infer-cli",
    "Status": "Enabled",
    "Filter": {"Prefix": ""},
    "AbortIncompleteMultipartUpload": {"DaysAfterInitiation": 1},
}


def usd_per_month(size_bytes: int) -> float:
    return round(size_bytes / 2**30 * USD_PER_GB_MONTH, 2)


class Bucket:
    """A bucket that this account must own. Its name can be guessed, so every call checks that."""

    def __init__(
        self,
        account: Account,
        owner: str | None = None,
        naming: Callable[[str, str], str] = bucket_name,
    ) -> None:
        self.account, self._owner, self._naming = account, owner, naming

    @cached_property
    def _place(self) -> dict[str, Any]:
        owner = self._owner or self.account.call("sts:GetCallerIdentity")["Account"]
        return {"Bucket": self._naming(owner, self.account.region), "ExpectedBucketOwner": owner}

    @property
    def name(self) -> str:
        return str(self._place["Bucket"])

    def url(self, key: str) -> str:
        region = self.account.region
        domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
        return f"https://s3.{region}.{domain}/{self.name}/{key}"

    def exists(self) -> bool:
        return bool(self.account.call("s3:HeadBucket", "404", **self._place))

    def ensure(self) -> None:
        """Create the bucket unless it exists. S3 makes it private and encrypted."""
        if self.exists():
            return
        region = self.account.region
        where: Json = {"CreateBucketConfiguration": {"LocationConstraint": region}}
        where = {} if region == "us-east-1" else where
        self.account.call("s3:CreateBucket", "BucketAlreadyOwnedByYou", Bucket=self.name, **where)
        rules = {"Rules": [_TIDY]}
        self.account.call(
            "s3:PutBucketLifecycleConfiguration", **self._place, LifecycleConfiguration=rules
        )

    def listing(self, prefix: str, absent: Absent = "NoSuchBucket") -> list[Json]:
        asked = {**self._place, "Prefix": prefix}
        return self.account.items("s3:ListObjectsV2", "Contents", absent, **asked)

    def folders(self, prefix: str, absent: Absent = "NoSuchBucket") -> list[str]:
        asked = {**self._place, "Prefix": prefix, "Delimiter": "/"}
        found = self.account.items("s3:ListObjectsV2", "CommonPrefixes[].Prefix", absent, **asked)
        return [name.removeprefix(prefix).rstrip("/") for name in found]

    def visible_folders(self, prefix: str) -> list[str]:
        """List the folders under a prefix, or none if the login may not list them."""
        return self.folders(prefix, MISSING_OR_HIDDEN)

    def sizes(self, prefix: str) -> Counter[str]:
        """Sum the bytes in each folder under the prefix."""
        found: Counter[str] = Counter()
        for item in self.listing(prefix):
            found[item["Key"].removeprefix(prefix).rpartition("/")[0]] += item["Size"]
        return found

    def get(self, key: str) -> tuple[bytes, Json] | None:
        """Return an object's bytes and S3's reply, or None if it does not exist."""
        found = self.account.call("s3:GetObject", "NoSuch", **self._place, Key=key)
        return (body_of(found, key), found) if found else None

    def put(self, key: str, data: bytes, **condition: Any) -> str | None:
        """Write an object. Return its ETag, or None if `IfNoneMatch` or `IfMatch` failed."""
        lost = LOST_RACE if condition else None
        asked = {**self._place, **condition, "Key": key, "Body": data}
        return self.account.call("s3:PutObject", lost, **asked).get("ETag")

    def delete(self, keys: list[str]) -> None:
        for first in range(0, len(keys), _KEYS_PER_REQUEST):
            objects = [{"Key": key} for key in keys[first : first + _KEYS_PER_REQUEST]]
            some = {"Objects": objects, "Quiet": True}
            reply = self.account.call(
                "s3:DeleteObjects", "NoSuchBucket", **self._place, Delete=some
            )
            for error in reply.get("Errors", ()):
                text = f"{error['Key']}: {error['Message']}"
                raise AwsError("s3:DeleteObject", error["Code"], text)

    def clear(self, prefix: str) -> None:
        self.delete([item["Key"] for item in self.listing(prefix)])
