"""Training from a pyarrow table beside the command on its file: `package.py BINARY FILE.parquet`.

The table is in memory before the clock starts. The package must be importable, and built in release.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq

import arrowwood

PARAMS = {"objective": "binary:logistic", "max_depth": 8, "eta": 0.1}
ROUNDS = 20


def main(binary: str, path: str) -> None:
    table, flags = pq.read_table(path), [f"-p{name}={value}" for name, value in PARAMS.items()]
    command, package = [], []
    with tempfile.TemporaryDirectory() as folder:
        theirs, ours = Path(folder, "command.ubj"), Path(folder, "package.ubj")
        for _ in range(3):
            started = time.perf_counter()
            words = [binary, "train", path, "--label=y", f"--rounds={ROUNDS}", f"--model={theirs}", "--quiet", *flags]
            subprocess.run(words, check=True)
            command.append(time.perf_counter() - started)
            started = time.perf_counter()
            arrowwood.train(PARAMS, table, label="y", rounds=ROUNDS, verbose=False).save(ours)
            package.append(time.perf_counter() - started)
        if ours.read_bytes() != theirs.read_bytes():
            raise SystemExit("the two models differ")
    one, other = statistics.median(command), statistics.median(package)
    print(f"seconds, the median of three: command {one:.2f}, package {other:.2f}, ratio {other / one:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
