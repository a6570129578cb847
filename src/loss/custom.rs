//! The traits by which a caller supplies a custom objective or metric.

use crate::{CallbackError, Rows};

/// A loss to minimise in place of the objective's. The `objective` parameter still says what the
/// labels and outputs are, and how margins become predictions.
///
/// Training calls it from several threads. For the model to be the same on every run, a row's result
/// must depend only on that row and its group. For a loss that needs all the rows, use a [`Stepper`](crate::Stepper).
///
/// ```
/// use arrowwood::{CallbackError, CustomObjective, Params, Rows, Trainer};
///
/// /// Squared error that counts overshooting three times.
/// struct Lopsided;
///
/// impl CustomObjective for Lopsided {
///     fn gradients(&self, rows: Rows<'_>, output: usize, out: &mut [[f32; 2]]) -> Result<(), CallbackError> {
///         for (row, out) in out.iter_mut().enumerate() {
///             let residual = rows.margins(output)[row] - rows.labels(output)[row];
///             let factor = rows.weight(row) * if residual > 0.0 { 3.0 } else { 1.0 };
///             *out = [factor * residual, factor];
///         }
///         Ok(())
///     }
/// }
///
/// Trainer::new(Params::new()).label("distance").objective(Lopsided).rounds(3).train("examples/flights.parquet")?;
/// # Ok::<(), arrowwood::Error>(())
/// ```
pub trait CustomObjective: Send + Sync {
    /// Gives each row the first and second derivatives of its weighted loss, with respect to one
    /// output's margin. Both must be finite, and the second not negative.
    ///
    /// One thread asks for all the outputs of a page, in ascending order, before it asks about another page.
    fn gradients(&self, rows: Rows<'_>, output: usize, out: &mut [[f32; 2]]) -> Result<(), CallbackError>;
}

/// A metric that follows from the weighted mean of a value for each row.
///
/// ```
/// use arrowwood::{CallbackError, CustomMetric, Params, Rows, Trainer};
///
/// struct Bias;
///
/// impl CustomMetric for Bias {
///     fn name(&self) -> String {
///         "bias".into()
///     }
///
///     fn values(&self, rows: Rows<'_>, out: &mut [f64]) -> Result<(), CallbackError> {
///         for (row, out) in out.iter_mut().enumerate() {
///             *out = (rows.margins(0)[row] - rows.labels(0)[row]).into();
///         }
///         Ok(())
///     }
/// }
///
/// let model = Trainer::new(Params::new()).label("distance").metric(Bias).rounds(1).train("examples/flights.parquet")?;
/// assert_eq!(model.metrics()[1].metric, "bias");
/// # Ok::<(), arrowwood::Error>(())
/// ```
pub trait CustomMetric: Send + Sync {
    /// The name under which the metric is reported and recorded.
    fn name(&self) -> String;

    /// Writes the value of each row to `out`. The caller applies the weights.
    fn values(&self, rows: Rows<'_>, out: &mut [f64]) -> Result<(), CallbackError>;

    /// Turns the weighted mean of the rows' values into the metric, for example by taking its square root.
    fn finish(&self, mean: f64) -> f64 {
        mean
    }

    /// Whether early stopping should look for the highest value, and not the lowest.
    fn higher_is_better(&self) -> bool {
        false
    }
}
