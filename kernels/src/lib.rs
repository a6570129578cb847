//! The inner loops of arrowwood: slices in, slices out.
//!
//! Every kernel takes a [`Simd`] level and gives the same bits at each level. Its `*_scalar` twin
//! is the obvious loop that defines the result; `tests/twins.rs` compares the two, and
//! `benches/kernels.rs` times them. No kernel uses fused multiply-add or the platform's `exp` and
//! `ln`, because those differ between machines.

#[macro_use]
mod simd;

pub mod accumulate;
pub mod binning;
pub mod block;
#[cfg(feature = "cuda")]
pub mod cuda;
pub mod forest;
pub mod histogram;
pub mod lanes;
pub mod loss;
pub mod math;
pub mod partition;
pub mod shap;
pub mod sieve;
pub mod split;
pub mod sum;

pub use simd::Simd;
