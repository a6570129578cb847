"""Single rows and small batches against a job's scores, and scoring inside DuckDB, DataFusion and Polars."""

import datetime
import decimal
import gc
import pickle
import re
import subprocess
import warnings
from concurrent.futures import ThreadPoolExecutor

import datafusion
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import arrowwood
from arrowwood import _native
from conftest import ROOT, coarse, run_guide

pytestmark = pytest.mark.filterwarnings("ignore::arrowwood.ArrowwoodWarning")


def rich(rows, seed=0):
    """A column of each kind. Some ids differ only in digits that a float would lose."""
    frame, dice = coarse(rows, seed), np.random.default_rng(seed)
    frame = frame.astype(dict.fromkeys(["colour", "town", "shop"], "str"))
    hours, ids = dice.integers(0, 500, rows), dice.integers(0, 4, rows)
    return frame.assign(
        when=pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, "h"),
        wait=pd.to_timedelta(hours % 7, "m"),
        id=2**60 + ids,
        y=frame.y + hours / 100 + hours % 7 + 2 * ids,
    )


ROWS = rich(1500)
NEW = rich(300, 1).drop(columns="y").replace({"town": {"é3": "elsewhere"}})
MODEL = arrowwood.train({}, ROWS, label="y", categorical=["id"], rounds=12)
CLASSES = arrowwood.train({}, ROWS.drop(columns="y"), label="shop", categorical=["id"], rounds=4)
X = coarse(3000).select_dtypes("number").drop(columns="y").to_numpy(np.float32)


def by_job(model, data, kind="value", **options):
    return np.concatenate([batch.to_numpy() for batch in model.predict_batches(data, kind, **options)])


def assert_same(ours, expected):
    assert (ours.dtype, ours.shape) == (expected.dtype, expected.shape)
    assert ours.tobytes() == expected.tobytes()


@pytest.fixture
def without_tables(monkeypatch):
    """A function that makes any later conversion to a table fail."""
    return lambda: monkeypatch.setattr("arrowwood._model.as_table", None)


@pytest.mark.parametrize("kind", ["value", "margin", "class", "leaf"])
def test_a_dict_is_a_row_and_gets_the_bits_of_a_job(without_tables, kind):
    expected = [(model, by_job(model, NEW, kind)) for model in [MODEL, CLASSES][kind == "class" :]]
    forms = [NEW.to_dict("records"), pa.table(NEW).to_pylist(), [dict(row) for _, row in NEW.iterrows()]]
    forms.append([{name: NEW[name].to_numpy()[at] for name in NEW} for at in range(len(NEW))])
    without_tables()
    for model, scores in expected:
        for records in forms:
            assert_same(np.concatenate([model.predict(record, kind) for record in records]), scores)
        for size in (1, 5, 300):
            for table in (NEW.to_dict("list"), NEW, NEW.iloc[:, ::-1].convert_dtypes().astype({"id": "category"})):
                part = table[:size] if isinstance(table, pd.DataFrame) else {name: table[name][:size] for name in table}
                assert_same(model.predict(part, kind), scores[:size])


@pytest.mark.parametrize(
    "params",
    [{"objective": "binary:logistic"}, {"objective": "multi:softmax"}, {"multi_strategy": "multi_output_tree"}],
)
def test_an_array_of_any_size_and_layout_gets_the_bits_of_a_job(without_tables, params):
    label = np.c_[X[:, 0], X[:, 0] % 3] if "multi_strategy" in params else X[:, 0] % (3 - ("bin" in str(params)))
    model = arrowwood.train(params, X, label=label, rounds=7, missing=3)
    whole = np.nan_to_num(X)
    arrays = [X, np.asfortranarray(X, float), X[::-2], whole.astype(int), whole.astype(np.int8), X.astype(object)]
    cases = [(rows, kind, rounds) for rows in arrays for kind in ("value", "leaf") for rounds in (None, (2, 5))]
    expected = [by_job(model, rows, kind, rounds=rounds) for rows, kind, rounds in cases]
    without_tables()
    for (rows, kind, rounds), scores in zip(cases, expected, strict=True):
        for size in (1, 5, 6, 100, 3000):
            assert_same(model.predict(rows[:size], kind, rounds=rounds, threads=1), scores[:size])
        assert_same(model.predict(rows[9], kind, rounds=rounds), scores[9:10])
        assert_same(model.predict(rows[:9].tolist(), kind, rounds=rounds), scores[:9])


