//! The pipeline under `predict` and `eval`: pieces in, margins out, in order and within the budget.

use std::ops::Range;

use arrow_array::{ArrayRef, RecordBatch};

use crate::context::{Allowance, Context, MIB};
use crate::ingest::{ColumnSpec, Encoder, Input, Loaded};
use crate::pipeline::{Footprint, Pipeline};
use crate::{Model, Result};

/// A raw column is held as it was read, once joined, and as text in a buffer that doubles.
const RAW_COPIES: usize = 5;

/// A source about to be scored.
pub(super) struct Scoring<'a> {
    pub context: &'a Context,
    pub model: &'a Model,
    pub trees: Range<usize>,
    pub input: Input,
    /// Columns to encode after the features, such as a label.
    pub extra: Vec<ColumnSpec>,
    /// Columns that `work` wants as they are stored.
    pub raw: &'a [String],
    /// The memory that `work` needs for each row, and that the sink and the workers need in all.
    pub row_bytes: usize,
    pub fixed_bytes: &'a dyn Fn(Allowance) -> usize,
}

/// A piece, scored.
pub(super) struct ScoredPiece<'a> {
    pub piece: &'a Loaded<'a>,
    /// The features, and then the extra columns.
    pub encoded: RecordBatch,
    /// The raw columns, each in runs of rows.
    pub raw: Vec<Vec<ArrayRef>>,
    /// Output after output.
    pub margins: Vec<f32>,
}

impl Scoring<'_> {
    pub fn run<U: Send>(
        self,
        work: impl Fn(ScoredPiece<'_>) -> Result<U> + Sync,
        mut sink: impl FnMut(U) -> Result<()>,
    ) -> Result<()> {
        let Self { context, model, trees, input, .. } = self;
        for feature in &model.features {
            input.column("feature", &feature.name)?;
        }
        let forest = model.forest();
        let encoder = Encoder::new([forest.specs(model), self.extra].concat());
        let names: Vec<&str> =
            encoder.names().into_iter().chain(self.raw.iter().map(String::as_str)).collect();
        let cost = input.cost(&names);
        let raw_row_bytes = input.raw_row_bytes(self.raw);
        let row_bytes = 4 * (names.len() + model.task.outputs) + self.row_bytes + RAW_COPIES * raw_row_bytes;
        // A piece of Parquet decodes its dictionaries anew, so larger ones are cheaper.
        let parquet_rows = |allowance: Allowance| {
            let share = (allowance.room / (4 * allowance.threads)).min(64 * MIB);
            (share / row_bytes)
                .clamp(64, 1 << 18)
                .min((input.rows as usize).div_ceil(allowance.threads).max(8192))
        };
        let batch_rows = (2 * MIB / row_bytes).clamp(16, 16_384);
        let footprint = |allowance: Allowance| {
            let sequential = cost.sequential.unwrap_or_default();
            let rows = if cost.parquet > 0 { parquet_rows(allowance) } else { 0 }.max(batch_rows);
            Footprint {
                fixed: sequential.fixed + (self.fixed_bytes)(allowance) + 3 * model.size(),
                per_item: sequential.per_item.max(cost.parquet)
                    + rows * row_bytes
                    + forest.scratch_bytes()
                    + 512 * names.len(),
            }
        };
        context.require("scoring these rows", |allowance| {
            footprint(allowance).least() + input.held(allowance)
        })?;
        let (pipeline, parquet_rows) = (
            Pipeline::new(context, "scoring", footprint(context.allowance))?,
            parquet_rows(context.allowance),
        );
        let (pieces, _memory) = input.pieces(&names, parquet_rows, batch_rows);
        let score = |piece: crate::ingest::Piece| {
            let piece = &piece.load(&names)?;
            let encoded = encoder.encode(piece)?;
            let margins =
                forest.margins(context.simd, trees.clone(), &encoded, || context.check_cancelled().is_err());
            context.check_cancelled()?;
            // Values of uneven length can make a piece much larger than the mean.
            let planned =
                raw_row_bytes * if cost.parquet > 0 { parquet_rows.max(batch_rows) } else { batch_rows };
            let (mut bytes, mut extra) = (0usize, context.store.budget().nothing());
            let mut admit = |more| {
                bytes += more;
                let needed = RAW_COPIES * bytes.saturating_sub(planned) - extra.bytes();
                Ok(context.store.reserve("the kept values", needed).map(|more| extra.absorb(more))?)
            };
            let raw = self.raw.iter().map(|name| piece.raw(name, &mut admit)).collect::<Result<_>>()?;
            Ok((work(ScoredPiece { piece, encoded, raw, margins })?, extra))
        };
        pipeline.run(pieces, score, |(result, _extra)| sink(result))?;
        encoder.unseen_warning().inspect(|warning| context.warn(warning));
        Ok(())
    }
}
