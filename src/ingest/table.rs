//! Rows that training can read again, a few columns at a time.
//!
//! Parquet is decoded anew on each pass. Everything else is read once and spooled as floats.

use std::ops::Range;
use std::sync::{PoisonError, RwLock};

use arrow_array::RecordBatch;
use arrowwood_spill::{Blob, Reservation};

use super::input::ReadCost;
use super::piece::{Piece, Rows};
use super::spool::Spool;
use super::{Encoder, Input};
use crate::Result;
use crate::context::{Allowance, Context, MIB};
use crate::pipeline::{Footprint, Pipeline};
use crate::random::Stream;

/// The sizes in which a table is read, and the memory that takes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TableSizes {
    /// The most rows in a segment: the unit of work of every pass.
    pub segment_rows: usize,
    /// The rows in a spooled blob.
    pub spool_rows: usize,
    /// The rows in a slice of a record batch.
    batch_rows: usize,
    /// For the pass that spools.
    pub spooling: Footprint,
    /// For one [`View::scan`].
    pub scan_bytes: usize,
}

impl TableSizes {
    /// `rows` is 0 if it is not known.
    pub fn new(allowance: Allowance, cost: ReadCost, columns: usize, rows: u64) -> Self {
        let row_bytes = 4 * columns;
        let mut segment_rows = (allowance.limit / 512).clamp(8192, 1 << 18);
        // A narrow table has too few groups of columns to keep the threads busy.
        if rows > 0 && columns <= 32 * allowance.threads {
            segment_rows = segment_rows.min((rows as usize).div_ceil(allowance.threads).max(1 << 16));
        }
        if rows > 0 && cost.sequential.is_none() {
            segment_rows = segment_rows.min(rows as usize);
        }
        let spool_rows = ((allowance.limit / 16).min(32 * MIB) / row_bytes).max(16).min(segment_rows);
        let batch_rows = (MIB / row_bytes).clamp(16, 32_768);
        let spooling = cost.sequential.map_or(Footprint::default(), |reading| Footprint {
            fixed: reading.fixed + spool_rows * row_bytes,
            per_item: reading.per_item + batch_rows * row_bytes,
        });
        // A column, its chosen rows, their weights, groups and indices.
        Self { segment_rows, spool_rows, batch_rows, spooling, scan_bytes: cost.parquet + 24 * segment_rows }
    }
}

struct Part {
    rows: usize,
    /// How many rows of positive weight come before it.
    first_number: u64,
    stored: Stored,
}

enum Stored {
    Parquet(Piece),
    /// Absent once it has been released.
    Spooled(RwLock<Option<Blob>>),
}

pub(crate) struct Table {
    pub encoder: Encoder,
    pub sizes: TableSizes,
    weight: Option<usize>,
    parts: Vec<Part>,
    segments: Vec<Range<usize>>,
    _memory: Reservation,
}

impl Table {
    /// Reads whatever cannot be read again. `weight` is a position among the encoder's columns.
    pub fn read(context: &Context, input: Input, encoder: Encoder, weight: Option<usize>) -> Result<Self> {
        enum Read {
            Later(Piece, usize),
            Now(RecordBatch),
        }
        let names = encoder.names();
        let sizes = TableSizes::new(context.allowance, input.cost(&names), names.len(), input.rows);
        let spooled = (input.rows - input.parquet_rows) * 4 * names.len() as u64;
        context.expect_spill(spooled.saturating_sub(context.store.reservable() as u64));

        let (pieces, mut memory) = input.pieces(&names, sizes.segment_rows, sizes.batch_rows);
        let (mut parts, mut spool) = (Vec::new(), Spool::new(context, names.len(), sizes.spool_rows));
        let mut rows_before = 0;
        let mut add = |stored, rows| {
            parts.push(Part { rows, first_number: rows_before, stored });
            rows_before += rows as u64;
        };
        let spooled = |blob| Stored::Spooled(RwLock::new(Some(blob)));
        let read = |piece: Piece| match &piece.0 {
            Rows::Parquet(_, rows) => {
                let rows = (rows.end - rows.start) as usize;
                Ok(Read::Later(piece, rows))
            }
            _ => encoder.encode(&piece.load(&names)?).map(Read::Now),
        };
        Pipeline::new(context, "reading", sizes.spooling)?.run(pieces, read, |read| match read {
            Read::Now(batch) => spool.push(&batch, |blob, rows| add(spooled(blob), rows)),
            Read::Later(piece, rows) => {
                spool.flush(|blob, rows| add(spooled(blob), rows))?;
                add(Stored::Parquet(piece), rows);
                Ok(())
            }
        })?;
        spool.flush(|blob, rows| add(spooled(blob), rows))?;
        memory.absorb(context.store.reserve("the list of row groups", 2 * parts.len() * size_of::<Part>())?);

        let (mut segments, mut rows) = (Vec::<Range<usize>>::new(), 0);
        for (at, part) in parts.iter().enumerate() {
            rows += part.rows;
            match segments.last_mut().filter(|_| rows <= sizes.segment_rows) {
                Some(segment) => segment.end = at + 1,
                None => {
                    segments.push(at..at + 1);
                    rows = part.rows;
                }
            }
        }
        Ok(Self { encoder, sizes, weight, parts, segments, _memory: memory })
    }

    /// The number of rows, whatever their weight.
    pub fn rows(&self) -> u64 {
        self.parts.iter().map(|part| part.rows as u64).sum()
    }

