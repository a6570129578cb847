//! Tests the cache's placement, memory bound and ordering on a device that records its operations.

mod recorder;

use proptest::prelude::*;

use self::recorder::{Kind, Recorder};
use super::*;
use crate::Params;
use crate::runtime::Resources;
use crate::stages::pages;

const ROWS: usize = 500;
const STRIDES: [usize; 2] = [3, 4];
/// The bytes of a row's gradient, bin indices, label, weight and margin.
const ROW_BYTES: usize = 8 + 7 + 8 + 4;
const PAGE_BYTES: usize = 512 * ROW_BYTES;

/// The access of a sweep that builds histograms.
const HISTOGRAM_SWEEP: Access =
    Access { reads: Sections::GRADIENTS.and(Sections::BIN_INDICES), writes: Sections::NONE };
/// The access of the sweep between rounds.
const GRADIENT_SWEEP: Access = Access {
    reads: Sections::BIN_INDICES.and(Sections::TARGETS).and(Sections::MARGINS),
    writes: Sections::GRADIENTS.and(Sections::MARGINS),
};
/// The access of a sweep that writes the first row state.
const FIRST_SWEEP: Access = Access { reads: Sections::NONE, writes: GRADIENT_SWEEP.writes };

/// What a field holds for some rows after it has been written `version` times.
fn contents(field: &std::ops::Range<usize>, first_row: u64, rows: usize, version: usize) -> Vec<u8> {
    let first = first_row as usize * field.len();
    (first..first + rows * field.len()).map(|at| (at % 251 + 7 * field.start + 31 * version) as u8).collect()
}

fn format() -> PageFormat {
    PageFormat::new(
        1,
        STRIDES.into_iter(),
        crate::base::targets::TargetLayout { labels: 1, weighted: true, ..Default::default() },
        1,
    )
}

/// A cache on a recording device. Its sweeps check every byte that they read, and change every byte that they
/// write.
struct Fixture<'a> {
    recorder: Arc<Recorder>,
    cache: Cache<'a>,
    /// How often each set's state has been written.
    versions: Vec<usize>,
}

fn context() -> Context {
    Context::new(Resources { threads: Some(2), memory: Some(64 << 20), ..Resources::default() }).unwrap()
}

impl<'a> Fixture<'a> {
    /// Builds a cache with the parameters in `text`. The sizes of `sets` and both budgets are numbers of stored
    /// pages. Returns `None` if the device's budget is too small.
    fn new(context: &'a Context, text: &str, sets: &[usize], device: usize, host: usize) -> Option<Self> {
        let mut params = Params::new();
        params.set_all(text.split_whitespace().filter_map(|pair| pair.split_once('='))).unwrap();
        let (recorder, limit) = (Arc::new(Recorder::new()), device * PAGE_BYTES);
        let gpu = Gpu::new(recorder.clone(), Some(limit as u64)).unwrap();
        let page = |number: usize| {
            let first_row = (number * ROWS) as u64;
            let fields = |sections| {
                format()
                    .fields(sections)
                    .map(|field| contents(&field, first_row, ROWS, 0))
                    .collect::<Vec<_>>()
            };
            let put = |bytes: &Vec<u8>| context.store.put(spill::Tier::Page, bytes, 1).unwrap();
            let (blocks, targets) = (
                fields(Sections::BIN_INDICES).iter().map(put).collect(),
                put(&fields(Sections::TARGETS).concat()),
            );
            pages::Page { rows: ROWS, first_row, blocks, targets, target_layout: format().targets }
        };
        let shapes: Vec<_> = sets.iter().map(|&pages| (format(), vec![ROWS; pages])).collect();
        let budget =
            CacheBudget { device_memory: limit, device: limit, scratch_per_row: 0, host: host * PAGE_BYTES };
        let placement = Placement::new(Settings::new(&params), budget, &shapes, &[])?;
        let pages = sets.iter().map(|&pages| (format(), (0..pages).map(page).collect())).collect();
        let stream = gpu.device.new_stream().unwrap();
        let staging = Staging::new(context, &gpu, Cache::staging_bytes(&shapes, 0), params.prefetch_batches);
        let cache =
            Cache::new(context, &gpu, stream, placement, Arc::new(staging.unwrap().into()), pages).unwrap();
        let mut fixture = Self { recorder, cache, versions: vec![0; sets.len()] };
        for set in 0..sets.len() {
            fixture.sweep(set, FIRST_SWEEP);
        }
        Some(fixture)
    }

