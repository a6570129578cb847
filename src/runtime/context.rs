//! What every stage of a running job shares: the page store and its budget, the thread pool, and the means to
//! report to the caller.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Once, OnceLock};
use std::time::{Duration, Instant};

use arrowwood_kernels::Simd;
use arrowwood_spill::{Budget, ByteSize, Reservation, Store, system};

use crate::base::MIB;
use crate::base::locks::lock;
use crate::base::option_names::{SPILL_DIR, THREADS};
use crate::runtime::{Allowance, Communicator, Resources, StopSignal};
use crate::{Cancel, Device, Error, Event, Result};

/// The state of memory just after the allocator was trimmed.
#[derive(Clone, Copy)]
struct AfterTrim {
    resident_bytes: u64,
    free_budget: usize,
}

/// The memory, threads and settings of one running job.
pub(crate) struct Context {
    pub store: Store,
    pub allowance: Allowance,
    pub simd: Simd,
    pub resources: Resources,
    /// The number of threads that was asked for. The budget may allow fewer.
    wanted_threads: usize,
    /// `None` once the threads have been [ended](Self::end_threads).
    pool: Option<rayon::ThreadPool>,
    /// Set while a pipeline that has failed is shutting down, to stop its source and workers.
    pub stopping: Arc<AtomicBool>,
    /// The error of a background thread, such as the one that opens the GPU. It stops the job at the next
    /// check.
    pub failure: Arc<OnceLock<Error>>,
    is_muted: AtomicBool,
    tasks_are_tiny: AtomicBool,
    tmpfs_warning: Once,
    disk_space_warning: Once,
    /// A budget that is known to be enough for the whole job, or 0.
    sufficient_budget: AtomicUsize,
    last_trim: Mutex<Option<AfterTrim>>,
    /// What the program that runs the job had resident at its start, or 0 if the budget covers the whole process.
    resident_of_host: u64,
    last_look_at_memory: Mutex<Instant>,
    /// Keeps the stages from reserving the part of the budget that is not theirs.
    _overhead: Reservation,
}

impl Context {
    pub fn new(resources: Resources) -> Result<Self> {
        // Refuse contradictory device options before anything is allocated.
        resources.cuda_ordinal()?;
        let request = resources.request();
        let limit = request.budget()?;
        let wanted_threads = request.threads;
        let allowance = Allowance::new(limit, wanted_threads, resources.fixed_bytes());
        if resources.whole_process.is_some() {
            system::fit_allocator_to(limit, allowance.threads);
        }
        let resident_of_host =
            system::resident_memory().filter(|_| resources.whole_process.is_none()).unwrap_or(0);
        let budget = Budget::new(limit);
        let overhead = budget.reserve("the program", limit - allowance.available)?;
        let store = if resources.spill_dirs.is_empty() {
            Store::new(budget, vec![system::default_spill_folder()])
        } else {
            let store = Store::new(budget, resources.spill_dirs.clone());
            // A folder that the user named is tried now, so that a mistake does not surface at the first spill.
            store.open_files()?;
            store
        };
        if let Some(bytes) = resources.disk {
            store.limit_disk(bytes);
        }
        let context = Self {
            wanted_threads,
            resident_of_host,
            ..Self::on_store(resources, store, allowance, overhead)?
        };
        if allowance.threads < wanted_threads {
            let threads = allowance.threads;
            let limit = ByteSize::from(limit);
            context.note(&format!("using {threads} threads, since {limit} has no room for {wanted_threads}"));
        }
        Ok(context)
    }

    /// The context of a later job on the same store, within the same budget. It is cancelled and observed as `caller` says.
    pub fn for_next_job(&self, caller: &Resources) -> Result<Self> {
        let Resources { cancel, observer, spelling, .. } = caller.clone();
        let resources = Resources { cancel, observer, spelling, ..self.resources.clone() };
        let overhead = self.store.budget().empty_reservation();
        let context = Self::on_store(resources, self.store.clone(), self.allowance, overhead)?;
        Ok(Self { wanted_threads: self.wanted_threads, resident_of_host: self.resident_of_host, ..context })
    }

