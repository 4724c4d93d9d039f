"""Read a model or an adapter in S3, and check a plan's weights before anything bills."""

import io
import shutil
from dataclasses import replace
from functools import partial

from infer_cli.aws.account import Account, body_of
from infer_cli.aws.bucket import Bucket
from infer_cli.catalog import gguf_header
from infer_cli.catalog.models import Model, Weights
from infer_cli.errors import BadInput, StepError, flag
from infer_cli.hub import repos
from infer_cli.model_files import adapters, hub_cache, on_hub
from infer_cli.model_files.repository import FileInfo, Ranges, Repository, describe
from infer_cli.naming import WEIGHTS_PREFIX
from infer_cli.planning.plan import Plan
from infer_cli.reporting import size

SIZE_TOLERANCE = 1.05
_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"


def _listed(account: Account, url: str) -> dict[str, repos.HubFile]:
    """List the files of a folder in S3, or the parts of one GGUF file."""
    folder, name = repos.s3_folder_and_file(url)
    found = account.items("s3:ListObjectsV2", "Contents", None, **repos.s3_place(folder))
    files = {file.path: file for file in repos.s3_files(folder, found)}
    return {path: files[path] for path in files if not name or path in repos.split_parts(name)}


def _read(account: Account, file: repos.HubFile, start: int, count: int) -> bytes:
    bucket, _, key = file.url.removeprefix("s3://").partition("/")
    span = f"bytes={start}-{start + count - 1}"
    return body_of(account.call("s3:GetObject", Bucket=bucket, Key=key, Range=span), file.url)


def model_at(account: Account, url: str, quant: str | None) -> Model:
    """Describe the model in S3 from its own headers."""
    files = _listed(account, url)

    def place(weights: Weights, first: str) -> Weights:
        return replace(weights, file=first if weights.form == "gguf" else None, identity=None)

    def opener(name: str) -> io.BufferedReader:
        return io.BufferedReader(Ranges(files[name].size, partial(_read, account, files[name])))

    entries = {name: FileInfo(file.size, "") for name, file in files.items()}
    return describe(Repository(url, entries, opener, place), quant)


def fetch_adapter(account: Account, url: str) -> None:
    files, folder = _listed(account, url), adapters.copy_folder(url)
    names = adapters.wanted(url, {name: file.size for name, file in files.items()})
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for file in map(files.__getitem__, names):
        (folder / file.name).write_bytes(_read(account, file, 0, file.size))


def token(account: Account, secret: str | None) -> str:
    if secret is None:
        return ""
    reply = account.call("secretsmanager:GetSecretValue", "ResourceNotFound", SecretId=secret)
    option = flag("hf_token_secret")
    if not reply:
        raise BadInput(f"{account.region} has no secret by the name given in {option}.")
    try:
        return repos.checked_token(reply.get("SecretString", ""))
    except StepError as error:
        raise BadInput(f"{error}.", f"Change the secret that {option} names.") from None


def _is_cached(account: Account, plan: Plan, commit: str) -> bool:
    """Say whether hosts will find the weights in S3, and so need no hub."""
    listing = f"{WEIGHTS_PREFIX}{plan.weights.repo}/{commit}/{plan.cache_label}/files.json"
    return plan.aws.cache_weights and bool(Bucket(account).listing(listing))


def _on_hub(account: Account, plan: Plan, key: str) -> tuple[list[int], str]:
    source, repo = plan.weights, str(plan.weights.repo)
    wanted = (source.form, source.file or plan.serving.quant, source.with_projector)
    try:
        listed = hub_cache.listing(plan.hub_url, repo, source.revision, key)
        files = repos.select(listed.files, *wanted)
        big = max(files, key=lambda file: file.size)
        if not (listed.from_cache and _is_cached(account, plan, listed.commit)):
            # A gated repository lists its files for anyone, and refuses only their bytes.
            start = repos.read_range(big, 0, 32)
            if source.form == "gguf":
                gguf_header.check_mark(start)
    except StepError as error:
        raise on_hub.explained(error, plan.hub_url, repo, bool(key)) from None
    except ValueError as error:
        raise BadInput(f"{big.path} in {repo} is not a usable GGUF file: {error}.") from None
    return [file.size for file in files], listed.commit


def _sizes(account: Account, plan: Plan) -> tuple[list[int], str | None]:
    source = plan.weights
    if source.is_converted:  # the plan has just read its listing
        return [source.size_bytes], source.revision
    if source.tag:
        name, tag = source.tag.split(":")
        url = f"{plan.registry_url}/v2/library/{name}/manifests/{tag}"
        return [layer["size"] for layer in repos.get_json(url, Accept=_MANIFEST)[0]["layers"]], None
    if source.s3:
        wanted = (source.form, source.file or plan.serving.quant, source.with_projector)
        files = repos.select(list(_listed(account, source.s3).values()), *wanted)
        return [file.size for file in files], None
    return _on_hub(account, plan, token(account, plan.aws.account.hf_token_secret))


def check(account: Account, plan: Plan) -> tuple[str, str | None]:
    """Confirm that the weights are on the hub, in S3 or in Ollama's registry.

    Return what was found, and the hub's commit, which fixes the files for the deployment.
    """
    source = plan.weights
    place = source.tag or source.s3 or source.repo
    try:
        sizes, commit = _sizes(account, plan)
    except StepError as error:
        raise BadInput(f"{place} cannot be used. {error}.") from None
    if sum(sizes) > source.size_bytes * SIZE_TOLERANCE + 20e6:
        raise BadInput(
            f"{place} holds {size(sum(sizes))}, and the plan is for {size(source.size_bytes)}.",
            f"Check {flag('model')} and {flag('quant')}.",
        )
    at = f" at {commit[:7]}" if commit else ""
    return f"Confirmed {place}{at}: {size(sum(sizes))} in {len(sizes)} file(s).", commit
