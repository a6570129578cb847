//! Joins stored pages into device pages, and chooses where each device page lives.

use std::ops::Range;

use super::format::{PageFormat, Sections, pitch};
use crate::Params;

/// The training parameters that control the cache. Each field has its parameter's name.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub cache_page_ratio: f64,
    pub min_cache_page_bytes: Option<usize>,
    pub prefetch_batches: usize,
    pub prefetch_copy: bool,
    pub max_device_pages: usize,
    pub cache_host_ratio: Option<f64>,
}

impl Settings {
    pub fn new(params: &Params) -> Self {
        Self {
            cache_page_ratio: params.cache_page_ratio.into(),
            min_cache_page_bytes: params.min_cache_page_bytes.map(|bytes| bytes as usize),
            prefetch_batches: params.prefetch_batches,
            prefetch_copy: params.prefetch_copy,
            max_device_pages: params.max_device_pages,
            cache_host_ratio: params.cache_host_ratio.map(f64::from),
        }
    }
}

/// The kind of memory that a device page lives in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tier {
    Device,
    Pinned,
    /// The store's memory or its spill files.
    Store,
}

/// A device page, with the tier that was chosen for it.
#[derive(Clone, Debug)]
pub(super) struct PlacedPage {
    pub set: usize,
    /// The indices of the stored pages that it joins.
    pub stored_pages: Range<usize>,
    pub rows: usize,
    pub bytes: usize,
    /// The part of `bytes` that holds the row state: gradients and margins.
    state_bytes: usize,
    pub tier: Tier,
}

/// The memory that the cache may use, in bytes.
#[derive(Clone, Copy, Debug)]
pub(in crate::backend) struct CacheBudget {
    /// The whole budget of the device, which sets the size of a page.
    pub device_memory: usize,
    /// The device memory that is left for pages, slots and scratch.
    pub device: usize,
    /// The scratch that the kernels need for each row of the longest page.
    pub scratch_per_row: usize,
    /// The host memory for pinned pages.
    pub host: usize,
}

/// The plan of a cache: its device pages, its slots and the kernels' scratch.
#[derive(Clone, Debug)]
pub(in crate::backend) struct Placement {
    pub(super) pages: Vec<PlacedPage>,
    /// The number of buffers through which non-resident pages reach the device.
    pub(super) slots: usize,
    pub(super) slot_bytes: usize,
    pub scratch_bytes: usize,
    pub(super) settings: Settings,
}

impl Placement {
    /// Places the pages, or returns `None` if the device's budget is too small for these settings.
    ///
    /// `sets` has each set's format and the row counts of its stored pages, with the training set first. Each
    /// training page whose index is in `gaps` starts a new device page.
    pub fn new(
        settings: Settings,
        budget: CacheBudget,
        sets: &[(PageFormat, Vec<usize>)],
        gaps: &[usize],
    ) -> Option<Self> {
        let page_bytes = settings
            .min_cache_page_bytes
            .unwrap_or((budget.device_memory as f64 * settings.cache_page_ratio) as usize);
        // The kernels index the scratch with 32-bit integers.
        let max_rows = (1 << 31) / budget.scratch_per_row.max(4);
        let mut pages: Vec<PlacedPage> = (0..sets.len())
            .flat_map(|set| join(set, &sets[set], if set == 0 { gaps } else { &[] }, page_bytes, max_rows))
            .collect();
        let scratch_bytes =
            pages.iter().map(|page| pitch(page.rows)).fold(0, usize::max) * budget.scratch_per_row;

        // Training pages are read once a level and evaluation pages once a round, so evaluation pages leave the
        // device first.
        let training = pages.iter().filter(|page| page.set == 0).count();
        let required_resident =
            settings.cache_host_ratio.map(|ratio| ((1.0 - ratio) * training as f64).round() as usize);
        let mut resident: Vec<usize> = (0..required_resident.unwrap_or(training))
            .chain((training..pages.len()).take(settings.max_device_pages))
            .collect();
        for &index in &resident {
            pages[index].tier = Tier::Device;
        }
        let mut non_resident = NonResident::default();
        for page in pages.iter().filter(|page| page.tier != Tier::Device) {
            non_resident.add(page);
        }
        let total: usize = pages.iter().map(|page| page.bytes).sum();
        let slots = loop {
            let copies = settings.prefetch_copy || non_resident.bytes > budget.host;
            let slots = settings.prefetch_batches.max(1).min(if copies { non_resident.pages } else { 0 });
            if scratch_bytes + (total - non_resident.bytes) + slots * non_resident.largest <= budget.device {
                break slots;
            }
            // A training page that `cache_host_ratio` keeps on the device may not be moved off it.
            let last = resident.pop().filter(|&index| required_resident.is_none() || index >= training)?;
            pages[last].tier = Tier::Store;
            non_resident.add(&pages[last]);
        };

        // Set memory aside for the row state of every non-resident page first, so that it need not spill. Pin pages
        // with the rest.
        let mut free = budget.host.saturating_sub(non_resident.state_bytes);
        for page in pages.iter_mut().filter(|page| page.tier == Tier::Store) {
            if let Some(left) = free.checked_sub(page.bytes - page.state_bytes) {
                page.tier = Tier::Pinned;
                free = left;
            }
        }
        Some(Self { pages, slots, slot_bytes: non_resident.largest, scratch_bytes, settings })
    }

