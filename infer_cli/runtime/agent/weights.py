"""Put the model's files on the host, from the hub or from S3."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from infer_cli.hub import repos
from infer_cli.hub.download import download
from infer_cli.runtime.agent.host import Host, output
from infer_cli.runtime.agent.stage import show_progress


def _wanted(host: Host) -> tuple[str, str, bool]:
    return host.config["form"], host.config["quant"], host.config["projector"]


def _from_s3(host: Host, folder: Path) -> list[repos.HubFile]:
    config = host.config
    listed = host.aws("s3api list-objects-v2", repos.s3_place(config["s3"])).get("Contents", [])
    files = repos.select(repos.s3_files(config["s3"], listed), *_wanted(host))
    for file in files:
        print(file.name, flush=True)
        if not (folder / file.name).exists():  # the CLI renames it once it is whole
            host.copy(file.url, folder / file.name)
    return files


def pin(host: Host) -> tuple[str, str, str, str]:
    """Fix the commit for later hosts too. Return the hub, repository, commit and token."""
    config, facts = host.config, host.facts()
    token = repos.checked_token(host.secret("token_secret")) if config["token_secret"] else ""
    commit = repos.resolve(config["hub_url"], config["repo"], facts["revision"], token)
    if commit != facts["revision"]:
        host.save_facts({**facts, "revision": commit})
    return config["hub_url"], config["repo"], commit, token


def from_hub(host: Host, folder: Path) -> list[repos.HubFile]:
    files = repos.find(*pin(host), *_wanted(host))[1]
    download(files, folder, show_progress())
    return files


def fetch(host: Host, source: Callable[[Host, Path], list[repos.HubFile]] = from_hub) -> None:
    folder = Path(host.config["models"])
    # Beside the weights, because a local disk can come back blank.
    marker = folder / "model.env"
    if not marker.exists():
        folder.mkdir(parents=True, exist_ok=True)
        files = (_from_s3 if host.config["s3"] else source)(host, folder)
        output("sync")
        tower = f"PROJECTOR_FILE={folder / files[-1].name}\n" if host.config["projector"] else ""
        marker.write_text(f"MODEL_FILE={folder / files[0].name}\n{tower}")
