"""A detached job keeps the values of a table, as an attached batch does."""

import subprocess
import sys
import zipfile
from importlib.metadata import distribution
from io import BytesIO
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from infer_cli.jobs.bundle import bundle
from tests.rig.batches import by_column, csv_texts, each_column, xlsx_texts
from tests.rig.jobs import SUBMIT
from tests.rig.samples import random_tables


def test_a_host_can_write_every_type_with_only_what_it_installs():
    zipfile.ZipFile(BytesIO(bundle("out.parquet"))).extractall("host")
    for line in Path("host/requirements.txt").read_text().splitlines():
        if "<=" in line:
            installed = distribution(line.partition("<=")[0])
            for name in {file.parts[0] for file in installed.files} - {".."}:
                if not Path("host", name).exists():
                    Path("host", name).symlink_to(installed.locate_file(name))
    random_tables.write("duckdb", 3, "in.parquet")
    program = (
        "import infer_cli.jobs.delivery; from infer_cli.batch.writers.arrow_tables import *;"
        "from infer_cli.batch.arrow.parquet_file import *;"
        "found = list(tables(Path('../in.parquet')));"
        "pieces = unified(found, found[0].column_names, Reporter(), can_store);"
        "write(Path('../out.parquet'), (table for _, table in pieces))"
    )
    subprocess.run([sys.executable, "-E", "-S", "-c", program], cwd="host", check=True)
    assert random_tables.wrong_parquet("in.parquet", "out.parquet") == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "output"),
    [("duckdb", "out.parquet"), ("pandas", "out/"), ("polars", "out.csv"), ("arrow", "out.xlsx")],
)
def test_a_jobs_output_has_the_values_that_duckdb_reads(cli, crew, library, output):
    random_tables.write(library, 3, "in.parquet")
    prompt = each_column(names := pq.read_schema("in.parquet").names)
    cli("batch", "in.parquet", "--prompt", prompt, *SUBMIT[4:], "--job-name", "j")
    assert crew.worker().wait(120) == 0
    cli("results", "j", "-o", output)
    if read := {".csv": csv_texts, ".xlsx": xlsx_texts}.get(Path(output).suffix):
        assert random_tables.wrong_texts("in.parquet", read(output)) == {}
        answers = read(output)["answer"]
    else:
        written = output.replace("/", "/*.parquet")
        assert random_tables.wrong_parquet("in.parquet", written) == []
        answers = pq.read_table(output)["answer"].to_pylist()
    echoed = by_column(names, *(answer.split("|") for answer in answers))
    assert random_tables.wrong_texts("in.parquet", echoed) == {}
