//! Columns of ids: the penalties on categorical splits, pooling, and the categories that a model lists.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{RecordBatch, StringArray};
use arrowwood::{Dataset, Model, Predictor, Source, Trainer};

use crate::support::*;
use crate::workers::{assert_all, share_of, train_workers};

/// A log whose users range from a few very frequent ones to thousands that occur once.
fn log(rows: usize) -> RecordBatch {
    let user = |row| (50_000f64.powf(noise(row, 1))) as usize;
    batch([
        ("user", strings((0..rows).map(|row| format!("u{}", user(row))))),
        ("x", numbers((0..rows).map(|row| noise(row, 2)))),
        ("w", numbers((0..rows).map(|row| (row % 5) as f64))),
        ("y", numbers((0..rows).map(|row| noise(user(row), 3) + noise(row, 2) + noise(row, 4)))),
    ])
}

fn job<'a>(text: &str) -> Trainer<'a> {
    Trainer::new(params(&format!("max_depth=4 {text}"))).label("y").features(["user", "x"]).rounds(4)
}

fn rows_of_users(rows: &RecordBatch) -> BTreeMap<&str, usize> {
    let mut counts = BTreeMap::new();
    for user in rows["user"].as_string::<i32>().iter().flatten() {
        *counts.entry(user).or_default() += 1;
    }
    counts
}

/// The same rows, with the users that have fewer than `min_rows` rows missing.
fn without_rare_users(rows: &RecordBatch, min_rows: usize) -> RecordBatch {
    let counts = rows_of_users(rows);
    let users =
        rows["user"].as_string::<i32>().iter().map(|user| user.filter(|user| counts[user] >= min_rows));
    let mut columns = rows.columns().to_vec();
    columns[0] = Arc::new(StringArray::from_iter(users));
    RecordBatch::try_new(rows.schema(), columns).unwrap()
}

fn scores(model: &Model, rounds: usize, rows: &RecordBatch) -> Vec<f32> {
    column(&Predictor::new(model).rounds(0..rounds).predict(rows).unwrap(), 0)
}

fn users(model: &Model) -> &[String] {
    model.categories().next().unwrap()
}

#[test]
fn a_pooled_category_is_a_missing_value_in_training_and_in_scoring() {
    let rows = log(20_000);
    // With at most 1,000 categories, one needs more than a thousandth of the rows.
    for (text, min_rows) in
        [("min_cat_rows=7", 7), ("max_categories=1000", 21), ("max_categories=1000 min_cat_rows=40", 40)]
    {
        let blanked = without_rare_users(&rows, min_rows);
        let (pooled, plain) =
            (job(text).train(rows.clone()).unwrap(), job("").train(blanked.clone()).unwrap());
        assert!(scores(&pooled, 4, &rows) == scores(&plain, 4, &blanked), "{text}");
        assert_eq!(pooled.metrics()[0].values, plain.metrics()[0].values, "{text}");
        assert!(users(&pooled).iter().all(|user| users(&plain).contains(user)), "{text}");
    }
}

#[test]
fn a_column_within_the_limit_keeps_every_category() {
    let rows = log(3000);
    let count = rows_of_users(&rows).len();
    let listed =
        |limit: usize| users(&job(&format!("max_categories={limit}")).train(rows.clone()).unwrap()).len();
    assert_eq!(listed(count), count);
    assert!(listed(count - 1) < count / 2);
}

