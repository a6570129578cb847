"""Tells a real gap between our loss and XGBoost's from noise, on samples of a real table and at several `max_bin`.

Each job also runs on numbers that are replaced by XGBoost's bin indices, so that both libraries have the same cuts.

Usage: cuts.py BINARY WORKLOAD
"""

import itertools
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xgboost

from peers import held_out_loss, read, xgboost_params
from workloads import DATA_FOLDER, LABEL, WORKLOADS

SAMPLE_ROWS, SEEDS, MAX_BINS = 200_000, 4, (128, 256, 512)


def train_arrowwood(binary: str, rows: pd.DataFrame, params: dict[str, Any], rounds: int, test: pd.DataFrame) -> Any:
    """Returns the predictions for `test`."""
    with tempfile.TemporaryDirectory() as folder:
        rows.to_parquet(f"{folder}/train.parquet", index=False)
        test.to_parquet(f"{folder}/test.parquet", index=False)
        flags = ["--label", LABEL, "--rounds", str(rounds), *(f"-p{key}={value}" for key, value in params.items())]
        for words in (["train", "train.parquet", *flags], ["predict", "test.parquet", "--output", "scores.parquet"]):
            subprocess.run([binary, *words, "--model", "model.ubj"], cwd=folder, check=True, capture_output=True)
        return pd.read_parquet(f"{folder}/scores.parquet").to_numpy()


def binned(frame: pd.DataFrame, matrix: xgboost.DMatrix) -> pd.DataFrame:
    """The frame with each number replaced by the index of its bin in `matrix`."""
    starts, cuts = matrix.get_quantile_cut()
    result = frame.copy()
    for name, (start, end) in zip(frame, itertools.pairwise(starts), strict=True):
        if pd.api.types.is_numeric_dtype(frame[name]):
            indices = np.searchsorted(cuts[start + 1 : end - 1], frame[name].astype("float32"), side="right")
            result[name] = np.where(frame[name].isna(), np.nan, indices)
    return result


def main(binary: str, name: str) -> None:
    binary, workload = str(Path(binary).resolve()), WORKLOADS[name]
    (table, labels), (test, test_labels) = map(read, workload.files(DATA_FOLDER))
    for column in test.select_dtypes("category"):
        test[column] = test[column].cat.set_categories(table[column].cat.categories)
    print("| `max_bin` | Our loss above XGBoost's, by seed | With XGBoost's cuts |\n|---|---|---|")
    for max_bin in MAX_BINS:
        params = xgboost_params(workload) | {"max_bin": max_bin}
        gaps: tuple[list[float], list[float]] = ([], [])
        for seed in range(SEEDS):
            sample = table.sample(SAMPLE_ROWS, random_state=seed)
            y = labels[sample.index]
            matrix = xgboost.QuantileDMatrix(sample, y, enable_categorical=True, max_bin=max_bin)
            theirs = xgboost.train(params, matrix, workload.rounds).inplace_predict(test)
            tables = [(sample, test), (binned(sample, matrix), binned(test, matrix))]
            for found, (rows, held_out) in zip(gaps, tables, strict=True):
                ours = train_arrowwood(binary, rows.assign(**{LABEL: y}), params, workload.rounds, held_out)
                found.append(
                    held_out_loss(workload, test_labels, ours) / held_out_loss(workload, test_labels, theirs) - 1
                )
        own, same = (", ".join(f"{gap:+.1%}" for gap in found) for found in gaps)
        print(f"| {max_bin} | {own} | {same} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