    /// Sweeps one set, and returns the number of rows that the sweep saw.
    fn sweep(&mut self, set: usize, access: Access) -> usize {
        let version = self.versions[set];
        let stream = self.cache.compute;
        let mut rows = 0;
        let process = |page: Page| {
            let mut log = self.recorder.log();
            let mut uses = Vec::new();
            let count = page.rows as usize;
            for (sections, writes) in [(access.reads, false), (access.writes, true)] {
                for field in format().fields(sections) {
                    let is_state = format().fields(GRADIENT_SWEEP.writes).any(|state| state == field);
                    let expected = contents(
                        &field,
                        page.first_row,
                        count,
                        if is_state { version + usize::from(writes) } else { 0 },
                    );
                    let start = page.gradients.cast::<u8>().offset(field.start * page.pitch as usize);
                    let bytes = log.bytes(start, expected.len());
                    if writes {
                        bytes.copy_from_slice(&expected);
                    }
                    assert!(bytes == expected, "field {field:?} of the page at row {}", page.first_row);
                    uses.push((start, expected.len(), writes));
                }
            }
            log.record_operation(Kind::Kernel, stream, &uses);
            rows += count;
            Ok(())
        };
        self.cache.sweep(set, access, process).unwrap();
        self.versions[set] += usize::from(access.writes != Sections::NONE);
        rows
    }

    /// How many of one sweep's kernels have a later upload that need not wait for them.
    fn overlapped(&mut self, access: Access) -> usize {
        let first = self.recorder.log().operations.len();
        self.sweep(0, access);
        let log = self.recorder.log();
        let operations = &log.operations[first..];
        let overlaps = |&(at, kernel): &(usize, &recorder::Operation)| {
            let mut until_next = operations[at + 1..].iter().take_while(|next| next.kind != Kind::Kernel);
            kernel.kind == Kind::Kernel
                && until_next.any(|next| next.kind == Kind::Upload && !next.follows(kernel))
        };
        operations.iter().enumerate().filter(overlaps).count()
    }
}

proptest! {
    #![proptest_config(crate::seeded_cases(96))]

    #[test]
    fn the_bound_holds_and_no_buffer_is_used_before_its_event(
        sets in proptest::collection::vec(1..12usize, 1..4),
        (device, host) in (1..24usize, 0..16usize),
        (slots, copies, kept) in (0..4, any::<bool>(), 0..3),
        size in prop_oneof![Just("-1"), Just("0"), Just("30000"), Just("50000")],
        ratio in prop_oneof![Just("auto"), Just("0.7"), Just("1")],
        sweeps in proptest::collection::vec((0..6usize, any::<bool>()), 8),
    ) {
        let text = format!("prefetch_batches={slots} prefetch_copy={copies} max_device_pages={kept} min_cache_page_bytes={size} cache_host_ratio={ratio}");
        let context = context();
        let Some(mut fixture) = Fixture::new(&context, &text, &sets, device, host) else { return Err(TestCaseError::reject("too small")) };
        for (set, updates_gradients) in sweeps {
            let set = if set < sets.len() { set } else { 0 };
            prop_assert_eq!(fixture.sweep(set, if updates_gradients { GRADIENT_SWEEP } else { HISTOGRAM_SWEEP }), sets[set] * ROWS);
        }
        let Fixture { recorder, cache, .. } = fixture;
        // The two staging buffers come on top of the host's budget.
        prop_assert!(recorder.log().in_use(Place::Pinned) <= (host + 2) * PAGE_BYTES);
        drop(cache);
        let log = recorder.log();
        prop_assert!(log.peak <= device * PAGE_BYTES);
        prop_assert_eq!((log.races, log.in_use(Place::Device), log.in_use(Place::Pinned)), (0, 0, 0));
    }
}

