//! A [`Device`] on NVIDIA's driver, which is loaded when the first one is opened.

use std::collections::BTreeMap;
use std::ffi::{CString, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUfunction_attribute as Limit, CUresult};

use super::arguments::KERNELS;
use super::{Arguments, Device, Event, Failure, Grid, Place, Properties, Ptr, Result, Stream};

const PTX: &str = concat!(include_str!("../../cuda/kernels.ptx"), "\0");

impl From<DriverError> for Failure {
    fn from(error: DriverError) -> Self {
        let message = || match error.error_string() {
            Ok(text) => format!("{} ({:?})", text.to_string_lossy(), error.0),
            Err(_) => format!("{:?}", error.0),
        };
        match error.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Self::OutOfMemory,
            CUresult::CUDA_ERROR_NO_DEVICE => Self::NoDevice(0),
            CUresult::CUDA_ERROR_STUB_LIBRARY => Self::NoDriver,
            CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION
            | CUresult::CUDA_ERROR_INVALID_PTX
            | CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU => Self::TooOld(message()),
            _ => Self::Other(message()),
        }
    }
}

/// The driver's handles, as numbers; any thread may use them once it has entered the context.
#[derive(Default)]
struct Handles {
    module: Option<usize>,
    streams: Vec<usize>,
    events: Vec<usize>,
    /// The size and place of the allocation at each address.
    allocations: BTreeMap<u64, (usize, Place)>,
}

/// One card's primary context, with the kernels loaded. Dropping it frees all that it made.
pub struct Driver {
    device: sys::CUdevice,
    context: usize,
    properties: Properties,
    functions: BTreeMap<&'static str, usize>,
    handles: Mutex<Handles>,
}

impl Driver {
    /// Opens the card of this number.
    pub fn open(ordinal: usize) -> Result<Self> {
        // SAFETY: this loads the driver's library, whose initialisers are sound. Without the check,
        // the next call would panic.
        if !unsafe { sys::is_culib_present() } {
            return Err(Failure::NoDriver);
        }
        result::init()?;
        let count = result::device::get_count()? as usize;
        if ordinal >= count {
            return Err(Failure::NoDevice(count));
        }
        let device = result::device::get(ordinal as i32)?;
        // SAFETY: the driver has just returned `device`.
        let attribute =
            |name| unsafe { result::device::get_attribute(device, name) }.map(|value| value as usize);
        let properties = Properties {
            name: result::device::get_name(device)?,
            processors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            block_threads: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            shared_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        };
        // SAFETY: as above; `drop` releases it.
        let context = unsafe { result::primary_ctx::retain(device) }? as usize;
        let mut driver =
            Self { device, context, properties, functions: BTreeMap::new(), handles: Mutex::default() };
        driver.load_kernels()?;
        Ok(driver)
    }

    fn load_kernels(&mut self) -> Result<()> {
        self.enter()?;
        // SAFETY: the text ends in a zero.
        let module = unsafe { result::module::load_data(PTX.as_ptr().cast()) }?;
        self.handles().module = Some(module as usize);
        for &name in KERNELS {
            let c_name = CString::new(name).expect("an identifier has no zero in it");
            // SAFETY: the module is loaded.
            let function = unsafe { result::module::get_function(module, c_name) }?;
            self.functions.insert(name, function as usize);
        }
        let (function, limit) =
            (self.functions["accumulate"], Limit::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
        // SAFETY: the function is of that module.
        Ok(unsafe {
            result::function::set_function_attribute(
                function as _,
                limit,
                self.properties.shared_bytes as i32,
            )
        }?)
    }

    /// Makes the context this thread's.
    fn enter(&self) -> Result<()> {
        // SAFETY: the context is retained until `drop`.
        Ok(unsafe { result::ctx::set_current(self.context as _) }?)
    }

    fn handles(&self) -> MutexGuard<'_, Handles> {
        self.handles.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn stream(&self, stream: Stream) -> Result<sys::CUstream> {
        self.enter().map(|()| self.handles().streams[stream.0] as _)
    }

    fn event(&self, event: Event) -> sys::CUevent {
        self.handles().events[event.0] as _
    }

    /// Where some bytes are. They must lie within one allocation.
    fn place(&self, start: Ptr, bytes: usize) -> Place {
        let found = self.handles().allocations.range(..=start.0).next_back().map(|(&at, &entry)| (at, entry));
        match found {
            Some((at, (size, place))) if start.0 + bytes as u64 <= at + size as u64 => place,
            _ => panic!("{bytes} bytes at {start:?} are not within an allocation"),
        }
    }
}

impl Device for Driver {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn free_bytes(&self) -> Result<usize> {
        self.enter()?;
        Ok(result::mem_get_info()?.0)
    }

    fn allocate(&self, place: Place, bytes: usize) -> Result<Ptr> {
        self.enter()?;
        // SAFETY: nothing reads the memory as Rust values. With unified addressing, which every
        // supported card has, pinned memory has the same address on the device.
        let address = unsafe {
            match place {
                Place::Device => result::malloc_sync(bytes.max(1))?,
                Place::Pinned => result::malloc_host(bytes.max(1), sys::CU_MEMHOSTALLOC_DEVICEMAP)? as u64,
            }
        };
        self.handles().allocations.insert(address, (bytes, place));
        Ok(Ptr::at(address))
    }

