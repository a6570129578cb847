//! Page stage: values in, immutable pages of bin codes out.
//!
//! A page is up to 65,536 rows. Each of its blocks is a blob of its own, so a wide table is binned
//! a few columns at a time. Where pages end never affects the model.

mod build;
mod layout;
mod sort;
mod targets;
mod waves;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, FixedSizeBinaryArray, RecordBatch};
use arrow_buffer::Buffer;
use arrowwood_kernels::block::Block;
use arrowwood_spill::Blob;

pub(crate) use self::build::{PageBuilder, TargetColumns};
#[cfg(feature = "cuda")]
pub(crate) use self::layout::Slot;
pub(crate) use self::layout::{BlockLayout, Layout, Purpose};
pub(crate) use self::sort::{Groups, Sorter};
pub(crate) use self::targets::{TargetLayout, Targets};
pub(crate) use self::waves::Waves;
use crate::error::internal;
use crate::{Result, Rows};

/// Row lists are 16 bits wide.
pub(crate) const MOST_ROWS: usize = 1 << 16;

#[derive(Debug)]
pub(crate) struct Page {
    pub rows: usize,
    /// The number of its first row among the rows of its set.
    pub first_row: u64,
    pub blocks: Vec<Blob>,
    pub targets: Blob,
    pub target_layout: TargetLayout,
}

impl Page {
    /// The codes, without a copy unless they were compressed.
    pub fn load(&self, layout: &Layout) -> Result<RecordBatch> {
        let column = |(blob, block): (&Blob, &BlockLayout)| Ok(codes_array(blob.read()?, block));
        let columns = self.blocks.iter().zip(&layout.blocks).map(column).collect::<Result<_>>()?;
        RecordBatch::try_new(layout.schema.clone(), columns).map_err(|cause| internal(&cause.to_string()))
    }

    /// Its rows, with these margins.
    pub fn with_margins<'a>(&self, targets: &'a Buffer, margins: &'a [f32]) -> Rows<'a> {
        Rows { first_row: self.first_row, margins, targets: self.split_targets(targets), count: self.rows }
    }

    /// The columns in the bytes of [`Self::targets`].
    pub fn split_targets<'a>(&self, targets: &'a Buffer) -> Targets<'a> {
        self.target_layout.split(targets.typed_data())
    }
}

fn codes_array(bytes: Buffer, block: &BlockLayout) -> ArrayRef {
    std::sync::Arc::new(FixedSizeBinaryArray::new(block.stride() as i32, bytes, None))
}

/// `pages` from the first, or from the last.
pub(crate) fn in_order<T>(pages: &[T], backwards: bool) -> impl Iterator<Item = &T> {
    (0..pages.len()).map(move |at| &pages[if backwards { pages.len() - 1 - at } else { at }])
}

/// One block of a loaded page.
pub(crate) fn block<'a>(codes: &'a RecordBatch, layout: &Layout, index: usize) -> Block<'a> {
    let block = &layout.blocks[index];
    Block::new(codes.column(index).as_fixed_size_binary().value_data(), block.stride(), block.width)
}

/// Every block of a loaded page.
pub(crate) fn blocks<'a>(codes: &'a RecordBatch, layout: &Layout) -> Vec<Block<'a>> {
    (0..layout.blocks.len()).map(|index| block(codes, layout, index)).collect()
}

/// A table, binned.
#[derive(Debug)]
pub(crate) struct PageSet {
    pub layout: Layout,
    pub pages: Vec<Page>,
    /// A hash of the multiset of rows: the same for any order and any size of page.
    pub digest: u64,
    /// A hash that depends on their order too.
    pub ordered_digest: u64,
}
