//! The resources that a caller grants a job, and the builder methods that set them.

use std::path::PathBuf;
use std::sync::Arc;

use crate::base::option_names::{self, DEVICE_MEMORY, ON_CPU, ON_CUDA, Spelling};
use crate::runtime::budget::Request;
use crate::runtime::{Allowance, Communicator};
use crate::{Cancel, Device, Event, Result};

/// A larger number of threads is lowered to this.
const MAX_THREADS: usize = 1024;

type Observer = Arc<dyn Fn(Event<'_>) + Send + Sync>;

/// The resources that a caller allows a job. None of them can change a result.
#[derive(Clone, Default)]
pub(crate) struct Resources {
    /// The memory budget in bytes. The default is half of what is available.
    pub memory: Option<u64>,
    /// The number of worker threads. `None` and 0 both mean one for each processor.
    pub threads: Option<usize>,
    pub spill_dirs: Vec<PathBuf>,
    /// A limit on the bytes that are in spill files at one time.
    pub disk: Option<u64>,
    pub device: Option<Device>,
    pub device_memory: Option<u64>,
    pub cancel: Cancel,
    pub communicator: Arc<Communicator>,
    /// Receives events. Without it, notes and warnings go to the `log` crate.
    pub observer: Option<Observer>,
    /// How notes and warnings spell job options. The default is Rust's spelling.
    pub spelling: Option<Spelling>,
    /// `Some` if the budget bounds the whole process, with its code and data, and not only what the job adds.
    /// The value is the bytes taken by a host interpreter such as Python, or 0.
    pub whole_process: Option<usize>,
}

impl std::fmt::Debug for Resources {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Resources")
            .field("memory", &self.memory)
            .field("threads", &self.threads)
            .field("spill_dirs", &self.spill_dirs)
            .field("device", &self.device)
            .field("device_memory", &self.device_memory)
            .finish_non_exhaustive()
    }
}

impl Resources {
    /// Returns the ordinal of the CUDA device, or `None` for the CPU. Fails if this build or another option
    /// contradicts the choice.
    pub fn cuda_ordinal(&self) -> Result<Option<usize>> {
        match self.device.unwrap_or_default() {
            Device::Cuda(_) if cfg!(not(feature = "cuda")) => {
                bail!(Usage, "this build has no CUDA support; turn on the `cuda` feature, or use `{ON_CPU}`")
            }
            Device::Cuda(ordinal) => Ok(Some(ordinal)),
            Device::Cpu if self.device_memory.is_some() => {
                bail!(Usage, "`{DEVICE_MEMORY}` does not apply to the CPU; leave it out, or add `{ON_CUDA}`")
            }
            Device::Cpu => Ok(None),
        }
    }

    /// The memory and threads that the job asks of the system.
    pub fn request(&self) -> Request {
        let threads = match self.threads {
            Some(0) | None => std::thread::available_parallelism().map_or(1, usize::from),
            Some(threads) => threads.min(MAX_THREADS),
        };
        Request { memory: self.memory, threads, is_whole_process: self.whole_process.is_some() }
    }

    /// The part of the budget that is taken before any thread or stage starts.
    pub(super) fn fixed_bytes(&self) -> usize {
        let mut bytes = 0;
        if let Some(host_bytes) = self.whole_process {
            bytes += host_bytes + Allowance::PROGRAM_BYTES;
        }
        if let Some(Device::Cuda(_)) = self.device {
            bytes += Allowance::CUDA_DRIVER_BYTES;
        }
        if !self.communicator.is_alone() {
            bytes += Communicator::BYTES;
        }
        bytes
    }

    /// Replaces the option placeholders in `message` by the caller's spelling of those options.
    pub fn spell<'a>(&self, message: &'a str) -> std::borrow::Cow<'a, str> {
        option_names::spell(message, self.spelling.unwrap_or(option_names::in_rust))
    }

    pub fn note(&self, message: &str) {
        self.report(Event::Note { message: &self.spell(message), facts: None });
    }

    pub fn warn(&self, message: &str) {
        self.report(Event::Warning { message: &self.spell(message), facts: None });
    }

    /// Gives a note whose `facts` a program may read.
    pub fn note_facts(&self, message: &str, facts: &serde_json::Value) {
        self.report(Event::Note { message: &self.spell(message), facts: Some(facts) });
    }

    /// Gives a warning whose `facts` a program may read.
    pub fn warn_facts(&self, message: &str, facts: &serde_json::Value) {
        self.report(Event::Warning { message: &self.spell(message), facts: Some(facts) });
    }

    /// Passes an event to the observer, or else to the log.
    pub fn report(&self, event: Event<'_>) {
        match (&self.observer, event) {
            (Some(observer), _) => observer(event),
            (None, Event::Note { message, .. }) => log::info!("{message}"),
            (None, Event::Warning { message, .. }) => log::warn!("{message}"),
            (None, _) => {}
        }
    }
}

/// Adds builder methods to a type that has a `resources` field.
///
/// `host` gives those for memory, threads, cancellation and events. With no argument, the methods that choose a
/// device are added to them. `spill` gives `spill_dir` alone.
macro_rules! resource_setters {
    () => {
        resource_setters!(host);

        /// Chooses the hardware. The default is the CPU.
        pub fn device(mut self, device: $crate::Device) -> Self {
            self.resources.device = Some(device);
            self
        }

        /// Bounds the memory that the job allocates on a CUDA device, in bytes. The default is
        /// nine tenths of what is free.
        pub fn device_memory(mut self, bytes: u64) -> Self {
            self.resources.device_memory = Some(bytes);
            self
        }
    };
    (spill) => {
        /// Adds a folder for data that does not fit the memory budget. If there are several, each write goes to the next.
        pub fn spill_dir(mut self, folder: impl Into<std::path::PathBuf>) -> Self {
            self.resources.spill_dirs.push(folder.into());
            self
        }
    };
    (host) => {
        /// Bounds the memory that the job adds to the process, in bytes. The default is half of
        /// what is available.
        pub fn memory(mut self, bytes: u64) -> Self {
            self.resources.memory = Some(bytes);
            self
        }

        /// Sets the number of worker threads. The default is one for each processor available.
        pub fn threads(mut self, threads: usize) -> Self {
            self.resources.threads = Some(threads);
            self
        }

        /// Lets `handle` stop the job.
        pub fn cancel_with(mut self, handle: $crate::Cancel) -> Self {
            self.resources.cancel = handle;
            self
        }

        /// Receives progress, notes and warnings, from any thread. Without an observer, notes and
        /// warnings go to the `log` crate.
        pub fn on_event(mut self, observer: impl Fn($crate::Event<'_>) + Send + Sync + 'static) -> Self {
            self.resources.observer = Some(std::sync::Arc::new(observer));
            self
        }

        /// Sets how notes and warnings spell job options, for a front end other than Rust.
        #[doc(hidden)]
        pub fn spelling(mut self, spelling: $crate::base::option_names::Spelling) -> Self {
            self.resources.spelling = Some(spelling);
            self
        }

        /// Replaces all the resources at once.
        #[cfg(feature = "cli")]
        pub(crate) fn resources(mut self, resources: $crate::runtime::Resources) -> Self {
            self.resources = resources;
            self
        }
    };
}
