"""The tutorial's commands print its screens, in its order, with a host behind the emulator."""

import csv
import shutil
from pathlib import Path

import pytest

from tests.rig.command import ROOT
from tests.rig.manual import blocks, check_screens, screens

PAGE = ROOT / "docs/tutorial.md"


def test_the_tutorial_shows_the_example_job_and_a_screen_for_each_command():
    assert blocks(PAGE, "toml")[0] in (ROOT / "examples/infer.toml").read_text()
    assert [script for script, _ in screens(PAGE)] == blocks(PAGE, "sh")


@pytest.mark.slow
def test_the_tutorial_goes_from_trial_to_teardown(cloud, hosts, engines):
    shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
    check_screens(PAGE, answer=lambda script: "n" if "--local" in script else "y")  # no compiling
    with Path("out.csv").open(newline="") as written:
        assert [row["error"] for row in csv.DictReader(written)] == [""] * 8
    assert cloud.everything() == []
    assert engines() == []
