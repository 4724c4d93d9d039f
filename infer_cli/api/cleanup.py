"""Clean up after work that has failed, without hiding the failure."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from infer_cli import interrupts
from infer_cli.errors import InferError
from infer_cli.reporting import Reporter

STOPPING = "Stopping. Ctrl-C again would skip the clean-up."


def cleaning_up(reporter: Reporter) -> AbstractContextManager[None]:
    """Let this block finish in spite of a first Ctrl-C."""
    return interrupts.held(lambda: reporter.note(STOPPING))


@contextmanager
def on_failure(clean_up: Callable[[], object], reporter: Reporter) -> Iterator[None]:
    def attempt(error: BaseException) -> None:
        try:
            clean_up()
        except InferError as second:
            reporter.note(said := f"The clean-up failed too: {second}")
            error.add_note(said)

    try:
        yield
        interrupts.check()
    except KeyboardInterrupt as error:
        reporter.note(STOPPING)
        attempt(error)
        raise
    except BaseException as error:
        with cleaning_up(reporter):
            attempt(error)
            raise


@contextmanager
def always(clean_up: Callable[[], object], reporter: Reporter) -> Iterator[None]:
    """Clean up however the block ends."""
    with on_failure(clean_up, reporter):
        yield
    with cleaning_up(reporter):
        clean_up()
