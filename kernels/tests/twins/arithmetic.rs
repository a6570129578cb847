//! Exact sums, elementary functions, gradients and losses.

use arrowwood_kernels::histogram::Gradient;
use arrowwood_kernels::loss::{self, Derivative, Loss};
use arrowwood_kernels::sum::ExactSum;
use arrowwood_kernels::{Simd, math};
use proptest::collection::vec;
use proptest::prelude::*;

use super::{any_value, config};

proptest! {
    #![proptest_config(config())]

    #[test]
    fn unpack(rows in vec((prop_oneof![Just(0f32), Just(1f32), 0f32..1.0], 0..2u8), 0..70)) {
        for loss in [Derivative::Squared, Derivative::Logistic(2.5), Derivative::Softmax(0.0), Derivative::Softmax(3.0)] {
            let packed: Vec<f32> = rows.iter().map(|&(p, label)| loss::packed(loss, p, label.into())).collect();
            let expected: Vec<_> = rows.iter().map(|&(p, label)| loss::gradient_of(loss, p, label.into(), 1.0)).collect();
            for simd in Simd::available() {
                let mut out = vec![Gradient::default(); rows.len()];
                loss::unpack(simd, loss, &packed, &mut out);
                prop_assert_eq!(&out, &expected);
            }
        }
    }

    #[test]
    fn exact_sum(values in vec(prop_oneof![-1.0..1.0, -1e30..1e30, proptest::num::f64::NORMAL, proptest::num::f64::SUBNORMAL], 0..2500), tame: bool) {
        let values: Vec<f64> = values.into_iter().filter(|v: &f64| !tame || (1e-200..1e200).contains(&v.abs())).collect();
        for simd in Simd::available() {
            // After every value has been subtracted again, exactly the first, tiny value must remain.
            let (mut sum, mut negated) = (ExactSum::default(), ExactSum::default());
            sum.add(-5e-324);
            sum.add_all(simd, &mut values.clone());
            values.iter().rev().for_each(|value| negated.add(-value));
            sum.merge(&negated);
            prop_assert_eq!(sum.value(), -5e-324);
        }
    }

    #[test]
    fn exact_sum_of_one_value_is_that_value(value in proptest::num::f64::ANY) {
        let mut sum = ExactSum::default();
        sum.add_all(Simd::detect(), &mut [value]);
        prop_assert!(sum.value() == value || (value.is_nan() && sum.value().is_nan()));
    }

    #[test]
    fn links(margins in vec(-120f32..120.0, 0..900), classes in 1..5usize) {
        let rows = margins.len() / classes;
        let margins = &margins[..rows * classes];
        for simd in Simd::available() {
            let mut values = margins.to_vec();
            loss::logistic(simd, &mut values);
            prop_assert!(margins.iter().zip(&values).all(|(&m, &p)| math::sigmoid(m) == p));
            values.copy_from_slice(margins);
            loss::exponential(simd, &mut values);
            prop_assert!(margins.iter().zip(&values).all(|(&m, &p)| math::exp(m.into()) as f32 == p));
            values.copy_from_slice(margins);
            loss::softmax(simd, &mut values, classes);
            for row in 0..rows {
                let of_row = |all: &[f32]| all[row..].iter().step_by(rows).copied().collect::<Vec<_>>();
                let mut expected = of_row(margins);
                loss::softmax_of(&mut expected);
                prop_assert_eq!(of_row(&values), expected);
            }
        }
    }

    #[test]
    fn gradients_and_losses(rows in vec((0..=64, 0..=2, 0f32..9.0), 0..70), weighted: bool, soft: bool) {
        let p: Vec<f32> = rows.iter().map(|row| row.0 as f32 / 64.0).collect();
        let labels: Vec<f32> = rows.iter().map(|row| if soft { row.1 as f32 / 2.0 } else { (row.1 % 2) as f32 }).collect();
        let weights: Vec<f32> = rows.iter().map(|row| if weighted { row.2 } else { 1.0 }).collect();
        let given = weighted.then_some(&weights[..]);
        for simd in Simd::available() {
            for kind in [Derivative::Squared, Derivative::Logistic(0.3), Derivative::Softmax(1.0)] {
                let mut out = vec![Gradient::default(); p.len()];
                loss::gradients(simd, kind, &p, &labels, given, &mut out);
                prop_assert!((0..p.len()).all(|i| out[i] == loss::gradient_of(kind, p[i], labels[i], weights[i])));
            }
            for kind in [Loss::Squared, Loss::Log, Loss::NegativeLog, Loss::Error(0.5), Loss::Mismatch] {
                let mut out = vec![0.0; p.len()];
                loss::losses(simd, kind, &p, &labels, given, &mut out);
                prop_assert!((0..p.len()).all(|i| out[i] == loss::loss_of(kind, p[i], labels[i], weights[i])));
            }
        }
    }

    #[test]
    fn exp_and_ln_are_accurate(x in -700f64..700.0, near_one in 0.5f64..2.0) {
        prop_assert!((math::exp(x) / x.exp() - 1.0).abs() < 2e-14);
        for y in [x.exp(), near_one] {
            prop_assert!((math::ln(y) - y.ln()).abs() <= 2e-14 * y.ln().abs());
        }
    }

    #[test]
    fn ordered_bits_keep_order(a in any_value(), b in any_value()) {
        if let Some(order) = a.partial_cmp(&b) {
            prop_assert_eq!(math::ordered_bits(a).cmp(&math::ordered_bits(b)), order);
            prop_assert_eq!(math::from_ordered_bits(math::ordered_bits(a)), a);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 20_000, ..config() })]

    #[test]
    fn a_short_decimal_has_the_bits_that_the_standard_library_gives(
        text in "-?[0-9]{0,17}|-?[0-9]{0,9}\\.[0-9]{0,9}|-?[09]{0,2}\\.[09]{12,16}|[-+./:e0-9é ]{0,9}"
    ) {
        let is_short = cfg!(target_arch = "x86_64") && (4..=16).contains(&text.len()) && !text.contains(['e', '+']);
        let expected = text.parse::<f64>().ok().filter(|_| is_short);
        let parsed = arrowwood_kernels::decimal::parse_short(text.as_bytes());
        prop_assert_eq!(parsed.map(f64::to_bits), expected.map(f64::to_bits));
    }
}
