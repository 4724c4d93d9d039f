"""Clean up after work that has failed, without hiding the failure."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from infer_cli.errors import InferError
from infer_cli.reporting import Reporter


@contextmanager
def on_failure(clean_up: Callable[[], object], reporter: Reporter) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt):
            reporter.note("Stopping. Ctrl-C again would skip the clean-up.")
        try:
            clean_up()
        except InferError as second:
            reporter.note(said := f"The clean-up failed too: {second}")
            error.add_note(said)
        raise
