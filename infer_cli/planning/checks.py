"""Check the text that users put into a plan. What passes is safe wherever the plan goes."""

import re
from collections.abc import Collection

from infer_cli.config.options import Options
from infer_cli.engines import Engine, llamacpp, ollama
from infer_cli.errors import BadInput
from infer_cli.planning.plan import AccountSettings
from infer_cli.reporting import suggestion

MOST_TAGS, MOST_TAG_CHARACTERS = 15, 800
MOST_ARGUMENT_CHARACTERS = 2000
JOB_NAME = r"[A-Za-z0-9][\w.-]{0,63}"
_ARN = r"arn:aws[a-z-]*"
_SHAPES = {
    "vpc_id": (r"vpc-[0-9a-f]{8,17}", "vpc-0123456789abcdef0"),
    "subnet_id": (r"subnet-[0-9a-f]{8,17}", "subnet-0123456789abcdef0"),
    "permissions_boundary": (
        rf"{_ARN}:iam::(\d{{12}}|aws):policy/[\w+=,.@/-]{{1,300}}",
        "arn:aws:iam::123456789012:policy/Boundary",
    ),
    "kms_key": (
        rf"{_ARN}:kms:[a-z0-9-]+:\d{{12}}:key/[\w-]{{1,64}}",
        "the key's ARN, not its alias",
    ),
    # Something shaped like a token is refused, and no refusal here repeats the value.
    "hf_token_secret": (
        rf"{_ARN}:secretsmanager:[a-z0-9-]+:\d{{12}}:secret:[\w/+=.@-]{{1,300}}"
        r"|(?!hf_[A-Za-z0-9]{20})[\w/+=.@-]{1,300}",
        "the name or ARN of a secret that holds the token, never the token",
    ),
    "weights": (r"s3://[a-z0-9.-]{3,63}(/[\w+=.@/-]{0,300})?", "s3://bucket/prefix/"),
    "certificate_arn": (
        rf"{_ARN}:acm:[a-z0-9-]+:\d{{12}}:certificate/[\w-]{{1,64}}",
        "the ARN of a certificate in ACM, in the same region",
    ),
    "domain": (
        r"(?=.{1,253}$)([A-Za-z0-9-]{1,63}\.)+[A-Za-z][A-Za-z0-9-]{1,62}",
        "a name such as llm.example.com",
    ),
    "job_name": (JOB_NAME, "up to 64 letters, digits, dots, hyphens and underscores"),
    "revision": (r"[\w.-]{1,64}", "a commit, branch or tag"),
}


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def check_choice(what: str, value: str | None, known: Collection[str]) -> None:
    if value is not None and value not in known:
        raise BadInput(
            f"The {what} {value!r} is not supported.{suggestion(value, known)}",
            f"Choose from {', '.join(known)}."
            if len(known) < 20
            else "`infer-cli plan --all` lists them.",
        )


def check_shapes(options: Options) -> None:
    for name, (pattern, example) in _SHAPES.items():
        given = getattr(options, name)
        for value in given if isinstance(given, tuple) else [given]:
            if value is not None and not re.fullmatch(pattern, value, re.ASCII):
                raise BadInput(f"{flag(name)} is not well formed.", f"It takes {example}.")


def _apart(word: str) -> tuple[str, ...]:
    """llama.cpp stops at `--flag=value`, which on a host would be a failed boot."""
    joined = re.fullmatch(r"(--?[A-Za-z][\w-]*)=(.*)", word)
    return joined.groups() if joined else (word,)


def engine_arguments(words: tuple[str, ...], engine: Engine) -> tuple[str, ...]:
    if sum(map(len, words)) > MOST_ARGUMENT_CHARACTERS:
        raise BadInput(f"--engine-arg may have {MOST_ARGUMENT_CHARACTERS:,} characters in all.")
    if engine.NAME == llamacpp.NAME:
        words = tuple(part for word in words for part in _apart(word))
    for word in words:
        if not word.isprintable():
            raise BadInput("--engine-arg cannot hold a line break or a control character.")
        if engine.NAME == ollama.NAME and not re.match(r"(OLLAMA|GGML|CUDA)_[A-Z0-9_]+=", word):
            raise BadInput(
                f"Ollama takes settings, not arguments such as {word!r}.",
                "For example: --engine-arg OLLAMA_FLASH_ATTENTION=1",
            )
        if re.fullmatch(r"--?[\w-]+ .*", word):
            raise BadInput(f"{word!r} is several words.", "Give each its own --engine-arg.")
        name = word.partition("=")[0]
        # The engines read an underscore in a flag as a hyphen.
        if re.fullmatch(engine.RESERVED, name.replace("_", "-") if name[:1] == "-" else name):
            raise BadInput(
                f"--engine-arg cannot set {name}.",
                "infer-cli sets it, as with --context and --parallel, or it would open the host.",
            )
    return words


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
        raise BadInput("--vpc-id and --subnet-id go together.", "Give both.")
    if options.private and not (options.vpc_id or vpc_is_given):
        raise BadInput(
            "--private needs a subnet of yours with a way out, such as a NAT gateway.",
            "Give --vpc-id and --subnet-id.",
        )
    if options.private and options.allow:
        raise BadInput("With --private no address is admitted.", "Leave --allow out: use `tunnel`.")
    return AccountSettings(
        tags=_tags(options.tag),
        vpc_id=options.vpc_id,
        subnet_ids=tuple(dict.fromkeys(options.subnet_id)),
        private=options.private,
        permissions_boundary=options.permissions_boundary,
        kms_key=options.kms_key,
        hf_token_secret=options.hf_token_secret,
    )
