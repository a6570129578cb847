"""Ten thousand commits of a pipe with a watcher publishing beside them, and a watcher's backlog of files.

Usage: soak.py BINARY
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

COMMITS, COMMIT_ROWS, STAGES = 10_000, 100, 5
TRAINING = ["--label", "late", "--rounds", "10", "--threads", "1", "--model", "m.ubj"]
FLIGHTS = Path(__file__).parents[1] / "examples/flights.parquet"


def flights(rows: int, seed: int) -> pd.DataFrame:
    return pd.read_parquet(FLIGHTS).sample(rows, replace=True, random_state=seed)


def usage(process: subprocess.Popen[bytes]) -> str:
    """A process's resident MiB and its open files, as two cells."""
    folder = Path(f"/proc/{process.pid}")
    resident = int((folder / "status").read_text().split("VmRSS:")[1].split()[0]) >> 10
    return f"{resident} | {len(list((folder / 'fd').iterdir()))}"


def timed(folder: Path, *words: str) -> float:
    start = time.perf_counter()
    subprocess.run([*words, "--quiet"], cwd=folder, check=True, stderr=subprocess.DEVNULL)
    return time.perf_counter() - start


def soak(binary: str, folder: Path, retention: list[str], history_rows: int) -> None:
    """The watcher publishes for as long as the pipe commits, and competes with it for the machine.

    Its work stays level under a `retention`. It is also always busy if the dataset starts with many `history_rows`.
    """
    flights(COMMITS * COMMIT_ROWS + COMMIT_ROWS * 100, 0).to_csv(folder / "rows.csv", index=False)
    if history_rows:
        flights(history_rows, 1).to_csv(folder / "history.csv", index=False)
        timed(folder, binary, "dataset", "append", "d", "history.csv")
    append = [binary, "dataset", "append", "d", "-", "--commit-every", str(COMMIT_ROWS), "--log", "json", *retention]
    watch = [binary, "dataset", "watch", "d", *TRAINING, "--memory", "128MiB", "--quiet"]
    print("| Commits | Ms a commit | Segment files | Models | Appender: MiB | Open files | Watcher: MiB | Open files |")
    print("|---" * 8 + "|")
    with (
        (folder / "rows.csv").open() as rows,
        subprocess.Popen([*append, "--threads", "1"], cwd=folder, stdin=rows, stderr=subprocess.PIPE) as appender,
        subprocess.Popen(watch, cwd=folder, stderr=subprocess.DEVNULL) as watcher,
    ):
        times = []
        for event in map(json.loads, appender.stderr or ()):
            if event["event"] != "appended":
                continue
            times.append(event["time"])
            if len(times) % (COMMITS // STAGES) == 0:
                manifest = json.loads((folder / "d/arrowwood.manifest").read_text().partition("\n")[2])
                mean = 1e3 * np.diff(times[-COMMITS // STAGES :]).mean()
                sizes = f"{len(manifest['segments'])} | {manifest['model_count']}"
                print(f"| {len(times):,} | {mean:.1f} | {sizes} | {usage(appender)} | {usage(watcher)} |", flush=True)
        watcher.terminate()
    if not retention and not history_rows:
        timed(folder, binary, "dataset", "append", "whole", "rows.csv")
        many, one = (timed(folder, binary, "train", name, *TRAINING, "--holdout", "0.1") for name in ("d", "whole"))
        print(f"\nTraining takes {many:.2f} s on the commits, and {one:.2f} s on one segment of the same rows.")
    print()


def backlog(binary: str, folder: Path, files: int) -> None:
    (folder / "in").mkdir()
    rows = flights(files * COMMIT_ROWS, 1)
    for number in range(files):
        rows[number * COMMIT_ROWS :][:COMMIT_ROWS].to_csv(folder / f"in/{number:05}.csv", index=False)
    seconds = timed(folder, binary, "dataset", "watch", "d", "in", "--once", "--settle", "0", *TRAINING)
    print(f"A backlog of {files:,} files takes {seconds:.2f} s.", flush=True)


def main(binary: str) -> None:
    binary = str(Path(binary).resolve())
    for retention, history_rows in ((["--keep-last", "100000"], 0), ([], 3_000_000), ([], 0)):
        with tempfile.TemporaryDirectory() as folder:
            soak(binary, Path(folder), retention, history_rows)
    for files in (100, 1000, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            backlog(binary, Path(folder), files)


if __name__ == "__main__":
    main(*sys.argv[1:])
