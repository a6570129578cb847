//! Gradient-index page stage: replaces each value by the index of its bin, and stores the rows in immutable pages.
//!
//! - **In:** a view of the raw table, and the cuts from the sketch stage.
//! - **Out:** a [`PageSet`]. A sweep [loads](Page::load) each page as a [`PageBatch`], which views the stored bytes.
//! - **Ordering:** pages keep the order of the view's rows, until a [`Sorter`] orders them by group or by time. Where
//!   one page ends and the next begins never affects the model.
//! - **Failure and cancellation:** reading the table, reserving memory and spilling can fail. The first error or a
//!   cancellation stops every worker, and dropping the pages made so far frees their memory and disk space.
//! - **Memory:** pages belong to the store, which spills those that the budget cannot hold. [`memory`] has their sizes,
//!   and the memory that building and sorting them takes.
//!
//! Three things are kept apart. The *raw table* holds the values, belongs to ingest, and is only read here. A page's
//! *blocks* hold the bin indices, each block for a few features. A page's *targets* hold the labels, weights, base
//! margins and groups. Each block and the targets are a blob of their own, so a wide table is binned a few columns at
//! a time, and the targets can be replaced without binning again. [`PageSet::positions`] leads from sorted rows
//! back to their order in the source.

mod batch;
mod build;
mod bundles;
mod digest;
mod groups;
mod layout;
pub(crate) mod memory;
mod rebin;
mod repage;
mod row_numbers;
mod sample;
mod sort;
mod tiles;

use arrow_buffer::Buffer;
use arrowwood_spill::Blob;

pub(crate) use self::batch::PageBatch;
pub(crate) use self::build::{PageBuilder, SegmentRows, TargetColumns};
pub(crate) use self::bundles::MAX_BUNDLES;
pub(crate) use self::groups::{GroupSchedule, PageGrouper};
pub(crate) use self::layout::{BlockLayout, Layout, SetKind};
pub(crate) use self::rebin::Rebinner;
pub(crate) use self::repage::Repager;
pub(crate) use self::sample::{SampleWriter, SampledFrom};
pub(crate) use self::sort::Sorter;
use crate::base::targets::{TargetLayout, Targets};
use crate::{Result, Rows};

/// Up to 65,536 consecutive rows in the store, so that a `u16` can index them.
#[derive(Debug)]
pub(crate) struct Page {
    pub rows: usize,
    /// The number of the page's first row among the rows of its set, counted over all the workers.
    pub first_row: u64,
    /// The bin indices: a blob for each block of the set's [`Layout`].
    pub blocks: Vec<Blob>,
    /// The columns that `target_layout` lists, one after another, as `f32`.
    pub targets: Blob,
    pub target_layout: TargetLayout,
}

impl Page {
    /// Returns another handle on the same stored bytes.
    pub fn share(&self) -> Self {
        Self { blocks: self.blocks.iter().map(Blob::share).collect(), targets: self.targets.share(), ..*self }
    }

    /// Numbers the rows of `pages` consecutively from 0.
    pub fn numbered(mut pages: Vec<Self>) -> Vec<Self> {
        let mut first_row = 0;
        for page in &mut pages {
            page.first_row = first_row;
            first_row += page.rows as u64;
        }
        pages
    }

    /// Loads the bin indices. Nothing is copied unless the store compressed them when it spilled them.
    pub fn load(&self) -> Result<PageBatch> {
        let buffers = self.blocks.iter().map(Blob::read).collect::<Result<_, _>>()?;
        Ok(PageBatch::new(self.rows, buffers))
    }

    /// The size of the page's bin indices.
    pub fn bin_index_bytes(&self) -> usize {
        self.blocks.iter().map(Blob::size).sum()
    }

    /// The page's rows as objectives and metrics see them. `targets` is what [`Self::targets`] holds.
    pub fn with_margins<'a>(&self, targets: &'a Buffer, margins: &'a [f32]) -> Rows<'a> {
        Rows { margins, targets: self.split_targets(targets), count: self.rows, first_row: self.first_row }
    }

    /// Splits the bytes read from [`Self::targets`] into their columns.
    pub fn split_targets<'a>(&self, targets: &'a Buffer) -> Targets<'a> {
        self.target_layout.split(targets.typed_data())
    }
}

/// A page with margins that are replaced and never edited, and with no other row state.
#[derive(Debug)]
pub(crate) struct ScoredPage {
    pub page: Page,
    /// The margins, output after output, or `None` while they are those before any tree.
    pub margins: Option<Blob>,
}

impl ScoredPage {
    /// Replaces `out` with the margins. `targets` is what [`Page::targets`] holds.
    pub fn read_margins(&self, targets: &Buffer, intercepts: &[f32], out: &mut Vec<f32>) -> Result<()> {
        out.resize(self.page.rows * intercepts.len(), 0.0);
        match &self.margins {
            Some(margins) => out.copy_from_slice(margins.read()?.typed_data()),
            None => self.page.split_targets(targets).init_margins(intercepts, out),
        }
        Ok(())
    }
}

/// Iterates over `pages` from the first, or with `backwards` from the last.
pub(crate) fn in_order<T>(pages: &[T], backwards: bool) -> impl Iterator<Item = &T> {
    (0..pages.len()).map(move |index| &pages[if backwards { pages.len() - 1 - index } else { index }])
}

/// The pages of one set of rows, such as the training set or an evaluation set.
#[derive(Debug)]
pub(crate) struct PageSet {
    pub layout: Layout,
    pub pages: Vec<Page>,
    /// A hash of the rows that depends neither on their order nor on the size of the pages.
    pub digest: u64,
    /// A hash that also depends on the order of the rows.
    pub ordered_digest: u64,
}

impl PageSet {
    /// The number of rows on this worker.
    pub fn rows(&self) -> u64 {
        self.pages.iter().map(|page| page.rows as u64).sum()
    }

    /// Returns another handle on the same stored pages.
    pub fn share(&self) -> Self {
        Self { layout: self.layout.clone(), pages: self.pages.iter().map(Page::share).collect(), ..*self }
    }
}