    fn release(&self, memory: Ptr) {
        let Some((_, place)) = self.handles().allocations.remove(&memory.0) else { return };
        // After a fault these fail too, and the memory goes with the context.
        let _ = self.enter().map(|()| result::ctx::synchronize());
        // SAFETY: it was allocated here, is freed once, and no queued work is left to use it.
        let _ = unsafe {
            match place {
                Place::Device => result::free_sync(memory.0),
                Place::Pinned => result::free_host(memory.0 as _),
            }
        };
    }

    fn with_pinned(&self, memory: Ptr, bytes: usize, work: &mut dyn FnMut(&mut [u8])) -> Result<()> {
        assert_eq!(self.place(memory, bytes), Place::Pinned);
        // SAFETY: the range is mapped host memory, and the trait's contract keeps others out of it.
        work(unsafe { std::slice::from_raw_parts_mut(memory.0 as *mut u8, bytes) });
        Ok(())
    }

    fn new_stream(&self) -> Result<Stream> {
        self.enter()?;
        let (stream, streams) =
            (result::stream::create(result::stream::StreamKind::NonBlocking)?, &mut self.handles().streams);
        streams.push(stream as usize);
        Ok(Stream(streams.len() - 1))
    }

    fn new_event(&self) -> Result<Event> {
        self.enter()?;
        let (event, events) =
            (result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING)?, &mut self.handles().events);
        events.push(event as usize);
        Ok(Event(events.len() - 1))
    }

    fn record(&self, stream: Stream, event: Event) -> Result<()> {
        // SAFETY: streams and events live until `drop`.
        Ok(unsafe { result::event::record(self.event(event), self.stream(stream)?) }?)
    }

    fn wait(&self, stream: Stream, event: Event) -> Result<()> {
        let flags = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
        // SAFETY: as in `record`.
        Ok(unsafe { result::stream::wait_event(self.stream(stream)?, self.event(event), flags) }?)
    }

    fn finish(&self, event: Event) -> Result<()> {
        self.enter()?;
        // SAFETY: as in `record`.
        Ok(unsafe { result::event::synchronize(self.event(event)) }?)
    }

    fn drain(&self, stream: Stream) -> Result<()> {
        // SAFETY: as in `record`.
        Ok(unsafe { result::stream::synchronize(self.stream(stream)?) }?)
    }

    fn copy(&self, stream: Stream, to: Ptr, from: Ptr, bytes: usize) -> Result<()> {
        assert_ne!(self.place(to, bytes), self.place(from, bytes));
        // SAFETY: both ranges are allocated, and `release` waits for the copy.
        Ok(unsafe { sys::cuMemcpyAsync(to.0, from.0, bytes, self.stream(stream)?) }.result()?)
    }

    fn write(&self, stream: Stream, to: Ptr, bytes: &[u8]) -> Result<()> {
        if self.place(to, bytes.len()) == Place::Pinned {
            self.drain(stream)?;
            return self.with_pinned(to, bytes.len(), &mut |pinned| pinned.copy_from_slice(bytes));
        }
        // SAFETY: the range is allocated, and from memory that is not pinned the driver takes a
        // copy before it returns.
        Ok(unsafe { result::memcpy_htod_async(to.0, bytes, self.stream(stream)?) }?)
    }

    fn read(&self, stream: Stream, from: Ptr, bytes: &mut [u8]) -> Result<()> {
        let (stream, place) = (self.stream(stream)?, self.place(from, bytes.len()));
        // SAFETY: the range is allocated, and the stream is idle before `bytes` is given back.
        unsafe {
            if place == Place::Device {
                result::memcpy_dtoh_async(bytes, from.0, stream)?;
            }
            result::stream::synchronize(stream)?;
            if place == Place::Pinned {
                bytes.as_mut_ptr().copy_from(from.0 as *const u8, bytes.len());
            }
        }
        Ok(())
    }

    fn clear(&self, stream: Stream, memory: Ptr, bytes: usize) -> Result<()> {
        assert_eq!(self.place(memory, bytes), Place::Device);
        // SAFETY: the range is allocated.
        Ok(unsafe { result::memset_d8_async(memory.0, 0, bytes, self.stream(stream)?) }?)
    }

    fn launch(&self, stream: Stream, grid: Grid, arguments: &dyn Arguments) -> Result<()> {
        let (function, stream) = (self.functions[arguments.kernel()] as _, self.stream(stream)?);
        let (blocks, threads) = ((grid.blocks as u32, grid.layers as u32, 1), (grid.threads as u32, 1, 1));
        let parameters = &mut [std::ptr::from_ref(arguments).cast::<c_void>().cast_mut()];
        // SAFETY: the kernel takes this one struct, which the driver copies and does not change.
        // The trait's contract covers the pointers in it.
        Ok(unsafe {
            result::launch_kernel(function, blocks, threads, grid.shared_bytes as u32, stream, parameters)
        }?)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let addresses: Vec<u64> = self.handles().allocations.keys().copied().collect();
        addresses.into_iter().for_each(|address| self.release(Ptr::at(address)));
        let Handles { module, streams, events, .. } = std::mem::take(&mut *self.handles());
        let _ = self.enter().map(|()| result::ctx::synchronize());
        // SAFETY: each handle was made here and is destroyed once, with no work left.
        unsafe {
            events.into_iter().for_each(|event| _ = result::event::destroy(event as _));
            streams.into_iter().for_each(|stream| _ = result::stream::destroy(stream as _));
            let _ = module.map(|module| result::module::unload(module as _));
            let _ = result::primary_ctx::release(self.device);
        }
    }
}
