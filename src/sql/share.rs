//! Running a job inside DataFusion: on a share of its memory pool and disk manager, and on a thread outside its runtime.

use std::sync::Arc;

use arrowwood_spill::{ByteSize, system};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::SessionContext;

use crate::base::error::{catch_panic, internal};
use crate::runtime::Resources;
use crate::{Cancel, Error, ErrorKind, Result};

/// A job's reservation in the memory pool. Dropping it returns the memory.
pub(super) struct PoolShare {
    memory: MemoryReservation,
    /// The pool's size, if the budget was derived from it and not given by the user.
    pool_size: Option<usize>,
}

/// The size of the memory pool, unless it is unbounded.
fn pool_size(runtime: &RuntimeEnv) -> Option<usize> {
    if let MemoryLimit::Finite(limit) = runtime.memory_pool.memory_limit() { Some(limit) } else { None }
}

/// The free bytes of the memory pool, or of the machine if the pool is unbounded.
pub(super) fn free_memory(runtime: &RuntimeEnv) -> usize {
    match pool_size(runtime) {
        Some(size) => size.saturating_sub(runtime.memory_pool.reserved()),
        None => system::available_memory() as usize,
    }
}

impl PoolShare {
    /// Reserves the memory budget of `resources`. If no budget is set, sets it to half of what the pool has free.
    pub fn take(runtime: &RuntimeEnv, job: &str, resources: &mut Resources) -> Result<Self> {
        let pool_size = pool_size(runtime).filter(|_| resources.memory.is_none());
        let bytes = *resources.memory.get_or_insert(free_memory(runtime) as u64 / 2);
        let memory = MemoryConsumer::new(format!("arrowwood {job}")).register(&runtime.memory_pool);
        memory.try_grow(bytes as usize).map_err(|cause| {
            let bytes = ByteSize(bytes);
            let cause = cause.strip_backtrace();
            error!(
                Memory,
                "the memory pool cannot give {job} {bytes}; enlarge the pool, or ask for less: {cause}"
            )
        })?;
        Ok(Self { memory, pool_size })
    }

    /// Adds to an out-of-memory error that the budget came from the pool, so that the user knows what to enlarge.
    pub fn explain(&self, error: Error) -> Error {
        match self.pool_size.filter(|_| error.kind() == ErrorKind::Memory) {
            Some(pool) => error.and(format_args!(
                "the job took {} of a memory pool of {}, and takes at most half of what is free, so a larger pool would also do",
                ByteSize::from(self.memory.size()),
                ByteSize::from(pool)
            )),
            None => error,
        }
    }
}

/// Makes the job spill to the disk manager's folders and within its limit, unless the job has spill folders of its own.
fn use_disk_manager(runtime: &Arc<RuntimeEnv>, resources: &mut Resources) -> Result<()> {
    let disks = &runtime.disk_manager;
    if !resources.spill_dirs.is_empty() {
        return Ok(());
    }
    if disks.tmp_files_enabled() {
        // The manager makes its folders only when it is first asked for a file.
        let file = disks.create_tmp_file("arrowwood").map_err(|cause| super::from_datafusion(&cause))?;
        resources.spill_dirs = disks.temp_dir_paths();
        if resources.spill_dirs.is_empty() {
            resources.spill_dirs.extend(file.path().and_then(|path| path.parent()).map(Into::into));
        }
    }
    let free_bytes = disks.max_temp_directory_size().saturating_sub(disks.used_disk_space());
    resources.disk = Some(if resources.spill_dirs.is_empty() { 0 } else { free_bytes });
    Ok(())
}

/// Cancels a job when dropped. The future that awaits the job holds this, so dropping the future stops the job.
pub(super) struct CancelOnDrop(Cancel);

impl CancelOnDrop {
    /// Gives `resources` a child of their cancellation token, so that cancelling this job leaves other jobs running.
    pub fn new(resources: &mut Resources) -> Self {
        resources.cancel = resources.cancel.child();
        Self(resources.cancel.clone())
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// Runs a `job` on a thread of its own, and gives it `resources` whose memory and disk are shares of those of `ctx`. Dropping
/// the future cancels it.
pub(super) async fn run_in_pool<T: Send + 'static>(
    ctx: &SessionContext,
    job: &str,
    mut resources: Resources,
    work: impl FnOnce(Resources) -> Result<T> + Send + 'static,
) -> Result<T> {
    let runtime = ctx.runtime_env();
    let share = PoolShare::take(&runtime, job, &mut resources)?;
    let _tether = CancelOnDrop::new(&mut resources);
    run_on_thread(move || {
        use_disk_manager(&runtime, &mut resources)?;
        work(resources).map_err(|error| share.explain(error))
    })
    .await
}

/// Runs `work` on a new thread, and awaits its result. One of Tokio's blocking threads would delay the runtime's shutdown.
pub(super) async fn run_on_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (reply, outcome) = tokio::sync::oneshot::channel();
    let run = move || _ = reply.send(catch_panic(work, internal));
    let thread = std::thread::Builder::new().name("arrowwood-job".into()).spawn(run);
    thread.map_err(|cause| error!(Usage, "cannot start a thread: {cause}; raise the limit on threads"))?;
    outcome.await.map_err(|_| internal("a job vanished"))?
}
