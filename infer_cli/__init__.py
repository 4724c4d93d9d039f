"""Put an open LLM on AWS or this machine, run a batch, and leave no bill behind.

The names in `__all__` here and in `infer_cli.stacks` are public, as are the classes in `results`.
Every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from infer_cli.errors import BadInput, InferError, NoConsent

__all__ = [
    "BadInput",
    "BatchResult",
    "CommandResult",
    "DeploymentHandle",
    "InferError",
    "NoConsent",
    "Options",
    "Plan",
    "Question",
    "Session",
    "make_plan",
    "results",
]

if TYPE_CHECKING:
    from infer_cli.api import results
    from infer_cli.api.handle import DeploymentHandle
    from infer_cli.api.plan import make_plan
    from infer_cli.api.results import BatchResult, CommandResult
    from infer_cli.api.session import Session
    from infer_cli.config.options import Options
    from infer_cli.planning.plan import Plan
    from infer_cli.reporting import Question
else:
    _MODULES = {
        "BatchResult": "api.results",
        "CommandResult": "api.results",
        "DeploymentHandle": "api.handle",
        "Options": "config.options",
        "Plan": "planning.plan",
        "Question": "reporting",
        "Session": "api.session",
        "make_plan": "api.plan",
    }

    def __getattr__(name: str) -> object:
        """Load each name on first use, so that `--help` need not wait for it."""
        if name == "results":
            return import_module("infer_cli.api.results")
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"infer_cli.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
