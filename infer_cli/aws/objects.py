"""Objects in S3, named by s3:// addresses."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from infer_cli.aws.account import Account, AwsError, body_of, configured_region
from infer_cli.aws.bucket import LOST_RACE
from infer_cli.errors import BadInput, InferError

PART_BYTES = 8 << 20
_PROBE = "_infer-cli-check"
_HASH = "infer-cli-sha256"


def _named(url: str) -> dict[str, Any]:
    bucket, _, key = url[len("s3://") :].partition("/")
    if not (3 <= len(bucket) <= 255 and all(c.isalnum() or c in "._-" for c in bucket)):
        raise BadInput(f"{url} names no bucket.", "Write it as s3://BUCKET/KEY.")
    return {"Bucket": bucket, "Key": key}


def _hidden(url: str) -> InferError:
    return InferError(
        f"AWS refuses to show {url}.",
        "Check the login, and that it has s3:GetObject and s3:ListBucket there.",
    )


def _unless_changed(version: str | None) -> dict[str, Any]:
    return {"IfMatch": version} if version else {"IfNoneMatch": "*"}


class Objects:
    _ABSENT: tuple[str, ...] = ("NoSuchKey", "NoSuchBucket")

    def __init__(
        self, region: str | None, profile: str | None, whole_bytes: int = PART_BYTES
    ) -> None:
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
            raise _hidden(url) from None

    def under(self, url: str) -> dict[str, str]:
        bucket, prefix = _named(url).values()
        listed = self._account.items(
            "s3:ListObjectsV2", "Contents", "NoSuchBucket", Bucket=bucket, Prefix=prefix
        )
        files = (found for found in listed if not found["Key"].endswith("/"))
        return {found["Key"].removeprefix(prefix): found["ETag"] for found in files}

    def get(self, url: str) -> tuple[bytes, str] | None:
        try:
            found = self._account.call("s3:GetObject", self._ABSENT, **_named(url))
        except AwsError as error:
            if not error.denied:
                raise
            raise _hidden(url) from None
        return (body_of(found, url), found["ETag"]) if found else None

    def swap(self, url: str, data: bytes, replacing: str | None) -> bool:
        asked = {**_named(url), **_unless_changed(replacing), "Body": data}
        return bool(self._account.call("s3:PutObject", LOST_RACE, **asked))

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
            self._abandon(self._begin(url + _PROBE * url.endswith("/")))
        except AwsError as error:
            raise BadInput(
                f"{url} cannot be written. {error.message}",
                "Check the bucket's name and that the login has s3:PutObject there.",
            ) from None

    def check_deletable(self, folder: str) -> None:
        """Check the right to delete, on an object that is never there."""
        try:
            self.delete(folder + _PROBE)
        except AwsError as error:
            raise BadInput(
                f"Nothing can be deleted from {folder}. {error.message}",
                "Check that the login has s3:DeleteObject there.",
            ) from None

    def put(self, url: str, path: Path, sha256: str, replacing: str | None) -> None:
        condition = _unless_changed(replacing)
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
