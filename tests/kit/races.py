"""The steps that time arrowwood beside XGBoost, on generated rows."""

import hashlib
import json
import math
import shutil
import sys
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from .session import FAILED, MISSED, NOT_RUN, NOTE, PASSED, Session, Stop

PARAMS = {"objective": "binary:logistic", "max_depth": 8, "eta": 0.1}
# A tree must be this many times as fast as XGBoost's on the card.
TARGET = 2.0
# A faster tree proves nothing if the held-out loss is over this many times XGBoost's.
MAX_LOSS_RATIO = 1.01
THREADS = (16, 8, 4, 2, 1)
MIB = 1 << 20
HOST_BUDGET = 1024 * MIB


@dataclass(frozen=True)
class Workload:
    rows: int
    columns: int
    rounds: int
    # These parameters replace those of PARAMS.
    params: dict[str, object] = field(default_factory=dict)
    group_rows: int = 0

    def __str__(self) -> str:
        return f"{self.rows:,} x {self.columns}, {self.rounds} rounds"

    def scaled(self, session: Session) -> "Workload":
        small = replace(self, rows=3000, columns=min(self.columns, 40), rounds=min(self.rounds, 2))
        return small if session.rehearses else self

    def folder(self, session: Session, seed: int = 1) -> Path:
        """The rows, which are generated on first use."""
        folder = session.scratch / f"rows-{self.rows}-{self.columns}-{seed}-{self.group_rows}"
        if not folder.exists():
            unfinished = folder.with_suffix(".unfinished")
            shutil.rmtree(unfinished, ignore_errors=True)
            shape = self.rows, self.columns, seed, self.group_rows
            session.call(sys.executable, session.packed("generate.py"), unfinished, *shape)
            unfinished.rename(folder)
        return folder

    def test_folder(self, session: Session) -> Path:
        return replace(self, rows=min(self.rows, 100_000)).folder(session, seed=2)


TALL = Workload(10_000_000, 28, 100)
WIDE = Workload(4_000_000, 512, 20)
FOR_THREADS = Workload(2_000_000, 28, 40)
# Each of these takes other kernels than TALL does, or gives them another shape of work.
VARIATIONS = {
    "512 columns": Workload(500_000, 512, 30),
    "depth 12": Workload(4_000_000, 28, 30, {"max_depth": 12}),
    "best-first": Workload(4_000_000, 28, 30, {"max_depth": 0, "max_leaves": 255, "grow_policy": "lossguide"}),
    "auc each round": Workload(4_000_000, 28, 30, {"eval_metric": "auc"}),
    "gradient-based": Workload(4_000_000, 28, 30, {"subsample": 0.2, "sampling_method": "gradient_based"}),
    "ranking": Workload(4_000_000, 28, 30, {"objective": "rank:ndcg"}, group_rows=100),
}


@dataclass(frozen=True)
class Timing:
    seconds: float
    per_tree: float
    loss: float
    device_bytes: int | None

    def line(self, rounds: int) -> str:
        set_up = self.seconds - rounds * self.per_tree
        memory = "" if self.device_bytes is None else f", {self.device_bytes / MIB:,.0f} MiB of the card"
        return f"{1e3 * self.per_tree:.1f} ms a tree, set-up {set_up:.1f} s, loss {self.loss:.4f}{memory}"


def train_command(session: Session, work: Workload, *flags: object) -> list[object]:
    # XGBoost measures nothing on its training rows either.
    pairs = PARAMS | work.params | {"disable_default_eval_metric": 1}
    params = [word for name, value in pairs.items() for word in ("-p", f"{name}={value}")]
    outputs = [
        "--model",
        "model.ubj",
        "--stats",
        "stats.json",
        "--quiet",
        *["--group", "query"] * bool(work.group_rows),
    ]
    program = session.packed("arrowwood")
    return [program, "train", work.folder(session), "--label", "y", "--rounds", work.rounds, *params, *outputs, *flags]


