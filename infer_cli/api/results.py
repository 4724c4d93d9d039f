"""What a `Session` returns. Each result has the fields that its command prints with --json."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from infer_cli.errors import BadInput
from infer_cli.planning.plan import Plan, Serving

if TYPE_CHECKING:
    from infer_cli.bench.report import ReportTable
    from infer_cli.compare.trial import Trial
    from infer_cli.deployment.base import Status
    from infer_cli.planning.quote import Quote
    from infer_cli.planning.recommend import Survey

Json = dict[str, Any]
Basis = Literal["published", "measured", "estimated"]


@cache
def declared(kind: type) -> dict[str, Any]:
    """Return the type of each field that a result class declares."""
    return {
        n: t for k in reversed(kind.__mro__) for n, t in getattr(k, "__annotations__", {}).items()
    }


def _converted(value: Any, hint: Any) -> Any:
    """Turn the dicts in a field's value into the result classes that its type names."""
    if type(value) not in (dict, list, tuple):
        return value
    hints = get_args(hint) if type(None) in get_args(hint) else (hint,)
    inner = get_args(hints[0])[-1] if get_origin(hints[0]) else None
    if type(value) is not dict:
        return [_converted(item, inner) for item in value]
    if isinstance(hints[0], type) and issubclass(hints[0], CommandResult):
        return hints[0](value)
    return CommandResult({name: _converted(item, inner) for name, item in value.items()})


class CommandResult(dict[str, Any]):
    """A dict whose fields are also attributes. One that the dict lacks reads as None."""

    def __init__(self, fields: Mapping[str, Any], **private: object) -> None:
        hints = declared(type(self))
        super().__init__({name: _converted(v, hints.get(name)) for name, v in fields.items()})
        vars(self).update(private)

    if not TYPE_CHECKING:  # so that a type checker refuses a misspelt field

        def __getattr__(self, name):
            if name in self or (name in declared(type(self)) and not name.startswith("_")):
                return self.get(name)
            raise AttributeError(f"This result has no {name}. It has {', '.join(self)}.")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


class Printable(CommandResult):
    """A result that prints as its command's screen."""

    _text = ""

    def __str__(self) -> str:
        from infer_cli.cli.views import screen

        return self._text or screen(self)

    def __getstate__(self) -> dict[str, Any]:
        return {"_text": str(self)}


class ServingFields:
    model: str
    quant: str
    engine: str
    context: int
    parallel: int
    copies: int
    cache_tokens: int | None


class PlanSummary(ServingFields, CommandResult):
    name: str
    instance_type: str | None
    instance_types: list[str] | None
    hosts: int | None
    memory_needed_gib: float
    usd_per_hour: float
    most_hosts: int | None
    most_usd_per_hour: float | None
    """These two count the hosts that a deadline may add."""
    stop_after_seconds: int | None
    idle_seconds: int | None
    budget_usd: float | None


class CatalogModel(PlanSummary):
    title: str
    engines: dict[str, dict[str, int]]
    """The size in bytes of each quantisation, by engine."""


class Preview(PlanSummary, Printable):
    """What `up` would deploy."""

    where: str
    files: list[str]
    _plan: Plan


class Range(CommandResult):
    basis: Basis
    low: float
    high: float


class PlanOption(ServingFields, CommandResult):
    """One way to serve a model. A local one has no speeds that `bench` has not measured."""

    instance_type: str
    region: str | None
    host: str | None
    vcpus: int | None
    at_once: int | None
    within_quota: bool | None
    memory_needed_gib: float
    usd_per_hour: float
    usd_per_month: float
    spot_usd_per_hour: float | None
    spot_usd_per_month: float | None
    savings_plan_1y_usd_per_hour: float | None
    savings_plan_1y_usd_per_month: float | None
    savings_plan_3y_usd_per_hour: float | None
    savings_plan_3y_usd_per_month: float | None
    extras_usd_per_hour: float | None
    output_tokens_per_second: float | None
    output_tokens_per_second_at_full_load: float | None
    input_tokens_per_second: float | None
    seconds_to_ready: float | None
    usd_per_million_output_tokens: float
    usd_per_million_output_tokens_alone: float | None
    usd_per_million_input_tokens: float | None
    hosts: int | None
    hours: float | None
    usd_total: float | None
    requests_per_minute: float | None
    basis: Basis
    figures: dict[str, Range] | None
    command: str | None


