import json
import re
import shutil
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import pytest

from tests.rig.command import ROOT, infer

SOURCES = ("infer_cli", "cli", "stacks", "userdata")


def test_no_folder_has_more_than_25_modules():
    modules = [path for name in (*SOURCES, "tests") for path in (ROOT / name).rglob("*.py")]
    folders = Counter(path.parent for path in modules if path.name != "__init__.py")
    assert {folder: count for folder, count in folders.items() if count > 25} == {}


@pytest.mark.slow
def test_the_wheel_has_every_file_under_one_import_name(tmp_path):
    tree = tmp_path / "tree"
    for name in SOURCES:
        shutil.copytree(ROOT / name, tree / name, True, shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tree)
    expected = {
        f"infer_cli/{path.relative_to(tree)}".replace("infer_cli/infer_cli/", "infer_cli/")
        for name in SOURCES
        for path in (tree / name).rglob("*")
        if path.is_file()
    }
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", tree], check=True)
    (wheel,) = tree.glob("dist/*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {name for name in names if ".dist-info/" not in name} == expected
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in names)


@pytest.mark.slow
def test_the_manuals_python_runs_beside_stacks_of_the_users_own_with_no_node(monkeypatch):
    Path("stacks").mkdir()
    Path("stacks/__init__.py").write_text("MINE = True\n")
    *_, planning, app = re.findall(
        r"(?s)```python\n(.*?)```", (ROOT / "docs/python.md").read_text()
    )
    Path("app.py").write_text(f"from stacks import MINE\n{planning}{app}")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CDK_OUTDIR", "cdk.out")
    monkeypatch.delenv("JSII_NODE", raising=False)
    assert infer("app.py", program=[sys.executable]).out.startswith("g")
    resources = json.loads(Path("cdk.out/Models.template.json").read_text())["Resources"].values()
    assert [r["Type"] for r in resources].count("AWS::AutoScaling::AutoScalingGroup") == 2
