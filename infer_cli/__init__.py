"""Put an open LLM on AWS or this machine, run a batch, and leave no bill behind.

The names in `__all__` here and in `infer_cli.stacks` are public. Every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from infer_cli.errors import BadInput, InferError

__all__ = ["BadInput", "InferError", "Options", "Plan", "make_plan"]

if TYPE_CHECKING:
    from infer_cli.config.options import Options
    from infer_cli.planning.plan import Plan
    from infer_cli.planning.planner import make_plan
else:

    def __getattr__(name: str) -> object:
        """The planner loads on first use, so that `--help` need not wait for it."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("infer_cli.planning.planner"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