class RejectedOption(CommandResult):
    instance_type: str
    engine: str
    quant: str | None
    kind: str
    reason: str
    largest_context: int | None


class Alternative(CommandResult):
    service: str
    model: str
    tier: str
    as_of: str
    usd_per_million_input_tokens: float
    usd_per_million_output_tokens: float
    usd_total: float | None
    command: str | None
    """None if no batch can be sent there."""


class PriceSource(CommandResult):
    source: Literal["live", "snapshot"]
    region: str
    as_of: str


class ModelSize(CommandResult):
    parameters: int
    active_parameters: int
    cache_bytes_per_token: int


class PlannedJob(CommandResult):
    requests: int
    input_tokens: float
    output_tokens: float
    shared_tokens: int
    deadline_seconds: int | None


class SurveyFields:
    architecture: ModelSize | None
    prices: PriceSource | None
    purchase: Literal["spot", "on-demand"] | None
    job: PlannedJob | None
    recommended: PlanOption | None
    alternatives: list[Alternative] | None
    options: list[PlanOption]
    rejected: list[RejectedOption]
    _survey: "Survey | None" = None


class PlanResult(SurveyFields, Printable):
    model: str
    _shows_all: bool


class BatchEstimate(SurveyFields, PlanSummary, Printable):
    """A batch's dry run. Only one on hosts has the fields of a plan."""

    rows: int
    requests: int
    input_tokens: int
    shared_tokens: int
    output_tokens: int
    within_quota: bool | None
    output_tokens_basis: Basis
    trial_rows: int
    likely_asked: int | None
    hours: float | None
    usd_total: float | None
    usd_most: float | None
    """With --agree, `usd_total` is the likely price, and this is that of asking about all rows."""
    figures: dict[str, Range] | None
    region: str | None
    tier: str | None
    """These two are Bedrock's."""
    _on_bedrock: str = ""
    _quote: "Quote | None" = None
    _remarks: list[str]


class Check(CommandResult):
    check: str
    level: Literal["ok", "warning", "error"]
    message: str
    fix: str


class DoctorResult(Printable):
    ok: bool
    findings: list[Check]


class Host(CommandResult):
    id: str
    instance_type: str | None
    purchase: str
    zone: str | None
    stage: str


class Activity(CommandResult):
    requests: float
    errors: float
    input_tokens: float
    output_tokens: float
    in_flight: float
    waiting: float


class StatusFields:
    """What it serves is None in a deployment's first seconds, and once it has expired."""

    model: str | None
    quant: str | None
    engine: str | None
    context: int | None
    parallel: int | None
    copies: int | None
    cache_tokens: int | None
    name: str
    state: str
    where: str
    started_at: float
    started_by: str | None
    base_url: str | None
    detail: str | None
    stage: str | None
    engine_command: list[str] | None
    cpu_features: list[str] | None
    build: str | None
    instance_type: str | None
    host: str | None
    spot: bool
    private: bool
    internal: bool
    tunnelled: bool
    fleet: bool
    hosts: list[Host]
    hosts_wanted: int | None
    max_hosts: int | None
    schedule: str | None
    on_idle: str | None
    webui_url: str | None
    dashboard_url: str | None
    usd_per_hour: float
    usd_so_far: float | None
    budget_usd: float | None
    idle_seconds: int | None
    stop_at: float | None
    seconds_left: int | None
    activity: Activity | None


class DeploymentStatus(StatusFields, CommandResult):
    pass


class Confusion(CommandResult):
    field: str | None
    truth: str
    answer: str | None
    rows: int


class ScoreFields:
    accuracy: float | None
    accuracy_low: float | None
    accuracy_high: float | None
    scored: int
    field_accuracy: dict[str, float]
    confusions: list[Confusion]
    warning: str | None


class LabelAgreement(CommandResult):
    label: str
    large: int
    cheap: int
    """The rows to which each model gave it."""
    compared: int
    agreed: int
    """Of the compared rows to which the large model gave it, those to which both did."""


class Agreement(CommandResult):
    """The promise of --agree, for the rows that one run has labelled."""

    target: float
    confidence: float
    large_model: str
    cheap_model: str
    rows: int
    asked: int
    """Those that the large model answered, now or earlier. Duplicates are not counted."""
    cheap: int
    kept: int
    """Other rows, which keep the cheap label of an earlier promise."""
    checked: int
    """The rows in the check's sample."""
    compared: int
    agreed: int
    """Of the sampled rows that were sure enough for a cheap label, those whose label was right."""
    unread: int
    reason: str | None
    """Why no row has a cheap label, if none has."""
    usd_saved: float | None
    by_label: list[LabelAgreement]


