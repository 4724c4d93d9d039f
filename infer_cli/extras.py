"""The libraries that only some inputs and outputs need."""

import os
import subprocess
import sys
from importlib import invalidate_caches
from importlib.util import find_spec

from infer_cli.errors import BadInput

_MODULES = {"parquet": ("pyarrow",), "documents": ("PIL", "pypdfium2")}
_PACKAGES = {"parquet": "pyarrow", "documents": "pillow pypdfium2"}


def _is_installed(extra: str) -> bool:
    return all(sys.modules.get(name) or find_spec(name) for name in _MODULES[extra])


def need(extra: str, purpose: str) -> None:
    """Raise unless an extra is installed. Under a checkout's ./infer, install it on first use."""
    if _is_installed(extra):
        return
    if installer := os.environ.get("INFER_CLI_INSTALLER"):
        subprocess.run([sys.executable, installer, "--extra", extra], stdin=subprocess.DEVNULL)
        invalidate_caches()
    if not _is_installed(extra):
        raise BadInput(
            f"{purpose} needs the extra {extra}, which is not installed.",
            f"Install it beside infer-cli: pip install {_PACKAGES[extra]}",
        )
