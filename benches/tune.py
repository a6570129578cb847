"""Times twenty trials of `arrowwood tune` on `purchases`, and then the same trials with Optuna and XGBoost.

Usage: tune.py BINARY

Each clock covers reading, binning and the search. The best models are measured on rows that neither search saw.
"""

from __future__ import annotations

import functools
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import pandas as pd
import pyarrow.parquet as pq
import xgboost as xgb

from peers import held_out_loss, read
from workloads import DATA_FOLDER, LABEL, WORKLOADS

WORKLOAD = WORKLOADS["purchases"]
TRIALS = 20
PATIENCE = 24
# The parameters of the default space that XGBoost has too.
SHARED_PARAMETERS = ["learning_rate", "max_depth", "min_child_weight", "reg_lambda", "colsample_bynode"]


def ours(binary: str, train: Path, valid: Path, test: Path) -> tuple[float, float, pd.DataFrame]:
    """The seconds, the test loss and the table of trials."""
    model, table = train.with_name("model.ubj"), train.with_name("trials.parquet")
    flags = f"--label {LABEL} -p objective={WORKLOAD.objective} --trials {TRIALS} --rounds {WORKLOAD.rounds}".split()
    flags += ["--early-stopping", str(PATIENCE), "--eval", str(valid), "--model", str(model), "--output", str(table)]
    start = time.perf_counter()
    subprocess.run([binary, "tune", train, "--quiet", *flags], check=True)
    seconds = time.perf_counter() - start
    measured = subprocess.check_output([binary, "eval", test, "--model", model, "--quiet"])
    return seconds, float(measured.split()[-1]), pd.read_parquet(table)


class Pruning(xgb.callback.TrainingCallback):
    """Lets Optuna's default pruner stop a trial."""

    def __init__(self, trial: optuna.Trial) -> None:
        self.trial = trial

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self.trial.report(evals_log["valid"]["logloss"][-1], epoch)
        if self.trial.should_prune():
            raise optuna.TrialPruned
        return False


def with_categories_of(x: pd.DataFrame, path: Path) -> tuple[pd.DataFrame, Any]:
    """The rows of a file. XGBoost refuses a category that `x` lacks, so such a one becomes a missing value."""
    other, labels = read(path)
    for name, column in x.select_dtypes("category").items():
        other[name] = other[name].cat.set_categories(column.cat.categories)
    return other, labels


def theirs(trials: pd.DataFrame, train: Path, valid: Path, test: Path) -> tuple[float, float, int]:
    """The seconds, the test loss and the number of trials that were stopped."""
    start = time.perf_counter()
    x, y = read(train)
    valid_x, valid_y = with_categories_of(x, valid)
    models = {}

    @functools.cache
    def binned(dropped: str) -> tuple[Any, Any]:
        kept = x.columns.difference(dropped.split(","), sort=False)
        rows = xgb.QuantileDMatrix(x[kept], y)
        return rows, xgb.QuantileDMatrix(valid_x[kept], valid_y, ref=rows)

    def objective(trial: optuna.Trial) -> float:
        given = trials.to_dict("records")[trial.number]
        params = {name: given[name] for name in SHARED_PARAMETERS} | {"objective": WORKLOAD.objective}
        rows, held_out = binned(given["drop"])
        options = {"early_stopping_rounds": PATIENCE, "verbose_eval": False, "callbacks": [Pruning(trial)]}
        model = models[trial.number] = xgb.train(params, rows, WORKLOAD.rounds, evals=[(held_out, "valid")], **options)
        return float(model.best_score)

    study = optuna.create_study()
    study.optimize(objective, len(trials))
    seconds = time.perf_counter() - start
    best = models[study.best_trial.number]
    test_x, labels = with_categories_of(x, test)
    predicted = best.inplace_predict(test_x[best.feature_names], iteration_range=(0, best.best_iteration + 1))
    return seconds, held_out_loss(WORKLOAD, labels, predicted), len(trials) - len(models)


def main(binary: str) -> None:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    whole, test = WORKLOAD.files(DATA_FOLDER)
    with tempfile.TemporaryDirectory() as folder:
        train, valid = Path(folder, "train.parquet"), Path(folder, "valid.parquet")
        table = pq.read_table(whole)
        is_held_out = np.arange(len(table)) % 5 == 0
        pq.write_table(table.filter(~is_held_out), train)
        pq.write_table(table.filter(is_held_out), valid)
        seconds, loss, trials = ours(binary, train, valid, test)
        print("| Search | Seconds | Trials stopped | Test log loss |\n|---|---|---|---|")
        print(f"| arrowwood | {seconds:.1f} | {(trials.status == 'stopped').sum()} | {loss:.4f} |", flush=True)
        peer_seconds, peer_loss, stopped = theirs(trials, train, valid, test)
        print(f"| Optuna and XGBoost | {peer_seconds:.1f} | {stopped} | {peer_loss:.4f} |")
        print(f"\narrowwood is {peer_seconds / seconds:.1f} times as fast.")


if __name__ == "__main__":
    main(*sys.argv[1:])
