//! Constraints and column sampling hold for any data.

use std::collections::BTreeSet;

use arrowwood::{Model, ModelFormat, Trainer};
use proptest::prelude::*;

use crate::support::*;

/// Four features with holes, and a label that is monotone in none and mixes them all.
fn rows(seed: u64) -> arrow_array::RecordBatch {
    let value = |row, feature: u64| noise(row, 10 * seed + feature);
    let feature =
        |at| numbers((0..600).map(|row| if value(row, 5 + at) < 0.1 { f64::NAN } else { value(row, at) }));
    let label =
        |row| (9.0 * value(row, 0) * value(row, 2)).sin() + (7.0 * value(row, 1) + 4.0 * value(row, 3)).cos();
    batch([
        ("a", feature(0)),
        ("b", feature(1)),
        ("c", feature(2)),
        ("d", feature(3)),
        ("y", numbers((0..600).map(label))),
    ])
}

fn train(seed: u64, text: &str) -> Model {
    Trainer::new(params(&format!("seed={seed} {text}")))
        .label("y")
        .rounds(6)
        .threads(1)
        .train(rows(seed))
        .unwrap()
}

/// For each tree, the features on the way to each leaf.
fn paths(model: &Model) -> Vec<Vec<Vec<i64>>> {
    let file: serde_json::Value =
        serde_json::from_slice(&model.to_bytes(ModelFormat::Json).unwrap()).unwrap();
    let of_tree = |tree: &serde_json::Value| {
        let (mut waiting, mut paths) = (vec![(0, Vec::new())], Vec::new());
        while let Some((node, path)) = waiting.pop() {
            let [left, feature] =
                ["left_children", "split_indices"].map(|key| tree[key][node].as_i64().unwrap());
            match usize::try_from(left) {
                Ok(left) => {
                    waiting.extend([left, left + 1].map(|child| (child, [&path[..], &[feature]].concat())))
                }
                Err(_) => paths.push(path),
            }
        }
        paths
    };
    file["learner"]["gradient_booster"]["model"]["trees"].as_array().unwrap().iter().map(of_tree).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 16, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn predictions_are_monotone(seed in 0..1000u64, more in proptest::sample::select(&["", "max_delta_step=0.3", "alpha=2", "subsample=0.5", "max_leaves=12 grow_policy=lossguide"][..])) {
        let model = train(seed, &format!("monotone_constraints=a:1,b:-1 {more}"));
        let line = || numbers([f64::NEG_INFINITY].into_iter().chain((0..48).map(|step| f64::from(step) / 16.0 - 0.5)).chain([f64::INFINITY]));
        let mut moved = false;
        for row in 0..12 {
            let fixed = |at| numbers([if row == at { f64::NAN } else { noise(row as usize, at) }; 50]);
            let along = |a, b| column(&model.predict(&batch([("a", a), ("b", b), ("c", fixed(2)), ("d", fixed(3))])).unwrap(), 0);
            let (rising, falling) = (along(line(), fixed(1)), along(fixed(0), line()));
            prop_assert!(rising.is_sorted() && falling.iter().rev().is_sorted());
            moved |= rising[0] < rising[49] || falling[0] > falling[49];
        }
        prop_assert!(moved);
    }

    #[test]
    fn every_path_stays_in_one_group(seed in 0..1000u64) {
        let paths = paths(&train(seed, r#"interaction_constraints=[["a","c"],[1,2]]"#)).concat();
        let used: BTreeSet<BTreeSet<i64>> = paths.into_iter().map(BTreeSet::from_iter).collect();
        let groups = [BTreeSet::from([0, 2]), BTreeSet::from([1, 2]), BTreeSet::from([3])];
        prop_assert!(used.iter().all(|path| groups.iter().any(|group| path.is_subset(group))));
        prop_assert!(used.iter().any(|path| path.len() == 2));
    }

    #[test]
    fn trees_and_levels_keep_to_their_samples(seed in 0..1000u64) {
        let trees = paths(&train(seed, "colsample_bytree=0.5 colsample_bylevel=0.5 feature_weights=1,1,0,1"));
        for tree in &trees {
            prop_assert!(BTreeSet::from_iter(tree.concat()).len() <= 2);
            prop_assert!((0..6).all(|level| tree.iter().filter_map(|path| path.get(level)).collect::<BTreeSet<_>>().len() <= 1));
        }
        prop_assert!(!trees.concat().concat().contains(&2));
        prop_assert!(trees.iter().any(|tree| tree != &trees[0]));
    }
}

#[test]
fn best_first_trees_take_a_sweep_a_level_and_not_a_leaf() {
    let job = Trainer::new(params("grow_policy=lossguide max_leaves=64 max_depth=0")).label("y").rounds(1);
    let (model, stats) = job.train_with_stats(rows(0)).unwrap();
    let paths = paths(&model).concat();
    assert_eq!(paths.len(), 64);
    assert!(stats.sweeps as usize <= paths.iter().map(Vec::len).max().unwrap() + 4, "{stats:?}");
}
