"""Trains XGBoost on a folder that generate.py wrote, and prints its times, loss and device memory as JSON.

Usage: peer.py TRAIN TEST ROUNDS PARAMETERS MODE. The parameters are JSON, and the mode is `in-memory` or `out-of-core`.
"""

import ctypes
import importlib.util
import json
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import xgboost as xgb
from numpy.typing import NDArray

Rows = tuple[NDArray[np.float32], NDArray[np.float32]]
# By default a page is a share of the card, and so would hold the whole table.
PAGE_BYTES = 128 << 20


def read(folder: str, threads: int) -> tuple[Rows, list[slice]]:
    """The features and the labels, and each file's rows among them."""
    paths = sorted(Path(folder).glob("*.parquet"))
    footers = [pq.read_metadata(path) for path in paths]
    ends = np.cumsum([0] + [footer.num_rows for footer in footers])
    names = [name for name in footers[0].schema.names if name != "query"]
    x, y = np.empty((ends[-1], len(names) - 1), np.float32), np.empty(ends[-1], np.float32)
    parts = [slice(start, end) for start, end in pairwise(ends)]

    def fill(path: Path, rows: slice) -> None:
        *features, label = (column.to_numpy() for column in pq.read_table(path, columns=names, use_threads=False))
        x[rows], y[rows] = np.stack(features).T, label

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill, paths, parts))
    return (x, y), parts


class Batches(xgb.DataIter):
    def __init__(self, rows: Rows, parts: list[slice], move: Callable[[Any], Any], on_card: bool) -> None:
        self.rows, self.parts, self.move, self.at = rows, parts, move, 0
        super().__init__(cache_prefix="xgboost-cache", min_cache_page_bytes=PAGE_BYTES if on_card else None)

    def next(self, input_data: Callable[..., None]) -> bool:
        if self.at == len(self.parts):
            return False
        x, y = (self.move(values[self.parts[self.at]]) for values in self.rows)
        input_data(data=x, label=y)
        self.at += 1
        return True

    def reset(self) -> None:
        self.at = 0


class DeviceMemory:
    """The most that the card's free memory has fallen since this was made, which leaves out the context."""

    def __init__(self) -> None:
        self.driver, self.context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        self.driver.cuDevicePrimaryCtxRetain(ctypes.byref(self.context), 0)
        self.first, self.peak = self.free(), 0
        threading.Thread(target=self.watch, daemon=True).start()

    def free(self) -> int:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self.driver.cuCtxSetCurrent(self.context)
        self.driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
        return free.value

    def watch(self) -> None:
        while True:
            self.peak = max(self.peak, self.first - self.free())
            time.sleep(0.02)


def start_card(params: dict[str, Any]) -> None:
    """Trains one round, and fails if XGBoost has fallen back to the CPU, which it does with only a warning."""
    booster = xgb.train(params, xgb.DMatrix(np.eye(4), [0, 1, 0, 1]), 1)
    if not json.loads(booster.save_config())["learner"]["generic_param"]["device"].startswith("cuda"):
        sys.exit("XGBoost cannot use the card")


def main() -> None:
    train, test, rounds, text, mode = sys.argv[1:]
    params = json.loads(text)
    on_card, threads = params["device"] == "cuda", params["nthread"]
    memory, move, options = None, np.asarray, dict[str, Any]()
    if on_card and (mode == "out-of-core" or importlib.util.find_spec("cupy")):
        import cupy

        # XGBoost sketches on the card only if the rows are there.
        move = cupy.asarray
    if on_card and mode == "out-of-core":
        # XGBoost's manual asks for a pool, without which each page costs an allocation.
        xgb.set_config(use_cuda_async_pool=True)
        options = {"cache_host_ratio": 0.5}
    # The first read also imports much of pyarrow, and pandas if that is there.
    (x, y), _ = read(test, threads)

    # As for arrowwood, the time includes opening the card, and leaves out loading the libraries.
    started = time.perf_counter()
    if on_card:
        start_card(params)
        memory = DeviceMemory()
    rows, parts = read(train, threads)
    matrix: xgb.DMatrix
    if mode == "out-of-core":
        matrix = xgb.ExtMemQuantileDMatrix(Batches(rows, parts, move, on_card), nthread=threads, **options)
    else:
        queries = pq.read_table(train, columns=["query"])[0] if params["objective"].startswith("rank") else None
        options = {"qid": queries and queries.to_numpy(), "max_bin": params.get("max_bin")}
        matrix = xgb.QuantileDMatrix(*map(move, rows), nthread=threads, **options)
    booster = xgb.Booster(params, [matrix])
    ends = []
    for number in range(int(rounds)):
        booster.update(matrix, number)
        if "eval_metric" in params:
            booster.eval(matrix)
        ends.append(time.perf_counter())
    peak = memory and memory.peak

    booster.set_param({"device": "cpu"})
    margins = booster.inplace_predict(x, predict_type="margin").astype(float)
    # The first round also moves the rows to the card, so it counts as setting up.
    per_tree = (ends[-1] - ends[0]) / max(len(ends) - 1, 1)
    figures = {
        "seconds": ends[-1] - started,
        "per_tree": per_tree,
        "loss": np.mean(np.logaddexp(0, margins) - y * margins),
        "device_bytes": peak,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
