"""Time one training command with and without a tight budget, alternately, and time Ctrl-C.

Example: benches/budget.py 256MiB spill.train.parquet --label y --rounds 20 -p objective=binary:logistic
"""

import argparse
import json
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

BINARY = Path(__file__).parents[1] / "target/release/arrowwood"


def train(words: list[str], interrupt_after: float | None = None) -> dict[str, float]:
    """The figures of one run or, if it is interrupted, the seconds that it took to stop."""
    with tempfile.TemporaryDirectory() as folder:
        stats = Path(folder, "stats.json")
        command = [str(BINARY), "train", *words, "--quiet", "--model", f"{folder}/model.ubj", "--stats", str(stats)]
        start = time.perf_counter()
        if interrupt_after is None:
            subprocess.run(command, check=True)
            figures = json.loads(stats.read_text())
            return {
                "seconds": time.perf_counter() - start,
                "peak MiB": figures["peak_memory_bytes"] / 2**20,
                "spilled MiB": figures["spilled_bytes"] / 2**20,
                "sweeps": figures["sweeps"],
            }
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            time.sleep(interrupt_after)
            process.send_signal(signal.SIGINT)
        return {"seconds": time.perf_counter() - start - interrupt_after}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeat", type=int, default=1)
    parser.add_argument("--interrupts", type=int, default=0, help="moments at which to send Ctrl-C")
    parser.add_argument("memory")
    parser.add_argument("words", nargs=argparse.REMAINDER, help="arguments of `arrowwood train`")
    args = parser.parse_args()
    ways = {"default": args.words, args.memory: [*args.words, "--memory", args.memory]}
    runs = [{name: train(words) for name, words in ways.items()} for _ in range(args.repeat)]
    print("| budget | seconds | peak MiB | spilled MiB | sweeps |\n|---|---|---|---|---|")
    for name in ways:
        medians = (statistics.median(run[name][key] for run in runs) for key in runs[0][name])
        print(f"| {name} | " + " | ".join(f"{median:.1f}".removesuffix(".0") for median in medians) + " |")
    ratios = [run[args.memory]["seconds"] / run["default"]["seconds"] for run in runs]
    print("time under the budget, over time without:", ", ".join(f"{ratio:.2f}" for ratio in ratios))
    moments = [runs[0][args.memory]["seconds"] * 0.6**step for step in range(1, args.interrupts + 1)]
    if moments:
        waits = [train(ways[args.memory], moment)["seconds"] for moment in moments]
        print(f"longest wait after Ctrl-C: {max(waits):.2f} s")


if __name__ == "__main__":
    main()
