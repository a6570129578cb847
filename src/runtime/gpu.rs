//! A CUDA device under a memory budget, for training and prediction alike.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;

use arrowwood_kernels::cuda::{Arguments, CudaError, Device, Driver, Event, Grid, Place, Ptr, Stream};
use arrowwood_spill::ByteSize;

use crate::base::MIB;
use crate::base::error::{catch_panic, internal};
use crate::base::locks::lock;
use crate::base::option_names::{DEVICE, DEVICE_MEMORY, MEMORY, ON_CPU, THREADS};
use crate::runtime::Context;
use crate::{Error, Result};

/// Every part of an allocation starts on a multiple of this many bytes.
pub(crate) const ALIGN: usize = 256;

#[doc(hidden)]
impl From<CudaError> for Error {
    fn from(failure: CudaError) -> Self {
        match failure {
            CudaError::NoDriver => {
                error!(Device, "the NVIDIA driver (libcuda.so) is missing; install it, or use `{ON_CPU}`")
            }
            CudaError::NoDevice(0) => error!(
                Device,
                "the NVIDIA driver finds no card; check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or use `{ON_CPU}`"
            ),
            CudaError::NoDevice(count) => {
                error!(
                    Device,
                    "there is no such card; the last is `{}`",
                    DEVICE.with(format_args!("cuda:{}", count - 1))
                )
            }
            CudaError::TooOld(cause) => error!(
                Device,
                "the kernels do not load: {cause}; they need driver 530 and compute capability 7.0 or later, or use `{ON_CPU}`"
            ),
            CudaError::Kernels(cause) => error!(
                Device,
                "the kernels do not load: {}; correct them, or use `{ON_CPU}`",
                crate::base::error::printable(&cause)
            ),
            CudaError::Forked => error!(
                Device,
                "CUDA cannot be used in a child that was forked after its parent had used it; start the child with `spawn`, or use `{ON_CPU}`"
            ),
            CudaError::OutOfMemory => {
                error!(
                    Memory,
                    "the card is out of memory; stop what else is using it, or lower `{DEVICE_MEMORY}`"
                )
            }
            CudaError::Other(cause) => {
                error!(Device, "CUDA failed: {cause}; check the card with `nvidia-smi`, or use `{ON_CPU}`")
            }
        }
    }
}

fn cannot_use(ordinal: usize, error: impl Into<Error>) -> Error {
    error.into().at(format_args!("cannot use cuda:{ordinal}"))
}

/// A GPU that is being opened on a background thread. Opening can take seconds, so it overlaps with reading the
/// data.
pub(crate) struct PendingGpu {
    thread: Mutex<Option<JoinHandle<()>>>,
    outcome: Arc<OnceLock<Result<Arc<Gpu>>>>,
}

impl PendingGpu {
    /// Starts opening a GPU. A missing GPU is an error at once. Any later failure stops the job at its next
    /// check for cancellation.
    pub fn start(context: &Context, ordinal: usize) -> Result<Self> {
        Driver::check(ordinal).map_err(|failure| cannot_use(ordinal, failure))?;
        let outcome = Arc::new(OnceLock::new());
        let thread_outcome = outcome.clone();
        let failure = context.failure.clone();
        let limit = context.resources.device_memory;
        let open = move || {
            if let Err(error) =
                thread_outcome.get_or_init(|| catch_panic(|| Gpu::open(ordinal, limit), internal))
            {
                failure.get_or_init(|| error.duplicate());
            }
        };
        let thread = std::thread::Builder::new().name("arrowwood-cuda".into()).spawn(open);
        let thread =
            thread.map_err(|cause| error!(Usage, "cannot start a thread: {cause}; lower `{THREADS}`"))?;
        Ok(Self { thread: Mutex::new(Some(thread)), outcome })
    }

    /// Waits until the GPU is open. The first call also tells the user which GPU it is.
    pub fn finish(&self, context: &Context) -> Result<&Arc<Gpu>> {
        let gpu = self.outcome.wait().as_ref().map_err(Error::duplicate)?;
        if self.join() {
            let name = &gpu.device.properties().name;
            context.note(&format!("using up to {} of the {name}", ByteSize::from(gpu.limit)));
            if let Some(note) = gpu.kernels_note() {
                context.note(&note);
            }
        }
        Ok(gpu)
    }

