"""`bench` and `tune`."""

from infer_cli.cli.options import Call, command, optional
from infer_cli.cli.views import measuring


@command()
def bench(call: Call) -> None:
    """Measure speed and cost. `plan` then uses a deployment's figures in place of its estimates.

    \b
      infer-cli bench --suite graviton
      infer-cli bench --name cpu --name gpu --concurrency 1,4,16 --report bench.html
    """
    call.run(call.session.bench)


@command(optional())
def tune(call: Call, name: str | None) -> None:
    """Find and apply the fastest settings of llama.cpp or vLLM. It restarts the engine often.

    Later deployments of that model on that instance type start with them.

    \b
      infer-cli tune --input-tokens 800 --output-tokens 150 --shared-tokens 300 --time-limit 1h
    """
    call.run(call.session.tune, name, view=measuring.tune)