class OutputSummary(ScoreFields, CommandResult):
    agreement: Agreement | None
    output: str | None
    journal: str
    manifest: str | None
    rows: int
    succeeded: int
    failed: int
    failures: dict[str, int]
    usd: float | None
    usd_per_1000_rows: float | None


class BatchResult(OutputSummary):
    model: str | None
    models_replaced: list[str]
    sent: int
    parts: int | None
    """With `chunk`: how many parts the rows have. `requests` counts what this run sent for them."""
    requests: int | None
    reused: int
    duplicates: int
    too_long: int
    input_tokens: int
    output_tokens: int
    seconds: float
    boot_seconds: float
    output_tokens_per_second: float
    usd_per_hour: float | None
    usd_total: float | None
    """On Bedrock: `usd`, and what earlier runs paid for these rows."""
    usd_unconfirmed: float | None
    """The most that it may bill besides, for replies that were lost or counted no tokens."""
    records: list[Json] | None = None
    """Each input row with its answer, in order. None for a data frame, and from file to file."""
    frame: Any = None
    """If the input is a data frame: one of the same kind, with the new columns."""
    _table: Callable[[], Any] | None = None

    def to_arrow(self) -> Any:
        """Return every row with its answer, in order, as a pyarrow Table."""
        if self._table is None:
            raise BadInput("This result holds no rows.", "Read them from the batch's output.")
        return self._table()

    def to_pandas(self) -> Any:
        """Return the rows as a pandas DataFrame, with the input's index if it had one."""
        from infer_cli.batch.arrow import frames

        is_own = frames.library_of(self.frame) == "pandas"
        return self.frame if is_own else frames.pandas_of(self.to_arrow())

    def to_polars(self) -> Any:
        """Return the rows as a Polars DataFrame."""
        import polars

        is_own = isinstance(self.frame, polars.DataFrame)
        return self.frame if is_own else polars.DataFrame(self.to_arrow())


class JobOutput(OutputSummary):
    state: str
    late: bool | None


class JobStatus(Printable):
    """A job that `cancel` has deleted has only its name and state."""

    agreement: Agreement | None
    """Given by the command that submits it."""
    name: str
    state: Literal["starting", "running", "done", "stopped", "cancelled", "deleted"]
    model: str
    rows: int
    rows_done: int
    rows_failed: int | None
    hosts: int
    seconds_left: int | None
    usd_so_far: float
    submitted_at: float
    deployment: str
    detail: str | None
    output: str | None
    collected_to: str | None
    input_stored: bool
    stored_bytes: int
    due_at: float | None
    late: bool | None
    """Whether it will miss its deadline, or has. Like `due_at`, it is None without one."""
    warning: str | None
    hosts_needed: int | None
    budget_needed_usd: float | None
    """With `hosts_needed`, what it would take to be in time."""
    job: str | None
    submitted: bool | None
    manifest: str | None
    _stored: str
    _next_step: str


class ComparedCandidate(ScoreFields, CommandResult):
    model: str
    prompt: str | None
    rows: int
    failed: int
    input_tokens: float
    output_tokens: float
    usd_per_1000_rows: float | None
    usd_total: float | None
    hours: float | None


class ComparedPair(CommandResult):
    candidates: list[int]
    agreement: float
    differ: bool | None


class CompareResult(Printable):
    rows: int
    usd: float
    report: str | None
    candidates: list[ComparedCandidate]
    pairs: list[ComparedPair]
    _trials: "list[Trial]"


class BenchRun(CommandResult):
    """It also has the other fields of an llmperf summary, such as `run["results_ttft_s_mean"]`."""

    deployment: str
    model: str
    engine: str | None
    quant: str | None
    instance_type: str | None
    hosts: int
    purchase: str | None
    usd_per_hour: float | None
    parallel: int | None
    context: int | None
    case: str | None
    threads: int | None
    shared_tokens: int
    num_concurrent_requests: int
    seconds: float
    basis: Basis
    prompt_tokens_per_s: float | None
    generation_tokens_per_s: float | None
    cached_share: float
    short_replies: int
    usd_per_million_output_tokens: float | None
    usd_per_1000_requests: float | None


