"""Check the text that users put into a plan. What passes is safe wherever the plan goes."""

import re
from collections.abc import Collection

from infer_cli.config.options import Options
from infer_cli.config.values import check_inside, parse_network
from infer_cli.engines import Engine
from infer_cli.errors import BadInput, flag
from infer_cli.planning.plan import AccountSettings
from infer_cli.reporting import suggestion

MOST_TAGS, MOST_TAG_CHARACTERS = 15, 800
MOST_ARGUMENT_CHARACTERS = 2000
_FILE = r"(\.\.?|~)/.*|[^\s{}]+\.(gguf|safetensors|jinja2?|j2|json|ya?ml|gbnf|bin|py)(:[\d.]+)?"


def check_choice(what: str, value: str | None, known: Collection[str]) -> None:
    if value is not None and value not in known:
        raise BadInput(
            f"The {what} {value!r} is not supported.{suggestion(value, known)}",
            f"Choose from {', '.join(known)}."
            if len(known) < 40
            else "`infer-cli plan --all` lists them.",
        )


def engine_arguments(words: tuple[str, ...], engine: Engine) -> tuple[str, ...]:
    if sum(map(len, words)) > MOST_ARGUMENT_CHARACTERS:
        raise BadInput(
            f"{flag('engine_arg')} may have {MOST_ARGUMENT_CHARACTERS:,} characters in all."
        )
    if not all(word.isprintable() for word in words):
        raise BadInput(f"{flag('engine_arg')} cannot hold a line break or a control character.")
    words = engine.split_arguments(words)
    for word in words:
        if re.fullmatch(r"--?[\w-]+ .*", word):
            raise BadInput(
                f"{word!r} is several words.", f"Give each its own {flag('engine_arg')}."
            )
        name = word.partition("=")[0]
        # The engines read an underscore in a flag as a hyphen.
        if re.fullmatch(engine.reserved, name.replace("_", "-") if name[:1] == "-" else name):
            raise BadInput(
                f"{flag('engine_arg')} cannot set {name!r}.",
                "Either infer-cli sets it, as with --context and --parallel, or it is unsafe.",
            )
    return words


def host_arguments(words: tuple[str, ...], engine: Engine) -> None:
    """Refuse what is sure to fail on a host, where it would cost a boot to find out."""
    for word in engine_arguments(words, engine):
        value = word.rpartition("=")[2]
        if re.fullmatch(_FILE, value) and not re.match(engine.host_files, value):
            raise BadInput(
                f"{flag('engine_arg')} names the file {value}, which a host on AWS does not have.",
                f"Leave it out, or add {flag('local')}.",
            )
        if re.fullmatch(r"--?[A-Za-z][\w.-]*(=.*)?", word):
            engine.check_host_flag(word.partition("=")[0].replace("_", "-"))


def _tags(pairs: tuple[str, ...]) -> dict[str, str]:
    if len(pairs) > MOST_TAGS or sum(map(len, pairs)) > MOST_TAG_CHARACTERS:
        raise BadInput(
            f"There may be {MOST_TAGS} tags, of {MOST_TAG_CHARACTERS} characters in all."
        )
    tags = {}
    for pair in pairs:
        # The characters that every service takes.
        found = re.fullmatch(r"([\w .:/+@-]{1,128})=([\w .:/=+@-]{1,256})", pair, re.ASCII)
        if not found or found[1].lower().startswith(("aws:", "infer-cli:")):
            raise BadInput(
                f"{pair!r} cannot be a tag.",
                "Give KEY=VALUE in letters, digits, spaces and _.:/+@-, "
                "with a key that does not begin aws: or infer-cli:.",
            )
        tags[found[1]] = found[2]
    return tags


def account_settings(options: Options, vpc_is_given: bool) -> AccountSettings:
    if bool(options.vpc_id) != bool(options.subnet_id):
        raise BadInput(f"{flag('vpc_id')} and {flag('subnet_id')} go together.", "Give both.")
    if options.private and not (options.vpc_id or vpc_is_given):
        raise BadInput(
            f"{flag('private')} needs a subnet of yours with a way out, such as a NAT gateway.",
            f"Give {flag('vpc_id')} and {flag('subnet_id')}.",
        )
    if options.internal and not (options.vpc_id or vpc_is_given):
        raise BadInput(
            f"{flag('internal')} needs the VPC that its callers are in.",
            f"Give {flag('vpc_id')} and {flag('subnet_id')}.",
        )
    if options.internal:
        check_inside(map(parse_network, options.allow))
    elif options.private and options.allow:
        raise BadInput(
            f"With {flag('private')} no address is admitted.",
            f"Leave {flag('allow')} out: use `tunnel`.",
        )
    return AccountSettings(
        tags=_tags(options.tag),
        vpc_id=options.vpc_id,
        subnet_ids=tuple(dict.fromkeys(options.subnet_id)),
        private=options.private,
        internal=options.internal,
        permissions_boundary=options.permissions_boundary,
        kms_key=options.kms_key,
        hf_token_secret=options.hf_token_secret,
    )
