"""Environment variables in a shell's syntax."""

import os
import re
import shlex
import sys


def usual_shell() -> str:
    """Git Bash and its like set SHELL on Windows too."""
    return "powershell" if sys.platform == "win32" and not os.environ.get("SHELL") else "sh"


def assignment(shell: str, name: str, value: str) -> str:
    if shell == "sh":
        return f"export {name}={shlex.quote(value)}"
    # Only ASCII is written, since PowerShell reads a pipe in a code page of its own choosing.
    escaped = re.sub('["$`]', r"`\g<0>", value)
    plain = re.sub("[^ -~]", lambda found: f"$([char]::ConvertFromUtf32({ord(found[0])}))", escaped)
    return f'$env:{name} = "{plain}"'