class PublishedFigure(CommandResult):
    deployment: str
    figure: str
    measured: float | None
    published: float
    published_for: str
    differs: list[str]
    source: str


class BenchResult(Printable):
    runs: list[BenchRun]
    published: list[PublishedFigure]
    _tables: "list[ReportTable]"


class TuneTrial(CommandResult):
    tuned: str
    requests_per_minute: list[float]


class TuneResult(CommandResult):
    """After a reset it has only `name` and `tuned`."""

    name: str
    tuned: str
    goal: str
    workload: dict[str, int]
    changed: bool
    requests_per_minute_before: float
    requests_per_minute: float
    gain: float
    trials: list[TuneTrial]
    failed: list[str]
    untried: list[str]


class Leftover(CommandResult):
    kind: str
    id: str
    usd_per_month: float
    command: str
    reason: str


class DownResult(CommandResult):
    removed: list[str]
    usd_total: float | None
    left: list[Leftover]
    kept: list[Leftover]


class CachedWeights(CommandResult):
    repo: str
    revision: str | None
    quant: str | None
    bytes: int
    usd_per_month: float


class CacheResult(CommandResult):
    bucket: str
    weights: list[CachedWeights] | None
    cleared: list[CachedWeights] | None


class LiveStep(CommandResult):
    name: str
    result: str
    seconds: float | None
    error: str | None


class LiveCheckResult(Printable):
    version: int
    ok: bool
    began: str
    steps: list[LiveStep]
    versions: dict[str, str]
    system: str
    region: str | None
    plan: PlanSummary | None
    host: DeploymentStatus | None
    batch: Json | None
    speed: dict[str, Json] | None
    usd_total: float | None
    left: list[Leftover]
    transcript: list[str]
    host_log: list[str]
    _path: str


class ChatMessage(CommandResult):
    role: str
    content: str | None
    reasoning_content: str | None
    tool_calls: list[Json] | None


class ChatChoice(CommandResult):
    index: int
    message: ChatMessage
    finish_reason: str | None


class ChatUsage(CommandResult):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class ChatReply(CommandResult):
    """OpenAI's chat completion, with whatever other fields the engine gave."""

    id: str | None
    model: str | None
    choices: list[ChatChoice]
    usage: ChatUsage | None


class LogLines(CommandResult):
    name: str
    lines: list[str]


class TunnelUrls(CommandResult):
    name: str
    base_url: str
    webui_url: str | None


class Admitted(CommandResult):
    name: str
    allow: list[str]


class KeyRotation(CommandResult):
    name: str
    rotated: bool


@contextmanager
def attaching(result: object) -> Iterator[None]:
    """Attach a result to any error that this block raises, so that paid work is still reported."""
    try:
        yield
    except BaseException as error:
        error.result = result  # type: ignore[attr-defined]
        raise


def serving_fields(serving: Serving | None) -> Json:
    return {name: getattr(serving, name, None) for name in declared(ServingFields)}


def plan_fields(plan: Plan) -> Json:
    """Return the fields of a `PlanSummary`."""
    return {
        "name": plan.name,
        **serving_fields(plan.serving),
        "instance_type": plan.instance_type,
        "memory_needed_gib": plan.memory_needed_gib,
        "usd_per_hour": plan.usd_per_hour,
        "stop_after_seconds": plan.stop_after_seconds,
        "hosts": plan.hosting and plan.hosting.limits.hosts,
        "most_hosts": plan.hosting and plan.hosting.largest.hosts,
        "most_usd_per_hour": plan.hosting and plan.hosting.largest.usd_per_hour,
        "instance_types": plan.hosting and plan.hosting.instance_types,
        "idle_seconds": plan.hosting and plan.hosting.limits.idle,
        "budget_usd": plan.hosting and plan.hosting.limits.budget,
    }


def status_result(status: "Status", now: float, activity: Json | None = None) -> DeploymentStatus:
    shown = {k: v for k, v in asdict(status).items() if k in declared(StatusFields)}
    spent = 0.0 if status.where == "local" else status.usd_so_far
    left = max(round(status.stop_at - now), 0) if status.stop_at else None
    more = {"usd_so_far": spent and round(spent, 2), "seconds_left": left, "activity": activity}
    return DeploymentStatus({**shown, **serving_fields(status.serving), **more})
