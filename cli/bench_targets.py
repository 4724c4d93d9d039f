"""What `bench` can measure: a deployment, or any compatible URL."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

from infer_cli.api.registry import Registry
from infer_cli.api.targets import UrlTarget
from infer_cli.bench.runs import BenchSubject
from infer_cli.cli.batch_engines import engine_at
from infer_cli.cli.console import Console
from infer_cli.cli.provision import open_way
from infer_cli.cli.site import Site
from infer_cli.deployment.base import Deployment, Status
from infer_cli.deployment.restartable import Restartable
from infer_cli.errors import BadInput, InferError
from infer_cli.http.client import Client, Endpoint, NoReply
from infer_cli.local.deployment import LocalDeployment
from infer_cli.planning.plan import Serving


class Target(NamedTuple):
    served: BenchSubject
    endpoints: list[Endpoint]
    deployment: Deployment | None = None
    plain: bool = False
    """Whether it runs as `plan` assumes, so that its figures are of use there."""


def at_url(url: str, model: str | None, console: Console) -> Target:
    endpoint = UrlTarget(url, model, console).connect().endpoint
    if model is None:
        listed = []
        with closing(Client(endpoint)) as client, suppress(NoReply, LookupError, TypeError):
            listed = [str(entry["id"]) for entry in client.models().body["data"]]
        if len(listed) != 1:
            has = f"It has {', '.join(listed[:10])}." if listed else "It lists none."
            raise BadInput("--endpoint needs --model, to name the model that the server has.", has)
        model = listed[0]
    named = Endpoint(endpoint.base_url, endpoint.key, model)
    return Target(BenchSubject(endpoint.base_url, model, engine_at(endpoint)), [named])


def ready(deployment: Deployment, console: Console, yes: bool) -> tuple[Status, Serving]:
    console.watched.append(deployment)
    if (status := deployment.status()).state == "starting":
        deployment.wait(console)
    if status.state != "ready":
        status = open_way(deployment, console, (), yes)
    if status.state != "ready" or status.serving is None:
        raise InferError(f"{status.name} is {status.state}.", status.detail or "")
    return status, status.serving


def _price(status: Status, registry: Registry) -> tuple[str | None, float | None]:
    """A deployment is metered at On-Demand prices. Spot hosts cost less, if AWS says so."""
    if status.where == "local":
        return None, None
    spot = [str(host.instance_type) for host in status.hosts if host.purchase == "spot"]
    if not spot:
        return "on-demand", status.usd_per_hour
    prices = Site(registry, online=True).prices
    purchase = "spot" if len(spot) == len(status.hosts) else "mixed"
    if not all(name in prices.spot and name in prices.on_demand for name in spot):
        return f"{purchase}, at on-demand prices", status.usd_per_hour
    return purchase, status.usd_per_hour - sum(prices.on_demand[n] - prices.spot[n] for n in spot)


def of_deployment(
    deployment: Deployment, console: Console, registry: Registry, yes: bool
) -> Target:
    status, serving = ready(deployment, console, yes)
    endpoints, hosts = deployment.endpoints()
    types = {str(host.instance_type) for host in status.hosts if host.stage == "ready"}
    purchase, price = _price(status, registry)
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
    return Target(
        served, endpoints or [deployment.endpoint()], deployment, not unusual and len(types) < 2
    )


@contextmanager
def engine_of(deployment: Deployment, console: Console) -> Iterator[Restartable]:
    if isinstance(deployment, LocalDeployment):
        from infer_cli.local.restarts import LocalEngine

        yield LocalEngine(deployment)
        return
    from infer_cli.aws.deployment import remote_of
    from infer_cli.aws.restarts import HostEngine

    if remote_of(deployment).whole_record().job:
        raise BadInput(
            f"{deployment.name} works on a job.", "Use a deployment from `infer-cli up`."
        )
    with closing(HostEngine(remote_of(deployment), deployment.endpoint().key, console)) as engine:
        yield engine


def check_idle(engine: Restartable, name: str, console: Console, yes: bool) -> None:
    """A restart would cut off somebody's requests."""
    with closing(Client(engine.endpoint())) as client:
        busy = client.is_busy()
    if busy and not (yes or console.agrees(f"{name} is answering requests. Restart it anyway?")):
        raise BadInput(
            f"{name} is answering requests, which a restart would cut off.", "Wait, or add --yes."
        )
