"""The code and settings that run in AWS, as folders of files, and the script that installs them.

They reach AWS through S3. That also keeps users' text out of the template, where CloudFormation
would read `{{resolve:...}}` in it as a reference.
"""

import hashlib
import io
import json
import stat
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from infer_cli.model_files.fetch import model_file
from infer_cli.naming import BOOT_TAG
from infer_cli.planning.plan import Plan
from infer_cli.reporting import Reporter
from infer_cli.userdata.files import (
    ADAPTER,
    HostFile,
    host_files,
    models_folder,
    programs,
    render_template,
)

MANIFEST = "manifest.json"
GUARD_HANDLER = "infer_cli.runtime.guard.handler"
_READABLE = 0o644
_AGENT_FOLDER = "/opt/infer"
_AGENT_SOURCES = ("errors.py", "http/probe.py", "hub", "naming.py", "runtime")
_AGENT_ENTRY = "from infer_cli.runtime.agent.stage import main\n\nmain()\n"
# In place of an __init__.py that may import modules which are not shipped.
_PARTIAL_PACKAGE = '"""The part of this package that runs in AWS."""\n'


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Asset:
    """Some files, and a manifest with the path, mode and hash of each.

    The asset's hash is the manifest's. It does not depend on a compressor or on file times, so
    the same plan always gives the same hash and replaces no host.
    """

    def __init__(
        self, texts: Iterable[HostFile], binaries: Mapping[str, Path] | None = None
    ) -> None:
        held = {file.path: (file.mode, file.text.encode()) for file in texts}
        held |= {path: (_READABLE, file.read_bytes()) for path, file in (binaries or {}).items()}
        held = dict(sorted(held.items()))
        listed = {
            p: {"mode": f"{mode:o}", "sha256": _sha256(data)} for p, (mode, data) in held.items()
        }
        manifest = (json.dumps(listed, indent=2) + "\n").encode()
        self.sha256 = _sha256(manifest)
        self.contents = {MANIFEST: manifest} | {
            p.lstrip("/"): data for p, (_, data) in held.items()
        }

    def write(self, folder: Path) -> list[Path]:
        for name, data in self.contents.items():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            # The cdk command zips the mode too, and Lambda runs the code as another user.
            path.chmod(_READABLE)
        return [folder / name for name in self.contents]

    def zipped(self) -> bytes:
        held = io.BytesIO()
        with zipfile.ZipFile(held, "w") as archive:
            for name, data in self.contents.items():
                entry = zipfile.ZipInfo(name)
                entry.external_attr = (stat.S_IFREG | _READABLE) << 16
                archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
        return held.getvalue()


def _sources(path: str, subpackages: bool = True) -> Iterator[tuple[str, str]]:
    """Yield the path and text of one module of infer_cli, or of each module in a package."""
    found = files("infer_cli") / path
    if not found.is_dir():
        yield f"infer_cli/{path}", found.read_text(encoding="utf-8")
        return
    for child in found.iterdir():
        is_package = subpackages and (child / "__init__.py").is_file()
        if is_package or (child.name.endswith(".py") and child.name[:-3].isidentifier()):
            yield from _sources(f"{path}/{child.name}")


def guard_asset() -> Asset:
    """Gather the Lambda function's code: `naming`, and the modules directly in `runtime`."""
    sources = {"infer_cli/__init__.py": _PARTIAL_PACKAGE}
    sources.update(_sources("naming.py"))
    sources.update(_sources("runtime", subpackages=False))
    return Asset(HostFile(path, _READABLE, text) for path, text in sources.items())


def host_asset(plan: Plan) -> Asset:
    """Gather the agent and the plan's own files, each at the path that it has on a host."""
    sources = {
        "__main__.py": _AGENT_ENTRY,
        "infer_cli/__init__.py": _PARTIAL_PACKAGE,
        "infer_cli/http/__init__.py": _PARTIAL_PACKAGE,
    }
    for path in _AGENT_SOURCES:
        sources.update(_sources(path))
    agent = [HostFile(f"{_AGENT_FOLDER}/{path}", _READABLE, text) for path, text in sources.items()]
    adapter = plan.weights.adapter.files if plan.weights.adapter else {}
    binaries = {f"{ADAPTER}/{name}": file for name, file in adapter.items()}
    if plan.weights.is_converted:  # the host then finds its download done
        folder = models_folder(plan)
        binaries[f"{folder}/model.gguf"] = model_file(plan, Reporter())
        agent.append(
            HostFile(f"{folder}/model.env", _READABLE, f"MODEL_FILE={folder}/model.gguf\n")
        )
    return Asset([*agent, *host_files(plan)], binaries)


class AssetLocation(NamedTuple):
    """Where an asset is in S3. The defaults are placeholders, for a person to read."""

    bucket: str = "STAGING_BUCKET"
    key: str = "ASSET.zip"
    owner: str | None = "ACCOUNT"
    """The account that must own the bucket. None for a bucket that a user's own app chose."""


@dataclass(frozen=True)
class References:
    """What only CloudFormation knows. The defaults are placeholders, for a person to read."""

    region: str = "REGION"
    signal_url: str = "WAIT_CONDITION"
    log_group: str = "LOG_GROUP"
    address: str = "ELASTIC_IP"
    allocation_id: str | None = "ELASTIC_IP_ALLOCATION"
    key_secret: str = "SECRET_WITH_THE_KEY"
    certificate_secret: str = "SECRET_WITH_THE_CERTIFICATE"
    webui_secret: str | None = None
    bucket: str | None = None
    queue: str | None = None
    token_secret: str | None = None
    s3: str | None = None
    """These two take the place of the plan's own."""


def user_data(plan: Plan, asset: Asset, location: AssetLocation, refs: References) -> str:
    """Render the script that fetches, checks and installs the asset at a host's first boot."""
    return render_template(
        "user-data.sh",
        refs=refs,
        stack_json=json.dumps({k: v for k, v in asdict(refs).items() if v}, indent=2),
        location=location,
        manifest=MANIFEST,
        sha256=asset.sha256,
        programs=[f"{program}:{package}" for program, package in programs(plan).items()],
        fleet=bool(plan.aws.fleet),
        metadata_url=plan.aws.metadata_url,
        boot_tag=BOOT_TAG,
    )


def sample_user_data(plan: Plan, asset: Asset) -> str:
    """Render the script with placeholders for what only CloudFormation knows."""
    return user_data(plan, asset, AssetLocation(), References())
