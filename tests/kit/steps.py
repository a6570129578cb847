"""The steps of a run, and the seconds that each has if none before it has left any."""

import csv
import random
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from . import races
from .pack import ROOT
from .races import MIB, TALL, Workload, model_hash, read_stats
from .session import FAILED, MISSED, NOT_RUN, NOTE, PASSED, Session, Step, Stop, cause_in

# What `--memory` sets aside for the driver, as `Allowance::DRIVER` does.
DRIVER_BYTES = 320 * MIB
# Each sanitizer takes a port, and has the card to share with the others.
MAX_SANITIZERS = 6
# With these words ncu says that the machine does not let it measure, which is no fault of the job.
PROFILER_REFUSALS = ("ERR_NVGPUCTRPERM", "LibraryNotLoaded", "not supported")


def setup(session: Session) -> None:
    """The hardware, the first and the second job on the card, and whether XGBoost can use it."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    session.record(NOTE, f"{session.cores} cores of {model[1] if model else 'an unknown processor'}")
    session.need_card()

    def example() -> None:
        command = [session.packed("arrowwood"), "train", ROOT / "examples/flights.parquet", "--label", "late"]
        command += ["--rounds", 1 if session.rehearses else 100, "--model", "model.ubj", "--stats", "stats.json"]
        session.call(*command)
        expected, on_cpu = model_hash(session), read_stats(session)
        for name in ("cold", "warm"):
            session.call(*command, "--device", "cuda")
            stats = read_stats(session)
            more = stats["peak_memory_bytes"] - on_cpu["peak_memory_bytes"]
            is_same = model_hash(session) == expected
            line = (
                f"the example, {name}: {'the' if is_same else 'NOT the'} CPU's bytes "
                f"in {stats['seconds']['total']:.2f} s, "
                f"with {more / MIB:.0f} MiB more resident than on the CPU, of {DRIVER_BYTES // MIB} set aside"
            )
            session.record(FAILED if not is_same else MISSED if more > DRIVER_BYTES else PASSED, line, stats=stats)

    def copy_rate() -> None:
        session.record(PASSED, session.call(session.packed("benchmark"), "--bench", 0).split(";")[0])

    def xgboost() -> None:
        races.run_xgboost(session, Workload(3000, 28, 1), "cuda", session.cores)
        session.record(PASSED, f"XGBoost trains on the {'CPU' if session.rehearses else 'card'}")

    for name, check in [("the example", example), ("the copy rate", copy_rate), ("XGBoost", xgboost)]:
        session.attempt(name, check)


def tests(session: Session) -> None:
    """The card's tests, a process each."""
    session.need_card()
    program = session.packed("tests")
    listed = re.findall(r"^(cuda::card::\w+): test$", session.call(program, "--list", "--ignored"), re.MULTILINE)
    names = [name for name in listed if session.tests in name]
    if not names:
        raise Stop(NOT_RUN, "no test was found")

    def one(name: str) -> bool:
        def check() -> None:
            if " 1 passed" not in session.call(program, "--ignored", "--exact", name):
                raise Stop(NOT_RUN, "it was skipped")

        return session.attempt(name.removeprefix("cuda::card::"), check)

    # The test that watches the card's free memory must have the card to itself.
    alone = [name for name in names if name.endswith("device_memory_is_released")]
    passed = sum(map(one, alone))
    with ThreadPoolExecutor(session.cores) as pool:
        passed += sum(pool.map(one, [name for name in names if name not in alone]))
    session.record(PASSED if passed else NOTE, f"{passed} of {len(listed)} tests gave the CPU's bytes", passed=passed)
    if len(names) < len(listed) and not session.rehearses:
        session.record(NOT_RUN, f"{len(listed) - len(names)} tests that `--tests` leaves out")


def small_jobs(session: Session) -> dict[str, list[object]]:
    """Between them these reach every kernel. Each ends with the flag for its output, and lacks the file's name."""
    rng, program = random.Random(0), session.packed("arrowwood")
    rows = ((rng.random(), rng.random(), rng.randrange(300), rng.randrange(3)) for _ in range(3000))
    lines = (f"{a},{b},n{name},s{size},{int(3 * a * b) + (name + size) % 2}\n" for a, b, name, size in rows)
    (session.scratch / "small.csv").write_text("a,b,name,size,y\n" + "".join(lines))
    pairs = ([f"{at}:{rng.randrange(9)}" for at in sorted(rng.sample(range(60), 5))] for _ in range(3000))
    (session.scratch / "small.svm").write_text("".join(f"{len(row[0]) % 2} {' '.join(row)}\n" for row in pairs))

    def train(data: str, *params: str, depth: int = 3) -> list[object]:
        words = [word for param in (f"max_depth={depth}", *params) for word in ("-p", param)]
        return [program, "train", data, "--rounds", 2, "--quiet", *words, *["--label", "y"] * data.endswith("csv")]

    session.call(*train("small.csv"), "--model", "small.ubj")
    predict = [program, "predict", "small.csv", "--model", "small.ubj", "--quiet"]
    paged = ["cache_host_ratio=1", "min_cache_page_bytes=0", "objective=multi:softprob", "eval_metric=mlogloss,auc"]
    by_gradient = ["subsample=0.5", "sampling_method=gradient_based"]
    return {
        "dense": [*train("small.csv", "objective=reg:absoluteerror", "subsample=0.8"), "--features", "a,b", "--model"],
        "categorical": [*train("small.csv"), "--model"],
        "sparse": [*train("small.svm", "objective=binary:logistic"), "--model"],
        "paged": [*train("small.csv", *paged), "--holdout", 0.3, "--device-memory", "16MiB", "--model"],
        "sampled": [*train("small.csv", "tree_method=sampled", "sample_rows=900", depth=1), "--model"],
        "ranking": [*train("small.csv", "objective=rank:ndcg", *by_gradient, depth=1), "--group", "name", "--model"],
        "scoring": [*predict, "--output"],
        "SHAP": [*predict, "--kind", "interactions", "--output"],
    }