def test_a_small_call_starts_no_job(monkeypatch):
    row = NEW[:1].to_dict("records")[0]
    tables = [row, row | {"count": decimal.Decimal(row["count"])}, NEW[:1], pa.table(NEW[:1]), pl.DataFrame(NEW[:1])]
    expected = {kind: by_job(MODEL, NEW[:1], kind) for kind in ("value", "contribs", "interactions", "reasons")}
    assert_same(by_job(MODEL, row), expected["value"])
    monkeypatch.setattr(_native, "Source", None)
    monkeypatch.setattr(arrowwood.Model, "_batches", None)
    for kind, scores in expected.items():
        for table in tables:
            assert MODEL.predict(table, kind).tolist() == scores.tolist()


def test_a_row_may_have_structs_embeddings_and_exposures():
    rows = pa.table({"s": [{"a": n % 5} for n in range(50)], "e": [[n % 3, n % 7] for n in range(50)]})
    rows = rows.append_column("years", [[1.0 + n % 4 for n in range(50)]]).append_column("y", [range(50)])
    model = arrowwood.train({"objective": "count:poisson"}, rows, label="y", exposure="years")
    assert_same(np.concatenate([model.predict(row) for row in rows.to_pylist()]), by_job(model, rows))


@pytest.mark.parametrize(
    ("change", "column"),
    [({"count": "many"}, "count"), ({"when": 5}, "when"), ({"wait": datetime.date.today()}, "wait"), (None, "level")],
)
def test_a_bad_row_is_refused_with_its_column(change, column):
    row = NEW[:1].to_dict("records")[0]
    with pytest.raises(arrowwood.DataError, match=column) as caught:
        MODEL.predict(row | change if change else {name: row[name] for name in row if name != column})
    assert pickle.loads(pickle.dumps(caught.value)).column == column


def test_an_error_has_the_row_of_a_table_and_the_line_of_a_file(tmp_path):
    bad = NEW.astype({"count": "str"})
    bad.loc[41, "count"] = "many"
    bad.to_parquet(tmp_path / "bad.parquet")
    bad.drop(columns="wait").assign(wait="00:01:00").to_csv(tmp_path / "bad.csv", index=False)
    for data in (bad, bad.to_dict("list"), tmp_path / "bad.parquet", tmp_path / "bad.csv"):
        with pytest.raises(arrowwood.DataError) as caught:
            MODEL.predict(data)
        place = (None, 43) if str(data).endswith(".csv") else (41, None)
        assert (caught.value.column, caught.value.row, caught.value.line) == ("count", *place)


def test_threads_share_a_model_which_counts_unseen_categories_and_warns_once():
    model, records = pickle.loads(pickle.dumps(MODEL)), NEW.to_dict("records")
    unseen, expected = (NEW.town == "elsewhere").sum(), by_job(MODEL, NEW)
    with warnings.catch_warnings(record=True) as caught, ThreadPoolExecutor(8) as pool:
        warnings.simplefilter("always")
        assert_same(np.concatenate(list(pool.map(model.predict, records))), expected)
        for scores in pool.map(model.predict, [NEW, NEW.to_dict("list")] * 4):
            assert_same(scores, expected)
    assert ["`elsewhere` in column `town`" in str(warning.message) for warning in caught] == [True]
    by_job(model, NEW)
    assert {name: count for name, count in model.unseen_categories.items() if count} == {"town": 10 * unseen}
    with pytest.warns(arrowwood.ArrowwoodWarning, match="1 of 1 rows had a missing value in `count`"):
        model.predict(records[0] | {"count": None})


def in_duckdb(model, kind, path, call=None):
    connection = duckdb.connect()
    # A second function of the same name takes the place of the first.
    arrowwood.register(connection, "score", MODEL, "leaf")
    by_position = arrowwood.register(connection, "score", model, kind)
    return connection.sql(f"SELECT {call or by_position} FROM '{path}' t").to_arrow_table().column(0)


def in_datafusion(model, kind, path):
    context = datafusion.SessionContext().enable_url_table()
    call = arrowwood.register(context, "score", model, kind)
    return context.sql(f"SELECT {call} FROM '{path}'").to_arrow_table().column(0)


ENGINES = {
    "DuckDB": lambda model, kind, path: in_duckdb(model, kind, path, "score(t)"),
    "DuckDB by position": in_duckdb,
    "DataFusion": in_datafusion,
    "Polars": lambda model, kind, path: pl.read_parquet(path).select(model.predict_expr(kind)).to_arrow().column(0),
    "streaming Polars": lambda model, kind, path: (
        pl.scan_parquet(path).select(model.predict_expr(kind)).collect(engine="streaming").to_arrow().column(0)
    ),
}


