//! Converting gradients to fixed point, and arithmetic on histograms of them.
//!
//! Integer sums do not depend on the order of the rows, which is why threads and workers cannot change a model.
//! Sums wrap on overflow, and the caller checks afterwards that its [`Scale`] was small enough.

use bytemuck::{Pod, Zeroable};

use crate::Simd;
use crate::block::{DenseBlock, MAX_STRIDE};
use crate::lanes::Lanes;
use crate::simd::prefetch;
use crate::sum::{CHUNK, ExactSum};

/// A row's gradient and hessian.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Gradient {
    /// The first derivative of the loss.
    pub g: f32,
    /// The second derivative of the loss.
    pub h: f32,
}

/// A sum of gradients in fixed point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct GradientSum {
    /// The sum of gradients.
    pub g: i64,
    /// The sum of hessians.
    pub h: i64,
}

impl std::ops::Add for GradientSum {
    type Output = Self;
    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self { g: self.g.wrapping_add(other.g), h: self.h.wrapping_add(other.h) }
    }
}

impl std::ops::Sub for GradientSum {
    type Output = Self;
    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self { g: self.g.wrapping_sub(other.g), h: self.h.wrapping_sub(other.h) }
    }
}

/// The powers of two that turn gradients and hessians into integers.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Scale {
    /// The factor for gradients.
    pub g: f32,
    /// The factor for hessians.
    pub h: f32,
}

/// Converts `gradients` to fixed point, by scaling and truncating. A positive hessian becomes at least 1.
///
/// A result whose magnitude is 2^62 or more is unspecified.
pub fn quantize(simd: Simd, gradients: &[Gradient], scale: Scale, out: &mut [GradientSum]) {
    assert_eq!(gradients.len(), out.len());
    #[cfg(target_arch = "x86_64")]
    if simd.has_avx512() {
        // SAFETY: `Simd` reports AVX-512 only after detecting it.
        return unsafe { quantize_avx512(gradients, scale, out) };
    } else if simd.has_avx2() {
        // SAFETY: `Simd` reports AVX2 only after detecting it.
        return unsafe { quantize_avx2(gradients, scale, out) };
    }
    let _ = simd;
    #[cfg(target_arch = "aarch64")]
    // SAFETY: NEON is part of aarch64.
    return unsafe { quantize_neon(gradients, scale, out) };
    #[cfg(not(target_arch = "aarch64"))]
    quantize_scalar(gradients, scale, out);
}

#[cfg(target_arch = "aarch64")]
#[target_feature(enable = "neon")]
fn quantize_neon(gradients: &[Gradient], scale: Scale, out: &mut [GradientSum]) {
    use std::arch::aarch64::*;

    let factor: float32x4_t = bytemuck::cast([[scale.g, scale.h]; 2]);
    let floor: float32x4_t = bytemuck::cast([[f32::NEG_INFINITY, 1.0]; 2]);
    let (pairs, rest) = gradients.as_chunks::<2>();
    let (out_pairs, out_rest) = out.as_chunks_mut::<2>();
    for (&pair, out) in pairs.iter().zip(out_pairs) {
        let raw: float32x4_t = bytemuck::cast(pair);
        let scaled = vmulq_f32(raw, factor);
        let floored = vbslq_f32(vcgtzq_f32(raw), vmaxq_f32(scaled, floor), scaled);
        let wide = [vcvt_f64_f32(vget_low_f32(floored)), vcvt_high_f64_f32(floored)];
        *out = bytemuck::cast([vcvtq_s64_f64(wide[0]), vcvtq_s64_f64(wide[1])]);
    }
    quantize_scalar(rest, scale, out_rest);
}

/// The scalar twin of [`quantize`].
pub fn quantize_scalar(gradients: &[Gradient], scale: Scale, out: &mut [GradientSum]) {
    for (gradient, out) in gradients.iter().zip(out) {
        let h = (gradient.h * scale.h) as i64;
        let g = (gradient.g * scale.g) as i64;
        *out = GradientSum { g, h: if gradient.h > 0.0 { h.max(1) } else { h } };
    }
}

avx512! {
    fn quantize_avx512(gradients: &[Gradient], scale: Scale, out: &mut [GradientSum]) {
        use std::arch::x86_64::*;

        let factor: __m256 = bytemuck::cast([[scale.g, scale.h]; 4]);
        let (fours, rest) = gradients.as_chunks::<4>();
        let (out_fours, out_rest) = out.as_chunks_mut::<4>();
        for (&four, out) in fours.iter().zip(out_fours) {
            let raw: __m256 = bytemuck::cast(four);
            let positive_hessians = _mm256_mask_cmp_ps_mask::<_CMP_GT_OQ>(0xaa, raw, _mm256_setzero_ps());
            let fixed = _mm512_cvttps_epi64(_mm256_mul_ps(raw, factor));
            *out = bytemuck::cast(_mm512_mask_max_epi64(fixed, positive_hessians, fixed, _mm512_set1_epi64(1)));
        }
        quantize_scalar(rest, scale, out_rest);
    }
}