def sanitizer(session: Session) -> None:
    """compute-sanitizer's three tools on each small job."""
    session.need_card()
    jobs, tool = small_jobs(session), session.tool("compute-sanitizer")

    def command(name: str, mode: str) -> list[object]:
        suffix = "ubj" if jobs[name][-1] == "--model" else "csv"
        return [*jobs[name], f"{name}-{mode}.{suffix}", "--device", "cuda"]

    if tool is None:
        ran = sum(session.attempt(name, partial(session.call, *command(name, "plain"))) for name in jobs)
        raise Stop(NOT_RUN, f"there is no compute-sanitizer; {ran} of its {len(jobs)} jobs ran without it")

    def check(name: str, mode: str) -> None:
        options = ["--tool", mode, "--error-exitcode", 1, "--max-connections", 64, "--launch-timeout", 60]
        code, output = session.execute(tool, *options, *command(name, mode))
        if "Device not supported" in output:
            raise Stop(NOT_RUN, "compute-sanitizer does not support this machine")
        summary = re.search(r"^=+ ((?:ERROR|RACECHECK) SUMMARY: (\d+) .*)", output, re.MULTILINE)
        if summary is None or int(summary[2]) > 0:
            raise Stop(FAILED, summary[1] if summary else cause_in(output))
        if code:
            raise Stop(FAILED, f"exit code {code}: {cause_in(output)}")
        if not any(session.scratch.glob(f"{name}-{mode}.*")):
            raise Stop(FAILED, "the job wrote no result")

    runs = [(name, mode) for mode in ("memcheck", "synccheck", "racecheck") for name in jobs]
    with ThreadPoolExecutor(min(session.cores, MAX_SANITIZERS)) as pool:
        clean = sum(pool.map(lambda run: session.attempt(f"{run[1]} on {run[0]}", partial(check, *run)), runs))
    session.record(PASSED if clean else NOTE, f"{clean} of {len(runs)} runs are clean", clean=clean)


def profile(session: Session) -> None:
    """Each launch of one tree, under ncu."""
    session.need_card()
    command = races.train_command(session, replace(TALL.scaled(session), rounds=1), "--device", "cuda")
    tool, table = session.tool("ncu"), session.out / "launches.csv"
    if tool is None:
        session.call(*command)
        raise Stop(NOT_RUN, "there is no ncu; its job ran without it")
    metrics = [
        "gpu__time_duration.sum",
        "dram__throughput.avg.pct_of_peak_sustained_elapsed",
        "sm__throughput.avg.pct_of_peak_sustained_elapsed",
        "sm__warps_active.avg.pct_of_peak_sustained_active",
    ]
    # By default ncu would change the card's clocks.
    options = ["--clock-control", "none", "--csv", "--print-units", "base", "--metrics", ",".join(metrics)]
    table.unlink(missing_ok=True)
    code, output = session.execute(tool, *options, "--log-file", table, *command)
    report = table.read_text(errors="replace") if table.exists() else ""
    if any(refusal in output + report for refusal in PROFILER_REFUSALS):
        raise Stop(NOT_RUN, f"ncu may not measure here: {cause_in(output + report)}")
    if code or "==ERROR==" in output + report:
        raise Stop(FAILED, f"exit code {code}: {cause_in(output + report)}")
    nanoseconds = defaultdict(list)
    for row in csv.DictReader(line for line in report.splitlines() if line.startswith('"')):
        if row["Metric Name"] == metrics[0]:
            nanoseconds[row["Kernel Name"]].append(float(row["Metric Value"].replace(",", "")))
    if not nanoseconds:
        raise Stop(NOT_RUN, f"ncu measured no launch: {cause_in(output + report)}")
    for name, times in sorted(nanoseconds.items(), key=lambda item: -sum(item[1]))[:6]:
        session.record(PASSED, f"{name}: {sum(times) / 1e6:.2f} ms in {len(times)} launches", nanoseconds=times)


def benchmark(session: Session) -> None:
    """The card beside the CPU: resident, paged and sampled training, with the same bytes, and prediction."""
    session.need_card()
    sizes = (3000, 1) if session.rehearses else (4_000_000, 30)
    for line in session.call(session.packed("benchmark"), "--bench", *sizes).splitlines():
        if line.startswith("| "):
            session.record(PASSED, line)


STEPS = {
    "setup": Step(45, setup),
    "tests": Step(75, tests),
    "sanitizer": Step(60, sanitizer),
    "in-memory": Step(40, races.in_memory),
    "variations": Step(70, races.variations),
    "out-of-core": Step(105, races.out_of_core),
    "profile": Step(50, profile),
    "benchmark": Step(30, benchmark),
    "threads": Step(110, races.threads),
}
