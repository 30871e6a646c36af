import csv
import gzip
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rmc_jax.data.sequences.arrays import from_arrays
from rmc_jax.data.sequences.columns import parse_numbers
from rmc_jax.data.sequences.reading import find_split_files, read_sequences
from rmc_jax.errors import UsageError

CLEAN = "id,t,x,label\n07,1,1.5,café\nb,1,,run\n07,2,-2.25,café\n"
SPREADSHEET = CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n")
TS_HEADER = "# A comment\n@problemName p\n@classLabel true a B\n@data\n"


def read_table(directory, content, name="data.csv"):
  file = directory / name
  file.write_bytes(content.encode() if isinstance(content, str) else content)
  return read_sequences(
    file, sequence_column="id", target_column="label", time_column="t"
  )


def assert_equals_clean_table(table):
  assert table.lengths.tolist() == [2, 1]
  assert table.get_column("id").to_pylist() == ["07", "07", "b"]
  assert table.get_column("label").to_pylist() == ["café", "café", "run"]
  assert [name.lower() for name in table.list_input_columns()] == ["x"]
  np.testing.assert_array_equal(parse_numbers(table, "x"), [1.5, -2.25, np.nan])


@pytest.mark.parametrize(
  "content",
  [
    CLEAN,
    SPREADSHEET.encode("utf-8-sig"),
    CLEAN.replace(",", "\t").encode("utf-16"),
    "Readings\n\n" + CLEAN.replace("\nb", "\n\n  \n,,,\nb"),
    CLEAN.replace(",", " , "),
    CLEAN.replace("id,t,x,label", "ID,T,X,Label"),
    CLEAN.replace(",,", ",N/A,"),
    CLEAN.replace("é", "e\N{COMBINING ACUTE ACCENT}", 1),
    "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    CLEAN.replace(",1,", ",2024-01-31T23:00+02:00,").replace(",2,", ",2024-01-31T22Z,"),
  ],
)
def test_csv_variant_equals_clean_table(tmp_path, content):
  assert_equals_clean_table(read_table(tmp_path, content))


def test_gzip_and_parquet_equal_clean_table(tmp_path):
  content = gzip.compress(CLEAN.encode())
  assert_equals_clean_table(read_table(tmp_path, content, "data.csv.gz"))
  columns = {
    "id": ["07", "b", "07"],
    "t": np.array(["2024-01-02", "2024-01-01", "2024-01-01"], "datetime64[ns]"),
    "x": [-2.25, None, 1.5],
    "label": pa.array(["café", "run", "café"]).dictionary_encode(),
  }
  pyarrow.parquet.write_table(pa.table(columns), buffer := io.BytesIO())
  assert_equals_clean_table(read_table(tmp_path, buffer.getvalue(), "data.parquet"))


@given(
  st.lists(
    st.tuples(
      st.sampled_from(["a", 'b"', "c;,\nd"]),
      st.integers(-20, 20),
      st.floats(-1e30, 1e30),
    ),
    min_size=1,
    unique_by=lambda row: row[:2],
  ),
  st.sampled_from([",.", ";,", "\t."]),
)
def test_rows_are_grouped_as_by_sorting(tmp_path_factory, rows, dialect):
  writer = csv.writer(text := io.StringIO(), delimiter=dialect[0])
  writer.writerow(["id", "t", "x", "label"])
  writer.writerows([i, t, repr(x).replace(".", dialect[1]), "y"] for i, t, x in rows)
  table = read_table(tmp_path_factory.mktemp("csv"), text.getvalue())
  ids = [row[0] for row in rows]
  expected = sorted(rows, key=lambda row: (ids.index(row[0]), row[1]))
  assert parse_numbers(table, "x").tolist() == [row[2] for row in expected]
  assert table.row_numbers.tolist() == [rows.index(row) + 2 for row in expected]
  assert table.lengths.tolist() == [ids.count(i) for i in dict.fromkeys(ids)]