    /// Numbers the rows of positive weight, which a [`Holdout`] needs.
    pub fn number_rows(&mut self, context: &Context) -> Result<()> {
        let Some(weight) = self.weight else { return Ok(()) };
        let count = |part| {
            let mut count = 0;
            self.visit(part, &[weight], |_, weights| {
                count = weights.iter().filter(|&&weight| weight > 0.0).count() as u64;
                Ok(())
            })?;
            Ok(count)
        };
        let mut counts = Vec::new();
        let footprint = Footprint { fixed: 0, per_item: self.sizes.scan_bytes };
        Pipeline::new(context, "counting", footprint)?.run(self.parts.iter().map(Ok), count, |count| {
            counts.push(count);
            Ok(())
        })?;
        let mut number = 0;
        for (part, count) in self.parts.iter_mut().zip(counts) {
            part.first_number = number;
            number += count;
        }
        Ok(())
    }

    /// The rows of positive weight, on one side of `holdout` if it is given.
    pub fn view(&self, holdout: Option<Holdout>) -> View<'_> {
        View { table: self, holdout }
    }

    /// Frees a segment's spooled rows. It must not be read again.
    pub fn release(&self, segment: usize) {
        for part in &self.parts[self.segments[segment].clone()] {
            if let Stored::Spooled(blob) = &part.stored {
                blob.write().unwrap_or_else(PoisonError::into_inner).take();
            }
        }
    }

    fn visit(
        &self,
        part: &Part,
        columns: &[usize],
        mut each: impl FnMut(usize, &[f32]) -> Result<()>,
    ) -> Result<()> {
        match &part.stored {
            Stored::Parquet(piece) => {
                let specs: Vec<_> = columns.iter().map(|&column| &self.encoder.specs[column]).collect();
                piece.load(&[])?.encode(&specs, |at, values| each(at, &values))
            }
            Stored::Spooled(blob) => {
                let blob = blob.read().unwrap_or_else(PoisonError::into_inner);
                let blob = blob.as_ref().ok_or_else(|| crate::error::internal("released rows were read"))?;
                let mut columns = columns.iter().enumerate();
                columns.try_for_each(|(at, &column)| each(at, blob.read_frame(column)?.typed_data()))
            }
        }
    }
}

/// One side of a random split of the rows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Holdout {
    pub draws: Stream,
    /// The share that is held out.
    pub share: f64,
    /// Whether this side is the held-out one.
    pub held_out: bool,
}

/// The rows of a table that count for one purpose.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub table: &'a Table,
    holdout: Option<Holdout>,
}

/// Some rows of one column.
pub(crate) struct Run<'a> {
    /// A position among the columns asked for.
    pub column: usize,
    /// How many of the segment's rows in view come before these.
    pub offset: usize,
    pub values: &'a [f32],
    pub weights: Option<&'a [f32]>,
}

impl View<'_> {
    pub fn segments(&self) -> usize {
        self.table.segments.len()
    }

    /// Gives `each` every row in view of `columns` in one segment.
    pub fn scan(
        &self,
        context: &Context,
        segment: usize,
        columns: &[usize],
        mut each: impl FnMut(Run<'_>) -> Result<()>,
    ) -> Result<()> {
        let (mut offset, mut chosen) = (0, Vec::new());
        for part in &self.table.parts[self.table.segments[segment].clone()] {
            let (rows, weights) = self.choose(part)?;
            self.table.visit(part, columns, |column, values| {
                context.check_cancelled()?;
                if let Some(rows) = &rows {
                    chosen.clear();
                    chosen.extend(rows.iter().map(|&row| values[row as usize]));
                }
                let values = if rows.is_some() { &chosen } else { values };
                each(Run { column, offset, values, weights: weights.as_deref() })
            })?;
            offset += rows.map_or(part.rows, |rows| rows.len());
        }
        Ok(())
    }

    /// The rows of `part` that are in view, unless all are, and their weights.
    #[allow(clippy::type_complexity)]
    fn choose(&self, part: &Part) -> Result<(Option<Vec<u32>>, Option<Vec<f32>>)> {
        let mut weights = None;
        if let Some(weight) = self.table.weight {
            self.table.visit(part, &[weight], |_, values| {
                weights = Some(values.to_vec());
                Ok(())
            })?;
        }
        if self.holdout.is_none() && !weights.as_ref().is_some_and(|weights| weights.contains(&0.0)) {
            return Ok((None, weights));
        }
        // A group goes to one side whole, by its id.
        let mut ids = Vec::new();
        if let Some(first) = self
            .table
            .encoder
            .specs
            .iter()
            .position(|spec| spec.id_part.is_some())
            .filter(|_| self.holdout.is_some())
        {
            ids.resize(part.rows, 0);
            self.table.visit(part, &[first, first + 1], |_, values| {
                ids.iter_mut().zip(values).for_each(|(id, &bits)| *id = *id << 24 | bits as u64);
                Ok(())
            })?;
        }
        let weighty = (0..part.rows as u32)
            .filter(|&row| weights.as_ref().is_none_or(|weights| weights[row as usize] > 0.0));
        let on_this_side = |number| {
            self.holdout.is_none_or(|split| (split.draws.uniform(number) < split.share) == split.held_out)
        };
        let rows: Vec<u32> = weighty
            .zip(part.first_number..)
            .filter(|&(row, number)| on_this_side(ids.get(row as usize).copied().unwrap_or(number)))
            .map(|(row, _)| row)
            .collect();
        let weights = weights.map(|weights| rows.iter().map(|&row| weights[row as usize]).collect());
        Ok((Some(rows), weights))
    }
}
