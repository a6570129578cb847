//! Dividing a memory budget between fixed overheads and the stages.

use crate::base::MIB;
use crate::runtime::budget::BUDGET_PER_WORKER;

/// The threads that a memory budget can afford, and the memory that it leaves for the stages.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Allowance {
    /// The whole budget, in bytes.
    pub limit: usize,
    pub threads: usize,
    /// The bytes left for the stages, after the program, the threads and the allocator's waste.
    pub available: usize,
}

impl Allowance {
    /// The program's code, libraries and first allocations. The command
    /// [limits](arrowwood_spill::system::limit_resident_code) how much of its code is resident, to keep within this.
    pub(super) const PROGRAM_BYTES: usize = if cfg!(debug_assertions) { 28 * MIB } else { 22 * MIB };
    /// The host memory of NVIDIA's driver at its peak, which is while it compiles the kernels.
    pub(super) const CUDA_DRIVER_BYTES: usize = 320 * MIB;
    /// A thread's stack and allocator arena.
    const THREAD_BYTES: usize = MIB / 2;
    /// One part in this many of the budget is set aside for freed memory that the allocator keeps.
    pub(super) const ALLOCATOR_WASTE_DIVISOR: usize = 12;
    /// However small the budget is, it does not lower the number of threads below this.
    const MIN_THREADS: usize = 2;

    pub(super) fn new(limit: usize, wanted_threads: usize, fixed_bytes: usize) -> Self {
        let threads =
            wanted_threads.min(limit / BUDGET_PER_WORKER).max(wanted_threads.min(Self::MIN_THREADS));
        let overhead = fixed_bytes + threads * Self::THREAD_BYTES + limit / Self::ALLOCATOR_WASTE_DIVISOR;
        Self { limit, threads, available: limit.saturating_sub(overhead) }
    }
}