@pytest.mark.parametrize(
  ("content", "message"),
  [
    ("\n" + CLEAN + "\n \nb,2,3 kg,run\n", "row 8, column 'x': '3 kg' is not a number"),
    (CLEAN + 'b,2,"1,234",run\n', "row 5, column 'x': '1,234'.*thousands"),
    (SPREADSHEET + "b;2;1.234;run\n", "row 5, column 'x': '1.234'.*1234,5"),
    (CLEAN + "b,2,inf,run\n", "row 5, column 'x': inf"),
    ("\n" + CLEAN + "\nb,2\n", "row 7: 'b,2' has 2 field"),
    (CLEAN + ",2,1,run\n", "row 5, column 'id'.*missing"),
    (CLEAN + "Total,4,-0.75,\n", "row 5, column 'id': 'Total' marks a summary"),
    (CLEAN + "b,1,1,run\n", "row 5, column 't': row 3 .* same time"),
    (CLEAN.replace(",1,", ",01/02/2024,"), "row 2, column 't'.*ISO 8601"),
    (CLEAN.replace("label", "lable"), "no column 'label'.*did you mean 'lable'"),
    (CLEAN.replace("x", "t"), "2 columns named 't'"),
    (CLEAN.encode("cp1252"), "csv_encoding"),
    ("id,t,x,label\n", "no rows"),
    ("", "empty"),
  ],
)
def test_csv_error_names_the_cause(tmp_path, content, message):
  with pytest.raises(UsageError, match=message):
    parse_numbers(read_table(tmp_path, content), "x")


def test_ts_equals_padded_npz(tmp_path):
  table = read_table(tmp_path, TS_HEADER + "1,2:3,?:a\n\n5:6:B\n", "data.ts")
  inputs = [[[1, 3], [2, np.nan]], [[5, 6], [9, 9]]]
  np.savez(tmp_path / "data.npz", X=inputs, y=["a", "B"], lengths=[2, 1])
  assert table.columns == read_sequences(tmp_path / "data.npz").columns
  assert table.get_column("input_1").to_pylist() == [3, None, 6]
  assert (table.row_numbers.tolist(), table.problem) == ([5, 5, 7], "classification")


@pytest.mark.parametrize(
  ("content", "message"),
  [
    (TS_HEADER + "1,2:3:a\n", "line 5, dimension 2: it has 1 values"),
    (TS_HEADER + "1,x:a\n", "line 5, dimension 1.*'x'"),
    (TS_HEADER + "1:2:a\n1:a\n", "line 6: it has 1 dimension"),
    (TS_HEADER + "1,2:3,4\n", "line 5: the target is missing"),
    ("@timeStamps true\n" + TS_HEADER, "not supported"),
    ("const x = 1;\n", "line 1: expected a tag"),
  ],
)
def test_ts_error_names_the_line(tmp_path, content, message):
  with pytest.raises(UsageError, match=message):
    read_table(tmp_path, content, "data.ts")


@pytest.mark.parametrize(
  ("arrays", "message"),
  [
    ({"x": np.zeros(3)}, "single series"),
    ({"x": np.zeros((3, 4)), "y": [1, 2]}, "each of the 3 sequences, got 2"),
    ({"x": np.zeros((2, 4)), "y": np.zeros((2, 3))}, r"targets\[0\] has shape \(3,\)"),
    ({"x": np.zeros((2, 4)), "y": np.zeros((2, 5))}, r"targets\[0\] has 5 steps"),
    ({"x": np.zeros((2, 4)), "lengths": [4, 5]}, "sequence 1 has length 5"),
    ({"x": np.zeros((2, 4)), "length": [4, 4]}, "optionally 'lengths'"),
    ({"x": np.array([{}, {}])}, "Save padded arrays"),
  ],
)
def test_npz_error_names_the_array(tmp_path, arrays, message):
  np.savez(tmp_path / "data.npz", **arrays)
  with pytest.raises(UsageError, match=message):
    read_sequences(tmp_path / "data.npz")


def test_padding_of_step_targets_is_removed():
  table = from_arrays(np.ones((2, 3)), [[1, 2, 3], [4, 5, 6]], lengths=[1, 2])
  assert table.get_column("target").to_pylist() == [1, 4, 5]
  assert table.target_level == "step"


def test_split_files_are_found_by_name(tmp_path):
  expected = {"train": tmp_path / "A_TRAIN.ts", "test": tmp_path / "A_TEST.ts"}
  for file in (*expected.values(), tmp_path / "latest.csv", tmp_path / "._A_TEST.ts"):
    file.touch()
  assert find_split_files(str(tmp_path)) == expected
  assert find_split_files(str(expected["train"])) == expected
  (tmp_path / "train.csv").touch()
  with pytest.raises(UsageError, match="two train files"):
    find_split_files(str(tmp_path))
