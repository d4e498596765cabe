import itertools
import re

import numpy as np
import pandas as pd
import pytest

from sb3_robust.inputs import TraceOptions
from sb3_robust.inputs.trace_files import read_trace

DATA_ROWS = [("0", "1.5", "-2"), ("0.5", "0.25", "1e3"), ("2", "3", "4")]


def write_file(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("separator", ["\t", " ", "   ", ",", ", ", ";", "; "])
def test_text_format_does_not_affect_values(separator, tmp_path):
    headers = [
        [],
        [("time", "rate", "load")],
        # With a space as the separator, "débit 1" would yield a numeric field, so the header would be parsed as data.
        [("time (s)", "débit 1" if separator.strip(" ") else "débit", '"a b"')],
        [("# a comment",), ("My log",), ("t", "a", "b"), ("s", "-", "kg")],
    ]
    for header_rows, (newline, byte_order_mark), n_blank_lines, n_trailing_separators in itertools.product(
        headers, [("\n", ""), ("\r\n", "\ufeff"), ("\r", "")], [0, 1], [0, 1]
    ):
        lines = [separator.join(row) + separator * n_trailing_separators for row in [*header_rows, *DATA_ROWS]]
        table = (newline * (1 + n_blank_lines)).join(lines)
        text = byte_order_mark + newline * n_blank_lines + table + newline * n_trailing_separators
        times, values, *_ = read_trace(write_file(tmp_path / "trace", text))
        assert np.column_stack([times, values]).tolist() == np.array(DATA_ROWS, dtype=float).tolist(), text


def read_rows(path, **options):
    trace = read_trace(path, TraceOptions.from_mapping(options))
    return np.column_stack([trace.times, trace.values]).tolist()


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("t;v\n0;1,5\n0,5;2\n;\n", {}),
        ("0\t1,5\n0,5\t2", {}),
        ('"0","1.5"\n"0.5","2"', {}),
        ('0,"1,5"\n"0,5",2', {}),
        (b"t,d\xe9bit\n0,1.5\n.5,2", {}),
        ("Bus route 1,\n,\ntime,mbps\n0,1.5\n0.5,2\n", {}),
        ("Bus route 1\n0,1.5\n0.5,2\n", {}),
        ("#\nelapsed time wind speed\n0 1.5\n0.5 2\n", {}),
        ("#\n0 1.5\n0.5 2\n", {}),
        ("A title of five words\nv t\n1.5 0\n2 0.5\n", {"time_column": "t"}),
        ("# v t\n1.5 0\n2 0.5\n", {"time_column": "t"}),
        ("time,mbps\n2024-03-01T12:00:00Z,1.5\n2024-03-01T13:00:00.5+01:00,2\n", {}),
        (",v\n2024-03-01 12:00:00,1.5\n2024-03-01 12:00:00.5,2\n", {}),
        ("01.03.2024 00:00:00,0;1,5\n01.03.2024 00:00:00,5;2", {"time_format": "%d.%m.%Y %H:%M:%S,%f"}),
        (",t,v\n0,0,1.5\n1,0.5,2\n", {"time_column": "t"}),
        ("t,city,v,note\n0,Oslo,1.5,\n0.5,Oslo,2,late\n", {"columns": "v"}),
        ("9,1.5,0\n9,2,0.5\n", {"time_column": 2, "columns": [1]}),
        ("rate,10\nt,v\n0,1.5\n0.5,2\n", {"skip_rows": 1}),
        ("0|1.5\n0.5|2", {"separator": "|"}),
        ("t\tv\n0\t1.5\n0.5\t2".encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_text_variant_is_parsed(content, options, tmp_path):
    assert read_rows(write_file(tmp_path / "trace", content), **options) == [[0, 1.5], [0.5, 2]]


@pytest.mark.parametrize(("decimal", "expected"), [(",", 1.5), (".", 1500)])
def test_decimal_option_resolves_ambiguous_separator(decimal, expected, tmp_path):
    assert read_rows(write_file(tmp_path / "trace", "0;1,500\n1;2"), decimal=decimal) == [[0, expected], [1, 2]]


def test_row_index_is_time_without_time_column(tmp_path):
    path = write_file(tmp_path / "trace", "temperature,humidity\n11.0,60\n12.5,55\n12.0,58\n")
    assert read_rows(path, time_column=None) == [[0, 11, 60], [1, 12.5, 55], [2, 12, 58]]
    assert read_rows(path, time_column=None, columns=["humidity", 0])[0] == [0, 60, 11]


def test_empty_row_is_missing_step_without_time_column(tmp_path):
    path = write_file(tmp_path / "trace", "a,b\n1,2\n,\n3,4\n,\n")
    assert read_trace(path, TraceOptions(time_column=None), skip_missing=True).times.tolist() == [0, 2]


@pytest.mark.parametrize("suffix", [".csv.gz", ".csv.bz2", ".csv.xz", ".csv.zip", ".parquet", ".xlsx"])
@pytest.mark.parametrize("index", [pd.Index([0, 60, 120]), pd.date_range("2024-03-01", periods=3, freq="min")])
def test_file_written_by_pandas_is_parsed(index, suffix, tmp_path):
    frame = pd.DataFrame({"city": "Oslo", "load": [0.1, 1234.5, -3e-7]}, index=index.rename("time"))
    path = tmp_path / f"trace{suffix}"
    {".parquet": frame.to_parquet, ".xlsx": frame.to_excel}.get(suffix, frame.to_csv)(path)
    assert read_rows(path, columns=["load"]) == [[0, 0.1], [60, 1234.5], [120, -3e-7]]


def test_workbook_with_several_sheets_requires_sheet_option(tmp_path):
    path = tmp_path / "trace.xlsx"
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"t": [0, 1], "v": [1, 2]}).to_excel(writer, sheet_name="March", index=False)
        rows = [["Route 1", None], [None, None], ["t", "v"], [0, 3], [1, 4]]
        pd.DataFrame(rows).to_excel(writer, sheet_name="April", index=False, header=False, startrow=1, startcol=2)
    assert read_rows(path, sheet="April") == [[0, 3], [1, 4]]
    with pytest.raises(ValueError, match=r"\['March', 'April'\].* sheet"):
        read_trace(path)


