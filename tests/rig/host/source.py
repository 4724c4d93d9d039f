"""A git repository in llama.cpp's place, which the real recipe builds in seconds."""

import re
import subprocess

from infer_cli.engines.llamacpp import binaries

_PROJECT = """
cmake_minimum_required(VERSION 3.14)
project(llama C CXX)
add_executable(llama-server main.cpp)
set_target_properties(llama-server PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
"""
_WAIT = "add_custom_command(TARGET llama-server POST_BUILD COMMAND sleep {})\n"
_CHANGES = re.findall(r"(?m)^include \S+ \S+ '(.*)'", binaries.RECIPE.read_text())
_CHANGED_FILES = (
    *("tools/server/server-context.cpp", "common/sampling.cpp", "src/llama-vocab.cpp"),
    *(f"ggml/src/ggml-cpu/{name}.cpp" for name in ("ops", "vec", "repack")),
)
HANDS_OVER = """
#include <unistd.h>
int main(int, char **words) { return execv("/rig/llama-server", words); }
"""
"""Becomes the real engine, built beforehand for this machine's CPU."""


def commit(folder, program, seconds=0, line=None):
    """Make `program` the repository's main.cpp, which takes `seconds` more to build.

    `line` takes the place of the lines that the recipe changes.
    """

    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        command = ["git", "-C", folder, *identity, "-c", "commit.gpgsign=false", *words]
        return subprocess.check_output(command, text=True).strip()

    for name in _CHANGED_FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(line or "\n".join(_CHANGES))
    (folder / "CMakeLists.txt").write_text(_PROJECT + _WAIT.format(seconds))
    (folder / "main.cpp").write_text(program)
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "Source")
    return git("rev-parse", "HEAD")
