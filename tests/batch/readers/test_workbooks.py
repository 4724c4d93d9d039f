import json
import zipfile
from datetime import date, datetime, time, timedelta
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl.utils.escape import unescape

from infer_cli.batch.readers import cell_format
from infer_cli.batch.writers import registry
from infer_cli.batch.writers import workbook as workbook_out
from tests.rig.batches import failures_of, prompts_of, refusal, rows_of
from tests.rig.samples.inputs import case, save

NOON = datetime.fromisoformat("2024-03-05 14:07:09")
SHOWN = [
    ("007", "General", "007"),
    (7, "000", "007"),
    (1.1, "0.00", "1.10"),
    (2.675, "0.00", "2.675"),
    (0.1 + 0.2, "General", "0.3"),
    (0.00001, "General", "0.00001"),
    (123456789012345, "General", "123456789012345"),
    (1234567.5, "#,##0.00", "1,234,567.50"),
    (-1234, "#,##0;(#,##0)", "(1,234)"),
    (-5, "0;[Red]0", "-5"),
    (-5, "0_);[Red](0)", "(5)"),
    (-5, '"$"0.00', "-$5.00"),
    (5, "0.00\\ [$€-407]", "5.00 €"),
    (0, '_(* #,##0_);_(* (#,##0);_(* "-"??_);_(@_)', "-"),
    (1234567, '0.0,,"M"', "1.234567M"),
    (0.256, "0.0%", "25.6%"),
    (12345, "0.00E+00", "1.2345E+04"),
    (12000, "0.00E+00", "1.20E+04"),
    (0.0449, "0%", "4.49%"),
    (-1234.567, "#,##0;(#,##0)", "(1,234.567)"),
    (1 / 3, "0.0", "0.3333333333333333"),
    (12345678, "000-00-0000", "012-34-5678"),
    (5551234, "[<=9999999]###-####;(###) ###-####", "555-1234"),
    (2125551234, "[<=9999999]###-####;(###) ###-####", "(212) 555-1234"),
    (True, "General", "TRUE"),
    (date(2024, 3, 5), "mm-dd-yy", "2024-03-05"),
    (NOON.date(), "dd/mm/yyyy", "05/03/2024"),
    (NOON, "dd/mm/yyyy", "2024-03-05 14:07:09"),
    (date(2024, 3, 1), "mmm-yy", "Mar-24"),
    (date(2024, 3, 6), "mmm-yy", "2024-03-06"),
    (date(2024, 3, 7), "d-mmm", "2024-03-07"),
    (timedelta(hours=30, minutes=6), "h:mm", "30:06:00"),
    (NOON, "dd.mm.yyyy hh:mm:ss", "05.03.2024 14:07:09"),
    (NOON.replace(second=0), "[$-409]ddd, mmmm d, yy h:mm AM/PM;@", "Tue, March 5, 24 2:07 PM"),
    (time(9, 5), "h:mm", "9:05"),
    (timedelta(hours=30, minutes=5), "[h]:mm:ss", "30:05:00"),
    ("a_x000D_\nb", "General", "a\nb"),
]


def test_cells_reach_the_prompt_as_excel_shows_them_and_come_back_the_same(batch, llm):
    book = save(Data=[["Report"], [], ["id", " Text "], *([0, value] for value, _, _ in SHOWN)])
    for line, (_, number_format, _) in enumerate(SHOWN, 4):
        book["Data"].cell(line, 2).number_format = number_format
    book.save("in.xlsx")
    batch.run("--concurrency", "1", source="in.xlsx", output="out.xlsx")
    assert llm.prompts == prompts_of("out.xlsx") == [shown for _, _, shown in SHOWN]
    assert openpyxl.load_workbook("out.xlsx").active["B4"].value == 1.1


@given(st.floats(-1e300, 1e300), st.text('0#?,.%;"\\[]<=$E+-/ @_*', max_size=12))
def test_no_number_format_is_a_crash(value, number_format):
    assert isinstance(cell_format.number(value, number_format), str)


