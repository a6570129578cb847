//! The aggregates `auc`, `logloss`, `rmse` and `mae`.
//!
//! Their sums are exact, so a result does not depend on how DataFusion divides the rows.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{DataType, Field, FieldRef};
use arrowwood_kernels::math::{self, ordered_bits};
use arrowwood_kernels::sum::ExactSum;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};
use strum::VariantArray;

use crate::base::buckets::Buckets;
use crate::loss::metric::{ClassWeights, Curves};

/// `auc` is exact up to this many distinct scores in a group. Beyond that, the closest ones count as tied.
const MAX_SCORES: usize = 1 << 16;
/// As in XGBoost, a probability counts as at least this, so that one confident mistake costs a finite amount.
const MIN_PROBABILITY: f64 = 1e-16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
enum Measure {
    Auc,
    Logloss,
    Rmse,
    Mae,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct MetricFunction(Measure, Signature);

pub(super) fn all() -> impl Iterator<Item = Arc<AggregateUDF>> {
    let function = |&measure| MetricFunction(measure, Signature::variadic_any(Volatility::Immutable));
    Measure::VARIANTS.iter().map(function).map(|function| Arc::new(function.into()))
}

impl AggregateUDFImpl for MetricFunction {
    fn name(&self) -> &str {
        self.0.into()
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        let name = self.name();
        if !matches!(arguments.len(), 2 | 3) {
            Err(error!(
                Usage,
                "`{name}` takes a label, a prediction and perhaps a weight, as in `{name}(y, predict('m', t.*))`"
            ))?;
        }
        match arguments
            .iter()
            .find(|it| !it.is_numeric() && !matches!(it, DataType::Boolean | DataType::Null))
        {
            Some(other) => Err(error!(
                Usage,
                "`{name}` takes numbers and booleans, and not {other}; for a label of text write `y = 'yes'`, and of several outputs name one"
            ))?,
            None => Ok(DataType::Float64),
        }
    }

    fn state_fields(&self, arguments: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        Ok(vec![Field::new(format!("{}[state]", arguments.name), DataType::LargeBinary, true).into()])
    }

    fn accumulator(&self, arguments: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        if arguments.is_distinct {
            Err(error!(Usage, "`{}` takes no DISTINCT; select distinct rows in a subquery", self.name()))?;
        }
        Ok(Box::new(match self.0 {
            Measure::Auc => Totals::Scores(Buckets::new(MAX_SCORES)),
            measure => Totals::Sums(measure, Default::default()),
        }))
    }
}

#[derive(Debug)]
enum Totals {
    Scores(Buckets<ClassWeights>),
    /// The sum of the weighted losses, and that of the weights.
    Sums(Measure, Box<[ExactSum; 2]>),
}

impl Totals {
    fn add(&mut self, label: f64, prediction: f64, weight: f64) -> crate::Result<()> {
        let measure = if let Self::Sums(measure, _) = self { *measure } else { Measure::Auc };
        let check = |what: &str, value: f64, max: f64| match (0.0..=max).contains(&value) {
            true => Ok(()),
            false if max == 1.0 => {
                bail!(Data, "`{}` has the {what} {value}; give values from 0 to 1", <&str>::from(measure))
            }
            false => bail!(
                Data,
                "`{}` has the {what} {value}; give finite ones of 0 or more",
                <&str>::from(measure)
            ),
        };
        check("weight", weight, f64::MAX)?;
        if matches!(measure, Measure::Auc | Measure::Logloss) {
            check("label", label, 1.0)?;
        }
        match self {
            Self::Scores(buckets) => {
                Curves::check_weight(weight as f32)?;
                buckets
                    .add(ordered_bits(prediction as f32), ClassWeights::of_row(label as f32, weight as f32));
            }
            Self::Sums(_, sums) => {
                let cost = |share: f64, probability: f64| -share * math::ln(probability.max(MIN_PROBABILITY));
                let loss = match measure {
                    Measure::Rmse => (prediction - label).powi(2),
                    Measure::Mae => (prediction - label).abs(),
                    _ => check("probability", prediction, 1.0)
                        .map(|()| cost(label, prediction) + cost(1.0 - label, 1.0 - prediction))?,
                };
                sums[0].add(weight * loss);
                sums[1].add(weight);
            }
        }
        Ok(())
    }
}

impl Accumulator for Totals {
    /// A row with a null or a NaN is left out, as is one of weight zero.
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let floats = arguments
            .iter()
            .map(|array| cast_with_options(array, &DataType::Float64, &CastOptions::default()));
        let floats = floats.collect::<Result<Vec<_>, _>>()?;
        let floats = Vec::from_iter(floats.iter().map(|array| array.as_primitive::<Float64Type>()));
        for row in 0..arguments[0].len() {
            let value = |index: usize| {
                floats.get(index).map_or(1.0, |it| if it.is_valid(row) { it.value(row) } else { f64::NAN })
            };
            let values @ [label, prediction, weight] = [0, 1, 2].map(value);
            if weight != 0.0 && !values.iter().any(|value| value.is_nan()) {
                self.add(label, prediction, weight)?;
            }
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let mut bytes = Vec::new();
        match self {
            Self::Scores(buckets) => buckets.encode(&mut bytes),
            Self::Sums(_, sums) => {
                sums.iter().for_each(|sum| bytes.extend(bytemuck::bytes_of(&sum.to_words())))
            }
        }
        Ok(vec![ScalarValue::LargeBinary(Some(bytes))])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        for mut bytes in states[0].as_binary::<i64>().iter().flatten() {
            match self {
                Self::Scores(buckets) => buckets.merge_encoded(&mut bytes)?,
                Self::Sums(_, sums) => {
                    for (sum, words) in sums.iter_mut().zip(bytes.chunks_exact(bytes.len() / 2)) {
                        sum.merge(&ExactSum::from_words(&bytemuck::pod_read_unaligned(words)));
                    }
                }
            }
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let value = match self {
            Self::Scores(buckets) => Curves::roc_area(buckets.clone()),
            Self::Sums(Measure::Rmse, sums) => (sums[0].value() / sums[1].value()).sqrt(),
            Self::Sums(_, sums) => sums[0].value() / sums[1].value(),
        };
        Ok(ScalarValue::Float64(Some(value).filter(|value| !value.is_nan())))
    }

    fn size(&self) -> usize {
        size_of::<Self>()
            + if let Self::Scores(buckets) = self { buckets.bytes() } else { size_of::<[ExactSum; 2]>() }
    }
}
