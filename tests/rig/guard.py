"""Hosts and settings for the guard's decisions."""

from infer_cli.runtime import decisions
from infer_cli.runtime.limits import GuardState, Limits
from infer_cli.runtime.observed import GroupSize, GuardConfig, HostState, Observation

NONE = Limits(None, None, None, usd_per_host=3.6, usd_fixed=0, hosts=1, markup=1)
NEW = GuardState()


def config(recipe="a", **limits):
    return GuardConfig(NONE._replace(**limits), recipe, 1800, 600, {})


def decide(began, now, settings, wanted, hosts, state, refusals=()):
    seen = Observation(began, now, GroupSize(max(wanted, 1), wanted), hosts, refusals)
    return decisions.decide(settings, seen, state)


def dead(number):
    return HostState(f"i-{number}", launched=number, alive=False, ready=False, failure="Broken")


def ready(number, alive=True, active=0):
    return HostState(f"i-{number}", launched=number, alive=alive, ready=True, active=active)