    fn on_store(
        resources: Resources,
        store: Store,
        allowance: Allowance,
        overhead: Reservation,
    ) -> Result<Self> {
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(allowance.threads)
            .thread_name(|index| format!("arrowwood-{index}"))
            .build()
            .map_err(|cause| {
                error!(Usage, "cannot start {} threads: {cause}; lower `{THREADS}`", allowance.threads)
            })?;
        Ok(Self {
            store,
            allowance,
            simd: Simd::detect(),
            resources,
            wanted_threads: allowance.threads,
            pool: Some(pool),
            stopping: Arc::default(),
            failure: Arc::default(),
            is_muted: false.into(),
            tasks_are_tiny: false.into(),
            tmpfs_warning: Once::new(),
            disk_space_warning: Once::new(),
            sufficient_budget: AtomicUsize::new(0),
            last_trim: Mutex::default(),
            resident_of_host: 0,
            last_look_at_memory: Mutex::new(Instant::now()),
            _overhead: overhead,
        })
    }

    pub fn threads(&self) -> usize {
        self.allowance.threads
    }

    pub fn communicator(&self) -> &Communicator {
        &self.resources.communicator
    }

    pub fn pool(&self) -> &rayon::ThreadPool {
        self.pool.as_ref().expect("a context whose threads have ended runs no job")
    }

    /// Ends the threads of a context that is kept only to make those of [later jobs](Self::for_next_job).
    pub fn end_threads(&mut self) {
        self.pool = None;
    }

    /// Checks that the stages have `needed(allowance)` bytes. If not, returns a [refusal](Self::refusal).
    pub fn require(&self, job: &str, needed: impl Fn(Allowance) -> usize) -> Result<()> {
        if needed(self.allowance) <= self.allowance.available {
            Ok(())
        } else {
            Err(self.refusal(job, needed))
        }
    }

    /// Builds the error for a job that does not fit. The error advises a budget that leaves the stages
    /// `needed(allowance)` bytes. `needed` is a function because a larger budget also allows more threads.
    pub fn refusal(&self, job: &str, needed: impl Fn(Allowance) -> usize) -> Error {
        let limit = ByteSize::from(self.allowance.limit);
        let driver = match self.resources.device {
            Some(Device::Cuda(_)) => {
                format!(" and the CUDA driver's {}", ByteSize::from(Allowance::CUDA_DRIVER_BYTES))
            }
            _ => String::new(),
        };
        let enough = self.budget_for(needed);
        let error = Error::over_budget(enough, |advice| {
            format!("a budget of {limit} is too small for {job}{driver}; {advice} would be enough")
        });
        self.resources.request().with_address_limit_advice(error, enough as u64)
    }

    /// Finds a budget that leaves the stages `needed(allowance)` bytes. Tries the current budget, and then
    /// multiples of 8 MiB in steps of about a sixteenth. Returns `usize::MAX` if none is enough.
    pub fn budget_for(&self, needed: impl Fn(Allowance) -> usize) -> usize {
        const MAX_BUDGET: usize = 1 << 50;
        let larger = std::iter::successors(Some(self.allowance.limit), |&limit| {
            (limit < MAX_BUDGET).then(|| (limit + limit / 16 + 1).next_multiple_of(8 * MIB))
        });
        larger
            .map(|limit| Allowance::new(limit, self.wanted_threads, self.resources.fixed_bytes()))
            .find(|&allowance| needed(allowance) <= allowance.available)
            .map_or(usize::MAX, |allowance| allowance.limit)
    }

    /// Records a budget that is enough for the whole job, as far as is known by now.
    pub fn set_sufficient_budget(&self, bytes: usize) {
        self.sufficient_budget.store(bytes, Relaxed);
    }

    /// Makes a memory error advise a budget for the whole job, and not only for the step that failed.
    pub fn with_full_advice(&self, error: Error) -> Error {
        error.advising_at_least(self.sufficient_budget.load(Relaxed))
    }

    /// Returns freed memory to the system, unless memory use has hardly changed since the last time. Trimming
    /// walks the whole heap, so doing it after each of many small inputs would take quadratic time.
    pub fn trim_allocator(&self) {
        const NEGLIGIBLE: usize = MIB / 2;
        let free = self.store.budget().free();
        let mut last_trim = lock(&self.last_trim);
        if let Some(last) = *last_trim
            && let Some(resident) = system::resident_memory()
            && resident < last.resident_bytes + NEGLIGIBLE as u64
            && free.abs_diff(last.free_budget) < NEGLIGIBLE
        {
            return;
        }
        system::trim_allocator();
        *last_trim =
            system::resident_memory().map(|resident_bytes| AfterTrim { resident_bytes, free_budget: free });
    }

