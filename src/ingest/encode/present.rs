//! Encoding only the values that a morsel of JSON has, so that a rare key costs nothing in the rows that lack it.

use super::ColumnSpec;
use crate::Result;
use crate::ingest::text::batch::WantedColumns;
use crate::ingest::{Input, Morsel};

/// Encodes the specs of an input whose rows each have few of its keys.
pub(crate) struct PresentEncoder<'a> {
    specs: &'a [ColumnSpec],
    wanted: WantedColumns<'a>,
    /// The positions of the specs that need every row: those that check their values, and those of folders.
    pub dense_positions: Vec<usize>,
}

impl<'a> PresentEncoder<'a> {
    /// Returns `None` unless `input` has such rows.
    pub fn new(input: &Input, specs: &'a [ColumnSpec]) -> Option<Self> {
        if !input.costs().has_rare_keys() {
            return None;
        }
        let is_dense = |&position: &usize| {
            let spec = &specs[position];
            spec.check.is_some()
                || spec.is_ordered
                || input.find_column("feature", &spec.name).is_ok_and(|it| it.is_in_folders())
        };
        let (dense_positions, others): (Vec<_>, Vec<_>) = (0..specs.len()).partition(is_dense);
        let wanted = WantedColumns::new(others.iter().map(|&position| (position, &*specs[position].name)));
        Some(Self { specs, wanted, dense_positions })
    }

    /// Gives `each` a position among the specs, some rows, and that spec's values in those rows. The specs of one column
    /// come in order, and the dense ones do not come at all.
    pub fn encode(
        &self,
        morsel: &Morsel,
        mut each: impl FnMut(usize, &[u32], Vec<f32>) -> Result<()>,
    ) -> Result<()> {
        morsel.visit_present(
            &self.wanted,
            |position| &self.specs[position].name,
            |first, rows, cells| {
                let name = &self.specs[first].name;
                let specs = Vec::from_iter(self.specs[first..].iter().take_while(|spec| spec.name == *name));
                cells.encode(&specs, |offset, values| each(first + offset, rows, values))
            },
        )
    }
}
