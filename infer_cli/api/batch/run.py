"""`batch`: check the options and the input, choose where it runs, and hand it on."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from infer_cli.api.batch import agree, attached, bedrock, estimate, window
from infer_cli.api.batch.deadline import DeadlineWatch
from infer_cli.api.batch.endpoint import UrlTarget
from infer_cli.api.batch.targets import ModelTarget, NamedTarget
from infer_cli.api.call import Context
from infer_cli.api.deploy import capabilities
from infer_cli.api.deploy.account import Access, AccountContext, has_login
from infer_cli.api.deploy.launch import Launcher
from infer_cli.api.deploy.resolve import DEPLOYMENT_NAMES, Draft, plan_input, resolve
from infer_cli.api.results import BatchEstimate, BatchResult, JobStatus
from infer_cli.batch.parts.cutter import size_of
from infer_cli.batch.pipeline import Batch, prepared
from infer_cli.batch.readers.text import read_text
from infer_cli.batch.spec import BatchSpec, Rows
from infer_cli.batch.storage import is_remote
from infer_cli.batch.unchanged import ReadMore
from infer_cli.batch.writers.destination import Output
from infer_cli.catalog.bedrock import NAME as BEDROCK
from infer_cli.catalog.bedrock import PREFIX
from infer_cli.config.option import flags
from infer_cli.config.options import SERVICE_OPTIONS
from infer_cli.config.rows import ROW_OPTIONS
from infer_cli.config.settings import BatchSettings
from infer_cli.config.values import parse_time_allowed
from infer_cli.errors import BadInput, InferError, flag
from infer_cli.planning.quote import Demand
from infer_cli.reporting import Reporter

_EITHER = (
    ("keep", "down"),
    ("prompt", "prompt_file"),
    ("system", "system_file"),
    *(("embed", other) for other in ("prompt", "prompt_file", "image", "truth", "labels")),
    ("chunk", "image"),
    ("limit", "sample"),
    ("labels", "schema"),
)
_MOST_READINGS = 6
_NOT_DETACHED = ("keep", "down", "concurrency", "name", "webui", "truth", *SERVICE_OPTIONS)


def batch(
    context: Context, rows: Rows, settings: BatchSettings
) -> BatchResult | BatchEstimate | JobStatus:
    check_choices(settings)
    if settings.endpoint in (None, BEDROCK) and (named := settings.model or "").startswith(PREFIX):
        there = f"{flag('model', named.removeprefix(PREFIX))} and {flag('endpoint', BEDROCK)}"
        raise BadInput(f"Only `compare` takes {named}.", f"Give {there}.")
    spec = spec_of(rows, settings, context.reporter)
    agree.check(context, spec, settings)
    must_read = frozenset[str]()
    for _ in range(_MOST_READINGS):
        try:
            given = replace(spec, must_read=must_read) if _can_start_over(spec) else spec
            return _batch(context, given, settings)
        except ReadMore as more:
            must_read |= more.partitions
    raise InferError(f"Other batches keep changing {spec.output}.", "Wait for them to end.")


def _can_start_over(spec: BatchSpec) -> bool:
    """Say whether the output is in S3, and the input can be read a second time."""
    if not (is_remote(spec.output or "") and isinstance(spec.input, str)) or spec.input == "-":
        return False
    return is_remote(spec.input) or not Path(spec.input).is_fifo()


def _batch(
    context: Context, spec: BatchSpec, settings: BatchSettings
) -> BatchResult | BatchEstimate | JobStatus:
    if settings.endpoint == BEDROCK:
        return bedrock.batch(context, spec, settings)
    if settings.endpoint is not None or (settings.name and not settings.model):
        return _on_running_server(context, spec, settings)
    return _on_model(context, spec, settings)


def _on_running_server(
    context: Context, spec: BatchSpec, settings: BatchSettings
) -> BatchResult | BatchEstimate:
    target: UrlTarget | NamedTarget
    if settings.endpoint is not None:
        target = UrlTarget(settings.endpoint, settings.model, context.reporter)
    else:
        target = NamedTarget(context, context.registry.pick(settings.name), settings.down)
    find = partial(window.of_server, target, spec.embed is not None)
    with prepared(spec, context.reporter, attached.store_for(context, spec), find) as work:
        if settings.endpoint and not settings.model and None in work.models_named:
            raise BadInput(
                f"{flag('endpoint')} needs {flag('model')}, to name the model that the server has."
            )
        if settings.dry_run:
            model_id = target.whose_answers(work, target.identify(attached.needs_of(work)))
            work.check_repeats(model_id)
            return estimate.of_rows(work, model_id)
        work.claim(beside_others=True)
        return attached.run(context, work, target, settings.concurrency)


def _on_model(
    context: Context, spec: BatchSpec, settings: BatchSettings
) -> BatchResult | BatchEstimate | JobStatus:
    deadline = parse_time_allowed(settings.deadline, "deadline")
    access: Access = "prices" if has_login(settings.profile) else "none"
    account = AccountContext(context.registry, access if settings.dry_run else "full")
    # Before the input is read, which can take minutes.
    draft = Draft.of(plan_input(context, account, settings))
    find = partial(window.of_draft, context, draft, not (settings.dry_run or settings.detach))
    with prepared(spec, context.reporter, attached.store_for(context, spec), find) as work:
        draft = _for_rows(draft, work)
        demand = Demand(
            estimate.job_of(work, draft, deadline, settings.concurrency),
            sized=bool(deadline or settings.dry_run or settings.detach),
            keeps=settings.keep,
            share_to_ask=lambda requests: agree.share_to_ask(work, requests),
            usd_on_bedrock=cache(partial(bedrock.usd_there, work)),
        )
        if settings.dry_run or settings.detach:
            capabilities.check_plan(needs := attached.needs_of(work), draft.plan)
            capabilities.note_confidence(needs, draft.plan.engine, context.reporter)
        if settings.detach:
            from infer_cli.api.batch import detached

            act = detached.preview if settings.dry_run else detached.submit
            return act(context, account, work, draft, demand, settings)
        if settings.dry_run:
            return estimate.of_quote(work, resolve(context, account, draft.options, demand))
        work.claim(beside_others=True)
        launcher = Launcher(context, account, resolve(context, account, draft.options, demand))
        # Runs on different partitions must not take each other's deployment for a left-over.
        place = work.destination
        owner = f"{spec.output}{place.prefix}" if isinstance(place, Output) else place.journal_name
        watch = DeadlineWatch(work, launcher.quote, context.reporter) if deadline else None
        target = ModelTarget(launcher, draft, owner, settings, watch)
        return attached.run(context, work, target, settings.concurrency)


def _for_rows(draft: Draft, work: Batch) -> Draft:
    """Set the model up for what the rows ask of it."""
    model, embeds = draft.plan.model, draft.plan.weights.embeds
    if embeds and not work.embeddings:
        raise BadInput(
            f"{model} is an embedding model, and cannot answer prompts.",
            f"Use {flag('embed')} in place of {flag('prompt')}, or choose a chat model.",
        )
    if work.spec.embed is not None and not embeds:
        work.reporter.note(
            f"{model} is not an embedding model, so its vectors will be poor. "
            "Try qwen3-embedding-0.6b."
        )
    if work.has_images:
        return draft.for_images()
    return draft.for_embeddings() if work.embeddings else draft


def check_choices(settings: BatchSettings, on_bedrock: bool = False) -> None:
    """Refuse options that contradict each other. `on_bedrock` says that some model runs there."""

    def refuse(names: Iterable[str], choice: str) -> None:
        if unused := settings.given(names):
            raise BadInput(f"{flags(unused)} cannot go with {choice}.")

    for one, other in _EITHER:
        if len(settings.given((one, other))) == 2:
            raise BadInput(f"Give {flag(one)} or {flag(other)}, not both.")
    if not settings.detach and (unused := settings.given(("job_name", "notify"))):
        raise BadInput(f"{flag(min(unused))} goes with {flag('detach')}.")
    if settings.image is not None and not settings.given(("prompt", "prompt_file")):
        raise BadInput(
            f"{flag('image')} goes with {flag('prompt')}.",
            f"For example: {flag('prompt', 'Describe.')}",
        )
    size_of(settings.chunk)
    if settings.chunk is not None and not settings.given(("prompt", "prompt_file", "embed")):
        raise BadInput(
            f"{flag('chunk')} goes with {flag('prompt')} or {flag('embed')}.",
            "A file of ready-made requests is sent as it is.",
        )
    on_aws = settings.model and not settings.given(("local", "endpoint"))
    if not on_aws and (unused := settings.given(("detach", "deadline"))):
        raise BadInput(
            f"{flag(max(unused))} starts hosts on AWS.",
            f"Give {flag('model')}, and no {flag('local')} or {flag('endpoint')}.",
        )
    deploying = [name for name in DEPLOYMENT_NAMES if name != "model"]
    if settings.detach:
        bound = "max_hosts" if settings.deadline else None  # it then limits the deadline's growth
        refuse((name for name in _NOT_DETACHED if name != bound), flag("detach"))
    if settings.endpoint is not None:
        if on_bedrock or settings.endpoint == BEDROCK:
            deploying.remove("budget")
        refuse((*deploying, "keep", "down", "local"), flag("endpoint"))
    elif settings.name and not settings.model:
        refuse((name for name in deploying if name != "name"), "a running deployment")
    elif not settings.given(("model", "local")):
        raise BadInput(
            f"Say what to run it on: {flag('model')}, {flag('name')} or {flag('endpoint')}."
        )


def _text_in(name: str, option: str, reporter: Reporter) -> str:
    """Read a file without its last line breaks, as `$(cat FILE)` does: each resumes the other."""
    try:
        text = read_text(Path(name), reporter)
    except OSError as error:
        raise BadInput(
            f"{name} cannot be read: {error.strerror}.", f"Check {flag(option)}."
        ) from None
    if not text.strip():
        raise BadInput(f"{name} is empty.", f"Write the text in it, or leave {flag(option)} out.")
    return text.rstrip("\n")


def spec_of(rows: Rows, settings: BatchSettings, reporter: Reporter) -> BatchSpec:
    values = settings.given(ROW_OPTIONS)
    for name, file in (("prompt", settings.prompt_file), ("system", settings.system_file)):
        if file:
            values[name] = _text_in(file, f"{name}_file", reporter)
    return BatchSpec(input=rows, output=settings.output, **values)
