"""Get a plan's weights onto this machine, as a GGUF file."""

import shutil
from pathlib import Path

from infer_cli import paths
from infer_cli.catalog.models import Original
from infer_cli.errors import InferError, StepError
from infer_cli.hub import repos
from infer_cli.hub.download import download
from infer_cli.model_files import integrity, on_hub
from infer_cli.planning.plan import Plan
from infer_cli.planning.weights import cache_folder
from infer_cli.reporting import Reporter, size


def _folder(plan: Plan, quant: str) -> Path:
    return paths.cache() / "models" / cache_folder(plan.model, quant, plan.weights)


def model_file(plan: Plan, reporter: Reporter) -> Path:
    weights = plan.weights
    if weights.path:
        return Path(weights.path)
    folder, repo = _folder(plan, plan.serving.quant), str(weights.repo)
    with integrity.only_one(folder, reporter):
        parts = _complete(folder)
        for part in (damaged := [part for part in parts if not integrity.is_intact(part)]):
            reporter.note(f"{part} has been damaged, so it is fetched again.")
            part.unlink()
        if parts and not damaged:
            return parts[0]
        try:
            if weights.original:
                return _from_original(plan, weights.original, folder, reporter)
            wanted = ("gguf", weights.file or plan.serving.quant)
            files = repos.find(plan.hub_url, repo, weights.revision, on_hub.token(), *wanted)[1]
            parts = _fetch(plan, files, folder, reporter)
            for part, file in zip(parts, files, strict=True):
                integrity.remember(part, file.digest if file.hasher().name == "sha256" else None)
            return parts[0]
        except StepError as error:
            raise InferError(
                f"{plan.model} could not be downloaded. {error}.",
                "The same command resumes. HF_ENDPOINT names another hub, and INFER_CLI_CACHE "
                "another disk.",
            ) from None


def projector_file(plan: Plan, reporter: Reporter) -> Path:
    weights, repo = plan.weights, str(plan.weights.repo)
    if weights.path and weights.projector:
        return Path(str(weights.projector.path))
    folder = _folder(plan, "projector")
    with integrity.only_one(folder, reporter):
        if parts := _complete(folder):
            return parts[0]
        wanted = ("gguf", weights.file or plan.serving.quant, True)
        try:
            files = repos.find(plan.hub_url, repo, weights.revision, on_hub.token(), *wanted)[1]
            return _fetch(plan, files[-1:], folder, reporter)[0]
        except StepError as error:
            raise InferError(f"The projector of {plan.model} could not be had. {error}.") from None


def _complete(folder: Path) -> list[Path]:
    """A file has its own name only once it is verified, so the cache works with no network."""
    for found in folder.glob("*.gguf"):
        parts = [folder / name for name in repos.split_parts(found.name)]
        if all(part.exists() for part in parts):
            return parts
    return []


def _fetch(plan: Plan, files: list[repos.HubFile], folder: Path, reporter: Reporter) -> list[Path]:
    with reporter.progress(f"Downloading {plan.model}") as advance:
        found = download(
            files,
            folder,
            lambda done, total: advance(done, total, f"{size(done)} of {size(total)}"),
        )
    reporter.note("Every file has the hash that the hub lists.")
    return found


def _from_original(plan: Plan, original: Original, folder: Path, reporter: Reporter) -> Path:
    from infer_cli.model_files import convert

    pooling = plan.weights.pooling
    token = on_hub.token() if plan.weights.gated else ""
    listed = repos.list_files(plan.hub_url, original.repo, original.revision, token)
    is_wordpiece = any(file.path == "vocab.txt" for file in listed)
    of_bert = convert.BERT_FILES if is_wordpiece else convert.UNIGRAM_FILES
    needed = of_bert if pooling else convert.FILES
    files = [file for file in listed if file.path in needed]
    if lacking := set(needed) - {file.path for file in files}:
        raise StepError(f"{original.repo} lacks {', '.join(sorted(lacking))}")
    _fetch(plan, files, folder / "original", reporter)
    reporter.note(f"Converting it to {plan.serving.quant}.")
    target = folder / f"{folder.name}.gguf"
    try:
        if pooling:
            convert.convert_bert(folder / "original", pooling, target)
        else:
            convert.convert(folder / "original", plan.serving.quant, target)
    except (ValueError, KeyError) as error:
        raise InferError(f"{plan.model} could not be converted to GGUF: {error}.") from None
    integrity.remember(target)
    shutil.rmtree(folder / "original")
    return target