@pytest.mark.parametrize("engine", ENGINES)
def test_an_engine_gets_the_scores_of_a_job(aw, engine):
    # The columns are in another order than the model's, and one name needs quotes.
    names = {"level": 'The "level"; --'}
    rows = rich(5000, 2).rename(columns=names).iloc[:, ::-1]
    # DuckDB reads a duration in Parquet as an integer.
    path = aw.write(rows.drop(columns="wait") if "DuckDB" in engine else rows)
    training = ROWS.rename(columns=names).drop(columns=["wait"] * ("DuckDB" in engine))
    one = arrowwood.train({}, training, label="y", categorical=["id"], rounds=9)
    several = arrowwood.train({}, training, label="shop", rounds=2)
    for model, kind in [(one, "value"), (one, "contribs"), (several, "value"), (several, "class")]:
        expected = pa.table(model.predict_batches(path, kind))
        expected = expected.to_pylist() if expected.num_columns > 1 else expected.column(0).to_pylist()
        assert ENGINES[engine](model, kind, path).to_pylist() == expected


@pytest.mark.parametrize("engine", ENGINES)
def test_an_engine_refuses_rows_that_lack_a_feature(aw, engine):
    model = arrowwood.train({}, ROWS, label="y", features=["count", "level"])
    with pytest.raises(Exception, match="level"):
        ENGINES[engine](model, "value", aw.write(NEW.drop(columns="level")))


def test_scores_are_an_arrow_stream_that_is_computed_as_it_is_read():
    made = []

    def frames():
        for number in range(200):
            made.append(number)
            yield NEW

    reader = pa.RecordBatchReader.from_stream(MODEL.predict_batches(frames(), keep=["town"]))
    assert reader.schema.names == ["town", "prediction"]
    assert len(reader.read_next_batch()) > 0
    assert len(made) < 50
    reader.close()

    scores = MODEL.predict_batches(frames(), keep=["town"])
    connection = duckdb.connect().register("scores", scores)
    total = 200 * by_job(MODEL, NEW).sum(dtype=float)
    assert connection.sql("SELECT count(*), sum(prediction) FROM scores").fetchall() == [(60_000, pytest.approx(total))]
    with pytest.raises(duckdb.Error, match="read already"):
        connection.sql("SELECT count(*) FROM scores").fetchall()
    assert_same(pl.DataFrame(MODEL.predict_batches(NEW))["prediction"].to_numpy(), by_job(MODEL, NEW))
    assert pa.table(MODEL.predict_batches(NEW[:0], keep=["town"])).shape == (0, 2)


def test_a_failure_in_a_stream_reaches_its_reader():
    def frames():
        yield from [NEW] * 100
        raise OSError("the source is gone")

    with pytest.raises(Exception, match="the source is gone"):
        pa.table(MODEL.predict_batches(frames()))


@pytest.mark.parametrize("page", ["serving.md", "from-xgboost.md", "larger-than-memory.md"])
def test_the_guide_runs(tmp_path, page):
    run_guide(page, tmp_path)


def test_the_help_of_each_command_has_an_example_that_runs(aw):
    def examples(*words):
        text = aw.run(*words, "--help").stdout
        inner = re.findall(r"^  ([a-z]+) ", text.partition("Commands:")[2].partition("\n\n")[0], re.MULTILINE)
        found = [line for name in inner if name != "help" for line in examples(*words, name)]
        return found or [text.split("Example:")[1].strip()]

    flights = pd.read_parquet(ROOT / "examples/flights.parquet")
    (aw.folder / "incoming").mkdir()
    for number, name in enumerate(["flights.parquet", "corrected.parquet", "incoming/new.parquet"]):
        aw.write(flights[number::40], name)
    (aw.folder / ".local/share/bash-completion/completions").mkdir(parents=True)
    lines = examples()
    assert len(lines) == 18
    # The default build has no SQL. A segment must be replaced before it is removed, and a rollback needs two models.
    watch = next(line for line in lines if " watch " in line)
    lines = [line for line in lines if " sql " not in line and " remove " not in line] + [lines[12]]
    environment = {"PATH": f"{aw.command()[0].rpartition('/')[0]}:/usr/bin:/bin", "HOME": aw.folder}
    for line in lines:
        script = f"{watch} && {line}" if " rollback " in line else line
        subprocess.run(["bash", "-c", script], cwd=aw.folder, env=environment, check=True)
    complete = "source .local/share/*/*/arrowwood; COMP_WORDS=(arrowwood train --hol); COMP_CWORD=2"
    done = subprocess.check_output(
        ["bash", "-c", f"{complete}; _arrowwood arrowwood --hol train; echo $COMPREPLY"], cwd=aw.folder, text=True
    )
    assert done == "--holdout\n"


