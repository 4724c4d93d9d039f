"""One HTML page that needs no script and no other file."""

from collections.abc import Sequence
from typing import NamedTuple

import jinja2

from infer_cli.bench.plots import plots
from infer_cli.bench.runs import Run
from infer_cli.reporting import figure, moment


class ReportTable(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[object]]
    notes: list[str]


def page(runs: Sequence[Run], tables: Sequence[ReportTable]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("infer_cli.bench", ""),
        undefined=jinja2.StrictUndefined,
        autoescape=True,
        trim_blocks=True,
    )
    templates.filters["figure"] = figure
    return templates.get_template("report.html.j2").render(
        models=", ".join(dict.fromkeys(run.served.model for run in runs)),
        when=moment(runs[0].timestamp),
        plots=plots(runs),
        tables=tables,
        caveats=dict.fromkeys(f"{run.served.name}: {one}" for run in runs for one in run.caveats()),
    )
