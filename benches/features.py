"""Times each feature through the shell, Python and SQL, on a small and a large real table.

Usage: features.py BINARY [BINARY_WITH_SQL]
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq

import arrowwood
from workloads import DATA_FOLDER, LABEL, WORKLOADS

ROUNDS = 50
# Contributions cost far more than values, so only this many rows are explained.
EXPLAINED_ROWS = 20_000
TRAIN = f"train rows.parquet --label {LABEL} --rounds {ROUNDS} --model new.ubj"
SCORE = "--model m.ubj --output out.parquet"


@dataclass(frozen=True)
class Feature:
    """One job in each front end that has it. Python gets the rows as a table, and a model that is trained on them."""

    shell: str
    python: Callable[[pa.Table, arrowwood.Model], object]
    sql: str | None = None


def training(flags: str, sql: str, params: dict[str, str] | None = None, **options: Any) -> Feature:
    statement = f"CREATE MODEL n OPTIONS (label '{LABEL}', rounds {ROUNDS}{sql}) AS SELECT * FROM 'rows.parquet'"
    arguments: dict[str, Any] = {"label": LABEL, "rounds": ROUNDS, **options}
    return Feature(f"{TRAIN} {flags}", lambda rows, _: arrowwood.train(params, rows, **arguments), statement)


def scoring(kind: Literal["value", "reasons"], function: str, file: str, rows: int | None = None) -> Feature:
    return Feature(
        f"predict {file} --kind {kind} {SCORE}",
        lambda table, model: model.predict_to("out.parquet", table.slice(0, rows), kind),
        f"COPY (SELECT {function}('m', r.*) FROM '{file}' r) TO 'out.parquet'",
    )


# Both tables have the columns `when`, of a few dozen times, and `part`, of some categories.
FEATURES = {
    "Training": training("", ""),
    "Sampled boosting": training("-p tree_method=sampled", ", tree_method 'sampled'", {"tree_method": "sampled"}),
    "`auto`": training("--auto", ", auto true", auto=True),
    "A stratified holdout": training(
        "--holdout 0.2 --stratify", ", holdout 0.2, stratify true", holdout=0.2, stratify=True
    ),
    "Three backtests": training("--time when --cv 3", ", time 'when', cv 3", time="when", folds=3),
    "An evaluation filter": training(
        """--eval-where '"when" > 9'""", """, eval_where '"when" > 9'""", eval_where='"when" > 9'
    ),
    "Five trials of `tune`": Feature(
        f"tune rows.parquet --label {LABEL} --rounds {ROUNDS} --trials 5 --model new.ubj",
        lambda rows, _: arrowwood.tune(None, rows, label=LABEL, rounds=ROUNDS, trials=5),
    ),
    "Scoring": scoring("value", "predict", "rows.parquet"),
    "Reasons": scoring("reasons", "predict_reasons", "few.parquet", EXPLAINED_ROWS),
    "`auc`": Feature(
        "eval rows.parquet --model m.ubj --metric auc",
        lambda rows, model: model.evaluate(rows, "auc"),
        "SELECT * FROM model_evaluate('m', (SELECT * FROM 'rows.parquet'), 'auc')",
    ),
    "`auc` by segment": Feature(
        "eval rows.parquet --model m.ubj --metric auc --by part",
        lambda rows, model: model.evaluate_by(rows, "part", "auc"),
        f"SELECT part, auc({LABEL}, predict('m', r.*)) FROM 'rows.parquet' r GROUP BY part",
    ),
    "A report": Feature("report rows.parquet --model m.ubj --output out.html", lambda rows, model: model.report(rows)),
    "Appending": Feature("dataset append d rows.parquet", lambda rows, _: arrowwood.Dataset("e").append(rows)),
    "`describe`": Feature("describe rows.parquet", lambda rows, _: arrowwood.describe(rows)),
    "ONNX": Feature("export m.ubj --to onnx --output out.onnx", lambda _, model: model.export("out.onnx")),
}


def seconds(work: Callable[..., object], *arguments: object) -> str:
    start = time.perf_counter()
    work(*arguments)
    return f"{time.perf_counter() - start:.2f}"


def run(*words: str) -> None:
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr)


def time_features(rows: pa.Table, binary: str, sql_binary: str | None) -> None:
    """Works in the current folder, and prints a table."""
    pq.write_table(rows, "rows.parquet")
    pq.write_table(rows.slice(0, EXPLAINED_ROWS), "few.parquet")
    model = arrowwood.train(None, rows, label=LABEL, rounds=ROUNDS)
    model.save("m.ubj")
    load = "CREATE MODEL m FROM 'm.ubj'"
    print(f"\n| Feature, on {len(rows):,} rows | Shell, s | Python, s | SQL, s |\n|---|---|---|---|")
    for name, feature in FEATURES.items():
        shell = seconds(run, binary, *shlex.split(feature.shell))
        python = seconds(feature.python, rows, model)
        sql = seconds(run, sql_binary, "sql", f"{load}; {feature.sql}") if sql_binary and feature.sql else ""
        print(f"| {name} | {shell} | {python} | {sql} |", flush=True)


def main(binary: str, sql_binary: str | None = None) -> None:
    binary, sql_binary = os.path.abspath(binary), sql_binary and os.path.abspath(sql_binary)
    flights = pq.read_table(Path(__file__).parents[1] / "examples/flights.parquet")
    purchases = pq.read_table(WORKLOADS["purchases"].files(DATA_FOLDER)[0])
    purchases = purchases.drop_columns(LABEL).append_column(LABEL, purchases[LABEL].cast(pa.bool_()))
    for table, names in [
        (flights, {"late": LABEL, "month": "when", "dest": "part"}),
        (purchases, {"week": "when", "product_category": "part"}),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            time_features(table.rename_columns(names), binary, sql_binary)


if __name__ == "__main__":
    main(*sys.argv[1:])
