//! Scanning a histogram for its best split.

use arrowwood_kernels::Simd;
use arrowwood_kernels::histogram::{self, GradientSum, Scale};
use arrowwood_kernels::split::{self, Lane, Scorer, Tie};
use proptest::collection::vec;
use proptest::prelude::*;

use super::{bin, config};

fn scorer() -> impl Strategy<Value = Scorer> {
    (-1..=1i8, vec(prop_oneof![Just(0.0), 0.0..3.0], 5)).prop_map(|(direction, penalties)| Scorer {
        category_prior: 0.0,
        category_cost: 0.0,
        scale: Scale { g: 2f32.powi(47), h: 2f32.powi(49) },
        lambda: penalties[0],
        alpha: penalties[1],
        lower: -1.0 / penalties[2],
        upper: 0.5 / penalties[2],
        direction,
        min_child_weight: penalties[3],
        credits: [penalties[4], penalties[4] / 3.0],
    })
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn the_search_finds_the_best_cut_if_it_reaches_the_wanted_gain(
        bins in prop_oneof![vec(bin(), 1..10), vec(bin(), 1..700)],
        has_top_cut: bool,
        missing in bin(),
        scorer in scorer(),
        share in prop_oneof![Just(1.0), 0f32..1.5],
    ) {
        let total = histogram::total(&bins) + missing;
        let cuts = bins.len() - usize::from(!has_top_cut);
        let scan = |start, tie| split::scan_scalar(&[Lane { scorer, bins: &bins[..cuts], start, total }], tie);
        let none = GradientSum::default();
        let expected = [scan(none, Tie::First), scan(missing, Tie::Last).filter(|_| missing != none)];
        let top = expected.iter().flatten().map(|cut| cut.gain).fold(0.0, f32::max);
        let [missing_right, missing_left] = expected.map(|cut| cut.filter(|cut| cut.gain == top));
        let expected = (top > 0.0 && share * top <= top).then_some(split::Thresholds { missing, missing_right, missing_left });
        let search = split::ThresholdSearch::new(Scorer { direction: 0, ..scorer }, total);
        for simd in Simd::available() {
            prop_assert_eq!(search.best_cuts(simd, &bins, cuts, scorer.direction, share * top), expected);
        }
    }

    #[test]
    fn scan(bins in vec(bin(), 0..300), width in 1..4usize, missing in bin(), scorer in scorer()) {
        let count = bins.len() / width;
        for (start, tie) in [(GradientSum::default(), Tie::First), (missing, Tie::Last)] {
            let lane = |bins| Lane { scorer, bins, start, total: histogram::total(bins) + missing };
            let lanes: Vec<_> = (0..width).map(|at| lane(&bins[at * count..][..count])).collect();
            for simd in Simd::available() {
                prop_assert_eq!(split::scan(simd, &lanes, tie), split::scan_scalar(&lanes, tie));
            }
        }
    }
}
