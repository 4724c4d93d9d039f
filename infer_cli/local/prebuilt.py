"""Install an engine from conda-forge, which needs no compiler."""

import asyncio
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from infer_cli import paths
from infer_cli.errors import InferError, flag
from infer_cli.model_files.locks import only_one
from infer_cli.reporting import Reporter


async def _install(prefix: Path, spec: str) -> None:
    import rattler

    packages = paths.cache() / "conda"
    records = await rattler.solve(
        [os.environ.get("INFER_CLI_CONDA_CHANNEL") or "conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=packages / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=packages / "packages", show_progress=False)


def _program(prefix: Path, name: str) -> Path | None:
    pattern = f"**/bin/{name}.exe" if sys.platform == "win32" else f"bin/{name}"
    return next((path for path in prefix.glob(pattern) if path.is_file()), None)


def install(folder: str, spec: str, program: str, reporter: Reporter) -> Path:
    prefix, name = paths.cache() / "engines" / folder, spec.split()[0]
    stamp = prefix / "installed"
    with only_one(prefix, reporter):
        if not (stamp.exists() and stamp.read_text() == spec and _program(prefix, program)):
            # The installer would trust its own list of what is there.
            shutil.rmtree(prefix, ignore_errors=True)
            reporter.note(f"Installing {name} from conda-forge (once).")
            try:
                # In a thread of its own, since a notebook's thread already runs an event loop.
                with ThreadPoolExecutor(1) as thread:
                    thread.submit(asyncio.run, _install(prefix, spec)).result()
            except Exception as error:  # rattler's errors share no narrower class
                raise InferError(
                    f"The prebuilt {name} could not be installed: {error}",
                    f"Check the network. With llama.cpp, {flag('build', 'native')} needs no "
                    "conda-forge.",
                ) from None
            stamp.write_text(spec)
    if (found := _program(prefix, program)) is None:
        raise InferError(
            f"The prebuilt {name} has no {program}.", f"Delete {paths.cache() / 'conda'}."
        )
    return found
