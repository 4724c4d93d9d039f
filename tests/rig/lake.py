"""A table in the emulator's S3, and runs on it from machines that have never seen it."""

import gzip
import io
import json
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from tests.rig.aws.cloudformation import Refusal

IN, OUT = "s3://data/in/", "s3://data/out/"


class Lake:
    def __init__(self, cloud, monkeypatch):
        self.cloud, self.s3, self._monkeypatch = cloud, cloud.aws.s3, monkeypatch
        self.s3.create_bucket(Bucket="data")

    def __setitem__(self, key, content):
        self.s3.put_object(Bucket="data", Key=key, Body=content)

    def __getitem__(self, key):
        return self.s3.get_object(Bucket="data", Key=key)["Body"].read()

    def keys(self, prefix=""):
        listed = self.s3.list_objects_v2(Bucket="data", Prefix=prefix).get("Contents", ())
        return [found["Key"] for found in listed]

    def remove(self, prefix):
        for key in self.keys(prefix):
            self.s3.delete_object(Bucket="data", Key=key)

    def day(self, day, texts, **columns):
        pq.write_table(pa.table({"text": list(texts), **columns}), file := io.BytesIO())
        self[f"in/day={day}/rows.parquet"] = file.getvalue()

    def download(self, prefix):
        shutil.rmtree(prefix, ignore_errors=True)
        for key in self.keys(prefix):
            Path(key).parent.mkdir(parents=True, exist_ok=True)
            Path(key).write_bytes(self[key])

    def answers(self):
        files = (pq.read_table(io.BytesIO(self[key])) for key in self.keys("out/"))
        return [answer for table in files for answer in table["answer"].to_pylist()]

    @property
    def manifest(self):
        return json.loads(self["out.manifest.json"])

    def beside_the_output(self):
        """Every byte of the journal and the manifest."""
        stored = (self[key] for key in self.keys("out."))
        return b"".join(gzip.decompress(one) if one[:2] == b"\x1f\x8b" else one for one in stored)

    def new_machine(self):
        self._monkeypatch.setenv("INFER_CLI_HOME", tempfile.mkdtemp(dir=Path.cwd()))

    @contextmanager
    def calls(self, dies_when=lambda seen: False):
        """Yield S3's calls. From the one at which the machine dies, none arrives."""
        seen, dead = [], []

        def note(action, path):
            seen.append((action[3:], unquote(path.partition("?")[0]).removeprefix("/data/")))
            if dead or dies_when(seen):
                dead.append(True)
                raise Refusal("RequestTimeout", "The machine has gone")

        self.cloud.before_call = note
        try:
            yield seen
        finally:
            self.cloud.before_call = lambda *_: None


def touched(calls, prefix):
    """The objects under a prefix that were read or written, apart from the checks of rights."""
    keys = (key for action, key in calls if action in ("GetObject", "PutObject"))
    return sorted({k for k in keys if k.startswith(prefix) and not k.endswith("/_infer-cli-check")})
