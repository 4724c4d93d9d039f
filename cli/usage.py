"""Help in sections, and an answer to the slips that people make on a command line."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import click

OWN_SECTION = "Options"
EVERY_FLAG = "every flag"
"""The key in a context's `meta` that makes help list every option."""


class SectionOption(click.Option):
    """An option that `--help` may list under a heading of its own."""

    def __init__(self, *names: Any, section: str | None, **settings: Any) -> None:
        super().__init__(*names, **settings)
        self.section = section or OWN_SECTION


def sections(command: click.Command, context: click.Context) -> dict[str, list[click.Option]]:
    found: dict[str, list[click.Option]] = defaultdict(list, {OWN_SECTION: []})
    for option in command.get_params(context):
        if isinstance(option, click.Option):
            found[option.section if isinstance(option, SectionOption) else OWN_SECTION] += [option]
    return found


def rows(options: Sequence[click.Option], context: click.Context) -> list[tuple[str, str]]:
    return [*filter(None, (option.get_help_record(context) for option in options))]


def _meant(words: Sequence[str], given: Mapping[str, object]) -> str:
    """Guess what words that belong to no flag were meant for."""
    if len(words) == 1 and "output" in given and not given["output"]:
        return f"Name the output with -o {words[0]}."
    if len(words) == 1 and "model" in given and not given["model"]:
        return f"Name a model with --model {words[0]}."
    several = " For several files, give their folder." if "input" in given else ""
    return f"Put quotes round a value that has spaces.{several}"


class Command(click.Command):
    allow_extra_args = True
    common: Sequence[str] = ()
    """The options that --help shows, in order. If there are none, it shows all."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if (stray := super().parse_args(ctx, args)) and not ctx.resilient_parsing:
            ctx.fail(f"{' '.join(stray)!r} belongs to no flag. {_meant(stray, ctx.params)}")
        return stray

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        found, is_whole = sections(self, ctx), ctx.meta.get(EVERY_FLAG)
        named = {option.name: option for options in found.values() for option in options}
        if is_whole:
            shown = found
        elif self.common:
            shown = {"Common options": [named[name] for name in self.common]}
        else:  # these commands start nothing elsewhere, and find what moved by themselves
            shown = {
                h: [o for o in some if o.name != "fallback_region"] for h, some in found.items()
            }
        for heading, options in shown.items():
            with formatter.section(heading):
                formatter.write_dl(rows(options, ctx))
        if self.common and not is_whole:
            formatter.write_paragraph()
            formatter.write_text(f"For all {len(named)} options: infer-cli help {self.name}")