def test_error_value_in_worksheet_is_missing_value(tmp_path):
    pd.DataFrame({"t": [0, 1, 2], "v": ["#DIV/0!", 1, 2]}).to_excel(tmp_path / "trace.xlsx", index=False)
    with pytest.raises(ValueError, match="row 2: column 'v' has a missing value"):
        read_trace(tmp_path / "trace.xlsx")


@pytest.mark.parametrize("name", ["trace.parquet", "trace.xlsx", "trace.csv.gz"])
def test_corrupt_file_raises_value_error_with_path(name, tmp_path):
    with pytest.raises(ValueError, match=f"{name} cannot be read"):
        read_trace(write_file(tmp_path / name, "0,1\n1,2\n"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "at least 2 data rows, got 0"),
        ("t,v\n\n0,1\n", "at least 2 data rows, got 1"),
        ("0,1\n\n1,fast\n", "line 3: column 1 must be a finite number, got 'fast'.* columns"),
        ("0,fast\n1,2\n2,3", "line 1: column 1 .* got 'fast'"),
        ("0 1\n1 inf\n", "line 2: column 1 .* got 'inf'"),
        ("0 1\r\n1 nan\r\n", "line 2: column 1 has a missing value.* max_gap"),
        ("t,v\n2024-03-01,\n2024-03-02,1\n2024-03-03,2", "line 2: column 'v' has a missing value"),
        ("0,1,2\n1,,3\n", "line 2: column 1 has a missing value"),
        ("0\t1\t2\n1\t\t3\n", "line 2: column 1 has a missing value"),
        ("0,1\n1\n2,3", "line 2: column 1 has a missing value"),
        ("0\t\t2\n1\t\t3\n", "line 1: column 1 has no values.* columns"),
        ("t;a;b\n0;1;\n1;2;\n", "line 2: column 'b' has no values"),
        ("0,1\n1,2,3\n", "line 2: expected 2 columns as in the first row, got 3"),
        ("t,v\n0,1,5\n1,2,5\n", "line 2: expected 2 columns as in the header, got 3"),
        ('"t" "v"\n"1" 0.5 7\n"2" 1.5 8\n', "line 2: expected 2 columns as in the header, got 3"),
        ("t v\n0 1\n2 1\n\n1 1", "line 5: times must be strictly increasing, got 1 after 2.* time_column=None"),
        ("0 1\n0 2\n", "line 2: times must be strictly increasing, got 0 after 0"),
        (",a,b\n0,0.5,7\n1,1.5,8\n", "line 2: the first column has no name.* time_column=None"),
        ("rate,time (s)\n1,0\n2,1\n", "line 2: .*" + re.escape("time_column='time (s)'")),
        ("0,1\n#DIV/0!,2\n2,3\n", "line 2: the time .* got '#DIV/0!'"),
        ("01/02/2024,1\n01/03/2024,2\n", "line 1: the time .* got '01/02/2024'.* time_format"),
        ("01.02.2024;1,5\n01.03.2024;2\n", "line 1: the time .* got '01.02.2024'.* time_format"),
        ("1\n2\n", "line 1: expected at least one input column.* time_column=None.* file_format='mahimahi'"),
        ("0;1.200\n1;950\n", "line 1: '.' could separate decimals or thousands. Pass decimal"),
        ("0;1,500\n1;2,250\n", "line 1: ',' could separate decimals or thousands"),
        ("0;1.5\n1;2,5\n", "line 2: ',' could separate"),
        ('0,1\n1,"2\n2,3\n', "line 2: a quote is not closed"),
        ("0,1\n1,2\n".encode("utf-16"), "pass encoding"),
    ],
)
def test_invalid_file_raises_value_error_with_path_and_cause(content, message, tmp_path):
    with pytest.raises(ValueError, match=f"my trace.csv.*{message}"):
        read_trace(write_file(tmp_path / "my trace.csv", content))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"colums": ["load"]}, "Did you mean 'columns'"),
        ({"columns": ["laod"]}, "Did you mean 'load'"),
        ({"columns": [4]}, r"columns for .* in \[0, 3\], got 4"),
        ({"columns": ["v"]}, r"several columns 'v'.* \[2, 3\]"),
        ({"columns": ["t", "load"]}, "time_column=None"),
        ({"file_format": "mahimahi"}, "one non-decreasing integer"),
        ({"time_unit": "fortnight"}, "time_unit must be a positive duration"),
    ],
)
def test_invalid_option_raises_value_error(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read_rows(write_file(tmp_path / "trace", "t,load,v,v\n0,1,2,3\n1,1,2,3\n"), **options)
