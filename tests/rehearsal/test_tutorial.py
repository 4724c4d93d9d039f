"""The tutorial's commands, in its order, with a host behind the emulator."""

import csv
import re
import shutil
from pathlib import Path

import pytest

from tests.project.test_manual import blocks, ours
from tests.rig.command import ROOT, infer

PAGE = ROOT / "docs/tutorial.md"


def shape(text):
    """Times and prices differ from run to run."""
    return re.sub(r"[\d.]*\d", "0", text)


def test_the_tutorial_shows_the_example_job():
    assert blocks(PAGE, "toml")[0] in (ROOT / "examples/infer.toml").read_text()


@pytest.mark.slow
def test_the_tutorial_goes_from_trial_to_teardown(cloud, hosts, engines):
    shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
    for words, screen in zip(ours(PAGE), blocks(PAGE, "text"), strict=True):
        ran = infer(*words, typed="n\n" if "--local" in words else "y\n")  # no to compiling
        assert shape(screen.splitlines()[-1]) in shape(ran.err + ran.out)
    with Path("out.csv").open(newline="") as written:
        assert [row["error"] for row in csv.DictReader(written)] == [""] * 8
    assert cloud.everything() == []
    assert engines() == []