def model_hash(session: Session) -> str:
    return hashlib.sha256((session.scratch / "model.ubj").read_bytes()).hexdigest()[:12]


def read_stats(session: Session) -> Any:
    return json.loads((session.scratch / "stats.json").read_text())


def run_arrowwood(session: Session, work: Workload, *flags: object) -> tuple[Timing, Any]:
    session.call(*train_command(session, work, *flags))
    stats = read_stats(session)
    seconds = stats["seconds"]
    command = ["eval", work.test_folder(session), "--model", "model.ubj", "--metric", "logloss", "--quiet"]
    # The scores of ranking are not probabilities.
    loss = math.nan if work.group_rows else float(session.call(session.packed("arrowwood"), *command).split()[-1])
    per_tree = (seconds["boosting"] - seconds.get("upload", 0)) / work.rounds
    return Timing(seconds["total"], per_tree, loss, (stats.get("device") or {}).get("peak_memory_bytes")), stats


def run_xgboost(session: Session, work: Workload, device: str, threads: int, mode: str = "in-memory") -> Timing:
    # XGBoost's kernels cannot run on the stand-in.
    params = PARAMS | work.params | {"device": "cpu" if session.rehearses else device, "nthread": threads}
    env = {"PYTHONPATH": str(session.packed("xgboost")), "OMP_NUM_THREADS": str(threads)}
    folders = work.folder(session), work.test_folder(session)
    script = Path(__file__).with_name("peer.py")
    output = session.call(sys.executable, script, *folders, work.rounds, json.dumps(params), mode, env=env)
    return Timing(**json.loads(next(line for line in output.splitlines() if line.startswith('{"seconds"'))))