/// AVX2 can convert floats only to 32-bit integers, so each value is converted in a high and a low half.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn quantize_avx2(gradients: &[Gradient], scale: Scale, out: &mut [GradientSum]) {
    use std::arch::x86_64::*;

    const HALF: f32 = (1u32 << 31) as f32;
    let factor: __m256 = bytemuck::cast([[scale.g, scale.h]; 4]);
    let floor: __m256 = bytemuck::cast([[f32::NEG_INFINITY, 1.0]; 4]);
    let join = |high: __m128i, low: __m128i| {
        let high = _mm256_slli_epi64::<31>(_mm256_cvtepi32_epi64(high));
        _mm256_add_epi64(high, _mm256_cvtepi32_epi64(low))
    };
    let (fours, rest) = gradients.as_chunks::<4>();
    let (out_fours, out_rest) = out.as_chunks_mut::<4>();
    for (&four, out) in fours.iter().zip(out_fours) {
        let raw: __m256 = bytemuck::cast(four);
        let scaled = _mm256_mul_ps(raw, factor);
        let positive = _mm256_cmp_ps::<_CMP_GT_OQ>(raw, _mm256_setzero_ps());
        let x = _mm256_blendv_ps(scaled, _mm256_max_ps(scaled, floor), positive);
        let high = _mm256_cvttps_epi32(_mm256_mul_ps(x, _mm256_set1_ps(1.0 / HALF)));
        let taken = _mm256_mul_ps(_mm256_cvtepi32_ps(high), _mm256_set1_ps(HALF));
        let low = _mm256_cvttps_epi32(_mm256_sub_ps(x, taken));
        *out = bytemuck::cast([
            join(_mm256_castsi256_si128(high), _mm256_castsi256_si128(low)),
            join(_mm256_extracti128_si256::<1>(high), _mm256_extracti128_si256::<1>(low)),
        ]);
    }
    quantize_scalar(rest, scale, out_rest);
}

/// One row of a dense block, padded to a fixed size with unspecified bytes.
pub type PaddedRow = [u8; MAX_STRIDE];

multiversion! {
    /// Copies the listed rows and their gradients into contiguous buffers, so that [`crate::accumulate`] can
    /// make several passes over them in cache.
    pub fn gather(
        block: DenseBlock<'_>,
        gradients: &[Gradient],
        rows: &[u16],
        out_rows: &mut [PaddedRow],
        out_gradients: &mut [Gradient],
    ) {
        const AHEAD: usize = 24;
        let fetch = |row: u16| {
            let start = block.bytes.as_ptr().wrapping_add(usize::from(row) * block.stride);
            prefetch(start);
            prefetch(start.wrapping_add(MAX_STRIDE - 1));
            prefetch(gradients.as_ptr().wrapping_add(row.into()));
        };
        for &row in rows.iter().take(AHEAD) {
            fetch(row);
        }
        for (at, ((&row, out_row), out)) in rows.iter().zip(out_rows).zip(out_gradients).enumerate() {
            if let Some(&later) = rows.get(at + AHEAD) {
                fetch(later);
            }
            read_row(block, row.into(), out_row);
            *out = gradients[usize::from(row)];
        }
    }
}

/// Copies one row. Copying a fixed size is faster than copying `stride` bytes, so the padding comes from later
/// rows.
#[inline(always)]
pub(crate) fn read_row(block: DenseBlock<'_>, row: usize, out: &mut PaddedRow) {
    let bytes = &block.bytes[row * block.stride..];
    match bytes.first_chunk() {
        Some(whole) => *out = *whole,
        None => copy_last_row(bytes, out),
    }
}

/// Copies a row near the end of its block. If this were inlined, the compiler would turn the usual 32-byte copy
/// into a call as well.
#[cold]
#[inline(never)]
fn copy_last_row(bytes: &[u8], out: &mut PaddedRow) {
    out[..bytes.len()].copy_from_slice(bytes);
}

/// The scalar twin of [`gather`].
pub fn gather_scalar(
    block: DenseBlock<'_>,
    gradients: &[Gradient],
    rows: &[u16],
    out_rows: &mut [PaddedRow],
    out_gradients: &mut [Gradient],
) {
    for (at, &row) in rows.iter().enumerate() {
        let row = usize::from(row);
        out_rows[at][..block.stride].copy_from_slice(block.slice(row..row + 1).bytes);
        out_gradients[at] = gradients[row];
    }
}

