"""What `bench` and `tune` measure: a deployment or a URL, under a workload."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

from infer_cli.api.batch.endpoint import UrlTarget, server_at
from infer_cli.api.call import Context
from infer_cli.api.deploy.account import AccountContext
from infer_cli.api.deploy.connect import ensure_ingress
from infer_cli.api.deploy.lookup import Registry
from infer_cli.bench.prompts import RequestShape
from infer_cli.bench.runs import BenchSubject
from infer_cli.config.commands import USUAL_INPUT_TOKENS, USUAL_OUTPUT_TOKENS
from infer_cli.config.settings import BenchSettings, TuneSettings
from infer_cli.deployment.base import Deployment, Restartable, Status
from infer_cli.engines.tuning import Tuning
from infer_cli.errors import BadInput, InferError, flag
from infer_cli.http.client import Client
from infer_cli.http.endpoint import Endpoint
from infer_cli.http.transport import NoReply
from infer_cli.local.deployment import LocalDeployment, LocalEngine
from infer_cli.planning.plan import Serving
from infer_cli.reporting import Reporter


class BenchTarget(NamedTuple):
    served: BenchSubject
    endpoints: list[Endpoint]
    deployment: Deployment | None = None
    plain: bool = False
    """Whether it runs as `plan` assumes, so that its figures are of use there."""


def at_url(url: str, model: str | None, reporter: Reporter) -> BenchTarget:
    endpoint = UrlTarget(url, model, reporter).connect().endpoint
    if model is None:
        listed = []
        with closing(Client(endpoint)) as client, suppress(NoReply, LookupError, TypeError):
            listed = [str(entry["id"]) for entry in client.models().body["data"]]
        if len(listed) != 1:
            has = f"It has {', '.join(listed[:10])}." if listed else "It lists none."
            raise BadInput(
                f"{flag('endpoint')} needs {flag('model')}, to name the model that the server has.",
                has,
            )
        model = listed[0]
    engine, _ = server_at(endpoint)
    served = BenchSubject(endpoint.address, model, engine.name if engine else None)
    return BenchTarget(served, [Endpoint(endpoint.base_url, endpoint.key, model)])


def ready(context: Context, deployment: Deployment) -> tuple[Status, Serving]:
    context.watched.append(deployment)
    if (status := deployment.status()).state == "starting":
        deployment.wait(context.reporter)
    if status.state != "ready":
        status = ensure_ingress(context, deployment)
    if status.state != "ready" or status.serving is None:
        raise InferError(f"{status.name} is {status.state}.", status.detail or "")
    return status, status.serving


def _price(status: Status, registry: Registry) -> tuple[str | None, float | None]:
    """Say how its hosts are bought and what they cost, at Spot prices where AWS gives those."""
    if status.where == "local":
        return None, None
    spot = [str(host.instance_type) for host in status.hosts if host.purchase == "spot"]
    if not spot:
        return "on-demand", status.usd_per_hour
    prices = AccountContext(registry, "prices").prices
    purchase = "spot" if len(spot) == len(status.hosts) else "mixed"
    if not all(name in prices.spot and name in prices.on_demand for name in spot):
        return f"{purchase}, at on-demand prices", status.usd_per_hour
    return purchase, status.usd_per_hour - sum(prices.on_demand[n] - prices.spot[n] for n in spot)


def of_deployment(context: Context, deployment: Deployment) -> BenchTarget:
    status, serving = ready(context, deployment)
    endpoints, hosts = deployment.endpoints()
    types = {str(host.instance_type) for host in status.hosts if host.stage == "ready"}
    purchase, price = _price(status, context.registry)
    served = BenchSubject(
        name=status.name,
        model=serving.model,
        engine=serving.engine,
        quant=serving.quant,
        instance_type="+".join(sorted(types)) or status.instance_type or "local",
        hosts=max(hosts, 1),
        purchase=purchase,
        usd_per_hour=price,
        parallel=serving.parallel,
        context=serving.context,
    )
    unusual = {"engine_arg", "reserve_cores"} & set(status.fingerprints)
    return BenchTarget(
        served, endpoints or [deployment.endpoint()], deployment, not unusual and len(types) < 2
    )


@contextmanager
def engine_of(deployment: Deployment, tuning: Tuning, reporter: Reporter) -> Iterator[Restartable]:
    if isinstance(deployment, LocalDeployment):
        yield LocalEngine(deployment, tuning)
        return
    from infer_cli.aws.connect.restarts import HostEngine
    from infer_cli.aws.deployment import remote_of

    if remote_of(deployment).whole_record().job:
        raise BadInput(
            f"{deployment.name} works on a job.", "Use a deployment from `infer-cli up`."
        )
    with closing(HostEngine(remote_of(deployment), reporter)) as engine:
        yield engine


def check_idle(context: Context, engine: Restartable, name: str) -> None:
    """Ask before restarting an engine that is answering somebody's requests."""
    with closing(Client(engine.endpoint())) as client:
        busy = client.is_busy()
    if busy and not context.consent.is_given(f"{name} is answering requests. Restart it anyway?"):
        raise BadInput(
            f"{name} is answering requests, which a restart would cut off.",
            f"Wait, or add {flag('yes')}.",
        )


def shape_from(settings: BenchSettings | TuneSettings) -> RequestShape:
    shared = settings.shared_tokens or 0
    read = settings.input_tokens or USUAL_INPUT_TOKENS + shared
    if shared >= read:
        raise BadInput(
            f"{flag('shared_tokens')} is a part of {flag('input_tokens')}, so it must be fewer."
        )
    return RequestShape(read, settings.output_tokens or USUAL_OUTPUT_TOKENS, shared)


def check_fits(name: str, shape: RequestShape, context: int | None, spread: float = 0) -> None:
    tokens = (shape.input_tokens + shape.output_tokens) * (1 + spread)
    if context and tokens > context:
        raise BadInput(
            f"A request of {tokens:,.0f} tokens does not fit {name}'s context of {context:,}.",
            f"Ask for fewer tokens, or start it with a larger {flag('context')}.",
        )
