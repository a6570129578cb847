"""`--where` and `--eval-where`: the rows that they choose, what they leave unread, and the models that they give."""

import datetime
import decimal
import json
import random

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import scipy.sparse

import arrowwood
from conftest import coarse

ANY_MODEL = arrowwood.train({}, {"id": [0, 1], "y": [0, 1]}, label="y", rounds=0)
START = datetime.datetime(2024, 1, 1)
WORDS = ["JFK", "LGA", "jfk", "it's", "a%b", "a_b", "é", "z" * 80]
# For each column, a function that gives its value in a row, and one that writes a value in SQL.
COLUMNS = {
    "day": (pa.int32(), lambda rng, row: row // 100, str),
    "n": (pa.int64(), lambda rng, row: rng.randint(-5, 5), str),
    "big": (pa.int64(), lambda rng, row: 2**62 + rng.randint(0, 3), str),
    "x": (pa.float64(), lambda rng, row: rng.randint(-20, 20) / 10 + row // 500, repr),
    "single": (pa.float32(), lambda rng, row: rng.randint(1, 9) / 10, repr),
    "price": (pa.decimal128(9, 2), lambda rng, row: decimal.Decimal(rng.randint(100, 120)) / 100, str),
    "origin": (pa.string(), lambda rng, row: WORDS[(row // 300 + rng.randint(0, 1)) % 8], lambda it: sql_text(it)),
    "late": (pa.bool_(), lambda rng, row: rng.random() < 0.5, str),
    "date": (pa.date32(), lambda rng, row: (START + datetime.timedelta(row // 70)).date(), lambda it: f"'{it}'"),
    "seen": (
        pa.timestamp("us"),
        lambda rng, row: START + datetime.timedelta(hours=row // 9, microseconds=rng.randint(0, 2) * 499),
        lambda it: f"TIMESTAMP '{it}'",
    ),
}


def sql_text(text):
    return "'" + text.replace("'", "''") + "'"


def mixed_rows(count=2000):
    """Columns of each type, some in order and some not. Nulls are scattered, and also fill whole runs of rows."""
    rng = random.Random(0)
    columns = {"id": pa.array(range(count))}
    for number, (name, (data_type, value, _)) in enumerate(COLUMNS.items()):
        is_null = [row // 128 == number + 1 or (row > 1000 and rng.random() < 0.1) for row in range(count)]
        columns[name] = pa.array([None if is_null[row] else value(rng, row) for row in range(count)], data_type)
    return pa.table(columns)


def random_condition(rng, depth=3):
    if depth and rng.random() < 0.65:
        left, right = random_condition(rng, depth - 1), random_condition(rng, depth - 1)
        forms = ["({}) AND ({})", "({}) OR ({})"] * 3 + ["NOT ({})", "({}) IS NOT TRUE", "({}) IS FALSE"]
        return rng.choice(forms).format(left, right)
    name = rng.choice(list(COLUMNS))
    _, value, written = COLUMNS[name]
    a, b, c = (written(value(rng, rng.randrange(2000))) for _ in range(3))
    sign, maybe = rng.choice(["=", "<>", "<", "<=", ">", ">="]), rng.choice(["", "NOT "])
    pattern = sql_text(rng.choice(["J%", "_fk", "a%b", "%é", "a\\_b"]))
    special = [f"{maybe}late", f"n % 3 {sign} 1", f"day - 2 * n {sign} x", f"day / 4 {sign} 2.5", f"n {sign} -0.5"]
    special += [f"origin {maybe}{rng.choice(['LIKE', 'ILIKE'])} {pattern}", f"seen {sign} date", f"day {sign} '9'"]
    return rng.choice(
        [
            *[f"{name} {sign} {a}"] * 3,
            f"{a} {sign} {name}",
            f"{name} {maybe}IN ({a}, {b}, {rng.choice([c, c, 'NULL'])})",
            f"{name} {maybe}BETWEEN {a} AND {b}",
            f"{name} IS {maybe}NULL",
            f"{name} IS {maybe}DISTINCT FROM {rng.choice([a, 'NULL'])}",
            *rng.sample(special, 2),
        ]
    )


def chosen_ids(data, condition, **options):
    batches = ANY_MODEL.predict_batches(data, keep=["id"], where=condition, **options)
    return sorted(int(cell) for batch in batches for cell in pa.record_batch(batch)["id"].to_pylist())


def assert_duckdb_agrees(rows, count, ids_of):
    rng, connection = random.Random(1), duckdb.connect()
    # A table of its own keeps DuckDB from handing the condition to pyarrow.
    connection.from_arrow(rows).create("t")
    sizes = set()
    for condition in (random_condition(rng) for _ in range(count)):
        expected = [row[0] for row in connection.sql(f"SELECT id FROM t WHERE {condition} ORDER BY id").fetchall()]
        assert ids_of(condition) == expected, condition
        sizes.add(len(expected))
    assert len(sizes) > count / 3


def written(rows, folder, form):
    path = folder / f"rows.{form}"
    if form == "parquet":
        pq.write_table(rows, path, row_group_size=64)
    elif form == "hive":
        pq.write_to_dataset(rows, path, partition_cols=["day", "late"])
    elif form == "arrow":
        pa.feather.write_feather(rows, path, chunksize=700)
    elif form == "csv":
        pa.csv.write_csv(rows, path)
    elif form == "jsonl":
        duckdb.from_arrow(rows).query("rows", f"COPY rows TO '{path}' (FORMAT json)")
    elif form == "dataset":
        arrowwood.Dataset(path).append([written(rows[:900], folder, "csv")])
        arrowwood.Dataset(path).append([written(rows[900:], folder, "csv")])
    return rows if form == "memory" else path


@pytest.mark.parametrize("form", ["parquet", "hive", "arrow", "csv", "jsonl", "dataset", "memory"])
def test_random_conditions_choose_the_rows_that_duckdb_does(tmp_path, form):
    rows = mixed_rows()
    if form in ("csv", "jsonl", "dataset"):
        # Text has no floats of 32 bits.
        rows = rows.set_column(5, "single", rows["single"].cast(pa.string()).cast(pa.float64()))
    data = written(rows, tmp_path, form)
    assert_duckdb_agrees(rows, 600 if form == "parquet" else 120, lambda condition: chosen_ids(data, condition))


def days(rows=6000):
    frame = coarse(rows).astype({"colour": object, "town": object, "shop": object})
    return frame.assign(day=np.arange(rows) * 30 // rows, w=np.arange(rows) % 3)


def saved(frame, path):
    if path.suffix == ".parquet":
        frame.to_parquet(path, index=False, row_group_size=500)
    elif path.suffix == ".csv":
        frame.to_csv(path, index=False)
    else:
        frame.to_json(path, orient="records", lines=True, double_precision=15)
    return path


def model_of(aw, data, *flags, **options):
    aw.run("train", data, "--label", "y", "--rounds", 4, "--model", "m.ubj", *flags, **options)
    return (aw.folder / "m.ubj").read_bytes()


JOBS = [
    [],
    ["-p", "subsample=0.6", "--weight", "w", "--holdout", 0.2],
    ["--cv", 3, "--time", "day", "--memory", "48MiB", "--threads", 1],
    ["--init", "first.ubj", "--checkpoint", "rounds"],
]


@pytest.mark.parametrize("flags", JOBS)
@pytest.mark.parametrize("form", ["parquet", "csv", "jsonl"])
def test_the_model_is_that_of_a_file_with_only_those_rows(aw, form, flags):
    frame = days()
    whole = saved(frame, aw.folder / f"whole.{form}")
    part = saved(frame[(frame.day <= 20) & ~frame.shop.isin(["Z1", "Z2"])], aw.folder / f"part.{form}")
    (aw.folder / "first.ubj").write_bytes(model_of(aw, whole))
    expected = model_of(aw, part, *flags)
    condition = ["--where", "day <= 20 AND shop NOT IN ('Z1', 'Z2')"]
    assert model_of(aw, whole, *condition, *flags) == expected
    with whole.open("rb") as pipe:
        assert model_of(aw, "-", *condition, *flags, stdin=pipe) == expected


def test_the_cells_of_other_rows_change_no_kind(aw):
    good = "".join(f"{n};{n % 7},5;{n % 28 + 1:02}.03.2024;ok\n" for n in range(200))
    (aw.folder / "part.csv").write_text("y;x;date;state\n" + good)
    (aw.folder / "whole.csv").write_text("y;x;date;state\n1;oops;01.04.2024;bad\n" + good + ";n.a.;02.04.2024;bad\n")
    for condition in ("state = 'ok'", "date < '2024-04-01'", "x NOT IN ('oops', 'n.a.')"):
        assert model_of(aw, "whole.csv", "--where", condition) == model_of(aw, "part.csv")


def test_sparse_rows_frames_and_datasets_are_filtered(aw):
    lines = [f"{n % 3} 1:{n % 10} {2 + n % 2 * 5}:1\n" for n in range(400)]
    (aw.folder / "whole.svm").write_text("".join(lines))
    (aw.folder / "part.svm").write_text("".join(line for line in lines if " 7:" not in line and line[0] != "0"))
    condition = "f7 IS NULL AND label > 0"
    expected = arrowwood.train({}, aw.folder / "part.svm").to_bytes()
    assert arrowwood.train({}, aw.folder / "whole.svm", where=condition).to_bytes() == expected
    arrowwood.Dataset(aw.folder / "svm").append(aw.folder / "whole.svm", where=condition)
    assert arrowwood.train({}, aw.folder / "svm").to_bytes() == expected

    matrix = scipy.sparse.random(500, 6, density=0.5, format="csr", rng=0)
    rows, y = np.flatnonzero(matrix[:, 2].toarray() > 0.3), np.arange(500) % 5
    model = arrowwood.train({}, matrix, label=y, where="f2 > 0.3")
    assert model.to_bytes() == arrowwood.train({}, matrix[rows], label=y[rows]).to_bytes()

    frame, options = days(), {"label": "y", "drop": "day", "rounds": 3}
    expected = arrowwood.train({}, frame[frame.day > 9], **options)
    assert arrowwood.train({}, frame, where="day > 9", **options).to_bytes() == expected.to_bytes()
    assert np.array_equal(expected.predict(frame, where="day = 3"), expected.predict(frame[frame.day == 3]))
    assert expected.evaluate(frame, where="day = 3") == expected.evaluate(frame[frame.day == 3])
    for form in ("parquet", "csv", "jsonl"):
        path, dataset = saved(frame, aw.folder / f"rows.{form}"), arrowwood.Dataset(aw.folder / form)
        for condition in ("day BETWEEN 5 AND 19", "day >= 20", "day >= 20"):
            dataset.append(path, where=condition)
        assert [segment["rows"] for segment in dataset.segments()] == [3000, 2000]
        assert arrowwood.train({}, dataset, **options).training_rows == 5000
        assert arrowwood.train({}, dataset, where="day > 9", **options).to_bytes() == expected.to_bytes()


def test_a_pipe_is_filtered_as_it_arrives(aw):
    ANY_MODEL.save(aw.folder / "m.ubj")
    text = "id,day\n1,2024-03-01\n2,2024-01-01\n3,soon\n4,\n5,2024-04-01\n"
    flags = ["--where", "day > '2024-02-01'", "--rejects", "bad.jsonl"]
    scores = aw.run("predict", "-", "--model", "m.ubj", "--keep", "id", *flags, input=text).stdout
    assert [line.split(",")[0] for line in scores.splitlines()] == ["id", "1", "", "5"]
    aw.run("dataset", "append", "d", "-", "--commit-every", 2, *flags, input=text)
    assert chosen_ids(aw.folder / "d", "true") == [1, 5]


@pytest.mark.parametrize("form", ["parquet", "csv", "pipe", "stream", "dataset"])
def test_evaluation_rows_come_out_of_the_same_source(aw, form):
    frame = days()
    frame.loc[::50, "day"] = None
    whole = saved(frame, aw.folder / ("whole.parquet" if form == "parquet" else "whole.csv"))
    if form == "dataset":
        aw.run("dataset", "append", "d", whole)
    options = {"label": "y", "rounds": 30, "early_stopping": 2, "weight": "w"}
    for where, is_trained, is_common in [
        (None, ~(frame.day > 20), True),
        ("day <= 15", frame.day <= 15, True),
        ("flag AND day <= 20", frame.flag & (frame.day <= 20), frame.flag),
    ]:
        parts = {"a": frame[is_trained], "b": frame[(frame.day > 20) & is_common]}
        training, evaluation = (saved(rows, whole.with_stem(name)) for name, rows in parts.items())
        expected = arrowwood.train({}, training, evals=[evaluation], **options).to_bytes()
        if form == "pipe":
            flags = ["--rounds", 30, "--early-stopping", 2, "--weight", "w", *(["--where", where] if where else [])]
            words = ["train", "-", "--label", "y", "--model", "m.ubj", "--eval-where", "day > 20", *flags]
            aw.run(*words, input=whole.read_text())
            assert (aw.folder / "m.ubj").read_bytes() == expected
        else:
            data = {"stream": (frame[at : at + 999] for at in range(0, 6000, 999)), "dataset": aw.folder / "d"}
            model = arrowwood.train({}, data.get(form, whole), where=where, eval_where="day > 20", **options)
            assert model.to_bytes() == expected


def test_partitions_and_row_groups_that_cannot_match_are_not_read(aw):
    frame = days()
    frame.to_parquet(aw.folder / "t", partition_cols=["day"])
    for path in aw.folder.glob("t/day=*/*"):
        if path.parent.name != "day=7":
            path.write_bytes(b"PAR1 damaged")
    assert json.loads(aw.run("describe", "t", "--where", "day = 7 AND count >= 0", "--json").stdout)["rows"] == 200

    path = saved(frame, aw.folder / "rows.parquet")
    expected = model_of(aw, path, "--where", "day >= 25")
    end = pq.ParquetFile(path).metadata.row_group(10).column(0).dictionary_page_offset
    with path.open("r+b") as file:
        file.seek(4)
        file.write(bytes(end - 4))
    assert model_of(aw, path, "--where", "day >= 25") == expected
    assert "cannot read" in aw.run("describe", path, "--where", "day >= 24", check=False).stderr


def test_a_stored_column_overrules_a_folder_of_its_name(tmp_path):
    for run in (1, 2):
        (tmp_path / f"run={run}").mkdir()
        pq.write_table(pa.table({"id": [run, 10 + run], "run": [1, 2]}), tmp_path / f"run={run}/a.parquet")
    assert chosen_ids(tmp_path, "run = 2") == [11, 12]


def test_nan_and_markers_are_null_and_nested_columns_have_their_flat_names(tmp_path):
    rows = pa.table({"id": [1, 2, 3], "x": [1.0, np.nan, -999.0], "geo": [{"lat": 5}, {"lat": 6}, None]})
    pq.write_table(rows, tmp_path / "a.parquet", row_group_size=1)
    assert chosen_ids(tmp_path, "x IS NULL") == [2]
    assert chosen_ids(tmp_path, "x IS NULL", missing="-999") == [2, 3]
    assert chosen_ids(tmp_path, "x > 0 OR x < 0") == [1, 3]
    assert chosen_ids(tmp_path, "geo.lat > 5 OR geo.lat IS NULL") == [2, 3]


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        ("dya > 3", "did you mean `day`"),
        ('shop = "Z1"', "single quotes"),
        ("day >", "is not a condition"),
        ("day > 3; DROP TABLE t", "is not a condition"),
        ("", "is not a condition"),
        ("abs(day) > 3", "cannot have `abs(day)`"),
        ("day + 1 = 'three'", "`three` is compared with numbers"),
        ("shop > 3", "Z"),
        ("day > 99", "no row meets the condition `day > 99`"),
        pytest.param(" OR ".join(["day = 1"] * 5000), "over 1000 names", id="long"),
        pytest.param("(" * 400 + "day = 1" + ")" * 400, "is not a condition", id="deep"),
    ],
)
@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_a_wrong_condition_is_explained(aw, form, condition, words):
    path = saved(days(300), aw.folder / f"rows.{form}")
    done = aw.run("train", path, "--label", "y", "--model", "m.ubj", "--where", condition, check=False)
    assert done.returncode in (1, 2)
    assert words in done.stderr


def test_a_bad_value_is_reported_at_its_own_row(aw):
    aw.write(pd.DataFrame({"x": range(9), "y": [1.0] * 7 + [np.inf, 1.0]}))
    done = aw.run("train", "train.parquet", "--label", "y", "--model", "m.ubj", "--where", "x % 2 = 1", check=False)
    assert "row 8" in done.stderr


def test_a_literal_in_quotes_matches_codes_by_their_spelling(tmp_path):
    (tmp_path / "codes.csv").write_text("id,z,zip\n" + "0,01,10001\n1,1,10002\n" * 100 + "2,1.10,K1A0B1\n")
    for condition, ids in [("z = '01'", {0}), ("z = 1", {0, 1}), ("zip IN ('10001', 'K1A0B1')", {0, 2})]:
        assert set(chosen_ids(tmp_path / "codes.csv", condition)) == ids
    for number, version in enumerate(["1.1", "1.10"]):
        (tmp_path / f"all/v={version}").mkdir(parents=True)
        (tmp_path / f"all/v={version}/rows.csv").write_text(f"id,x\n{number},0\n")
    for condition, ids in [("v = '1.10'", {1}), ("v <> '1.10'", {0}), ("v = 1.1", {0, 1})]:
        assert set(chosen_ids(tmp_path / "all", condition)) == ids


def test_a_json_object_cannot_be_tested(tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"id": 1, "geo": {"lat": 1}}\n')
    with pytest.raises(arrowwood.DataError, match="`geo` holds JSON objects"):
        chosen_ids(tmp_path / "rows.jsonl", "geo IS NULL")


@pytest.mark.parametrize(
    ("condition", "ids"), [("a < b", None), ("a > '9'", None), ("a + 0 < b", "1"), ("s <> ''", "2")]
)
def test_a_live_pipe_never_guesses_the_order_of_its_cells(aw, condition, ids):
    ANY_MODEL.save(aw.folder / "m.ubj")
    words = ["predict", "-", "--model", "m.ubj", "--keep", "id", "--where", condition]
    done = aw.run(*words, input="id,a,b,s\n1,9,10,\n2,10,9,FR\n", check=ids is not None)
    if ids is None:
        assert "numbers or text" in done.stderr
    else:
        assert [line[0] for line in done.stdout.splitlines()[1:]] == list(ids)


@pytest.mark.parametrize(("key", "code"), [("late", 0), ("laet", 1)])
def test_a_key_that_no_line_of_a_pipe_has_is_an_error(aw, key, code):
    ANY_MODEL.save(aw.folder / "m.ubj")
    words = ["predict", "-", "--model", "m.ubj", "--keep", "id", "--where", f"{key} IS NULL"]
    done = aw.run(*words, input='{"id": 1}\n{"id": 2, "late": 1}\n', check=False)
    assert (done.returncode, f"the first line lacks the condition's `{key}`" in done.stderr) == (code, True)
    assert ("no line had" in done.stderr) if code else [line[0] for line in done.stdout.splitlines()[1:]] == ["1"]
