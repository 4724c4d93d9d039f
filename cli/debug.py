"""--debug."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        """A progress bar replaces sys.stderr while it runs, so it is looked up each time."""
        where = record.name.removeprefix("infer_cli").lstrip(".") or "session"
        line = f"debug {record.relativeCreated / 1000:7.2f} {where}: {record.getMessage()}"
        try:
            print(line, file=sys.stderr, flush=True)
        except OSError:  # a closed terminal must not stop a teardown
            return


@contextmanager
def showing_log() -> Iterator[None]:
    """Only our own. The logs of boto3 and urllib3 hold secrets and rows."""
    log, handler = logging.getLogger("infer_cli"), _Handler()
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        log.setLevel(logging.NOTSET)
        log.removeHandler(handler)