multiversion! {
    /// Adds `other` to `bins`.
    pub fn add(bins: &mut [GradientSum], other: &[GradientSum]) {
        assert_eq!(bins.len(), other.len());
        let other: &[i64] = bytemuck::cast_slice(other);
        let bins: &mut [i64] = bytemuck::cast_slice_mut(bins);
        for (sum, other) in bins.iter_mut().zip(other) {
            *sum = sum.wrapping_add(*other);
        }
    }
}

/// The scalar twin of [`add`].
pub fn add_scalar(bins: &mut [GradientSum], other: &[GradientSum]) {
    for (bin, &other) in bins.iter_mut().zip(other) {
        *bin = *bin + other;
    }
}

multiversion! {
    /// Turns `parent` into the histogram of `child`'s sibling.
    pub fn subtract(parent: &mut [GradientSum], child: &[GradientSum]) {
        assert_eq!(parent.len(), child.len());
        let child: &[i64] = bytemuck::cast_slice(child);
        let parent: &mut [i64] = bytemuck::cast_slice_mut(parent);
        for (sum, child) in parent.iter_mut().zip(child) {
            *sum = sum.wrapping_sub(*child);
        }
    }
}

/// The scalar twin of [`subtract`].
pub fn subtract_scalar(parent: &mut [GradientSum], child: &[GradientSum]) {
    for (bin, &child) in parent.iter_mut().zip(child) {
        *bin = *bin - child;
    }
}

/// The sum of `bins`.
#[inline]
pub fn total<L: Lanes>(bins: &[L]) -> L {
    bins.iter().fold(L::default(), |sum, &bin| sum + bin)
}

/// Adds the magnitudes of the gradients to `sums[0]`, and those of the hessians to `sums[1]`. These totals bound every
/// bin, and so show which [`Scale`] cannot overflow.
pub fn add_magnitudes(simd: Simd, gradients: &[Gradient], sums: &mut [ExactSum; 2]) {
    let (fours, rest) = gradients.as_chunks::<4>();
    add_magnitudes_scalar(rest, sums);
    for chunk in fours.chunks(CHUNK / 4) {
        if let Some(totals) = totals_if_exact(simd, bytemuck::cast_slice(chunk)) {
            for (lane, total) in totals.into_iter().enumerate() {
                sums[lane % 2].add(total);
            }
            continue;
        }
        let pairs: &[[u32; 2]] = bytemuck::cast_slice(chunk);
        for (part, sum) in sums.iter_mut().enumerate() {
            sum.add_chunks(simd, pairs.len(), |start, out| {
                for (out, pair) in out.iter_mut().zip(&pairs[start..]) {
                    *out = f32::from_bits(coarse_magnitude(pair[part])).into();
                }
            });
        }
    }
}

multiversion! {
    /// The total magnitude in each lane of some floats' bits. Magnitudes are rounded up to 11 significant bits, so an `f64`
    /// sums a [`CHUNK`] of them exactly, unless they span more than 32 powers of two.
    fn totals_if_exact(eights: &[[u32; 8]]) -> Option<[f64; 8]> {
        let mut totals = [0f64; 8];
        let mut smallest = [u32::MAX; 8];
        let mut largest = [0u32; 8];
        for eight in eights {
            for lane in 0..8 {
                let magnitude = coarse_magnitude(eight[lane]);
                totals[lane] += f64::from(f32::from_bits(magnitude));
                // Subtracting 1 wraps a zero round to the top, so that zeros are ignored.
                smallest[lane] = smallest[lane].min(magnitude.wrapping_sub(1));
                largest[lane] = largest[lane].max(magnitude);
            }
        }
        (0..8).all(|lane| largest[lane].saturating_sub(smallest[lane]) < 32 << 23).then_some(totals)
    }
}

/// The scalar twin of [`add_magnitudes`].
pub fn add_magnitudes_scalar(gradients: &[Gradient], sums: &mut [ExactSum; 2]) {
    for gradient in gradients {
        for (sum, value) in sums.iter_mut().zip([gradient.g, gradient.h]) {
            sum.add(f32::from_bits(coarse_magnitude(value.to_bits())).into());
        }
    }
}

/// Takes the bits of a float, and returns those of its magnitude rounded up to 11 significant bits. NaN becomes
/// infinity.
#[inline(always)]
fn coarse_magnitude(bits: u32) -> u32 {
    const DROPPED: u32 = (1 << 13) - 1;
    ((bits & !(1 << 31)).min(f32::INFINITY.to_bits()) + DROPPED) & !DROPPED
}