    /// Trims the allocator if resident memory has come close to the budget. Stages that store a blob for each item call
    /// this between items. A blob's small handle outlives the large buffers around it, and can keep the allocator from
    /// ever reusing them.
    pub fn trim_if_near_budget(&self) {
        /// Asking the system takes about a fiftieth of this time.
        const INTERVAL: Duration = Duration::from_millis(1);
        {
            let mut last_look = lock(&self.last_look_at_memory);
            if last_look.elapsed() < INTERVAL {
                return;
            }
            *last_look = Instant::now();
        }
        let Some(resident) = system::resident_memory() else { return };
        let Allowance { limit, .. } = self.allowance;
        let waste = (limit / Allowance::ALLOCATOR_WASTE_DIVISOR) as u64;
        // Other threads go on allocating until the trim has ended, so it starts with as much again to spare.
        let near_budget = self.resident_of_host + limit as u64 - 2 * waste;
        // Memory that the last trim could not return is in use, so only growth since then is worth another.
        let after_trim = lock(&self.last_trim).map_or(0, |last| last.resident_bytes);
        if resident > near_budget.max(after_trim + waste / 4) {
            self.trim_allocator();
        }
    }

    /// Returns an error if the job has been cancelled or a [background thread](Self::failure) has failed.
    /// Stages call this between small steps.
    pub fn check_cancelled(&self) -> Result<()> {
        match self.failure.get() {
            Some(error) => Err(error.duplicate()),
            None => self.resources.cancel.check(),
        }
    }

    /// Returns a signal that is set when the job is cancelled or the current pipeline fails.
    pub fn stop_signal(&self) -> StopSignal {
        StopSignal::new(vec![self.resources.cancel.clone(), Cancel::from_flag(self.stopping.clone())])
    }

    pub fn progress(&self, stage: &'static str, done: u64, total: Option<u64>) {
        if let Some(observer) = &self.resources.observer {
            observer(Event::Progress { stage, done, total });
        }
    }

    pub fn note(&self, message: &str) {
        if !self.is_muted.load(Relaxed) {
            self.resources.note(message);
        }
    }

    pub fn warn(&self, message: &str) {
        if !self.is_muted.load(Relaxed) {
            self.resources.warn(message);
        }
    }

    /// Says whether the coming [scopes](super::parallel::scope) have too little work to share. A caller who has given a
    /// number of threads gets them all the same.
    pub fn set_tasks_are_tiny(&self, are_tiny: bool) {
        self.tasks_are_tiny.store(are_tiny && self.resources.threads.is_none(), Relaxed);
    }

    /// Whether a scope should run all its tasks on one thread.
    pub(super) fn tasks_are_tiny(&self) -> bool {
        self.tasks_are_tiny.load(Relaxed)
    }

    /// Drops all notes and warnings until the result is dropped. That is for trial runs, which would repeat the job's own.
    pub fn mute(&self) -> impl Drop {
        struct Muted<'a>(&'a AtomicBool);
        impl Drop for Muted<'_> {
            fn drop(&mut self) {
                self.0.store(false, Relaxed);
            }
        }
        self.is_muted.store(true, Relaxed);
        Muted(&self.is_muted)
    }

    /// Warns if a spill folder is in memory, or has too little space for its share of `bytes`. Each of the two
    /// warnings is given once a job.
    pub fn check_spill_space(&self, bytes: u64) {
        if bytes == 0 {
            return;
        }
        let share = bytes / self.store.folders().count() as u64;
        for folder in self.store.folders() {
            let Some(volume) = system::volume(folder) else { continue };
            let folder = folder.display();
            if volume.in_memory {
                self.tmpfs_warning.call_once(|| {
                    self.resources.warn(&format!(
                        "the spill folder {folder} is in memory (tmpfs), so spilling there frees none; \
                         give `{SPILL_DIR}` a folder on a disk"
                    ));
                });
            }
            if volume.free < share {
                self.disk_space_warning.call_once(|| {
                    self.resources.warn(&format!(
                        "the spill folder {folder} has {} free, and the job may need {} there; \
                         make room or add a `{SPILL_DIR}`",
                        ByteSize(volume.free),
                        ByteSize(share)
                    ));
                });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_little_disk_space_draws_one_warning() {
        let warnings = Arc::new(Mutex::new(Vec::new()));
        let heard = warnings.clone();
        let observer = move |event: Event<'_>| {
            if let Event::Warning { message, .. } = event {
                lock(&heard).extend(message.contains("may need").then(|| message.to_owned()));
            }
        };
        let resources = Resources { observer: Some(Arc::new(observer)), ..Resources::default() };
        let context = Context::new(resources).unwrap();
        context.check_spill_space(1);
        assert!(lock(&warnings).is_empty());
        context.check_spill_space(1 << 60);
        context.check_spill_space(1 << 61);
        assert_eq!(lock(&warnings).len(), 1);
    }
}