def test_an_arrow_stream_never_passes_for_whole_without_being_so():
    frames = [NEW] * 50
    for use in (list, next, arrowwood.BatchStream.close):
        scores = MODEL.predict_batches(frames)
        use(scores)
        with pytest.raises(arrowwood.UsageError, match="read already or closed"):
            pa.table(scores)
    scores = MODEL.predict_batches(frames)
    reader = pa.RecordBatchReader.from_stream(scores)
    reader.read_next_batch()
    scores.close()
    with pytest.raises(Exception, match="closed before their end"):
        reader.read_all()


def steps(values, **options):
    """A model that predicts the position of each of three `values` of `x`."""
    rows = {"x": np.repeat(values, 9), "y": np.repeat(range(3), 9)}
    return arrowwood.train({"eta": 1, "lambda": 0}, rows, label="y", rounds=1, **options)


def test_a_small_call_reads_shares_nanoseconds_and_fractions_as_a_job_does(aw):
    (aw.folder / "shares.csv").write_text("x,y\n" + "1%,0\n50%,1\n90%,2\n" * 9)
    shares = arrowwood.train({"eta": 1, "lambda": 0}, aw.folder / "shares.csv", label="y", rounds=1)
    assert [shares.predict({"x": text})[0] for text in ("90%", "90")] == [2, 2]
    for score in (shares.predict, lambda rows: by_job(shares, rows)):
        with pytest.raises(arrowwood.DataError, match="another scale"):
            score({"x": "0.9"})

    short, waits = np.float32([0.1, 0.2, 0.3]), np.array([1_000_100, 1_000_500, 1_000_900], "m8[ns]")
    widths = [short, short.astype(float), np.array([0.1, 0.2, 0.3])]
    cases = [(steps(trained, categorical=["x"]), scored) for trained in widths for scored in widths]
    for model, values in [*cases, (steps(waits), waits)]:
        assert by_job(model, {"x": values}).tolist() == [0, 1, 2]
        assert model.predict(pd.DataFrame({"x": values})).tolist() == [0, 1, 2]
        assert [model.predict({"x": value})[0] for value in values] == [0, 1, 2]


def test_a_series_or_a_flat_list_is_a_row():
    assert_same(MODEL.predict(NEW.iloc[3]), by_job(MODEL, NEW[3:4]))
    model = arrowwood.train({}, X, label=X[:, 0], rounds=2)
    assert_same(model.predict(X[3].tolist()), by_job(model, X[3:4]))


def test_duckdb_never_calls_a_function_that_is_gone():
    connection, model = duckdb.connect(), steps(np.array([1, 30, 60], "m8[h]"))
    arrowwood.register(connection.cursor(), "of_cursor", model)
    arrowwood.register(connection, "replaced", model)
    connection.execute("PREPARE old AS SELECT replaced(to_hours(range)) FROM range(1)")
    arrowwood.register(connection, "replaced", model)
    gc.collect()
    query = "SELECT of_cursor(INTERVAL '1 day 6 hours'), replaced({'x': INTERVAL 60 HOUR})"
    assert connection.sql(query).fetchall() == [(1, 2)]
    with pytest.raises(duckdb.Error, match="prepare the statement again"):
        connection.execute("EXECUTE old").fetchall()
    with pytest.raises(duckdb.Error, match="months"):
        connection.sql("SELECT replaced(INTERVAL 1 MONTH)").fetchall()


def test_no_engine_misreads_text_in_a_notation(aw):
    (aw.folder / "rows.csv").write_text("x;y\n" + "3,5;0\n1.000;1\n6.000,25;2\n" * 9)
    model = arrowwood.train({"eta": 1, "lambda": 0}, aw.folder / "rows.csv", label="y", rounds=1)
    path = aw.write(pd.DataFrame({"x": ["1.000"]}))
    for engine in ENGINES.keys() - {"DataFusion"}:
        assert ENGINES[engine](model, "value", path).to_pylist() == [1]
    with pytest.raises(Exception, match="coerce"):
        in_datafusion(model, "value", path)
    with pytest.raises(arrowwood.DataError, match="no column `x`"):
        pl.DataFrame({"other": [1]}).select(model.predict_expr())
