//! The CUDA device against the CPU, bit for bit: on a stand-in driver that runs the kernels' own
//! sources on the host, and on a real card when `tests/gpu` asks for it.

mod cases;
mod faults;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use arrowwood::Device;
use arrowwood_kernels::cuda::{self, Driver};

/// The stand-in's cards, as tests/shim/driver.cpp numbers them.
#[derive(Clone, Copy)]
enum Shim {
    Plain,
    LittleSharedMemory,
    RunsOutOfMemory,
    Fails,
    Private,
    FullBlocks,
    TooOld,
    Reset,
}

fn shim_folder() -> &'static Path {
    &shim().0
}

/// The stand-in and its folder. It is built and loaded on first use, and has the driver's name, so it is what the
/// product finds from then on.
fn shim() -> &'static (PathBuf, libloading::Library) {
    static LOADED: OnceLock<(PathBuf, libloading::Library)> = OnceLock::new();
    let load = || {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("shim");
        std::fs::create_dir_all(&folder).unwrap();
        let (built, path) =
            (tempfile::NamedTempFile::new_in(&folder).unwrap().into_temp_path(), folder.join("libcuda.so"));
        let status = Command::new("tests/shim/build").arg(&built).status().unwrap();
        assert!(status.success(), "the CUDA tests need a C++ compiler");
        built.persist(&path).unwrap();
        // SAFETY: its initialisers only build tables.
        (folder, unsafe { libloading::Library::new(&path) }.unwrap())
    };
    LOADED.get_or_init(load)
}

impl Shim {
    fn device(self) -> Device {
        shim_folder();
        Device::Cuda(self as usize)
    }
}

/// How many times more rows the cases have on the first card, unless `REHEARSAL_TIMES` lets the stand-in take its place.
/// Each case must have a process of its own, since one fault spoils the context for all that follow.
fn times_on_card() -> usize {
    if let Ok(times) = std::env::var("REHEARSAL_TIMES") {
        return times.parse().unwrap();
    }
    let driver = Driver::open(0).expect("these tests need a card");
    assert!(!cuda::Device::properties(&driver).name.contains("shim"), "this is the stand-in, and not a card");
    40
}

/// Runs each case on the stand-in with few rows, and on a card with so many times more.
macro_rules! on_both {
    ($($case:ident $(on $shim:ident)?),* $(,)?) => {
        mod shim {
            $(
                #[test]
                fn $case() {
                    super::cases::$case([$(super::Shim::$shim,)? super::Shim::Plain][0].device(), 1);
                }
            )*
        }

        mod card {
            $(
                #[test]
                #[ignore = "needs an NVIDIA card; tests/gpu runs it"]
                fn $case() {
                    super::cases::$case(super::Device::Cuda(0), super::times_on_card());
                }
            )*
        }
    };
}

on_both! {
    every_job_gives_the_same_bytes,
    every_objective_gives_the_same_bytes,
    samples_give_the_same_bytes,
    ranking_gives_the_same_bytes,
    steps_on_given_gradients_give_the_same_bytes,
    counts_in_buckets_give_the_same_bytes,
    what_stays_on_the_host_gives_the_same_bytes,
    wide_bin_indices_and_many_categories_give_the_same_bytes on LittleSharedMemory,
    many_columns_and_nodes_give_the_same_bytes,
    workers_give_the_same_bytes,
    sparse_pages_give_the_same_bytes,
    every_cache_setting_gives_the_same_bytes,
    pages_pass_from_spill_files_to_the_device,
    a_checkpoint_passes_between_devices on FullBlocks,
    every_kind_of_prediction_has_the_same_bits,
    too_little_device_memory_is_refused_with_enough,
    device_memory_is_released on Private,
}