    /// Whether any training page must reach the device anew on each sweep.
    pub fn streams_training_pages(&self) -> bool {
        self.pages.iter().any(|page| page.set == 0 && page.tier != Tier::Device)
    }
}

/// Totals over the pages that do not stay on the device.
#[derive(Default)]
struct NonResident {
    pages: usize,
    bytes: usize,
    state_bytes: usize,
    largest: usize,
}

impl NonResident {
    fn add(&mut self, page: &PlacedPage) {
        self.pages += 1;
        self.largest = self.largest.max(page.bytes);
        self.bytes += page.bytes;
        self.state_bytes += page.state_bytes;
    }
}

/// Joins one set's stored pages into device pages of at most `page_bytes` and `max_rows`. A stored page that is
/// larger than that becomes a device page by itself.
fn join(
    set: usize,
    (format, row_counts): &(PageFormat, Vec<usize>),
    gaps: &[usize],
    page_bytes: usize,
    max_rows: usize,
) -> Vec<PlacedPage> {
    let row_bytes = format.row_bytes();
    let row_state_bytes = format.bytes_in(Sections::GRADIENTS | Sections::MARGINS);
    let max_rows = (page_bytes / row_bytes).min(max_rows);
    let mut pages = Vec::new();
    let mut start = 0;
    for end in gaps.iter().copied().chain([row_counts.len()]) {
        for (range, rows) in group_pages(row_counts[start..end].iter().copied(), max_rows) {
            pages.push(PlacedPage {
                set,
                stored_pages: start + range.start..start + range.end,
                rows,
                bytes: pitch(rows) * row_bytes,
                state_bytes: pitch(rows) * row_state_bytes,
                tier: Tier::Store,
            });
        }
        start = end;
    }
    pages
}

/// Groups consecutive pages, given by their row counts, so that each group's pitch is at most `max_rows`. A larger
/// page forms a group by itself. Returns each group's range of pages and its number of rows.
pub(in crate::backend) fn group_pages(
    pages: impl Iterator<Item = usize>,
    max_rows: usize,
) -> Vec<(Range<usize>, usize)> {
    let mut groups: Vec<(Range<usize>, usize)> = Vec::new();
    for (index, rows) in pages.enumerate() {
        match groups.last_mut() {
            Some((range, total)) if pitch(*total + rows) <= max_rows => {
                range.end = index + 1;
                *total += rows;
            }
            _ => groups.push((index..index + 1, rows)),
        }
    }
    groups
}
