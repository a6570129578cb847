//! The column of the rows' times.

use super::{Input, Kind};
use crate::Result;
use crate::base::error::quoted;
use crate::ingest::archive::TimeRange;
use crate::ingest::{ColumnSpec, Encoder, Morsel, float_column};
use crate::runtime::Context;
use crate::runtime::pipeline::{Footprint, Pipeline};

const MORSEL_ROWS: usize = 32_768;
/// A time is decoded, parsed to 64 bits, and encoded twice.
const TIME_BYTES: usize = 64;

impl Input {
    /// How to encode the two parts of the times in the column `name`. Refuses a column of another kind.
    pub fn time_specs(&self, name: &str) -> Result<[ColumnSpec; 2]> {
        let column = self.usable_column("time", name)?;
        let kind = column.kind(false)?;
        if matches!(kind, Kind::Text | Kind::Boolean) {
            bail!(
                Data,
                "{}: the time column {} holds {}; give dates, timestamps or numbers",
                self.name,
                quoted(name),
                kind.in_words()
            );
        }
        Ok(ColumnSpec::for_times(name, kind, column.clock()))
    }

    /// Reads the column `name` of an input that has rows. Refuses a missing time.
    pub fn time_range(mut self, context: &Context, name: &str) -> Result<TimeRange> {
        self.infer_schema(context)?;
        let encoder = Encoder::new(self.time_specs(name)?.into());
        self.prepare_to_read(context, &encoder.specs)?;
        let cost = self.costs().read_cost(&[name]);
        let reading = cost.sequential.unwrap_or_default();
        let footprint =
            Footprint { per_item: reading.per_item.max(cost.parquet) + MORSEL_ROWS * TIME_BYTES, ..reading };
        let (morsels, _memory) = self.into_morsels(&context.store, &[name], MORSEL_ROWS, MORSEL_ROWS);
        let mut range = TimeRange {
            column: name.into(),
            clock: encoder.specs[0].clock,
            earliest: f64::MAX,
            latest: f64::MIN,
        };
        let encode = |morsel: Morsel| encoder.encode(&morsel.load(&[name])?);
        Pipeline::new(context, "reading times", footprint)?.run(morsels, encode, |parts| {
            for (&rounded, &remainder) in float_column(&parts, 0).iter().zip(float_column(&parts, 1)) {
                let time = f64::from(rounded) + f64::from(remainder);
                range.earliest = range.earliest.min(time);
                range.latest = range.latest.max(time);
            }
            Ok(())
        })?;
        Ok(range)
    }
}
