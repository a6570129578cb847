"""Scoring a stream: bad records, output for programs, a model that changes, and the log."""

import io
import json
import random
import subprocess

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import arrowwood

ROWS = pd.DataFrame({"id": range(3000), "x": np.arange(3000) % 10, "town": ["a", "b", "c"] * 1000})
MODEL = arrowwood.train({}, ROWS.assign(y=ROWS.x), label="y", drop="id", rounds=5)
SCORES = MODEL.predict(ROWS)
LINES = {
    "csv": ROWS.to_csv(index=False, header=False).splitlines(),
    "jsonl": ROWS.to_json(orient="records", lines=True).splitlines(),
}
BAD_LINES = {
    "csv": ["1,oops,a", "1,2", "1,2,a,b", '1,2,"a', '1,"2"x,a', "1,2,\udcff"],
    "jsonl": ['{"x": "oops"}', '{"x": 1, ', "no object", '{"x": 1, "x": 2}', '{"town": "\udcff"}'],
}


@pytest.fixture(autouse=True)
def _saved_model(aw):
    MODEL.save(aw.folder / "m.ubj")


def spoilt(form, bad, line_end="\n"):
    """The rows as bytes, with each of the `bad` lines in place of the row with its number."""
    lines = ["id,x,town"] * (form == "csv") + [bad.get(row, line) for row, line in enumerate(LINES[form])]
    return "".join(line + line_end for line in lines).encode(errors="surrogateescape")


def predict(aw, text, *flags, source="-", piece=None):
    """Score `text` from a file, or from a pipe that gets so many bytes at a time. Return the code and the output."""
    (aw.folder / "rows.txt").write_bytes(text)
    feed = f"dd status=none bs={piece or 1 << 20} if=rows.txt | "
    command = " ".join(aw.command("predict", source, "--model", "m.ubj", "--keep", "id", *flags))
    done = subprocess.run(feed + command, shell=True, cwd=aw.folder, capture_output=True, timeout=120, check=False)
    return done.returncode, done.stdout, done.stderr.decode()


