"""`batch`: check the options and the input, choose where it runs, and hand it on."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from infer_cli.api import attached, capabilities, forecast
from infer_cli.api.account import Access, AccountContext, has_login
from infer_cli.api.capabilities import Needs
from infer_cli.api.context import Context
from infer_cli.api.provisioning import Provisioner
from infer_cli.api.resolving import Draft, Resolver, deployment_values, ignores_budget, options_from
from infer_cli.api.results import CommandResult
from infer_cli.api.targets import ModelTarget, NamedTarget, Target
from infer_cli.api.url_target import UrlTarget
from infer_cli.batch.pipeline import Batch, prepared
from infer_cli.batch.readers.text import read_text
from infer_cli.batch.spec import BatchSpec, Rows
from infer_cli.config.option import flag, flags
from infer_cli.config.options import OF_A_SERVICE
from infer_cli.config.rows import ROW_OPTIONS
from infer_cli.config.values import parse_time_allowed
from infer_cli.errors import BadInput
from infer_cli.reporting import Reporter

_EITHER = (
    ("keep", "down"),
    ("prompt", "prompt_file"),
    ("system", "system_file"),
    *(("embed", other) for other in ("prompt", "prompt_file", "image", "truth", "labels")),
    ("limit", "sample"),
    ("labels", "schema"),
)


def _refuse(given: Mapping[str, Any], names: Iterable[str], choice: str) -> None:
    if unused := [name for name in names if name in given]:
        raise BadInput(f"{flags(unused)} cannot go with {choice}.")


def check_choices(given: Mapping[str, Any]) -> None:
    for one, other in _EITHER:
        if one in given and other in given:
            raise BadInput(f"Give {flag(one)} or {flag(other)}, not both.")
    for name in ("job_name", "notify"):
        if name in given and "detach" not in given:
            raise BadInput(f"{flag(name)} goes with --detach.")
    if "image" in given and not given.keys() & {"prompt", "prompt_file"}:
        raise BadInput("--image goes with --prompt.", "For example: --prompt 'Describe this.'")
    on_aws = "model" in given and not given.keys() & {"local", "endpoint"}
    for name in ("detach", "deadline"):
        if name in given and not on_aws:
            raise BadInput(
                f"{flag(name)} starts hosts on AWS.", "Give --model, and no --local or --endpoint."
            )
    deploying = [name for name in deployment_values(given) if name != "model"]
    if "detach" in given:
        _refuse(given, ("keep", "down", "concurrency", "name", "webui", "truth"), "--detach")
        _refuse(given, OF_A_SERVICE, "--detach")
    if "endpoint" in given:
        _refuse(given, (*deploying, "keep", "down", "local"), "--endpoint")
    elif "model" not in given and "name" in given:
        _refuse(given, (name for name in deploying if name != "name"), "a running deployment")
    elif not given.keys() & {"model", "local"}:
        raise BadInput("Say what to run it on: --model, --name or --endpoint.")


def _text_in(name: str, option: str, reporter: Reporter) -> str:
    """Without its last line breaks, as `$(cat FILE)` gives it, so that either resumes the other."""
    try:
        text = read_text(Path(name), reporter)
    except OSError as error:
        raise BadInput(
            f"{name} cannot be read: {error.strerror}.", f"Check {flag(option)}."
        ) from None
    if not text.strip():
        raise BadInput(f"{name} is empty.", f"Write the text in it, or leave {flag(option)} out.")
    return text.rstrip("\n")


def spec_of(rows: Rows, given: Mapping[str, Any], reporter: Reporter) -> BatchSpec:
    settings = {name: given[name] for name in ROW_OPTIONS if name in given}
    for name in ("prompt", "system"):
        if file := given.get(option := f"{name}_file"):
            settings[name] = _text_in(file, option, reporter)
    return BatchSpec(input=rows, output=given.get("output"), **settings)


def needs_of(work: Batch) -> Needs:
    features = frozenset(work.features)
    return Needs(work.embeddings, features, work.spec.thinking, work.has_images, bool(work.labels))


def _on_running_server(
    context: Context, spec: BatchSpec, given: Mapping[str, Any]
) -> CommandResult:
    target: Target
    if "endpoint" in given:
        target = UrlTarget(given["endpoint"], given.get("model"), context.reporter)
    else:
        target = NamedTarget(context, context.registry.pick(given["name"]), "down" in given)
    with prepared(spec, context.reporter, attached.store_for(context, spec)) as work:
        if "endpoint" in given and "model" not in given and None in work.models_named:
            raise BadInput("--endpoint needs --model, to name the model that the server has.")
        if "dry_run" in given:
            model_id = target.whose_answers(work, target.identify(needs_of(work)))
            work.check_repeats(model_id)
            return forecast.workload(work, model_id)
        work.claim(beside_others=True)
        return attached.run(context, work, target, needs_of(work), given.get("concurrency"))


def _fitted(draft: Draft, needs: Needs) -> Draft:
    if draft.plan.weights.embeds and not needs.embeddings:
        raise BadInput(
            f"{draft.plan.model} is an embedding model, and cannot answer prompts.",
            "Use --embed in place of --prompt, or choose a chat model.",
        )
    if needs.images:
        return draft.for_images()
    return draft.for_embeddings() if needs.embeddings else draft


def _on_model(context: Context, spec: BatchSpec, given: Mapping[str, Any]) -> CommandResult:
    dry_run, detach = "dry_run" in given, "detach" in given
    deadline = parse_time_allowed(given.get("deadline"), "deadline")
    access: Access = "prices" if has_login(context.registry.profile) else "none"
    account = AccountContext(context.registry, access if dry_run else "full")
    # Before the input is read, which can take minutes.
    draft = Draft.of(options_from(context, given), account)
    with prepared(spec, context.reporter, attached.store_for(context, spec)) as work:
        needs = needs_of(work)
        options, plan = draft = _fitted(draft, needs)
        if spec.embed is not None and not plan.weights.embeds:
            context.reporter.note(
                f"{plan.model} is not an embedding model, so its vectors will be poor. "
                "Try qwen3-embedding-0.6b."
            )
        sized = not options.local and bool(deadline or dry_run or detach)
        job_for = forecast.job_of(work, draft, deadline, given.get("concurrency"))
        resolver = Resolver(account, draft, job_for, sized, keeps="keep" in given)
        # A deployment that is kept has no cap by default, so any budget lowers it.
        if context.budget_only_lowers and not resolver.keeps:
            usual = resolver.changed(budget=None)
            if ignores_budget(context, given, usual.cap):
                resolver, given = usual, {k: v for k, v in given.items() if k != "budget"}
        if dry_run or detach:
            capabilities.check_plan(needs, plan)
            capabilities.note_confidence(needs, plan.engine, context.reporter)
            with work.peeking(plan.serving.weights_id):
                fitted = resolver.settled.plan.serving
                attached.warn_of_long_rows(work, fitted.context, context.reporter)
                if dry_run:
                    work.check_repeats(fitted.weights_id)
        if dry_run and options.local:
            return forecast.workload(work, plan.serving.weights_id)
        if dry_run and detach:
            from infer_cli.api.detach import for_job

            resolver = for_job(resolver, work, given.get("job_name", "job"), given)
        if dry_run:
            return forecast.on_aws(work, resolver)
        if detach:
            from infer_cli.api.detach import submit

            return submit(context, resolver, work, given)
        work.claim(beside_others=True)
        place = spec.output or str(work.destination.journal)
        target = ModelTarget(Provisioner(context, resolver), place, given)
        return attached.run(context, work, target, needs, given.get("concurrency"))


def run(context: Context, rows: Rows, given: Mapping[str, Any]) -> CommandResult:
    check_choices(given)
    running = "endpoint" in given or ("name" in given and "model" not in given)
    spec = spec_of(rows, given, context.reporter)
    return (_on_running_server if running else _on_model)(context, spec, given)