def race(session: Session, work: Workload, mode: str) -> None:
    """Each side is recorded by itself, so one that fails or is absent leaves the other's figures."""
    session.need_card()
    work, timings = work.scaled(session), dict[str, Timing]()

    def theirs() -> None:
        timing = timings["XGBoost"] = run_xgboost(session, work, "cuda", session.cores, mode)
        session.record(PASSED, f"XGBoost: {timing.line(work.rounds)}", **asdict(timing))

    def ours() -> None:
        flags: list[object] = ["--device", "cuda"]
        if mode == "out-of-core":
            # XGBoost has no budget, so we get what it took. Neither side may keep over half its pages on the card.
            taken = timings["XGBoost"].device_bytes if "XGBoost" in timings else None
            budget = max(min(taken or 1 << 60, work.rows * work.columns // 2), 16 * MIB)
            flags += ["--device-memory", budget, *["-p", "cache_host_ratio=1"] * session.rehearses]
        timing, stats = run_arrowwood(session, work, *flags)
        device = stats["device"]
        if mode == "out-of-core" and not device["pinned_pages"] + device["stored_pages"]:
            raise Stop(FAILED, "every page stayed on the card")
        timings["arrowwood"] = timing
        session.record(PASSED, f"arrowwood: {timing.line(work.rounds)}", **asdict(timing), stats=stats)

    def compare() -> None:
        if len(timings) < 2:
            return
        own, peer = timings["arrowwood"], timings["XGBoost"]
        by_tree, in_all = peer.per_tree / own.per_tree, peer.seconds / own.seconds
        has_won = by_tree >= TARGET and own.loss <= MAX_LOSS_RATIO * peer.loss
        line = f"{work}: {by_tree:.2f} times XGBoost's speed a tree, and {in_all:.2f} from file to model"
        session.record(PASSED if has_won or session.rehearses else MISSED, line, by_tree=by_tree, in_all=in_all)

    # Out of core, our budget follows from XGBoost's run.
    for name, check in [("XGBoost", theirs), ("arrowwood", ours)][:: 1 if mode == "out-of-core" else -1]:
        session.attempt(name, check)
    compare()
    if mode == "out-of-core" and "XGBoost" in timings:
        out_of_core_alternatives(session, work, timings["XGBoost"])


def out_of_core_alternatives(session: Session, work: Workload, peer: Timing) -> None:
    """Other ways to train on those rows. They have no target, but the one with a budget for the host must keep it."""
    tight = ["--device-memory", max(work.rows * work.columns // 2, 16 * MIB)]
    for name, flags in {
        "in all the device memory that XGBoost took": ["--device-memory", peer.device_bytes or 16 * MIB],
        "sampled": [*tight, "-p", "tree_method=sampled"],
        f"in {HOST_BUDGET // MIB} MiB of the host": [*tight, "--memory", HOST_BUDGET],
    }.items():
        is_budgeted = "--memory" in flags
        own_work = replace(work, rounds=2) if is_budgeted else work
        timing, stats = run_arrowwood(session, own_work, "--device", "cuda", *flags)
        peak = stats["peak_memory_bytes"]
        line = (
            f"arrowwood, {name}: {timing.line(own_work.rounds)}, {peak / MIB:,.0f} MiB of the host, "
            f"{peer.per_tree / timing.per_tree:.2f} times XGBoost's speed a tree"
        )
        session.record(MISSED if is_budgeted and peak > HOST_BUDGET else PASSED, line, **asdict(timing), stats=stats)


def in_memory(session: Session) -> None:
    race(session, TALL, "in-memory")


def out_of_core(session: Session) -> None:
    race(session, WIDE, "out-of-core")


def variations(session: Session) -> None:
    """Jobs that are one parameter or one shape away from TALL. None may be slower than XGBoost."""
    session.need_card()

    def compare(name: str, work: Workload) -> None:
        own = run_arrowwood(session, work, "--device", "cuda")[0].per_tree
        peer = run_xgboost(session, work, "cuda", session.cores).per_tree
        line = f"{name}, {work}: {1e3 * own:.1f} ms a tree against {1e3 * peer:.1f}, {peer / own:.2f} times as fast"
        session.record(PASSED if own <= peer or session.rehearses else MISSED, line, own=own, peer=peer)

    for name, work in list(VARIATIONS.items())[-1 if session.rehearses else 0 :]:
        session.attempt(name, partial(compare, name, work.scaled(session)))


def threads(session: Session) -> None:
    """The CPU path. The runs that tell the most come first, in case the time runs out."""
    work = FOR_THREADS.scaled(session)
    counts = [count for count in THREADS if count <= session.cores]
    seconds, hashes = dict[int, float](), set[str]()

    def ours(count: int) -> None:
        timing, stats = run_arrowwood(session, work, "--threads", count)
        seconds[count] = timing.seconds
        hashes.add(model_hash(session))
        names = ("ingest", "sketch", "pages", "partition", "histogram", "evaluate")
        stages = ", ".join(f"{name} {stats['seconds'].get(name, 0):.2f}" for name in names)
        line = f"arrowwood on {count}: {timing.seconds:.2f} s ({stages}), loss {timing.loss:.4f}, {model_hash(session)}"
        session.record(PASSED if len(hashes) == 1 else FAILED, line, threads=count, stats=stats)

    def theirs(count: int) -> None:
        timing = run_xgboost(session, work, "cpu", count)
        ratio = f", {timing.seconds / seconds[count]:.2f} times ours" if count in seconds else ""
        line = f"XGBoost on {count}: {timing.seconds:.2f} s{ratio}, loss {timing.loss:.4f}"
        session.record(PASSED, line, threads=count, **asdict(timing))

    session.record(NOTE, f"{work}, on {session.cores} cores")
    if len(counts) < len(THREADS) and not session.rehearses:
        session.record(NOT_RUN, f"over {counts[0]} threads, for want of cores")
    for count in counts:
        session.attempt("arrowwood", partial(ours, count))
    for count in dict.fromkeys([counts[0], 1, *counts]):
        session.attempt("XGBoost", partial(theirs, count))
