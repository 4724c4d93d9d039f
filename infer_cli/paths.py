"""Where local state and downloads live."""

import os
import threading
from pathlib import Path

import platformdirs


def home() -> Path:
    chosen = os.environ.get("INFER_CLI_HOME") or platformdirs.user_state_dir("infer-cli")
    return Path(chosen).expanduser().absolute()


def cache() -> Path:
    chosen = os.environ.get("INFER_CLI_CACHE") or platformdirs.user_cache_dir("infer-cli")
    return Path(chosen).expanduser().absolute()


def failed_log(name: str) -> Path:
    return home() / "failed" / f"{name}.log"


def write_private(path: Path, content: str | bytes) -> None:
    """Replace `path` in one step with a file that only its owner can read."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    draft = path.with_name(f"{path.name}.{os.getpid()}.{threading.get_ident()}.tmp")
    draft.touch(mode=0o600)
    draft.write_bytes(content.encode() if isinstance(content, str) else content)
    draft.replace(path)