def test_the_sheet_is_the_one_with_the_columns_or_the_one_named():
    save(Notes=[["Read me"]], Empty=[], May=[["text"], ["a"], [], ["b", None, "stray"]])
    assert prompts_of("in.xlsx") == ["a", "b"]
    assert "C: stray" in prompts_of("in.xlsx", "{{ text }}{{ row }}")[1]
    assert "In the sheet 'May': --prompt uses 'txt'" in refusal("in.xlsx", "{{ txt }}")
    save(May=[["text"], ["a"]], June=[["text"], ["b"]])
    assert "'May', 'June'.\nChoose one with --sheet" in refusal("in.xlsx")
    assert prompts_of("in.xlsx", sheet="june") == ["b"]
    assert "Its sheets are 'May', 'June'" in refusal("in.xlsx", sheet="July")


def test_a_cell_with_no_true_value_fails_only_a_row_that_needs_it():
    save(Data=[["text", "more"], ["a", "#N/A"], ["=A2", "b"], ["c", "=1+1"]])
    first, second, third = failures_of("in.xlsx")
    assert (first, third) == (None, None)
    assert "the formula in A3 has no saved value" in second
    assert failures_of("in.xlsx", "{{ row }}")[0] == "the cell B2 holds the error #N/A"
    assert rows_of("in.xlsx")[2].cells == ["c", "=1+1"]


def test_what_is_hidden_is_not_sent_unasked_and_no_digit_is_lost(batch, llm):
    batch.run(source=case("hidden-and-rounded.xlsx"), prompt="{{ row }}", code=3)
    assert llm.prompts == ["id: 1\ntext: visible\nrate: 0.0449"]
    assert batch.column("rate") == ["0.0449", "1234.567"]
    assert "row 3 is hidden or filtered out" in batch.column("error")[1]
    assert prompts_of(case("hidden-and-rounded.xlsx"), "{{ salary }}")[0] == "91000"
    assert "91000" not in prompts_of(case("hidden-and-rounded.xlsx"), "{{ row.values()|list }}")[0]


def test_a_bomb_or_another_archive_is_refused():
    with zipfile.ZipFile("in.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", bytes(33 << 20))
    assert "over 500 times its size" in refusal("in.xlsx")
    with zipfile.ZipFile("in.zip", "w") as archive:
        archive.writestr("in.csv", "text\na\n")
    assert "a zip archive" in refusal("in.zip")


def test_a_workbook_keeps_text_as_text_and_loses_none(batch):
    texts = ["=1+1", "#N/A", "007", "bell\x07 _x0041_ end", "😀" * 20_000 + "\x01" * 9_000]
    Path("in.json").write_text(json.dumps([{"text": text, "n": 2.5} for text in texts]))
    assert "In 2 of the cells" in batch.run(source="in.json", output="out.xlsx").err
    results, overflow = openpyxl.load_workbook("out.xlsx")
    assert {cell.data_type for cell in (*results["A"], *results["C"])} == {"s"}
    assert results["B2"].value == 2.5
    *short, long = (cell.value for cell in results["C"][1:])
    row, column, *rest = (cell.value for cell in overflow[3])
    whole = long.removesuffix(workbook_out.CONTINUED) + "".join(rest)
    assert (row, column, [*map(unescape, [*short, whole])]) == (6, "answer", texts)
    assert max(len(text.encode("utf-16-le")) // 2 for text in (long, *rest)) <= 32_767


@pytest.mark.parametrize(("limit", "code"), [("2", 0), ("3", 2)])
def test_more_rows_than_a_sheet_holds_are_refused_up_front(batch, llm, monkeypatch, limit, code):
    monkeypatch.setitem(registry.FORMATS, ".xlsx", workbook_out.FORMAT._replace(max_rows=2))
    batch.write("a", "b", "c")
    batch.run("--limit", limit, output="out.xlsx", code=code)
    assert len(llm.bodies) == (0 if code else 2)
