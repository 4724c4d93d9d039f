"""Read the user's own engine arguments, where they change what fits."""

from collections.abc import Sequence


def value_of(words: Sequence[str], *names: str) -> str:
    """Return the last value given as `NAME VALUE` or `NAME=VALUE`, or an empty string."""
    found = ""
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, equals, value = word.partition("=")
        if name in names or name.replace("_", "-") in names:
            found = value if equals else following
    return found
