"""Each metric against scikit-learn or its formula."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from scipy.special import expit, gammaln
from sklearn import metrics

import arrowwood
from conftest import ROOT
from losses import OBJECTIVES


def mean_of(loss):
    return lambda y, p, w: np.average(loss(y, p), weights=w)


def from_sklearn(metric, **options):
    return lambda y, p, w: metric(y, p, sample_weight=w, **options)


def area_under_precision(y, p, w):
    """Between two thresholds, the false positives grow in proportion to the true ones."""
    hits, misses = (np.r_[0, [(w * side)[p >= at].sum() for at in np.unique(p)[::-1]]] for side in (y, 1 - y))

    def precision(part, at):
        found, wrong = (counts[at] + part * (counts[at + 1] - counts[at]) for counts in (hits, misses))
        return found / (found + wrong)

    areas = [integrate.quad(precision, 0, 1, args=(at,))[0] for at in range(len(hits) - 1)]
    return areas @ np.diff(hits) / hits[-1]


def significance(y, p, w):
    signal, background = (np.array([(w * side)[p > at].sum() for at in np.unique(p)]) for side in (y, 1 - y))
    return np.sqrt(2 * ((signal + background + 10) * np.log1p(signal / (background + 10)) - signal)).max()


def calibration_error(bins):
    def error(y, p, w):
        if p.ndim == 2:
            y, p = p.argmax(1) == y, p.max(1)
        in_bin = np.searchsorted(np.linspace(0, 1, bins + 1)[1:-1], p)
        return np.abs(np.bincount(in_bin, w * (p - y))).sum() / w.sum()

    return error


def by_probability(metric):
    return lambda y, p, w: metric(y, expit(p), w)


POISSON = mean_of(lambda y, p: gammaln(y + 1) + p - y * np.log(p))
BINARY = {
    "logloss": from_sklearn(metrics.log_loss),
    "error": mean_of(lambda y, p: (p > 0.5) != y),
    "error@0.3": mean_of(lambda y, p: (p > 0.3) != y),
    "rmse": from_sklearn(metrics.root_mean_squared_error),
    "brier": from_sklearn(metrics.brier_score_loss),
    "calibration-error": calibration_error(10),
    "calibration-error@3": calibration_error(3),
    "auc": from_sklearn(metrics.roc_auc_score),
    "aucpr": area_under_precision,
    "ams@0": significance,
}
# For an objective, each metric from the labels, the predictions and the weights. None stands for its own loss.
METRICS = {
    "gamma": {
        "rmse": from_sklearn(metrics.root_mean_squared_error),
        "rmsle": from_sklearn(metrics.root_mean_squared_log_error),
        "mae": from_sklearn(metrics.mean_absolute_error),
        "mape": mean_of(lambda y, p: np.abs(p / y - 1)),
        "mphe": mean_of(lambda y, p: np.expm1(np.log1p((p - y) ** 2) / 2)),
        "wape": lambda y, p, w: w @ np.abs(p - y) / (w @ np.abs(y)),
        "r2": from_sklearn(metrics.r2_score),
        "poisson-deviance": from_sklearn(metrics.mean_poisson_deviance),
        "tweedie-deviance@1": from_sklearn(metrics.mean_poisson_deviance),
        "tweedie-deviance@1.25": from_sklearn(metrics.mean_tweedie_deviance, power=1.25),
        "poisson-nloglik": POISSON,
        "gamma-nloglik": mean_of(lambda y, p: -stats.expon.logpdf(y, scale=p)),
        "gamma-deviance": from_sklearn(metrics.mean_gamma_deviance),
        "tweedie-nloglik@1": POISSON,
        "tweedie-nloglik@1.25": mean_of(lambda y, p: p**0.75 / 0.75 + y * p**-0.25 / 0.25),
    },
    "quantile": {
        "quantile": from_sklearn(metrics.mean_pinball_loss, alpha=0.8),
        "coverage": mean_of(lambda y, p: y <= p),
    },
    "quantiles": {"quantile": None, "coverage": mean_of(lambda y, p: (p.min(1) <= y) & (y <= p.max(1)))},
    "expectile": {"expectile": None},
    "logistic": BINARY,
    "raw logits": {name: by_probability(metric) for name, metric in BINARY.items()},
    "softprob": {
        "mlogloss": from_sklearn(metrics.log_loss),
        "brier": from_sklearn(metrics.brier_score_loss),
        "calibration-error": calibration_error(10),
        "merror": mean_of(lambda y, p: p.argmax(1) != y),
        "auc": from_sklearn(metrics.roc_auc_score, multi_class="ovr", average="weighted"),
    },
    "aft, normal": {"aft-nloglik": None},
    "aft, logistic": {"aft-nloglik": None},
    "aft, narrow": {"aft-nloglik": None},
    "cox": {"cox-nloglik": None},
}


def rows(objective, seed, unit=1.0):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 12, 400)
    return objective.scaled(objective.frame({"x": x}, x / 4, seed + 100), unit).assign(w=rng.integers(1, 5, 400))


@pytest.mark.filterwarnings("ignore:The y_prob values do not sum to one")
@pytest.mark.parametrize(
    ("name", "unit"),
    [(name, unit) for name in METRICS for unit in ([1, 1e-8, 1e13] if OBJECTIVES[name].scaling else [1])],
)
def test_a_metric_is_its_formula_in_any_order_and_with_weights_as_copies(name, unit):
    objective, names = OBJECTIVES[name], list(METRICS[name])
    train, test = rows(objective, 0, unit), rows(objective, 1, unit)
    test = test.astype(np.float32).astype(float)
    model = objective.train(train, {"eval_metric": names}, rounds=5, evals=[test])
    measured = model.evaluate(test)
    for metric, formula in METRICS[name].items():
        if formula is None:
            expected = objective.loss(objective.margins(model, test), test)
        else:
            expected = formula(test.y.to_numpy(), model.predict(test).astype(float), test.w.to_numpy())
        # The logarithm of the gamma function is good to 1e-10.
        slack = 1e-9 if formula is POISSON else 0
        assert measured[metric] == pytest.approx(expected, rel=1e-5, abs=slack), metric
        assert model.metrics["eval"][metric][-1] == measured[metric]
    assert model.evaluate(test.sample(frac=1, random_state=0)) == measured
    assert model.evaluate(test.loc[test.index.repeat(test.w)], weight="") == pytest.approx(measured, rel=1e-9)


FLIGHTS = pd.read_parquet(ROOT / "examples/flights.parquet")


def test_each_quantile_gets_its_own_loss_and_coverage():
    params = {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}
    flights = FLIGHTS.dropna(subset="temp").astype({"temp": np.float32})
    model = arrowwood.train(params, flights[:20_000], label="temp", rounds=20)
    y, (low, high) = flights.temp[20_000:], model.predict(flights[20_000:]).T
    losses = [metrics.mean_pinball_loss(y, low, alpha=0.1), metrics.mean_pinball_loss(y, high, alpha=0.9)]
    expected = {"quantile": np.mean(losses), "quantile_0.1": losses[0], "quantile_0.9": losses[1]}
    expected |= {"coverage": y.between(low, high).mean(), "coverage_0.1": (y <= low).mean()}
    assert model.evaluate(flights[20_000:]) == pytest.approx(expected | {"coverage_0.9": (y <= high).mean()}, rel=1e-5)
    with pytest.raises(arrowwood.UsageError, match="best neither high nor low"):
        arrowwood.train(params | {"eval_metric": "coverage"}, flights, label="temp", holdout=0.2, early_stopping=3)


def test_each_label_gets_its_own_figures(aw):
    flights = FLIGHTS.assign(far=FLIGHTS.distance > 1000).drop(columns=["distance", "dest"])
    model = arrowwood.train({}, flights, label=["late", "far"], rounds=3)
    y, p = flights[["late", "far"]].to_numpy(float), model.predict(flights).astype(float)
    formulas = {"auc": metrics.roc_auc_score, "r2": metrics.r2_score, "brier": metrics.brier_score_loss}
    expected = {}
    for name, formula in formulas.items():
        late, far = (formula(y[:, at], p[:, at]) for at in range(2))
        expected |= {name: (late + far) / 2, f"{name}_late": late, f"{name}_far": far}
    assert model.evaluate(flights, list(formulas)) == pytest.approx(expected, rel=1e-5)

    model.save(aw.folder / "m.ubj")
    lines = aw.run("eval", aw.write(flights), "--model", "m.ubj", "--metric", "r2").stdout.splitlines()
    assert [line.split("\t")[0] for line in lines] == ["r2", "r2_late", "r2_far"]


def test_deviances_take_labels_of_zero_and_r2_takes_labels_far_from_zero():
    counts = FLIGHTS.assign(y=FLIGHTS.late * (FLIGHTS.distance // 500)).drop(columns="late")
    model = arrowwood.train({"objective": "count:poisson"}, counts, label="y", rounds=5)
    p = model.predict(counts).astype(float)
    expected = [metrics.mean_tweedie_deviance(counts.y, p, power=power) for power in (1, 1.5)]
    assert list(model.evaluate(counts, ["poisson-deviance", "tweedie-deviance@1.5"]).values()) == pytest.approx(
        expected
    )

    far = counts.assign(y=counts.y + 10_000)
    model = arrowwood.train({}, far, label="y", rounds=5)
    assert model.evaluate(far, "r2")["r2"] == pytest.approx(metrics.r2_score(far.y, model.predict(far).astype(float)))
    with pytest.warns(arrowwood.ArrowwoodWarning, match="needs labels that differ"):
        assert np.isnan(model.evaluate(far.assign(y=0.1), "r2")["r2"])


def test_interval_accuracy_is_the_weighted_share_of_rows_within_their_bounds():
    objective = OBJECTIVES["aft, normal"]
    frame = rows(objective, 0)
    model = objective.train(frame, rounds=3)
    inside = (frame.low <= model.predict(frame)) & (model.predict(frame) <= frame.high)
    (measured,) = model.evaluate(frame, "interval-regression-accuracy").values()
    assert measured == pytest.approx(np.average(inside, weights=frame.w))


@pytest.fixture(scope="module")
def ranker():
    """Its score rises with `x`, from 0 to 3."""
    x = np.tile(np.arange(4), 100)
    model = arrowwood.train(
        {"objective": "rank:ndcg"}, {"x": x, "y": x, "q": np.arange(400) // 8}, label="y", group="q"
    )
    assert (np.diff(model.predict({"x": np.arange(4)})) > 0).all()
    return model


def of_one_order(name, labels):
    kind, _, top = name.removesuffix("-").partition("@")
    top = min(int(top or len(labels)), len(labels))
    if kind == "pre":
        return labels[:top].mean()
    if not labels.any():
        return float(not name.endswith("-"))
    if kind == "map":
        return (labels * labels.cumsum() / np.arange(1, len(labels) + 1))[:top].sum() / min(top, labels.sum())
    found, best = (
        (2.0**ranked - 1)[:top] @ (1 / np.log2(np.arange(top) + 2)) for ranked in (labels, np.sort(labels)[::-1])
    )
    return found / best


def of_group(name, group):
    y, x = group.y.to_numpy(), group.x.to_numpy()
    if name == "auc":
        differ = y[:, None] > y
        return (np.sign(x[:, None] - x)[differ].mean() + 1) / 2 if differ.any() else np.nan
    if name == "aucpr":
        return area_under_precision(y, x, np.ones(len(y))) if 0 < y.mean() < 1 else np.nan
    ties = [itertools.permutations(y[x == score]) for score in np.unique(x)[::-1]]
    return np.mean([of_one_order(name, np.concatenate(order)) for order in itertools.product(*ties)])


@pytest.mark.parametrize(
    "name", ["ndcg", "ndcg@3", "ndcg@2-", "map", "map@3", "map@2-", "pre", "pre@2", "auc", "aucpr"]
)
def test_a_ranking_metric_is_the_weighted_mean_over_groups_and_over_the_orders_of_ties(ranker, name):
    rng = np.random.default_rng(0)
    q = np.repeat(np.arange(40), rng.integers(1, 7, 40))
    levels = 4 if name.startswith("ndcg") or name == "auc" else 2
    frame = pd.DataFrame(
        {"q": q, "x": rng.integers(0, 3, len(q)), "y": rng.integers(0, levels, len(q)), "w": 1 + q % 3}
    )
    values = np.array([[of_group(name, group), group.w.iloc[0]] for _, group in frame.groupby("q")])
    values = values[~np.isnan(values[:, 0])]
    measured = ranker.evaluate(frame, name, weight="w")
    assert measured[name] == pytest.approx(np.average(values[:, 0], weights=values[:, 1]), rel=1e-9)
    assert ranker.evaluate(frame.sample(frac=1, random_state=0), name, weight="w") == measured


def test_without_a_cutoff_a_ranking_metric_covers_a_long_group(ranker):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"q": 0, "x": rng.integers(0, 4, 500), "y": rng.integers(0, 2, 500)})
    measured = ranker.evaluate(frame, ["ndcg", "auc", "pre"])
    expected = [metrics.ndcg_score([frame.y], [frame.x]), metrics.roc_auc_score(frame.y, frame.x), frame.y.mean()]
    assert list(measured.values()) == pytest.approx(expected)
    last = pd.DataFrame({"q": 0, "x": [1] * 99 + [0], "y": [0] * 99 + [1]})
    assert ranker.evaluate(last, "map") == pytest.approx({"map": 0.01})


def test_ndcg_tells_apart_labels_whose_gains_overflow():
    frame = {"q": [0, 0], "x": [0, 1], "y": [5000, 3000]}
    model = arrowwood.train(
        {"objective": "rank:pairwise", "min_child_weight": 0}, frame, label="y", group="q", rounds=1
    )
    assert model.evaluate(frame | {"x": [1, 0]}, "ndcg") == pytest.approx({"ndcg": 1 / np.log2(3)})


@pytest.mark.parametrize("split", [{"holdout": 0.3}, {"folds": 3}], ids=str)
@pytest.mark.parametrize(
    ("params", "labels", "words"),
    [
        ({"eval_metric": "mape"}, lambda x: (10 * x).round(), "`mape` is infinite, because it divides by the labels"),
        ({"eval_metric": "rmsle"}, lambda x: x - 5, "`rmsle` is NaN"),
        ({"objective": "survival:cox"}, lambda x: -x, "`cox-nloglik` is NaN, because it needs an event"),
    ],
)
@pytest.mark.filterwarnings("ignore:on the")
def test_early_stopping_on_a_metric_that_is_not_finite_is_refused(params, labels, words, split):
    x = np.linspace(0, 1, 300)
    with pytest.raises(arrowwood.DataError, match=f"{words}.*early stopping needs"):
        arrowwood.train(params, {"x": x, "y": labels(x)}, label="y", early_stopping=3, **split)


def test_early_stopping_on_the_precision_of_whole_groups_is_refused():
    rows = {"x": np.arange(300), "y": np.arange(300) % 2, "query": np.arange(300) // 10}
    params = {"objective": "rank:map", "eval_metric": "pre"}
    with pytest.raises(arrowwood.Error, match="pre@10"):
        arrowwood.train(params, rows, label="y", group="query", holdout=0.3, early_stopping=3)
