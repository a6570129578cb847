//! Pages with their row state, which lives in the page store and spills as the pages do.

use arrowwood_kernels::histogram::Gradient;
use arrowwood_spill::{Blob, Tier};

use crate::Result;
use crate::backend::Learner;
use crate::stages::pages::{Layout, Page, PageSet};
use crate::stages::partition::SelectedNodes;
use crate::tree::backend::RowSetUse;

/// A page and its row state. State that the page has no use for is empty.
pub(super) struct TrainingPage {
    pub page: Page,
    /// The margins, output after output.
    pub margins: Blob,
    /// The gradients, lane after lane.
    pub gradients: Blob,
    /// Whether the gradients are [packed](arrowwood_kernels::loss::packed) into half their size.
    pub is_packed: bool,
    /// The node that each row has reached, tree after tree.
    pub positions: Blob,
}

impl TrainingPage {
    /// The blobs that the sweep of one level reads.
    pub fn level_blobs(&self) -> impl Iterator<Item = &Blob> {
        self.page.blocks.iter().chain([&self.gradients, &self.positions])
    }

    /// The memory that the page takes once it is partitioned: its row lists, and its gradients if those are unpacked.
    pub fn partitioned_bytes(&self, selections: &[SelectedNodes]) -> usize {
        let lists = |selection: &SelectedNodes| {
            size_of::<u16>() * self.page.rows + size_of::<u32>() * selection.list_count
        };
        let unpacked = if self.is_packed { 2 * self.gradients.size() } else { 0 };
        selections.iter().map(lists).sum::<usize>() + unpacked
    }

    /// Sets the margins to what they are before any tree.
    pub fn reset_margins(&mut self, intercepts: &[f32]) -> Result<()> {
        let has_starts = self.page.target_layout.base_margins > 0;
        let targets = if has_starts { self.page.targets.read()? } else { Default::default() };
        let mut margins = self.margins.edit(false)?;
        self.page.split_targets(&targets).init_margins(intercepts, bytemuck::cast_slice_mut(&mut margins));
        margins.commit()?;
        Ok(())
    }
}

/// The row state that a set has besides its margins.
#[derive(Clone, Copy, Default)]
pub(super) struct RowState {
    /// The bytes of one row's positions.
    pub position_bytes: usize,
    /// The gradients that one row has.
    pub lanes: usize,
    /// Whether to pack the gradients of the pages that allow it.
    pub packs: bool,
}

impl RowState {
    /// This state for a training set, and none for an evaluation set.
    pub fn for_use(self, usage: RowSetUse) -> Self {
        if usage == RowSetUse::Training { self } else { Self::default() }
    }
}

/// Pages of one layout, with their row state.
pub(super) struct RowSet {
    pub layout: Layout,
    pub pages: Vec<TrainingPage>,
    /// Whether the rows have gradients, so that trees can be grown on them.
    pub is_training: bool,
}

impl RowSet {
    /// Gives each page its margins and the rest of its `state`. State that is written more often is allocated first, so
    /// that it is the last to spill.
    pub fn new(learner: &Learner<'_>, set: PageSet, state: RowState) -> Result<Self> {
        let allocate = |page: &Page, row_bytes: usize| -> Result<Blob> {
            learner.context.check_cancelled()?;
            Ok(learner.context.store.put_zeroed(Tier::State, page.rows * row_bytes)?)
        };
        let positions: Vec<Blob> =
            set.pages.iter().map(|page| allocate(page, state.position_bytes)).collect::<Result<_>>()?;

        let mut gradients = Vec::new();
        for page in &set.pages {
            let is_packed = state.packs && can_pack(learner, page)?;
            let gradient_bytes = if is_packed { size_of::<f32>() } else { size_of::<Gradient>() };
            gradients.push((allocate(page, state.lanes * gradient_bytes)?, is_packed));
        }

        let mut pages = Vec::new();
        for ((page, positions), (gradients, is_packed)) in set.pages.into_iter().zip(positions).zip(gradients)
        {
            let margins = allocate(&page, size_of_val(&learner.intercepts[..]))?;
            pages
                .push_mut(TrainingPage { page, margins, gradients, is_packed, positions })
                .reset_margins(&learner.intercepts)?;
        }
        Ok(Self { layout: set.layout, pages, is_training: state.lanes > 0 })
    }
}

fn can_pack(learner: &Learner<'_>, page: &Page) -> Result<bool> {
    let bytes = page.targets.read()?;
    let targets = page.split_targets(&bytes);
    Ok(learner.task.can_pack(targets.labels, targets.weights))
}
