//! The inner loops of arrowwood: slices in, slices out.
//!
//! Every kernel takes a [`Simd`] level and gives the same bits at each level. Each has a scalar twin, usually
//! named `*_scalar`, which is the obvious loop that defines the result. `tests/twins` compares the two, and
//! `benches/kernels.rs` times them. No kernel uses fused multiply-add or the platform's `exp` and `ln`, because
//! their results differ between machines.
//!
//! In training, [`binning`] turns values into the bin indices that a [`block`] stores, [`loss`] computes
//! gradients, [`partition`] moves rows down a tree, [`accumulate`] builds histograms, and [`split`] scans them.
//! In prediction, [`forest`] and [`bitmask_forest`] find leaves, and [`shap`] explains the result.
//! The readers of text parse numbers with [`decimal`].

#[macro_use]
mod simd;

pub mod accumulate;
pub mod binning;
pub mod bitmask_forest;
pub mod block;
#[cfg(feature = "cuda")]
pub mod cuda;
pub mod decimal;
pub mod forest;
pub mod histogram;
pub mod lanes;
pub mod loss;
pub mod math;
pub mod partition;
pub mod shap;
pub mod split;
pub mod sum;

pub use simd::{Simd, vectorize};