def rejected(aw):
    return [json.loads(line) for line in (aw.folder / "bad.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(("form", "bad"), [(form, bad) for form in LINES for bad in BAD_LINES[form]])
def test_every_row_before_a_bad_record_is_written_whatever_the_batching(aw, form, bad):
    for piece in (None, 100):
        code, out, error = predict(aw, spoilt(form, {1234: bad}), piece=piece)
        assert code == 1
        assert f"line {1235 + (form == 'csv')}" in error
        assert pd.read_csv(io.BytesIO(out), dtype="float32").prediction.tolist() == SCORES[:1234].tolist()


@pytest.mark.parametrize("form", LINES)
@pytest.mark.parametrize(
    ("source", "piece", "line_end"), [("-", None, "\n"), ("-", 61, "\r\n"), ("rows.txt", None, "\n")]
)
def test_bad_records_are_set_aside_and_get_empty_rows(aw, form, source, piece, line_end):
    dice = random.Random(0)
    bad = {row: dice.choice(BAD_LINES[form]) for row in [1, 2, 2999, *dice.sample(range(3, 2999), 60)]}
    code, out, error = predict(aw, spoilt(form, bad, line_end), "--rejects", "bad.jsonl", source=source, piece=piece)
    assert code == 0, error
    assert "63 bad records" in error
    expected = pd.DataFrame({"id": ROWS.id, "prediction": SCORES}, dtype="float32")
    expected.loc[list(bad)] = np.nan
    pd.testing.assert_frame_equal(pd.read_csv(io.BytesIO(out), dtype="float32"), expected)
    found = {record["line"] - 1 - (form == "csv"): record["record"] for record in rejected(aw)}
    assert found == {row: line.replace("\udcff", "\ufffd") for row, line in bad.items()}
    assert all(f"line {record['line']}" in record["cause"] for record in rejected(aw))


def test_bad_lines_of_libsvm_are_set_aside(aw):
    (aw.folder / "good.svm").write_text("0 0:1 1:2\n1 0:2\n" * 9)
    (aw.folder / "bad.svm").write_text("0 0:1 1:2\n1 0:x\n1 0:2\n")
    aw.run("train", "good.svm", "--model", "svm.ubj")
    out = aw.run("predict", "bad.svm", "--model", "svm.ubj", "--rejects", "bad.jsonl", "--format", "jsonl").stdout
    assert [line["prediction"] is None for line in map(json.loads, out.splitlines())] == [False, True, False]


@pytest.mark.parametrize("kind", ["value", "leaf", "contribs", "interactions", "reasons"])
def test_bad_rows_of_typed_data_are_set_aside(aw, kind):
    table = pa.table(ROWS.assign(x=ROWS.x.astype(str).mask(ROWS.id % 700 == 7, "oops")))
    pq.write_table(table, aw.folder / "rows.parquet")
    is_bad, expected = (ROWS.id % 700 == 7).to_numpy(), MODEL.predict(ROWS, kind)
    for data in (table, aw.folder / "rows.parquet"):
        found = MODEL.predict(data, kind, rejects=aw.folder / "bad.jsonl")
        if kind == "reasons":
            found, expected = found["contribution"], MODEL.predict(ROWS, kind)["contribution"]
        assert np.array_equal(found[~is_bad], expected[~is_bad], equal_nan=True)
        assert (found[is_bad] == -1).all() if kind == "leaf" else np.isnan(found[is_bad]).all()
    assert [(it["row"], it["record"]["x"]) for it in rejected(aw)] == [(row, "oops") for row in range(8, 3000, 700)] * 2
    delivered = []
    with pytest.raises(arrowwood.DataError, match="row 8"):
        delivered.extend(map(len, MODEL.predict_batches(table, kind)))
    assert delivered == [7]


def test_a_column_of_the_wrong_type_is_no_bad_record(aw):
    with pytest.raises(arrowwood.DataError, match="column `x` is of type"):
        MODEL.predict(ROWS.assign(x=pd.Timestamp(0)), rejects=aw.folder / "bad.jsonl")
    assert rejected(aw) == []


def test_output_for_programs_keeps_cells_as_they_are(aw):
    text = b'id,x,town\n=1+1,1,a\n"-a\n@b",2,b\n,3,c\n'
    ids = ["=1+1", "-a\n@b", None]
    assert [json.loads(line)["id"] for line in predict(aw, text, "--format", "jsonl")[1].splitlines()] == ids
    assert pa.ipc.open_stream(predict(aw, text, "--format", "arrows")[1]).read_all()["id"].to_pylist() == ids
    for flags, expected in [([], ["'=1+1", "'-a\n'@b"]), (["--unescaped"], ids[:2])]:
        assert pd.read_csv(io.BytesIO(predict(aw, text, *flags)[1])).id[:2].tolist() == expected
    assert predict(aw, text, "--format", "jsonl", "--unescaped")[0] == 2
    assert predict(aw, text, "--rejects", "m.ubj")[0] == 2
    assert predict(aw, text, "--follow", source="rows.txt")[0] == 2


def constant(value, features=("x",), **params):
    rows = ROWS[list(features)].assign(y=float(value))
    return arrowwood.train({"base_score": value, **params}, rows, label="y", rounds=1)


def test_a_scorer_follows_its_model_and_outlives_broken_files(aw):
    constant(1).save(aw.folder / "m.ubj")
    command = aw.command("predict", "-", "--model", "m.ubj", "--follow", "--format", "jsonl", "--log", "json")
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, cwd=aw.folder, text=True, **pipes) as scorer:

        def score():
            print("1,a", file=scorer.stdin, flush=True)
            return json.loads(scorer.stdout.readline())["prediction"]

        print("x,town", file=scorer.stdin)
        assert score() == 1
        constant(2, ["town", "x"]).save(aw.folder / "m.ubj")
        assert score() == 2
        two_labels = arrowwood.train({}, ROWS[["x"]].assign(a=1, b=2), label=["a", "b"], rounds=1)
        for unusable in (constant(3).to_bytes()[:-9], b"", constant(4, ["id"]).to_bytes(), two_labels.to_bytes()):
            (aw.folder / "m.ubj").write_bytes(unusable)
            assert [score(), score()] == [2, 2]
        (aw.folder / "m.ubj").unlink()
        assert score() == 2
        constant(5).save(aw.folder / "m.ubj")
        assert score() == 5
        events = pd.DataFrame(map(json.loads, scorer.communicate()[1].splitlines()))
    assert scorer.returncode == 0
    assert events.event.value_counts()[["model_changed", "model_refused"]].tolist() == [2, 4]
    last = events[events.event == "scored"].iloc[-1]
    assert (last.rows, last.rejected) == (12, 0)
    assert 0 < last.lag_seconds < 30
    assert last.memory_bytes > 1 << 20


def test_python_follows_a_model_that_reads_another_column(aw):
    first = constant(1)
    first.save(aw.folder / "m.ubj")
    by_id = arrowwood.train({}, ROWS.assign(y=ROWS.id), label="y", rounds=3)

    def frames():
        yield ROWS[:10]
        by_id.save(aw.folder / "m.ubj")
        yield ROWS[-10:]

    assert np.array_equal(first.predict(frames(), follow=aw.folder / "m.ubj")[10:], by_id.predict(ROWS[-10:]))


def test_the_exit_code_says_whether_to_retry(aw):
    (aw.folder / "good.csv").write_text("x,town\n1,a\n")
    (aw.folder / "bad.csv").write_text("x,town\noops,a\n")
    for source, out, code, kind in [
        ("bad.csv", "out", 1, "data"),
        ("absent.csv", "out", 1, None),
        ("good.csv", "/dev/full", 75, "io"),
    ]:
        with (aw.folder / out).open("w") as stdout:
            command = aw.command("predict", source, "--model", "m.ubj", "--log", "json")
            done = subprocess.run(command, cwd=aw.folder, stdout=stdout, stderr=subprocess.PIPE, check=False)
        error = json.loads(done.stderr.splitlines()[-1])
        assert (done.returncode, error["level"], error["retry"]) == (code, "error", code == 75)
        assert kind in (None, error["kind"])


@pytest.mark.parametrize(
    ("row", "bad"), [(0, "{bad"), (0, 'x":1,"town":"a"}'), (5, '{"x": [5]}'), (5, '{"x": {"a": 1}}')]
)
def test_a_broken_first_line_and_a_list_for_a_number_are_set_aside(aw, row, bad):
    code, out, error = predict(aw, spoilt("jsonl", {row: bad}), "--rejects", "bad.jsonl")
    assert code == 0, error
    assert [record["line"] for record in rejected(aw)] == [row + 1]
    scores = pd.read_csv(io.BytesIO(out), dtype="float32").prediction
    assert scores.drop(row).tolist() == np.delete(SCORES, row).tolist()
