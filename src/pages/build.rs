//! Binning: workers fill one block of one segment each, and the sink cuts it into pages.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{ArrayRef, FixedSizeBinaryArray, RecordBatch, UInt64Array};
use arrow_buffer::Buffer;
use arrowwood_kernels::binning;
use arrowwood_kernels::block::{MAX_STRIDE, Width};
use arrowwood_spill::Tier;
use twox_hash::XxHash3_64;

use super::{BlockLayout, Layout, Page, PageSet, TargetLayout};
use crate::Result;
use crate::context::Context;
use crate::error::internal;
use crate::ingest::{TableSizes, View, even_runs};
use crate::pipeline::{Footprint, Pipeline};
use crate::random::mix;
use crate::sketch::{BinKind, Bins};

/// Where a table's targets are.
#[derive(Clone, Debug)]
pub(crate) struct TargetColumns {
    /// Their positions among the columns.
    pub columns: Vec<usize>,
    pub layout: TargetLayout,
    /// For a label of names, the class of each id.
    pub classes: Option<Vec<f32>>,
}

#[derive(Clone, Copy)]
pub(crate) struct PageBuilder<'a> {
    pub context: &'a Context,
    pub features: &'a [Bins],
    pub targets: &'a TargetColumns,
    pub page_rows: usize,
}

impl PageBuilder<'_> {
    pub fn footprint(sizes: TableSizes, row_bytes: usize, targets: usize) -> Footprint {
        // The sink holds a hash for each row, and may compress a page.
        let per_item =
            sizes.scan_bytes + sizes.segment_rows * (row_bytes.min(MAX_STRIDE).max(4 * targets) + 8);
        Footprint {
            fixed: sizes.segment_rows * 8
                + sizes.segment_rows.min(super::MOST_ROWS) * (MAX_STRIDE + 4 * targets),
            per_item,
        }
    }

    /// Bins a view that has `rows[segment]` rows in each segment. With `release`, each segment's
    /// spooled rows are freed as soon as it is done.
    pub fn build(&self, view: View<'_>, rows: &[usize], layout: Layout, release: bool) -> Result<PageSet> {
        let parts = layout.blocks.len() + 1;
        let tasks = (0..view.segments() * parts).map(|task| Ok((task / parts, task % parts)));
        let fill = |(segment, part): (usize, usize)| {
            let batch = match layout.blocks.get(part) {
                Some(block) => self.codes(view, segment, rows[segment], &layout, block)?,
                None => self.targets(view, segment, rows[segment])?,
            };
            Ok((segment, part, batch))
        };
        let (mut pages, mut digest, mut ordered_digest, mut first_row) = (Vec::new(), 0u64, 0u64, 0);
        let (mut hashes, mut blocks) = (Vec::new(), Vec::new());
        let put = |bytes: &[u8]| self.context.store.put(Tier::Page, bytes, 1);
        let store = |(segment, part, batch): (usize, usize, RecordBatch)| {
            let runs = even_runs(rows[segment] as u64, self.page_rows as u64)
                .map(|run| run.start as usize..run.end as usize);
            let (values, new_hashes) =
                (batch.column(0).as_fixed_size_binary(), batch.column(1).as_primitive::<UInt64Type>());
            hashes.resize(rows[segment], 0);
            hashes.iter_mut().zip(new_hashes.values()).for_each(|(hash, new)| *hash = mix(*hash ^ new));
            let stride = values.value_length() as usize;
            let runs =
                runs.map(|run| (run.len(), &values.value_data()[run.start * stride..run.end * stride]));
            if part < layout.blocks.len() {
                blocks.push(runs.map(|(_, bytes)| put(bytes)).collect::<Result<Vec<_>, _>>()?.into_iter());
                return Ok(());
            }
            for (rows, bytes) in runs {
                let (values, count): (&[f32], _) = (bytemuck::cast_slice(bytes), self.targets.columns.len());
                let by_column: Vec<f32> =
                    (0..count).flat_map(|column| values[column..].iter().step_by(count)).copied().collect();
                let blocks = blocks.iter_mut().filter_map(Iterator::next).collect();
                pages.push(Page {
                    rows,
                    first_row,
                    blocks,
                    targets: put(bytemuck::cast_slice(&by_column))?,
                    target_layout: self.targets.layout,
                });
                first_row += rows as u64;
            }
            blocks.clear();
            ordered_digest = hashes.iter().fold(ordered_digest, |digest, hash| {
                digest.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(*hash)
            });
            digest = hashes.drain(..).fold(digest, u64::wrapping_add);
            if release {
                view.table.release(segment);
            }
            Ok(())
        };
        let footprint = Self::footprint(view.table.sizes, layout.row_bytes(), self.targets.columns.len());
        Pipeline::new(self.context, "binning", footprint)?.run(tasks, fill, store)?;
        Ok(PageSet { layout, pages, digest, ordered_digest })
    }

    fn codes(
        &self,
        view: View<'_>,
        segment: usize,
        rows: usize,
        layout: &Layout,
        block: &BlockLayout,
    ) -> Result<RecordBatch> {
        const CHUNK: usize = 1024;
        let stride = block.stride();
        let mut bytes = vec![0u8; rows * stride];
        view.scan(self.context, segment, &block.features, |run| {
            let feature = block.features[run.column];
            let (missing, at) = (layout.slots[feature].missing, run.column * block.width.bytes());
            let mut codes = [0; CHUNK];
            for (values, out) in
                run.values.chunks(CHUNK).zip(bytes[run.offset * stride..].chunks_mut(CHUNK * stride))
            {
                let codes = &mut codes[..values.len()];
                match &self.features[feature].kind {
                    BinKind::Numeric { cuts } => {
                        binning::search(self.context.simd, cuts, missing, values, codes)
                    }
                    BinKind::Categorical { ranks } => {
                        for (code, &id) in codes.iter_mut().zip(values) {
                            let rank = ranks.get(id as usize).copied().flatten().filter(|_| !id.is_nan());
                            *code = rank.unwrap_or(missing);
                        }
                    }
                }
                let cells = out.chunks_exact_mut(stride).zip(&*codes);
                match block.width {
                    Width::One => cells.for_each(|(row, &code)| row[at] = code as u8),
                    wide => cells.for_each(|(row, &code)| wide.write(code, &mut row[at..])),
                }
            }
            Ok(())
        })?;
        hashed(bytes.into(), stride)
    }

    fn targets(&self, view: View<'_>, segment: usize, rows: usize) -> Result<RecordBatch> {
        let count = self.targets.columns.len();
        let mut values = vec![0f32; rows * count];
        view.scan(self.context, segment, &self.targets.columns, |run| {
            let classes = self.targets.classes.as_ref().filter(|_| run.column == 0);
            for (row, &value) in values[run.offset * count..].chunks_exact_mut(count).zip(run.values) {
                row[run.column] = classes.map_or(value + 0.0, |classes| classes[value as usize]);
            }
            Ok(())
        })?;
        hashed(values.into(), 4 * count)
    }
}

/// Rows of `stride` bytes, and the hash of each.
fn hashed(bytes: Buffer, stride: usize) -> Result<RecordBatch> {
    let hashes: ArrayRef =
        Arc::new(UInt64Array::from_iter_values(bytes.chunks_exact(stride).map(XxHash3_64::oneshot)));
    let rows: ArrayRef = Arc::new(FixedSizeBinaryArray::new(stride as i32, bytes, None));
    RecordBatch::try_from_iter([("rows", rows), ("hashes", hashes)])
        .map_err(|cause| internal(&cause.to_string()))
}