#[test]
fn the_same_categories_are_kept_however_the_rows_arrive() {
    let (rows, folder) = (log(30_000), Folder::new());
    let dataset = Dataset::new(folder.path("dataset"));
    for part in slices(&rows, 11_000) {
        dataset.append(part).unwrap();
    }
    let csv = folder.write("rows.csv", &rows, 30_000);
    let parquet = folder.write("rows.parquet", &rows, 4000);
    for text in ["max_categories=50", "max_categories=3000 cat_smooth=10 cat_penalty=1", "min_cat_rows=3"] {
        let job = || job(text).weight("w").eval(log(500));
        let expected = job().threads(1).train(rows.clone()).unwrap();
        let least = enough(job().memory(1).train(&parquet).unwrap_err());
        let ways: [(&str, Trainer<'_>, Source); 7] = [
            ("shuffled", job().threads(3), shuffled(&rows).into()),
            ("small batches", job().threads(8), stream(slices(&rows, 97))),
            ("little memory", job().memory(least + (8 << 20)), (&parquet).into()),
            ("csv", job(), (&csv).into()),
            ("pipe", job(), Source::pipe(std::io::Cursor::new(read(&csv)))),
            ("dataset", job(), folder.path("dataset").into()),
            ("stored pages", job(), folder.path("dataset").into()),
        ];
        for (way, job, source) in ways {
            assert!(bytes(&job.train(source).unwrap()) == bytes(&expected), "{text}: {way}");
        }
    }
}

#[test]
fn workers_keep_the_categories_of_one_machine() {
    let rows = log(9000);
    let count = rows_of_users(&rows).len();
    // In the last two jobs, no worker by itself has too many categories.
    for limit in [40, count - 1, count] {
        let job = || job(&format!("max_categories={limit}"));
        let workers = (0..4).map(|rank| (job(), share_of(&rows, rank, 4))).collect();
        assert_all(train_workers(workers), &job().train(rows.clone()).unwrap(), limit);
    }
}

#[test]
fn a_model_lists_only_the_categories_that_it_uses_of_a_large_feature() {
    let rows = log(40_000);
    let (model, stats) = job("").eval(rows.clone()).train_with_stats(rows.clone()).unwrap();
    assert!(rows_of_users(&rows).len() > 8000 && users(&model).len() < 2500);
    let labels = rows["y"].as_primitive::<arrow_array::types::Float64Type>().values();
    let squares = scores(&model, 4, &rows).into_iter().zip(labels).map(|(p, y)| (f64::from(p) - y).powi(2));
    let rmse = (squares.sum::<f64>() / 40_000.0).sqrt();
    assert!((rmse - stats.metrics[1].values[3]).abs() < 1e-6, "{rmse}");
}

#[test]
fn continuing_a_pooled_model_keeps_its_scores_and_can_learn_new_categories() {
    let (first, later) = (log(4000), log(30_000));
    for text in ["min_cat_rows=5", "max_categories=200"] {
        let old = job(text).train(first.clone()).unwrap();
        let job = || Trainer::new(params("")).init(old.clone()).rounds(6);
        let (new, stats) = job().eval(later.clone()).train_with_stats(later.clone()).unwrap();
        assert!(scores(&new, 4, &later) == scores(&old, 4, &later), "{text}");
        assert!(users(&new).iter().any(|user| !users(&old).contains(user)), "{text}");
        assert_eq!(stats.metrics[0].values, stats.metrics[1].values, "{text}");

        let folder = Folder::new();
        let resumable = || job().eval(later.clone()).checkpoint(folder.path("kept"));
        resumable().rounds(2).train(later.clone()).unwrap();
        assert!(bytes(&resumable().train(shuffled(&later)).unwrap()) == bytes(&new), "{text}");
    }
}

#[test]
fn smoothing_puts_a_large_category_before_a_more_extreme_small_one() {
    let sizes = [("large", 100, 5.0), ("small", 1, 30.0), ("b", 100, 0.0), ("c", 100, 0.0), ("d", 100, 0.0)];
    let rows = || sizes.iter().flat_map(|&(name, rows, y)| std::iter::repeat_n((name, y), rows));
    let rows = batch([("user", strings(rows().map(|row| row.0))), ("y", numbers(rows().map(|row| row.1)))]);
    // A set can have only one category, from either end of the order.
    let set = |text: &str| {
        let job =
            Trainer::new(params(&format!("max_depth=1 max_cat_threshold=2 {text}"))).label("y").rounds(1);
        job.train(rows.clone()).unwrap().tree_text(0).unwrap()
    };
    assert!(set("").contains("small") && !set("").contains("large"), "{}", set(""));
    assert!(set("cat_smooth=50").contains("large") && !set("cat_smooth=50").contains("small"));
}

#[test]
fn a_penalty_keeps_trees_from_splitting_on_ids_that_are_noise() {
    let all = || 0..5000;
    let rows = batch([
        ("user", strings(all().map(|row| format!("u{}", (500.0 * noise(row, 1)) as usize)))),
        ("x", numbers(all().map(|row| noise(row, 2)))),
        ("y", numbers(all().map(|row| 0.3 * noise(row, 2) + noise(row, 4)))),
    ]);
    let train = |text| job(text).rounds(10).holdout(0.3).train(rows.clone()).unwrap();
    let (plain, penalised) = (train(""), train("cat_penalty=16"));
    let splits_users = |model: &Model| (0..10).any(|tree| model.tree_text(tree).unwrap().contains("user"));
    assert!(splits_users(&plain) && !splits_users(&penalised));
    assert!(penalised.metrics()[1].values[9] < 0.98 * plain.metrics()[1].values[9]);
    assert_eq!(scores(&train("cat_penalty=0 cat_smooth=0"), 10, &rows), scores(&plain, 10, &rows));
}
