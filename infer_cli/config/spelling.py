"""Messages name options as flags. This respells them for a caller who typed no flags."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from infer_cli.config.commands import COMMAND_OPTIONS
from infer_cli.config.option import Option
from infer_cli.config.options import DEPLOYMENT_OPTIONS
from infer_cli.errors import InferError

Spell = Callable[[str], str]
# A suggested command keeps its flags, and so does a word in quotes, which is the user's own.
_KEPT = r"\b(?:infer-cli|aws|cdk) [a-z][\w-]* [^`\n]*|`[a-z][\w-]* [^`]*`|(?<!\w)'[^'\n]*'"
_VALUE = r"(?=[\w:/.=,-]*(?:\d|[:.=][\w/])|none\b)[\w:/.=,-]*\w/?"
_FLAG = re.compile(rf"{_KEPT}|(?<![\w=-])--(?P<key>[a-z][a-z-]*[a-z])(?![\w=])")


def _respell(
    text: str, options: dict[str, Option], write: Callable[[Option, str | None], str]
) -> str:
    parts, at = [], 0
    for found in _FLAG.finditer(text):
        if found.start() < at or (option := options.get(found["key"] or "")) is None:
            continue
        words = (*option.choices, *(option.suggestions() if option.suggestions else ()))
        pattern = "|".join([_VALUE, *map(re.escape, words)])
        value = re.compile(rf" ({pattern})(?!\w)").match(text, found.end())
        value = None if option.kind is bool else value
        parts += [text[at : found.start()], write(option, value[1] if value else None)]
        at = (value or found).end()
    return "".join([*parts, text[at:]])


def for_python(text: str) -> str:
    def write(option: Option, value: str | None) -> str:
        if option.kind is bool:
            return f"{option.name}=True"
        if value is None:
            return f"{option.name}="
        return f"{option.name}={value if value.isdecimal() else repr(value)}"

    known = (o for options in COMMAND_OPTIONS.values() for o in options if not o.screen_only)
    return _respell(text, {option.key: option for option in known}, write)


@contextmanager
def errors_for_python() -> Iterator[None]:
    try:
        yield
    except InferError as error:
        error.reword(for_python(error.message), for_python(error.fix))
        raise


def for_cdk(text: str) -> str:
    def write(option: Option, value: str | None) -> str:
        value = "true" if option.kind is bool else value
        return f"-c {option.key}{f'={value}' if value else ''}"

    return _respell(text, {option.key: option for option in DEPLOYMENT_OPTIONS}, write)
