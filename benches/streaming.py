"""A dataset's second run beside its first, and the memory of training from a long pipe.

Usage: streaming.py TRAIN.parquet [PIPED_ROWS]. The file has a binary label `y`. Make a release build first.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

BINARY = str(Path(__file__).parents[1] / "target/release/arrowwood")
PAIRS, BATCH_ROWS, COLUMNS = 9, 50_000, 8
FLAGS = ["--label", "y", "-p", "objective=binary:logistic", "--model", "m.ubj", "--stats", "stats.json", "--quiet"]


def reuse(path: str, folder: str) -> None:
    started = time.perf_counter()
    subprocess.run([BINARY, "dataset", "append", "d", Path(path).resolve(), "--quiet"], cwd=folder, check=True)
    print(f"appending took {time.perf_counter() - started:.1f} s\n")

    def to_first_round() -> float:
        subprocess.run([BINARY, "train", "d", "--rounds", "1", *FLAGS], cwd=folder, check=True)
        seconds = json.loads(Path(folder, "stats.json").read_text())["seconds"]
        return float(seconds["total"] - seconds["boosting"])

    pairs = []
    for _ in range(PAIRS):
        shutil.rmtree(Path(folder, "d/pages"), ignore_errors=True)
        pairs.append((to_first_round(), to_first_round()))
    first, second = np.median(pairs, axis=0)
    print(f"median seconds to the first round: {first:.3f} in a first run, and {second:.3f} in a second")
    print("second over first:", ", ".join(f"{ratio:.3f}" for ratio in sorted(b / a for a, b in pairs)), flush=True)


def pipe(rows: int, folder: str) -> None:
    rng, peaks = np.random.default_rng(0), []
    schema = pa.schema([(name, pa.float32()) for name in [*(f"f{n}" for n in range(COLUMNS)), "y"]])
    command = [BINARY, "train", "-", "--rounds", "3", "--memory", "256MiB", *FLAGS]
    with (
        subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE) as process,
        pa.ipc.new_stream(process.stdin, schema) as stream,
    ):
        for sent in range(BATCH_ROWS, rows + 1, BATCH_ROWS):
            x = rng.random((COLUMNS + 1, BATCH_ROWS), np.float32)
            x[-1] = x[0] * x[1] > x[-1]
            stream.write_batch(pa.record_batch(list(x), schema))
            if sent % (rows // 4) < BATCH_ROWS:
                peaks.append(
                    int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]) >> 10
                )
    stats = json.loads(Path(folder, "stats.json").read_text())
    print(f"\npeak MiB after each quarter of the pipe: {peaks}; at the end: {stats['peak_memory_bytes'] >> 20}")
    print(f"{stats['rows']:,} rows in {stats['seconds']['total']:.1f} s")


def main(path: str, rows: str = "100000000") -> None:
    with tempfile.TemporaryDirectory() as folder:
        reuse(path, folder)
        pipe(int(rows), folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
