import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fieldjax.tables import _parquet
from fieldjax.tables._batches import batch_ends
from fieldjax.tables._parquet import Parquet
from fieldjax.tables._table import read_table


def test_parts_are_one_table_in_their_order(tmp_path):
    for k in range(12):  # one with another type, and one with its columns the other way round
        part = pd.DataFrame({"n": [k + 0.5 if k == 3 else k], "kind": pd.Categorical([f"k{k}"])})
        part.iloc[:, :: -1 if k == 5 else 1].to_parquet(tmp_path / f"part-{k}.parquet")
    for name in "_SUCCESS", ".part-0.parquet.crc", "README.md":
        (tmp_path / name).touch()
    with pytest.warns(UserWarning, match="Skipped 1 file.*README"):
        cells = read_table(tmp_path).cells
    assert cells.n.tolist() == [0, 1, 2, 3.5, *range(4, 12)]
    assert cells.kind.to_dict() == {k + 1: f"k{k}" for k in range(12)}


def test_hive_partitions_are_columns(tmp_path):
    table = pd.DataFrame({"x": [1.0, 2, 3], "who": ["007", "7", "a/b c"], "day": [2, 10, None]})
    table = table.astype({"day": "Int64"})
    table.to_parquet(tmp_path, partition_cols=["who", "day"])
    cells = read_table(tmp_path).cells.sort_values("x", ignore_index=True)
    pd.testing.assert_frame_equal(cells, table.astype({"who": "string[pyarrow]"}))


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (pd.DataFrame({"a": [1], "b": [2]}).to_parquet(), "not parts of one table.*'b'"),
        (pd.DataFrame({"a": ["x"]}).to_parquet(), "not of one table"),
        (pd.DataFrame({"a": [1]}).to_parquet()[:-9], "1.parquet is not a whole Parquet file"),
    ],
    ids=["columns", "types", "cut"],
)
def test_parts_that_do_not_fit_are_refused(tmp_path, second, message):
    pd.DataFrame({"a": [1]}).to_parquet(tmp_path / "0.parquet")
    (tmp_path / "1.parquet").write_bytes(second)
    with pytest.raises(ValueError, match=message):
        read_table(tmp_path)


def test_folders_that_are_no_table(tmp_path):
    with pytest.raises(ValueError, match="no Parquet files"):
        read_table(tmp_path)
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(ValueError, match="Delta table"):
        read_table(tmp_path)


def test_cells_are_what_they_would_be_in_csv(tmp_path):
    columns = {"who": ["Zoe\u0308", " Zoë "], "label": [1.0, np.nan], "id": [2**62 + 1, None]}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet")
    assert table.values("who").tolist() == ["Zoë"] * 2
    assert table.cells.id[1] == 2**62 + 1
    table.values("label")
    with pytest.raises(ValueError, match="row 2, column 'label' is empty"):
        table.check()


def test_what_pandas_keeps_in_the_metadata(tmp_path):
    months = pd.period_range("2024-01", periods=2, freq="M")
    pd.DataFrame({"month": months}, pd.RangeIndex(5, 7, name="id")).to_parquet(tmp_path / "t")
    cells = read_table(tmp_path / "t").cells
    assert cells.to_dict("list") == {"id": [5, 6], "month": list(months)}


def test_batches_end_between_fields(tmp_path, monkeypatch):
    monkeypatch.setattr(_parquet, "_CELLS_AT_ONCE", 1)  # pieces of 1,024 rows
    who = np.repeat([*"abcde"], [1024, 10, 3000, 500, 700])
    table = pd.DataFrame({"who": who, "day": np.arange(len(who)) // 2000})
    table.assign(mixed=np.where(who == "e", " a", who)).to_parquet(tmp_path / "t")
    parquet = Parquet.open(tmp_path / "t")
    assert batch_ends(parquet, ["who"], 1000) == [1024, 4034, 5234]
    assert batch_ends(parquet, ["who", "day"], 1000) == [1024, 4000, 5234]
    assert batch_ends(parquet, ["mixed"], 1000) == [5234]
    assert batch_ends(parquet, [], 2000) == [2000, 4000, 5234]


@pytest.mark.parametrize(
    ("mark", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        ("metadata/v2.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_a_folder_that_keeps_superseded_files_is_refused(tmp_path, mark, kind):
    table = tmp_path / "table"
    for file in table / mark, table / "data" / "day=1" / "part.parquet":
        file.parent.mkdir(parents=True)
        pd.DataFrame({"x": [1]}).to_parquet(file)
    for folder in tmp_path, table, table / "data", table / "data" / "day=1":
        with pytest.raises(ValueError, match=f"{kind} table"):
            read_table(folder)


def test_a_value_that_python_cannot_hold_is_refused_by_its_column(tmp_path):
    pq.write_table(pa.table({"x": [1], "due": pa.array([2**31 - 1], pa.date32())}), tmp_path / "t")
    with pytest.raises(ValueError, match="Column 'due'"):
        read_table(tmp_path / "t")
