//! Histogram bins that hold the sums of one output, or of several outputs side by side. Each output is a lane.
//!
//! Adding a whole SIMD vector takes little longer than adding 16 bytes. So outputs that sum the same rows, such
//! as the roots of a multi-class round, share one addition.

use std::ops::Add;

use bytemuck::{Pod, Zeroable};

use crate::Simd;
use crate::histogram::{Gradient, GradientSum, Scale, quantize};

/// The maximum number of outputs that are summed together.
pub const MAX_LANES: usize = 4;

/// The number of outputs that it is fastest to sum together at this SIMD level.
pub fn best_count(simd: Simd) -> usize {
    #[cfg(target_arch = "x86_64")]
    if simd.has_avx512() {
        return MAX_LANES;
    }
    let _ = simd;
    2
}

/// A histogram bin with one [`GradientSum`] for each of its outputs.
pub trait Lanes: Pod + Default + Add<Output = Self> {
    /// The number of columns to sum in one pass over the rows.
    const TILE: usize;

    /// Runs [`quantize`] on each output's gradients with that output's scale, into consecutive lanes of `out`.
    /// Any remaining lanes are left unchanged.
    fn quantize<'a>(simd: Simd, lanes: impl Iterator<Item = (&'a [Gradient], Scale)>, out: &mut [Self]);

    /// Adds `other` in place, in as few instructions as possible.
    #[inline(always)]
    fn add_at_once(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Lanes for GradientSum {
    const TILE: usize = 7;

    fn quantize<'a>(simd: Simd, lanes: impl Iterator<Item = (&'a [Gradient], Scale)>, out: &mut [Self]) {
        for (gradients, scale) in lanes {
            quantize(simd, gradients, scale, out);
        }
    }

    /// Uses one vector addition. Without the intrinsic, the compiler makes two scalar additions.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn add_at_once(&mut self, other: Self) {
        let sum: &mut std::arch::x86_64::__m128i = bytemuck::cast_mut(self);
        // SAFETY: SSE2 is part of x86-64.
        *sum = unsafe { std::arch::x86_64::_mm_add_epi64(*sum, bytemuck::cast(other)) };
    }

    #[cfg(target_arch = "aarch64")]
    #[inline(always)]
    fn add_at_once(&mut self, other: Self) {
        let sum: &mut std::arch::aarch64::int64x2_t = bytemuck::cast_mut(self);
        // SAFETY: NEON is part of aarch64.
        *sum = unsafe { std::arch::aarch64::vaddq_s64(*sum, bytemuck::cast(other)) };
    }
}

/// One bin for `N` outputs. A slice of these is fastest when it is aligned to a cache line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct WideSum<const N: usize>(pub [GradientSum; N]);

impl<const N: usize> Default for WideSum<N> {
    fn default() -> Self {
        Self::zeroed()
    }
}

impl<const N: usize> Add for WideSum<N> {
    type Output = Self;
    #[inline(always)]
    fn add(mut self, other: Self) -> Self {
        for lane in 0..N {
            self.0[lane] = self.0[lane] + other.0[lane];
        }
        self
    }
}

impl<const N: usize> Lanes for WideSum<N> {
    /// With two outputs, the bins of four columns fill the L1 cache. Wider bins overflow that cache anyway, and
    /// then it is better to make fewer passes.
    const TILE: usize = if N == 2 { 4 } else { GradientSum::TILE };

    fn quantize<'a>(simd: Simd, lanes: impl Iterator<Item = (&'a [Gradient], Scale)>, out: &mut [Self]) {
        const CHUNK: usize = 128;
        let mut fixed = [GradientSum::default(); CHUNK];
        for (lane, (gradients, scale)) in lanes.enumerate() {
            for (gradients, out) in gradients.chunks(CHUNK).zip(out.chunks_mut(CHUNK)) {
                quantize(simd, gradients, scale, &mut fixed[..out.len()]);
                for (wide, bin) in out.iter_mut().zip(&fixed) {
                    wide.0[lane] = *bin;
                }
            }
        }
    }
}
