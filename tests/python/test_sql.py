"""SQL's metrics against scikit-learn, its models in a folder, and Delta tables. `tests/sql` has the rest."""

import io
import subprocess

import deltalake
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import arrowwood
from conftest import ALL_FEATURES_BINARY, coarse
from test_tables import delta_rows, rows_of


def sql(aw, text, *flags):
    done = subprocess.run([ALL_FEATURES_BINARY, "sql", text, *flags], cwd=aw.folder, capture_output=True, text=True)
    if done.returncode:
        return done.stderr
    return pd.read_csv(io.StringIO(done.stdout), float_precision="round_trip") if done.stdout else None


def test_the_aggregates_agree_with_scikit_learn_whatever_the_threads(aw):
    rows = coarse(30_000, classes=2).assign(w=np.arange(30_000) % 4)
    model = arrowwood.train({"objective": "binary:logistic"}, rows, label="y", drop="w", rounds=8)
    model.save(aw.folder / "m.ubj")
    calls = ", ".join(f"{name}(y, predict('m', f.*), w) AS {name}" for name in ("auc", "logloss", "rmse", "mae"))
    query = f"SELECT shop, {calls} FROM '{aw.write(rows).name}' f GROUP BY shop ORDER BY shop"
    found = sql(aw, query, "--models", ".", "--threads", "4")
    assert found.equals(sql(aw, query, "--models", ".", "--threads", "1"))
    measures = [metrics.roc_auc_score, metrics.log_loss, metrics.root_mean_squared_error, metrics.mean_absolute_error]
    for (_, part), ours in zip(rows.groupby("shop"), found.to_numpy(), strict=True):
        scores = model.predict(part).astype(float)
        assert list(ours[1:]) == pytest.approx([it(part.y, scores, sample_weight=part.w) for it in measures], rel=1e-9)


def test_models_of_partitions_outlive_the_session_and_are_those_of_their_rows(aw):
    rows = coarse(60_000)
    aw.write(rows)
    create = "CREATE MODEL m OPTIONS (label 'y', rounds 2, subsample 0.5, memory '48MiB') PARTITION BY flag, colour"
    assert len(sql(aw, f"{create} AS SELECT * FROM 'train.parquet'", "--models", "kept")) == 8
    scores = sql(aw, "SELECT predict('m', t.*) AS p FROM 'train.parquet' t ORDER BY y", "--models", "kept").p
    rows["p"] = pd.Series(scores.to_numpy(np.float32), rows.sort_values("y").index)
    for (flag, colour), part in rows.groupby(["flag", "colour"]):
        expected = arrowwood.train({"subsample": 0.5}, part.drop(columns=["flag", "colour", "p"]), label="y", rounds=2)
        assert (aw.folder / f"kept/m/flag={str(flag).lower()}/colour={colour}.ubj").read_bytes() == expected.to_bytes()
        assert np.array_equal(part.p, expected.predict(part))

    assert "already" in sql(aw, "CREATE MODEL m FROM 'kept/m/flag=true/colour=c0.ubj'", "--models", "kept")
    sql(aw, """CREATE MODEL "../x" FROM 'kept/m/flag=true/colour=c0.ubj'; DROP MODEL m""", "--models", "kept")
    assert sql(aw, "SHOW MODELS", "--models", "kept").name.tolist() == ["../x"]
    assert [path.name for path in aw.folder.rglob("*.ubj")] == [path.name for path in aw.folder.glob("kept/*/*")]


def test_a_delta_table_is_queried_and_trained_on(aw):
    path = aw.folder / "lake"
    for seed in range(3):
        rows = rows_of(seed).append_column("seed", [[seed] * 600])
        deltalake.write_deltalake(path, rows, mode="append", partition_by=["code", "date"])
    deltalake.DeltaTable(path).delete("count > 30")
    expected = arrowwood.train({}, delta_rows(path), label="y", rounds=2, where="code = '01'").to_bytes()
    train = (
        "CREATE MODEL m OPTIONS (label 'y', rounds 2) AS SELECT * FROM {} WHERE code = '01'; COPY MODEL m TO 'm.ubj'"
    )
    named = "CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION 'lake'; "
    for table in ("lake", "delta('lake')", "t"):
        sql(aw, named + train.format(table), "--quiet")
        assert (aw.folder / "m.ubj").read_bytes() == expected
        (aw.folder / "m.ubj").unlink()
    assert sql(aw, "SELECT count(*) AS n FROM delta('lake', 1)").n[0] == 1200
    assert "`INSERT` needs" in sql(aw, "INSERT INTO lake SELECT * FROM lake")

    query = "SELECT count(*) AS n FROM lake WHERE date = '2024-01-02' AND seed IN (0, 1) AND level > 0"
    rows = delta_rows(path).to_pandas()
    for file in path.glob("*/date=2024-01-0[13]/*"):
        file.unlink()
    assert sql(aw, query).n[0] == sum((rows.date.astype(str) == "2024-01-02") & (rows.seed < 2) & (rows.level > 0))


def test_an_evaluation_sees_the_tables_of_its_statement(aw):
    rows = coarse(2000).assign(day=np.arange(2000) % 7)
    model = arrowwood.train({}, rows, label="y", rounds=2)
    model.save(aw.folder / "m.ubj")
    start = f"CREATE TABLE t AS SELECT * FROM '{aw.write(rows).name}'; WITH t AS (SELECT * FROM t WHERE day > 4)"
    for rest in [
        "SELECT * FROM model_evaluate('m', (SELECT * FROM t))",
        "SELECT * FROM model_evaluate('m', 't')",
        ", e AS (SELECT * FROM model_evaluate('m', (SELECT * FROM t))) SELECT * FROM e",
    ]:
        found = sql(aw, f"{start} {rest}", "--models", ".")
        assert found.value.tolist() == [model.evaluate(rows[rows.day > 4])["rmse"]]


def test_partitions_are_found_by_value_and_must_agree_in_their_classes(aw):
    day = np.arange(200) % 2 * 10
    rows = pd.DataFrame({"day": day, "since": pd.to_datetime(day, unit="D").date, "x": np.arange(200.0)})
    aw.write(rows.assign(kind=np.where(rows.x < 99, "b", np.where(day, "a", "c"))))
    create = "CREATE MODEL m OPTIONS (label '{}', rounds 1) PARTITION BY day, since AS SELECT * FROM 'train.parquet'"
    sql(aw, create.format("x"), "--models", "kept")
    for kind in ["double", "decimal(5, 2)"]:
        query = f"SELECT day::{kind} AS day, since::timestamp AS since, kind FROM 'train.parquet'"
        assert sql(aw, f"SELECT count(predict('m', f.*)) AS n FROM ({query}) f", "--models", "kept").n[0] == 200
    sql(aw, create.format("kind"), "--models", "classes")
    assert "different classes" in sql(aw, "SELECT predict('m', f.*) FROM 'train.parquet' f", "--models", "classes")
