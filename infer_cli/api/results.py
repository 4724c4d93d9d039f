"""What a `Session` returns: the same fields that the commands print with --json."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from infer_cli.errors import BadInput
from infer_cli.planning.plan import Plan, Serving

if TYPE_CHECKING:
    from infer_cli.deployment.base import Status

Json = dict[str, Any]


def _wrapped(value: Any) -> Any:
    if type(value) is dict:
        return CommandResult(value)
    return [_wrapped(item) for item in value] if type(value) in (list, tuple) else value


class CommandResult(dict[str, Any]):
    """A dict whose fields are also attributes, as are those of the dicts inside it.

    `text` is what `str()` gives, for a result whose screen cannot be made from its fields alone.
    """

    def __init__(self, fields: Mapping[str, Any], text: str = "") -> None:
        super().__init__({name: _wrapped(value) for name, value in fields.items()})
        self._text = text

    def __str__(self) -> str:
        return self._text or repr(self)

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"This result has no {name}. It has {', '.join(self)}.")
        return self[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]


class BatchResult(CommandResult):
    records: list[Json] | None = None
    """Each input row with its answer, in order. None for a data frame, and from file to file."""
    frame: Any = None
    """If the input is a data frame: one of the same kind, with the new columns."""
    _table: Callable[[], Any] | None = None

    def to_arrow(self) -> Any:
        """Every row with its answer, in order, as a pyarrow Table."""
        if self._table is None:
            raise BadInput("This result holds no rows.", "Read them from the batch's output.")
        return self._table()

    def to_pandas(self) -> Any:
        """The same as a pandas DataFrame. It has the input's index, if that was one too."""
        from infer_cli.batch.arrow import frames

        is_own = frames.library_of(self.frame) == "pandas"
        return self.frame if is_own else frames.pandas_of(self.to_arrow())

    def to_polars(self) -> Any:
        """The same as a Polars DataFrame."""
        import polars

        is_own = isinstance(self.frame, polars.DataFrame)
        return self.frame if is_own else polars.DataFrame(self.to_arrow())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_table"}


@contextmanager
def carrying(result: object) -> Iterator[None]:
    """An error in this block takes the result with it, so that paid work is still reported."""
    try:
        yield
    except BaseException as error:
        error.result = result  # type: ignore[attr-defined]
        raise


def _serving_json(serving: Serving | None) -> Json:
    keys = ("model", "quant", "engine", "context", "parallel", "copies", "cache_tokens")
    return {key: getattr(serving, key, None) for key in keys}


def plan_json(plan: Plan) -> Json:
    return {
        "name": plan.name,
        **_serving_json(plan.serving),
        "instance_type": plan.instance_type,
        "memory_needed_gib": plan.memory_needed_gib,
        "usd_per_hour": plan.usd_per_hour,
        "stop_after_seconds": plan.stop_after_seconds,
        "hosts": plan.hosting and plan.hosting.limits.hosts,
        "instance_types": plan.hosting and plan.hosting.instance_types,
        "idle_seconds": plan.hosting and plan.hosting.limits.idle,
        "budget_usd": plan.hosting and plan.hosting.limits.budget,
    }


def status_result(status: "Status", now: float, activity: Json | None = None) -> CommandResult:
    unshown = ("serving", "fingerprints", "chosen_size")
    shown = {k: v for k, v in asdict(status).items() if k not in unshown}
    spent = 0.0 if status.where == "local" else status.usd_so_far
    left = max(round(status.stop_at - now), 0) if status.stop_at else None
    more = {"usd_so_far": spent and round(spent, 2), "seconds_left": left, "activity": activity}
    return CommandResult({**shown, **_serving_json(status.serving), **more})
