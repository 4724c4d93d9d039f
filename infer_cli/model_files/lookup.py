"""Find what `--model`, `--weights` and `--lora` refer to, so that the planner reads nothing."""

import contextlib
import os
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from infer_cli import paths
from infer_cli.catalog.models import Model, models, spelt
from infer_cli.config.options import OPTIONS, Options, check_patterns
from infer_cli.errors import BadInput, flag
from infer_cli.planning.weights import Machine, PlanInput, hub_url, same_quant
from infer_cli.reporting import suggestion

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_ON_HUB = re.compile(
    r"(?:hf://|(?:https://)?(?:hf|huggingface)\.co/)?(?P<repo>\w[\w.-]{0,95}/\w[\w.-]{0,95})"
    r"(?:(?:@|/(?:blob|resolve|tree)/)(?P<revision>refs/(?:pr|convert)/[\w.-]+|\w[\w.%+-]*))?"
    r"(?:/(?P<path>[\w./+-]+\.gguf))?"
    r"(?::(?P<quant>[\w-]+))?/?(?:\?download=true)?",
    re.ASCII,
)


def _exists(text: str) -> bool:
    return os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111 - these never raise


def hub_place(model: str) -> re.Match[str] | None:
    """Parse ORG/REPO, or the hub's own address for it or for one of its files."""
    found = None if _exists(model) else _ON_HUB.fullmatch(model.strip())
    return None if not found or found["repo"].lower().endswith(".gguf") else found


def _on_hub(options: Options, place: re.Match[str], token: str) -> Model:
    from infer_cli.model_files import on_hub

    repo, asked, path, quant = place.group("repo", "revision", "path", "quant")
    named = spelt(repo)
    if named and options.local and named[0].any_weights.original and asked in (None, "main"):
        return named[0]
    revision = options.revision or unquote(asked or "main")
    try:
        return on_hub.model_at(hub_url(), repo, path or "", revision, options.quant or quant, token)
    except BadInput as error:
        if named is None:
            raise
        cure = f"The catalog has this model as {flag('model', named[0].name)}."
        raise BadInput(error.message, f"{cure} {error.fix}".strip()) from None


def _named_model(options: Options, token: str) -> Model:
    model = options.model
    if entry := models().get(model.strip().lower()):
        return entry
    if model.startswith("s3://"):
        raise BadInput(
            f"{flag('model')} cannot be in S3.",
            f"Name the model, and add {flag('weights', 's3://…')}",
        )
    if place := hub_place(model):
        return _on_hub(options, place, token)
    if model.lower().endswith(".gguf") or _exists(model):
        from infer_cli.model_files import on_disk

        return on_disk.model_at(Path(model).expanduser().absolute(), options.quant)
    if named := spelt(model):
        return named[0]
    hint = suggestion(model.lower(), models())
    raise BadInput(
        f"{model!r} is neither a catalog model, ORG/REPO on the hub, nor a file or folder.{hint}",
        "`infer-cli models` lists the catalog.",
    )


def _fine_tuned(model: Model, stored: Model) -> Model:
    """Give a model the stored files in place of its own. Its default quantisation stays first."""
    engines, usual = {}, model.any_weights
    for engine, quants in stored.engines.items():
        order = [*(quant for quant in model.engines.get(engine, ()) if quant in quants), *quants]
        engines[engine] = {
            quant: replace(quants[quant], sampling=usual.sampling, identity=usual.identity)
            for quant in order
        }
    on_cpus = any(weights.form == "gguf" for some in engines.values() for weights in some.values())
    host = model.pinned_host if on_cpus else None
    return replace(model, pinned_host=host, engines=engines, unusable=stored.unusable)


def this_machine() -> Machine:
    import psutil

    limits = [psutil.virtual_memory().total]
    for limit in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(limit).read_text(encoding="ascii")))
    folder = paths.cache() / "models"
    disk = next(place for place in (folder, *folder.parents) if place.exists())
    cached = {found.name for found in folder.glob("*")}
    return Machine(min(limits) / 2**30, psutil.disk_usage(str(disk)).free / 1e9, cached)


def look_up(options: Options, token: str = "", stored: Model | None = None) -> PlanInput:
    """Gather the planner's input. Only what is on the hub needs the network.

    `token` is for the hub, in place of this machine's. `stored` is what --weights holds: without
    it, those files are taken to be like the model's own.
    """
    check_patterns(options)
    model = _named_model(options, token)
    held = [quant for some in stored.engines.values() for quant in some] if stored else []
    if stored and any(same_quant(quant, options.quant or quant) for quant in held):
        model = _fine_tuned(model, stored)
    if options.lora is not None:
        from infer_cli.model_files import adapters

        files = adapters.load(options.lora, hub_url(), hub_place(options.lora), token)
        model = adapters.with_adapter(model, files)
    place, named = hub_place(options.model), spelt(options.model) if ":" in options.model else None
    return PlanInput(
        **{name: getattr(options, name) for name in OPTIONS},
        found=model,
        quant_in_name=place["quant"] if place else named and named[1],
        machine=this_machine() if options.local else None,
    )