    /// Joins the background thread. Returns true only for the call that did so.
    fn join(&self) -> bool {
        lock(&self.thread).take().map(JoinHandle::join).is_some()
    }
}

impl Drop for PendingGpu {
    /// Waits for the thread, because the process must not exit while a thread is inside the driver.
    fn drop(&mut self) {
        self.join();
    }
}

/// An open CUDA device, with an account of the memory that the job has allocated on it.
pub(crate) struct Gpu {
    pub device: Arc<dyn Device>,
    /// The budget for device memory, in bytes.
    pub limit: usize,
    /// The device memory that was free when the device was opened. No larger limit is advised.
    available: usize,
    used: AtomicUsize,
    peak: AtomicUsize,
    /// Streams and events last as long as the device, so those that are no longer in use wait here to be used again.
    spare_streams: Mutex<Vec<Stream>>,
    spare_events: Mutex<Vec<Event>>,
}

impl Gpu {
    pub fn open(ordinal: usize, limit: Option<u64>) -> Result<Arc<Self>> {
        let open = || Self::new(Arc::new(Driver::open(ordinal)?), limit);
        open().map_err(|error| cannot_use(ordinal, error))
    }

    /// Returns a note for the user if the kernels were loaded from a file, in place of the built-in ones.
    pub fn kernels_note(&self) -> Option<String> {
        let path = self.device.properties().kernels_file.as_ref()?;
        Some(format!("using the kernels in {}", path.display()))
    }

    /// Puts `device` under a memory limit. The default leaves a tenth of the free memory to the driver and to
    /// other programs.
    pub fn new(device: Arc<dyn Device>, limit: Option<u64>) -> Result<Arc<Self>> {
        let available = device.free_bytes()?;
        if let Some(limit) = limit.filter(|&limit| limit > available as u64) {
            let limit = ByteSize(limit);
            let free = ByteSize::from(available);
            bail!(
                Memory,
                "`{DEVICE_MEMORY}` is {limit}, but only {free} of the card is free; lower it, or leave it out"
            );
        }
        let limit = limit.map_or(available / 10 * 9, |limit| limit as usize);
        Ok(Arc::new(Self {
            device,
            limit,
            available,
            used: 0.into(),
            peak: 0.into(),
            spare_streams: Mutex::default(),
            spare_events: Mutex::default(),
        }))
    }

    /// A stream that nothing else uses, until it is [given back](Self::give_back).
    pub fn take_stream(&self) -> Result<Stream> {
        Ok(lock(&self.spare_streams).pop().map_or_else(|| self.device.new_stream(), Ok)?)
    }

    /// An event that nothing else uses, until it is [given back](Self::give_back).
    pub fn take_event(&self) -> Result<Event> {
        Ok(lock(&self.spare_events).pop().map_or_else(|| self.device.new_event(), Ok)?)
    }

    pub fn give_back(&self, streams: impl IntoIterator<Item = Stream>, events: impl Iterator<Item = Event>) {
        lock(&self.spare_streams).extend(streams);
        lock(&self.spare_events).extend(events);
    }

    /// The part of the budget that is not allocated.
    pub fn unallocated_bytes(&self) -> usize {
        self.limit - self.used.load(Relaxed)
    }

    pub fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    /// Returns the plan that `fit` makes for the current limit. If it makes none, returns an error that advises
    /// a limit for which it does.
    pub fn require<T>(&self, job: &str, fit: impl Fn(usize) -> Option<T>) -> Result<T> {
        fit(self.limit).ok_or_else(|| {
            let mut larger = std::iter::successors(Some(self.limit), |&limit| {
                Some((limit + limit / 16 + 1).next_multiple_of(MIB)).filter(|&limit| limit <= self.available)
            });
            let remedy = match larger.find(|&limit| fit(limit).is_some()) {
                Some(enough) => format!("`{}` would be enough", DEVICE_MEMORY.with(ByteSize::from(enough))),
                None => {
                    format!("the card has too little free; use smaller or fewer pages on it, or `{ON_CPU}`")
                }
            };
            error!(
                Memory,
                "{} of device memory is too little for {job}; {remedy}",
                ByteSize::from(self.limit)
            )
        })
    }

