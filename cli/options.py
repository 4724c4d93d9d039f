"""Make a click command from the options that `config` declares for it."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource
from click.shell_completion import CompletionItem

from infer_cli.api.call import Caller, Context
from infer_cli.api.session import Session
from infer_cli.cli.console import Console
from infer_cli.cli.debug import showing_log
from infer_cli.cli.usage import Command, SectionOption
from infer_cli.config import project, trust
from infer_cli.config.commands import ACCOUNT_OPTIONS, COMMAND_OPTIONS
from infer_cli.config.option import Option, combined
from infer_cli.errors import BadInput, NoConsent
from infer_cli.http.keys import masked

if TYPE_CHECKING:
    from infer_cli.api.handle import DeploymentHandle

View = Callable[[Any], str]


# Other flags keep their last value. Repeating one of these looks like asking for several.
_GIVEN_ONCE = ("model", "lora")


class Terminal(Caller):
    """The command line as a caller. Its errors keep their flags, and its reminders come last."""

    is_command = True
    how_to_agree = "Add --yes."

    def __init__(self, console: Console, found_budget: bool) -> None:
        super().__init__(
            console, (lambda asked: console.ask(asked.text)) if console.can_ask else None
        )
        self._console, self.found_budget = console, found_budget

    @contextmanager
    def _reporting(self, context: Context) -> Iterator[None]:
        self._console.last_words.append(context.reminders)
        yield


class Call:
    """One run of a command. `options` are for the session, and `screen` only for printing."""

    def __init__(
        self, name: str, console: Console, values: dict[str, Any], found: Collection[str]
    ) -> None:
        self.console, self.session = console, Session._of(Terminal(console, "budget" in found))
        keywords = {option.name for option in COMMAND_OPTIONS[name] if not option.screen_only}
        self.options = {key: value for key, value in values.items() if key in keywords}
        self.screen = {key: value for key, value in values.items() if key not in keywords}

    def deployment(self, name: str | None) -> "DeploymentHandle":
        places = [*(option.name for option in ACCOUNT_OPTIONS), "fallback_region"]
        return self.session.deployment(name, **{key: self.options.get(key) for key in places})

    def show(self, result: Any, view: View = str) -> None:
        as_json = bool(self.screen.get("json"))
        self.console.result("" if as_json else view(result), result, as_json)

    @contextmanager
    def showing_partial(self, show: Callable[[Any], None]) -> Iterator[None]:
        """Show the result that an error in this block has attached."""
        try:
            yield
        except BaseException as error:
            if (result := getattr(error, "result", None)) is not None:
                show(result)
            raise

    def run(self, method: Callable[..., Any], *arguments: object, view: View = str) -> Any:
        """Call a method of the session with the options, and print what it gives."""
        with self.showing_partial(lambda result: self.show(result, view)):
            result = method(*arguments, **self.options)
        self.show(result, view)
        return result


def files(
    context: click.Context, parameter: click.Parameter, begun: str
) -> list[CompletionItem[str]]:
    return [CompletionItem(begun, type="file")]


def _parameter(option: Option) -> click.Option:
    def complete(
        context: click.Context, parameter: click.Parameter, begun: str
    ) -> list[CompletionItem[str]]:
        words = option.suggestions() if option.suggestions else option.choices
        found = [CompletionItem(word) for word in words if word.startswith(begun)]
        return found or (files(context, parameter, begun) if option.is_path else [])

    spelling = option.flag + (f"/--{option.opposite}" if option.opposite else "")
    takes: dict[str, Any] = {"is_flag": True, "default": None}
    if option.kind is not bool:
        metavar = option.metavar or "|".join(option.choices)
        takes = {
            "type": option.kind,
            "metavar": metavar,
            "multiple": option.repeats or option.name in _GIVEN_ONCE,
        }
    return SectionOption(
        [spelling, *filter(None, [option.short]), option.name],
        help=option.help,
        section=option.section,
        shell_complete=complete,
        **takes,
    )


def _in_file(name: str, named: str | None, console: Console) -> dict[str, Any]:
    path = Path(named or project.USUAL_NAME)
    if named == "none" or not (named or (path.is_file() and name != "completion")):
        return {}
    try:
        return dict(project.load(path).values[name])
    except BadInput as error:
        # A broken file must not stand between anyone and `down`.
        ignoring = "" if named else "To ignore the file, add --config none."
        raise BadInput(error.message, f"{error.fix} {ignoring}".strip()) from None


def _typed(option: Option, value: Any) -> Any:
    if option.repeats or option.name not in _GIVEN_ONCE:
        return value
    if len(set(value)) > 1:
        raise BadInput(
            f"{option.flag} is given {len(value)} times, and takes one value.",
            "Run the command once for each.",
        )
    return value[0]


def _shown(value: Any) -> str:
    """Write a value as JSON, so that no control character can hide what a file sets."""
    if isinstance(value, str) and "://" in value:
        value = masked(re.sub(r"(?<=://)[^/?#]*@", "", value))
    return json.dumps(value, default=str)


def _get_consent(
    name: str, found: dict[str, str], values: dict[str, Any], console: Console
) -> None:
    """Ask about the risky options that an unnamed file sets. --yes is no answer here."""
    risks = "".join(
        f"\n  {key} = {_shown(values[option])}, which {risk}"
        for option, key in found.items()
        if (risk := trust.risk_of(name, option, values, Path()))
    )
    if not risks:
        return
    text = f"{project.USUAL_NAME} was found in this folder, and sets:{risks}"
    fix = f"If you trust it, add --config {project.USUAL_NAME}. To ignore it, add --config none."
    if not console.can_ask:
        raise BadInput(text, fix)
    console.note(text)
    if not console.ask("Use these settings?"):
        raise NoConsent("Nothing was done.", fix)


def _values(
    name: str, context: click.Context, console: Console
) -> tuple[dict[str, Any], Collection[str]]:
    """Add the project file's options to the flags, and list those from a file nobody named."""
    found: dict[str, str] = {}
    options = COMMAND_OPTIONS[name]
    typed = {
        option.name: option.checked(_typed(option, context.params[option.name]), option.flag)
        for option in options
        if context.get_parameter_source(option.name) == ParameterSource.COMMANDLINE
    }
    values = combined(options, _in_file(name, typed.get("config"), console), typed)
    if "config" not in typed and Path(project.USUAL_NAME).is_file() and name != "completion":
        keys = {option.name: option.key for option in options}
        given = {*typed, "input"} if context.params.get("input") else {*typed}
        found = {option: keys.get(option, option) for option in sorted(values.keys() - given)}
        used = ", ".join(sorted(found.values()))
        console.note(f"Read {project.USUAL_NAME}, which sets {used or 'nothing for this command'}.")
        _get_consent(name, found, values, console)
    return values, found


def command(
    *arguments: click.Argument, cls: type[Command] = Command, common: str = ""
) -> Callable[[Callable[..., None]], click.Command]:
    """Make a command of a function that takes a `Call` and the arguments.

    Its docstring is the help. `common` names the options that --help shows, if not all of them.
    """

    def make(function: Callable[..., None]) -> click.Command:
        name = function.__name__.replace("_", "-")

        @click.pass_context
        def run(context: click.Context, /, **params: Any) -> None:
            console = context.ensure_object(Console)
            call = Call(name, console, *_values(name, context, console))
            with showing_log() if call.screen.get("debug") else nullcontext():
                function(call, *(params[str(argument.name)] for argument in arguments))

        parameters = [*arguments, *map(_parameter, COMMAND_OPTIONS[name])]
        made = cls(name, callback=run, params=parameters, help=function.__doc__)
        made.common = common.split()
        return made

    return make


def optional(name: str = "name") -> click.Argument:
    return click.Argument([name], required=False)
