"""Objects in S3, named by s3:// addresses."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from infer_cli.aws.account import Account, AwsError, body_of, configured_region
from infer_cli.errors import BadInput, InferError

PART_BYTES = 8 << 20
_HASH = "infer-cli-sha256"


def _named(url: str) -> dict[str, Any]:
    bucket, _, key = url[len("s3://") :].partition("/")
    if not (3 <= len(bucket) <= 255 and all(c.isalnum() or c in "._-" for c in bucket)):
        raise BadInput(f"{url} names no bucket.", "Write it as s3://BUCKET/KEY.")
    return {"Bucket": bucket, "Key": key}


class Objects:
    def __init__(self, region: str | None, profile: str | None, whole_bytes: int = 0) -> None:
        """A file under `whole_bytes` is sent in one request."""
        self._whole_bytes = whole_bytes
        # S3 redirects to the bucket's own region, so none need be set.
        self._account = Account(configured_region(region, profile) or "us-east-1", profile)

    def _head(self, url: str, absent: tuple[str, ...]) -> tuple[str, str | None] | None:
        found = self._account.call("s3:HeadObject", absent, **_named(url))
        return (found["ETag"], found["Metadata"].get(_HASH)) if found else None

    def look(self, url: str) -> tuple[str, str | None] | None:
        """Return an object's ETag and the hash that we stored with it, if it exists."""
        try:
            return self._head(url, absent=("404",)) if _named(url)["Key"] else None
        except AwsError as error:
            if not error.means("403"):
                raise
            raise InferError(
                f"AWS refuses to show {url}.",
                "Check the login, and that it has s3:GetObject and s3:ListBucket there.",
            ) from None

    def under(self, url: str) -> list[str]:
        bucket, prefix = _named(url).values()
        keys = self._account.items(
            "s3:ListObjectsV2", "Contents[].Key", "NoSuchBucket", Bucket=bucket, Prefix=prefix
        )
        return [key.removeprefix(prefix) for key in keys if not key.endswith("/")]

    def fetch(self, url: str, path: Path) -> None:
        bucket, key = _named(url).values()
        self._account.download(bucket, key, path)

    def start(self, url: str, size: int) -> bytes:
        """Read an object's first bytes. S3 refuses any range of an empty one."""
        span = f"bytes=0-{size - 1}"
        found = self._account.call("s3:GetObject", "InvalidRange", **_named(url), Range=span)
        return body_of(found, url) if found else b""

    def delete(self, url: str) -> None:
        self._account.call("s3:DeleteObject", **_named(url))

    def _begin(self, url: str, **more: Any) -> dict[str, Any]:
        begun = self._account.call("s3:CreateMultipartUpload", **_named(url), **more)
        return {**_named(url), "UploadId": begun["UploadId"]}

    def _abandon(self, upload: dict[str, Any]) -> None:
        with suppress(InferError):
            self._account.call("s3:AbortMultipartUpload", **upload)

    def check_writable(self, url: str) -> None:
        """Check the right to write by beginning an upload, which makes no object."""
        try:
            self._abandon(self._begin(url))
        except AwsError as error:
            raise BadInput(
                f"{url} cannot be written. {error.message}",
                "Check the bucket's name and that the login has s3:PutObject there.",
            ) from None

    def put(self, url: str, path: Path, sha256: str, replacing: str | None) -> None:
        condition: dict[str, Any] = {"IfMatch": replacing} if replacing else {"IfNoneMatch": "*"}
        about: dict[str, Any] = {"Metadata": {_HASH: sha256}, "ChecksumAlgorithm": "CRC32"}
        if path.stat().st_size < self._whole_bytes:
            with path.open("rb") as whole:
                self._account.call("s3:PutObject", **_named(url), **about, **condition, Body=whole)
            return
        upload = self._begin(url, **about)
        try:
            parts = []
            with path.open("rb") as source:
                for number, block in enumerate(iter(lambda: source.read(PART_BYTES), b""), 1):
                    part: dict[str, Any] = {"PartNumber": number}
                    sent = self._account.call(
                        "s3:UploadPart", **upload, **part, Body=block, ChecksumAlgorithm="CRC32"
                    )
                    parts.append(
                        part | {k: sent[k] for k in ("ETag", "ChecksumCRC32") if k in sent}
                    )
            done: dict[str, Any] = upload | condition | {"MultipartUpload": {"Parts": parts}}
            self._account.call("s3:CompleteMultipartUpload", **done)
        except BaseException:
            self._abandon(upload)
            raise
