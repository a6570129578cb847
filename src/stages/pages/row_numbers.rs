//! Recovers the position that each row of a page set had before the set was sorted.
//!
//! Pages do not store these positions, so jobs that never ask pay nothing. A job that asks gets a *companion* page set,
//! which has the same pages and targets, and each row's position in place of its bin indices. Folds and sorting choose
//! rows by their targets and their order alone. So a companion that goes through the same steps as its page set still
//! matches it row for row.

use arrowwood_spill::Tier;

use super::{Layout, Page, PageSet};
use crate::Result;
use crate::runtime::Context;

impl PageSet {
    /// Makes the companion of a set that has not yet been divided into folds or sorted.
    pub fn positions(&self, context: &Context) -> Result<Self> {
        let mut pages = Vec::with_capacity(self.pages.len());
        for page in &self.pages {
            context.check_cancelled()?;
            let _memory = context.store.reserve("numbering the rows", page.rows * size_of::<u64>())?;
            let block = Vec::from_iter((page.first_row..).take(page.rows));
            let blocks = vec![context.store.put(Tier::Page, bytemuck::cast_slice(&block), 1)?];
            pages.push(Page { blocks, targets: page.targets.share(), ..*page });
        }
        Ok(Self { layout: Layout::without_features(size_of::<u64>()), pages, ..*self })
    }
}

impl Page {
    /// Reads a page of a [companion](PageSet::positions).
    pub fn read_positions(&self) -> Result<Vec<u64>> {
        Ok(bytemuck::pod_collect_to_vec(&self.blocks[0].read()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::targets::TargetLayout;
    use crate::runtime::Resources;
    use crate::stages::pages::{Repager, Sorter};

    /// Takes the odd rows of each page, as a fold might, and sorts them by label.
    fn fold_and_sort(context: &Context, set: &PageSet) -> Vec<Page> {
        let mut repager = Repager::new(context, &set.layout, 4);
        for page in &set.pages {
            repager.push(page, &Vec::from_iter((1..page.rows as u16).step_by(2))).unwrap();
        }
        Sorter::sort(context, &set.layout, repager.finish().unwrap(), 4).unwrap().0
    }

    #[test]
    fn positions_follow_their_rows_through_folds_and_sorting() {
        let context =
            &Context::new(Resources { threads: Some(2), memory: Some(64 << 20), ..Resources::default() })
                .unwrap();
        // Each row's one bin index is its number, and many labels are tied.
        let numbers: Vec<u64> = (0..40).collect();
        let page = |numbers: &[u64]| {
            let bin_indices: Vec<u32> = numbers.iter().map(|&number| number as u32).collect();
            let labels: Vec<f32> = numbers.iter().map(|&number| (number * 5 % 7) as f32).collect();
            let put = |bytes: &[u8]| context.store.put(Tier::Page, bytes, 1).unwrap();
            Page {
                rows: numbers.len(),
                first_row: 0,
                blocks: vec![put(bytemuck::cast_slice(&bin_indices))],
                targets: put(bytemuck::cast_slice(&labels)),
                target_layout: TargetLayout { labels: 1, ..Default::default() },
            }
        };
        let pages = Page::numbered(numbers.chunks(10).map(page).collect());
        let set = PageSet {
            layout: Layout::without_features(size_of::<u32>()),
            pages,
            digest: 0,
            ordered_digest: 0,
        };
        let companion = set.positions(context).unwrap();

        let stored = |page: &Page| -> Vec<u64> {
            page.blocks[0].read().unwrap().typed_data::<u32>().iter().map(|&number| number.into()).collect()
        };
        let expected: Vec<_> = fold_and_sort(context, &set).iter().map(stored).collect();
        let found: Vec<_> =
            fold_and_sort(context, &companion).iter().map(|page| page.read_positions().unwrap()).collect();
        assert_eq!(found, expected);
        assert_eq!(found.concat().len(), 20);
        assert!(!found.concat().is_sorted());
    }
}
