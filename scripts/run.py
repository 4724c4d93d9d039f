"""Run a command in the checkout's .venv, which is made or refreshed first.

usage: python3 scripts/run.py [--dev] COMMAND [ARGUMENT...]
       python3 scripts/run.py --extra NAME
"""

import contextlib
import hashlib
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
DEV = ROOT / "requirements-dev.txt"
WINDOWS = sys.platform == "win32"
BIN = VENV / ("Scripts" if WINDOWS else "bin")
PYTHON = BIN / ("python.exe" if WINDOWS else "python")


def stamp_for(requirements: Path) -> "tuple[Path, str]":
    inputs = requirements.read_bytes() + (ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)
    return VENV / f"{requirements.stem}.installed", hashlib.sha256(inputs).hexdigest()


def is_installed(requirements: Path) -> bool:
    """The tools' pins include all the others."""
    stamps = map(stamp_for, (requirements, DEV))
    return PYTHON.exists() and any(s.exists() and s.read_text() == text for s, text in stamps)


@contextlib.contextmanager
def taking_turns() -> "Iterator[None]":
    """Two pips at once break each other."""
    VENV.mkdir(exist_ok=True)
    # SQLite is the standard library's only lock that works on every system.
    with contextlib.closing(sqlite3.connect(VENV / "install.lock", timeout=3600)) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        yield


def run(command: "list[str]", advice: str) -> None:
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{result.stdout}{result.stderr}The installation failed. {advice}")


def pip_install(what: str, *words: str) -> None:
    print(f"Installing {what} into {VENV} (once)...", file=sys.stderr)
    quietly = ["--quiet", "--no-deps", "--no-compile", "--disable-pip-version-check"]
    run([str(PYTHON), "-m", "pip", "install", *quietly, *words], "Check the network.")


def install(requirements: Path) -> None:
    if is_installed(requirements):
        return
    with taking_turns():
        if not is_installed(requirements):
            run([sys.executable, "-m", "venv", str(VENV)], "Debian and Ubuntu need python3-venv.")
            pip_install(requirements.name, "-r", str(requirements), "-e", str(ROOT))
            stamp, digest = stamp_for(requirements)
            stamp.write_text(digest)


def install_extra(name: str) -> None:
    import tomllib

    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    with taking_turns():
        pip_install(f"the extra {name}", "-c", str(DEV), *project["optional-dependencies"][name])


def main(arguments: "list[str]") -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 - this runs before any version is enforced
        sys.exit("infer-cli needs Python 3.11 or later as python3.")
    if arguments[:1] == ["--extra"]:
        install_extra(arguments[1])
        return
    dev = arguments[:1] == ["--dev"]
    command = arguments[1:] if dev else arguments
    if not command:
        sys.exit(__doc__)
    install(DEV if dev else ROOT / "requirements.txt")
    # Nothing was compiled on installing, so with this every start would compile it all again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["INFER_CLI_INSTALLER"] = str(Path(__file__).resolve())
    os.environ["PATH"] = f"{BIN}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    if WINDOWS:  # where exec returns at once, and the Python that is running comes before PATH
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the command's to handle
        sys.exit(subprocess.call([shutil.which(command[0]) or command[0], *command[1:]]))
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(sys.argv[1:])