    /// Allocates `bytes` for `what`, which names the purpose in errors. Only device memory is charged here.
    /// Pinned memory counts against the host's budget, where the caller must reserve it.
    pub fn allocate(self: &Arc<Self>, place: Place, what: &str, bytes: usize) -> Result<Allocation> {
        let size = ByteSize::from(bytes);
        let charge = if place == Place::Device { bytes } else { 0 };
        let grown = |used: usize| Some(used + charge).filter(|&total| total <= self.limit);
        let before = self.used.fetch_update(Relaxed, Relaxed, grown).map_err(|used| {
            let free = ByteSize::from(self.limit - used); let limit = ByteSize::from(self.limit);
            error!(
                Memory,
                "{size} of device memory is needed for {what}, but only {free} of {limit} is free; raise `{DEVICE_MEMORY}`"
            )
        })?;
        // The owner exists before the allocation does, so that dropping it refunds the charge if the driver
        // refuses.
        let mut memory = Allocation { gpu: self.clone(), start: Ptr::NULL, bytes, charge, taken: 0 };
        memory.start = self.device.allocate(place, bytes).map_err(|failure| match (failure, place) {
            (CudaError::OutOfMemory, Place::Pinned) => {
                error!(Memory, "the system refused to pin {size} of memory for {what}; lower `{MEMORY}`")
            }
            (failure, _) => Error::from(failure).at(format_args!("cannot allocate {size} for {what}")),
        })?;
        self.peak.fetch_max(before + charge, Relaxed);
        Ok(memory)
    }

    /// Sizes a grid for a kernel that loops over `items` along the first axis and `layers` along the second.
    /// The kernels stride by the size of the grid, so it need only be large enough to keep the device busy.
    pub fn grid(&self, items: usize, layers: usize) -> Grid {
        /// The launch bound that these kernels declare.
        const MAX_BLOCK_THREADS: usize = 256;
        const BLOCKS_PER_PROCESSOR: usize = 8;
        let properties = self.device.properties();
        let threads = properties.block_threads.min(MAX_BLOCK_THREADS);
        let max_blocks = BLOCKS_PER_PROCESSOR * properties.processors;
        let layers = layers.clamp(1, max_blocks);
        Grid {
            blocks: items.div_ceil(threads).clamp(1, max_blocks / layers),
            layers,
            threads,
            shared_bytes: 0,
        }
    }

    /// Launches a kernel on the [grid](Self::grid) for `items` and `layers`.
    pub fn launch(
        &self,
        stream: Stream,
        items: usize,
        layers: usize,
        arguments: impl Arguments,
    ) -> Result<()> {
        Ok(self.device.launch(stream, self.grid(items, layers), &arguments)?)
    }

    /// Waits for `stream`, and then copies from the device into `values`.
    pub fn read<T>(&self, stream: Stream, from: Ptr<T>, values: &mut [T]) -> Result<()>
    where
        T: bytemuck::NoUninit + bytemuck::AnyBitPattern,
    {
        Ok(self.device.read(stream, from.cast(), bytemuck::cast_slice_mut(values))?)
    }
}

/// One allocation of device or pinned memory, which is handed out in consecutive parts. Dropping it waits for
/// the device's queued work.
pub(crate) struct Allocation {
    gpu: Arc<Gpu>,
    pub start: Ptr,
    pub bytes: usize,
    /// The bytes charged to the device's budget, which is 0 for pinned memory.
    charge: usize,
    /// The bytes that have been handed out.
    taken: usize,
}

impl Allocation {
    /// The size of an allocation that holds parts of these sizes, with their alignment.
    pub fn size_for(parts: impl IntoIterator<Item = usize>) -> usize {
        parts.into_iter().map(|bytes| bytes.next_multiple_of(ALIGN)).sum()
    }

    /// Hands out the next `bytes` of the allocation.
    pub fn take<T>(&mut self, bytes: usize) -> Ptr<T> {
        let start = self.start.offset(self.taken);
        self.taken += bytes.next_multiple_of(ALIGN);
        assert!(self.taken <= self.bytes, "an allocation is smaller than its parts");
        start.cast()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.start.0 != 0 {
            self.gpu.device.release(self.start);
        }
        self.gpu.used.fetch_sub(self.charge, Relaxed);
    }
}
