"""`batch --agree`: run the cheap model on this machine, and then the stage around the large one.

The cheap model has read every row before the large one starts, so nothing bills meanwhile.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from functools import cache, partial
from itertools import chain

from infer_cli.api.batch.targets import ModelTarget, Target
from infer_cli.api.call import Context
from infer_cli.api.cleanup import always
from infer_cli.api.deploy.account import AccountContext
from infer_cli.api.deploy.capabilities import Needs
from infer_cli.api.deploy.launch import Launcher
from infer_cli.api.deploy.lookup import Registry
from infer_cli.api.deploy.resolve import Draft, plan_input, resolve
from infer_cli.batch.pipeline import Batch
from infer_cli.batch.protocol.request import Task
from infer_cli.batch.send.runner import Finished, Runner
from infer_cli.batch.send.sender import Sender
from infer_cli.batch.spec import CHEAP_MODEL, CHEAP_REVISION, BatchSpec
from infer_cli.config.settings import BatchSettings
from infer_cli.errors import BadInput, flag
from infer_cli.http.client import Client
from infer_cli.planning.cheap_stage import likely_share

Send = Callable[[list[int] | None], None]


class LocalModel:
    """The cheap model. Making this looks it up, and starts nothing."""

    def __init__(self, context: Context, spec: BatchSpec) -> None:
        self._context = context = replace(
            context, registry=Registry(context.reporter, local_only=True)
        )
        self._account, name = AccountContext(context.registry, "none"), spec.cheap_name
        pinned = f"{name}@{CHEAP_REVISION}" if name == CHEAP_MODEL else name
        self._settings = BatchSettings(local=True, model=pinned)
        try:
            self._draft = Draft.of(plan_input(context, self._account, self._settings))
        except BadInput as error:
            said = f"The cheap model cannot run on this machine. {error.message}"
            raise BadInput(
                said, f"{error.fix} {flag('cheap_model')} names another.".strip()
            ) from None
        if embeds := self._draft.plan.weights.embeds:
            self._draft = self._draft.for_embeddings()
        self.embeds, self.model_id = embeds, self._draft.plan.serving.weights_id

    def read(
        self, owner: str, tasks: Iterator[Task], count: int, keep: Callable[[Finished], None]
    ) -> None:
        """Start the model if there is any task, send them all, and remove it.

        Its deployment is named after `owner`, so that a run which was killed finds it again.
        """
        context, reporter, done = self._context, self._context.reporter, 0
        launcher = Launcher(
            context, self._account, resolve(context, self._account, self._draft.options)
        )
        target = ModelTarget(launcher, self._draft, owner, self._settings)
        with ExitStack() as held:
            held.enter_context(always(target.release, reporter))
            target.identify(Needs(self.embeds, labels=not self.embeds))
            if (first := next(tasks, None)) is None:
                return
            server = target.connect()
            client = held.enter_context(closing(Client(server.endpoint)))
            advance = held.enter_context(reporter.progress("Cheap model"))

            def kept(finished: Finished) -> None:
                nonlocal done
                keep(finished)
                advance(done := min(done + len(finished), count), count, f"{done:,} rows")

            sender = Sender(client, label_field=server.label_field)
            runner = Runner(sender, None, server.patience, reporter)
            runner.run(chain([first], tasks), server.concurrency, kept)


def check(context: Context, spec: BatchSpec, settings: BatchSettings) -> None:
    """Refuse what cannot work, before the input is read."""
    if spec.agree is None:
        if spec.cheap_model is not None:
            raise BadInput(f"{flag('cheap_model')} goes with {flag('agree', 0.95)}.")
    elif spec.labels is None:
        raise BadInput(
            f"{flag('agree')} goes with {flag('labels')}.", "Only labels can be checked to agree."
        )
    elif spec.cheap_name == settings.model:
        raise BadInput(f"{flag('cheap_model')} must be another model than {flag('model')}.")
    elif spec.cheap_name != CHEAP_MODEL:
        LocalModel(context, spec)


def has_work(work: Batch) -> bool:
    """Say whether a row needs a label. One that repeats a cheap row is not among the unfinished."""
    from infer_cli.batch.agree.stage import Stage

    return Stage(work).has_work


def share_to_ask(work: Batch, requests: int) -> float | None:
    """Estimate the share of the unfinished rows that the large model is sent, with --agree."""
    if (target := work.spec.agree) is None:
        return None
    return likely_share(requests, len(work.labels), target)


def _usd_saved(work: Batch) -> float | None:
    """Price the spared requests as this run's others, less the hosts' wait for the classifier."""
    tally, price, spared = work.tally, work.tally.price, work.tally.spared
    if not spared:
        return 0.0
    if not (price and tally.sent):
        return None
    if price.metered:
        return round(price.metered() / tally.sent * spared, 6)
    if price.usd_per_hour is None:
        return None
    # Small rounds leave the hosts partly idle, so a plain run's pace is that of the largest.
    rows, seconds = tally.largest_round
    plain = (tally.sent + spared) * seconds / rows
    return round((plain - tally.seconds) * price.usd_per_hour / 3600, 6)


def run(
    context: Context,
    work: Batch,
    target: Target,
    sending: AbstractContextManager[Send],
    sees_the_rest: bool = True,
) -> None:
    """Label the unfinished rows under a promise. `sending` is entered only if a row is sent."""
    # scikit-learn is slow to load.
    from infer_cli.batch.agree.readings import delete_readings
    from infer_cli.batch.agree.stage import CheapModel, Stage, readings_path

    with closing(Stage(work)) as stage, ExitStack() as held:

        @cache
        def connected() -> Send:
            send = held.enter_context(sending)
            held.enter_context(work.progress())
            return send

        if stage.can_gain:
            cheap = LocalModel(context, work.spec)
            target.approve()
            read = partial(cheap.read, str(readings_path(work)))
            stage.prepare(CheapModel(cheap.model_id, cheap.embeds, read))
        elif (path := readings_path(work)).exists():  # a killed run may have left its engine too
            LocalModel(context, work.spec).read(str(path), iter(()), 0, lambda _: None)
            delete_readings(path)
        summary = stage.run(lambda numbers: connected()(numbers), sees_the_rest)
    work.making.sections["agreement"] = summary | {"usd_saved": _usd_saved(work)}