#[test]
fn without_events_the_recorder_finds_races() {
    let context = context();
    let mut fixture = Fixture::new(&context, "min_cache_page_bytes=0", &[8], 2, 99).unwrap();
    fixture.recorder.log().ignores_events = true;
    fixture.sweep(0, GRADIENT_SWEEP);
    assert!(fixture.recorder.log().races > 0);
}

#[test]
fn the_next_page_is_copied_while_one_computes() {
    let context = context();
    // A host budget of 99 pins every page, and one of 0 leaves them all in the store.
    for (host, access) in
        [(99, HISTOGRAM_SWEEP), (99, GRADIENT_SWEEP), (0, HISTOGRAM_SWEEP), (0, GRADIENT_SWEEP)]
    {
        let fixture = |slots| {
            Fixture::new(
                &context,
                &format!("min_cache_page_bytes=0 cache_host_ratio=1 prefetch_batches={slots}"),
                &[10],
                2,
                host,
            )
        };
        // Nine of the ten pages overlap with a copy, since no page follows the last.
        assert_eq!(fixture(2).unwrap().overlapped(access), 9);
        assert_eq!(fixture(1).unwrap().overlapped(access), 0);
    }
}

#[test]
fn what_fits_stays_and_a_sweep_starts_on_what_the_last_one_left() {
    let context = context();
    let mut fixture = Fixture::new(&context, "min_cache_page_bytes=0", &[10, 1], 6, 5).unwrap();
    let DeviceStats { device_pages, pinned_pages, stored_pages, .. } = fixture.cache.stats;
    assert_eq!((device_pages, pinned_pages, stored_pages), (4, 3, 4));
    fixture.sweep(0, HISTOGRAM_SWEEP);
    fixture.cache.stats = DeviceStats::default();
    for _ in 0..3 {
        fixture.sweep(0, HISTOGRAM_SWEEP);
    }
    let DeviceStats { hits, misses, bytes_to_device, bytes_from_device, .. } = fixture.cache.stats;
    assert_eq!(
        (hits, misses, bytes_to_device, bytes_from_device),
        (3 * 6, 3 * 4, 3 * 4 * 15 * ROWS as u64, 0)
    );
}

#[test]
fn the_settings_decide_the_pages_and_their_places() {
    let context = context();
    for (text, expected) in [
        // An eighth of 32 stored pages is four.
        ("", (4 + 1, 1)),
        ("cache_page_ratio=0.25", (2 + 1, 0)),
        ("min_cache_page_bytes=0", (16 + 1, 7)),
        ("min_cache_page_bytes=28KiB max_device_pages=3", (8 + 3, 1)),
        ("max_device_pages=0", (4, 2)),
        ("cache_host_ratio=0.75", (1 + 1, 3 + 1)),
    ] {
        let stats = Fixture::new(&context, text, &[16, 8], 32, 99).unwrap().cache.stats.clone();
        assert_eq!((stats.device_pages, stats.pinned_pages), expected, "{text}");
    }
    assert!(Fixture::new(&context, "cache_host_ratio=0.2", &[16], 8, 99).is_none());

    let mut fixture =
        Fixture::new(&context, "prefetch_copy=false min_cache_page_bytes=0", &[16], 8, 99).unwrap();
    assert_eq!(
        (fixture.overlapped(GRADIENT_SWEEP), fixture.cache.stats.device_pages, fixture.cache.stats.misses),
        (0, 8, 0)
    );
}
