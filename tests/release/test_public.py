"""tests/public.toml only grows. tests/test_public.py holds the product to that file."""

import tomllib

from tests.release.stored import each_release
from tests.rig.command import ROOT


def promises(file):
    """Each as (table, key, name). A group of flags is replaced by its members."""
    tables = tomllib.loads(file.read_text())
    flags = {key: words.split() for key, words in tables.pop("flags").items()}
    groups = {word for words in flags.values() for word in words if not word.startswith("-")}

    def expanded(key):
        return [f for word in flags[key] for f in (expanded(word) if word in groups else [word])]

    commands = flags.keys() - groups
    return {
        *(("commands", "infer-cli", command) for command in commands),
        *(("flags", command, flag) for command in commands for flag in expanded(command)),
        *(
            (kind, key, name)
            for kind, table in tables.items()
            for key, words in table.items()
            for name in words.split()
        ),
    }


@each_release
def test_every_name_flag_and_json_field_is_still_promised(release):
    released = promises(release / "public.toml")
    assert {("flags", "up", "--model"), ("python", "infer_cli", "Options")} <= released
    assert sorted(released - promises(ROOT / "tests/public.toml")) == []
