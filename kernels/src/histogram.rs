//! Fixed-point gradients, summed by bin.
//!
//! Sums wrap on overflow. The caller checks afterwards that its [`Scale`] left room.

use bytemuck::{Pod, Zeroable};

use crate::Simd;
use crate::block::{Block, MAX_STRIDE, Sparse, Width};
use crate::simd::prefetch;
use crate::sum::ExactSum;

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
pub struct Bin {
    /// The sum of gradients.
    pub g: i64,
    /// The sum of hessians.
    pub h: i64,
}

impl std::ops::Add for Bin {
    type Output = Self;
    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self { g: self.g.wrapping_add(other.g), h: self.h.wrapping_add(other.h) }
    }
}

impl std::ops::Sub for Bin {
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

/// Scales and truncates `gradients`. A positive hessian becomes at least 1.
///
/// A result of 2^62 or more in size is unspecified.
pub fn quantize(simd: Simd, gradients: &[Gradient], scale: Scale, out: &mut [Bin]) {
    assert_eq!(gradients.len(), out.len());
    #[cfg(target_arch = "x86_64")]
    if simd.has_avx2() {
        // SAFETY: `Simd` reports AVX2 only after detecting it.
        return unsafe { quantize_avx2(gradients, scale, out) };
    }
    let _ = simd;
    quantize_scalar(gradients, scale, out);
}

/// The twin of [`quantize`].
pub fn quantize_scalar(gradients: &[Gradient], scale: Scale, out: &mut [Bin]) {
    for (gradient, out) in gradients.iter().zip(out) {
        let h = (gradient.h * scale.h) as i64;
        let g = (gradient.g * scale.g) as i64;
        *out = Bin { g, h: if gradient.h > 0.0 { h.max(1) } else { h } };
    }
}

/// AVX2 converts only to 32-bit integers, so each value goes in two halves.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn quantize_avx2(gradients: &[Gradient], scale: Scale, out: &mut [Bin]) {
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

/// One row of a block, padded with unspecified bytes.
pub type Row = [u8; MAX_STRIDE];

multiversion! {
    /// Copies the listed rows and their gradients side by side, so that [`accumulate`] can make
    /// several passes over them in cache.
    pub fn gather(
        block: Block<'_>,
        gradients: &[Gradient],
        rows: &[u16],
        out_rows: &mut [Row],
        out_gradients: &mut [Gradient],
    ) {
        const AHEAD: usize = 24;
        let fetch = |row: u16| {
            let start = block.bytes.as_ptr().wrapping_add(usize::from(row) * block.stride);
            prefetch(start);
            prefetch(start.wrapping_add(MAX_STRIDE - 1));
            prefetch(gradients.as_ptr().wrapping_add(row.into()));
        };
        rows.iter().take(AHEAD).for_each(|&row| fetch(row));
        for (at, ((&row, out_row), out)) in rows.iter().zip(out_rows).zip(out_gradients).enumerate() {
            if let Some(&later) = rows.get(at + AHEAD) {
                fetch(later);
            }
            let bytes = &block.bytes[usize::from(row) * block.stride..];
            match bytes.first_chunk() {
                Some(whole) => *out_row = *whole,
                None => copy_last_row(bytes, out_row),
            }
            *out = gradients[usize::from(row)];
        }
    }
}

/// Out of line, or the compiler turns the usual 32-byte copy into a call as well.
#[cold]
#[inline(never)]
fn copy_last_row(bytes: &[u8], out: &mut Row) {
    out[..bytes.len()].copy_from_slice(bytes);
}

/// The twin of [`gather`].
pub fn gather_scalar(
    block: Block<'_>,
    gradients: &[Gradient],
    rows: &[u16],
    out_rows: &mut [Row],
    out_gradients: &mut [Gradient],
) {
    for (at, &row) in rows.iter().enumerate() {
        let row = usize::from(row);
        out_rows[at][..block.stride].copy_from_slice(block.slice(row..row + 1).bytes);
        out_gradients[at] = gradients[row];
    }
}

/// A one-byte column needs this many bins after its start, so that no code needs a check.
pub const BYTE_CODES: usize = 256;

/// Columns summed in one pass over the rows. Their bins must stay in the first-level cache.
const TILE: usize = 7;

multiversion! {
    /// Adds each row's gradient to `bins[starts[column] + code]`, for the block's first
    /// `starts.len()` columns.
    pub fn accumulate(block: Block<'_>, starts: &[u32], gradients: &[Bin], bins: &mut [Bin]) {
        in_tiles::<TILE>(block, starts.len(), |at| (at, starts[at] as usize), gradients, bins);
    }
}

multiversion! {
    /// [`accumulate`] for some columns, each given with its start.
    pub fn accumulate_columns(block: Block<'_>, columns: &[(u32, u32)], gradients: &[Bin], bins: &mut [Bin]) {
        // Each column needs a second register here.
        let column = |at: usize| (columns[at].0 as usize, columns[at].1 as usize);
        in_tiles::<4>(block, columns.len(), column, gradients, bins);
    }
}

/// Sums `count` columns, at most `MOST` in a pass. `column` gives each one's place and start.
#[inline(always)]
fn in_tiles<const MOST: usize>(
    block: Block<'_>,
    count: usize,
    column: impl Fn(usize) -> (usize, usize) + Copy,
    gradients: &[Bin],
    bins: &mut [Bin],
) {
    assert!(gradients.len() == block.rows());
    let mut done = 0;
    while done < count {
        let size = (count - done).div_ceil((count - done).div_ceil(MOST));
        let column = move |at| column(done + at);
        match (block.width, size) {
            (Width::One, 1) => tile::<1>(block, column, gradients, bins),
            (Width::One, 2) => tile::<2>(block, column, gradients, bins),
            (Width::One, 3) => tile::<3>(block, column, gradients, bins),
            (Width::One, 4) => tile::<4>(block, column, gradients, bins),
            (Width::One, 5) => tile::<5>(block, column, gradients, bins),
            (Width::One, 6) => tile::<6>(block, column, gradients, bins),
            (Width::One, _) => tile::<TILE>(block, column, gradients, bins),
            _ => (0..size).for_each(|at| accumulate_wide(block, column(at), gradients, bins)),
        }
        done += size;
    }
}

/// Sums `N` one-byte columns in one pass over the rows.
#[inline(always)]
fn tile<const N: usize>(
    block: Block<'_>,
    column: impl Fn(usize) -> (usize, usize),
    gradients: &[Bin],
    bins: &mut [Bin],
) {
    let (len, base) = (bins.len(), bins.as_mut_ptr());
    let mut columns = [(0, base); N];
    for (at, slot) in columns.iter_mut().enumerate() {
        let (place, start) = column(at);
        assert!(place < block.stride && start + BYTE_CODES <= len);
        *slot = (place, base.wrapping_add(start));
    }
    let mut row = block.bytes.as_ptr();
    for &gradient in &gradients[..block.rows()] {
        for (place, first_bin) in columns {
            // SAFETY: the row is in the block, and the assertion covers its code and any code's bin.
            unsafe { add_to(first_bin.add(row.add(place).read().into()), gradient) };
        }
        row = row.wrapping_add(block.stride);
    }
}

/// One vector addition; left alone, the compiler makes two scalar ones.
///
/// # Safety
/// `bin` is valid for reading and writing.
#[inline(always)]
unsafe fn add_to(bin: *mut Bin, gradient: Bin) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE2 is part of x86-64, and `Bin` has the size and alignment of `__m128i`.
    unsafe {
        use std::arch::x86_64::{__m128i, _mm_add_epi64};
        let bin = bin.cast::<__m128i>();
        *bin = _mm_add_epi64(*bin, bytemuck::cast(gradient));
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: the caller vouches for `bin`.
    unsafe {
        *bin = *bin + gradient;
    }
}

/// A column at a time, since one wide column's bins may fill the cache.
fn accumulate_wide(block: Block<'_>, (column, start): (usize, usize), gradients: &[Bin], bins: &mut [Bin]) {
    let (bins, at) = (&mut bins[start..], column * block.width.bytes());
    for (row, &gradient) in block.bytes.chunks_exact(block.stride).zip(gradients) {
        let bin = &mut bins[block.width.read(&row[at..]) as usize];
        *bin = *bin + gradient;
    }
}

/// The twin of [`accumulate`] and, on all columns, of [`accumulate_columns`].
pub fn accumulate_scalar(block: Block<'_>, starts: &[u32], gradients: &[Bin], bins: &mut [Bin]) {
    for (row, &gradient) in gradients.iter().enumerate() {
        for (column, start) in starts.iter().enumerate() {
            let bin = &mut bins[(start + block.code(row, column)) as usize];
            *bin = *bin + gradient;
        }
    }
}

multiversion! {
    /// Adds the gradient of each listed row to the bins of its entries. `gradients` is as long as `rows`.
    pub fn accumulate_sparse(block: Sparse<'_>, rows: &[u16], gradients: &[Bin], bins: &mut [Bin]) {
        // Entries are first laid end to end, so that the loop over them has no branch at a row's
        // end, and can ask for bins well ahead.
        const STAGED: usize = 1024;
        const RUN: usize = Sparse::RUN;
        const AHEAD: usize = 32;
        assert!(rows.len() == gradients.len() && rows.len() <= 1 << 16);
        let (mut entries, mut owners, mut count) = ([0u32; STAGED + AHEAD], [0u16; STAGED + AHEAD], 0);
        let mut flush = |entries: &[u32], owners: &[u16]| {
            entries[..AHEAD].iter().for_each(|&entry| prefetch(bins.as_ptr().wrapping_add(entry as usize)));
            for ((&entry, &later), &owner) in entries.iter().zip(&entries[AHEAD..]).zip(owners) {
                prefetch(bins.as_ptr().wrapping_add(later as usize));
                // SAFETY: the pointer is made from a reference.
                unsafe { add_to(&mut bins[entry as usize], gradients[usize::from(owner)]) };
            }
        };
        for (owner, &row) in rows.iter().enumerate() {
            if let Some(&[near, .., far]) = rows.get(owner + AHEAD / 2..owner + AHEAD) {
                prefetch(block.offsets.as_ptr().wrapping_add(far.into()));
                prefetch(block.entries.as_ptr().wrapping_add(block.offsets[usize::from(near)] as usize));
            }
            let (mut at, end) = (block.offsets[usize::from(row)] as usize, block.offsets[usize::from(row) + 1] as usize);
            loop {
                if count + RUN > STAGED {
                    flush(&entries, &owners[..std::mem::take(&mut count)]);
                }
                entries[count..][..RUN].copy_from_slice(&block.entries[at..][..RUN]);
                owners[count..][..RUN].fill(owner as u16);
                count += RUN.min(end - at);
                at += RUN;
                if at >= end {
                    break;
                }
            }
        }
        flush(&entries, &owners[..count]);
    }
}

/// The twin of [`accumulate_sparse`].
pub fn accumulate_sparse_scalar(block: Sparse<'_>, rows: &[u16], gradients: &[Bin], bins: &mut [Bin]) {
    for (&row, &gradient) in rows.iter().zip(gradients) {
        block
            .row(row.into())
            .iter()
            .for_each(|&entry| bins[entry as usize] = bins[entry as usize] + gradient);
    }
}

multiversion! {
    /// Adds `other` to `bins`.
    pub fn add(bins: &mut [Bin], other: &[Bin]) {
        assert_eq!(bins.len(), other.len());
        let other: &[i64] = bytemuck::cast_slice(other);
        let bins: &mut [i64] = bytemuck::cast_slice_mut(bins);
        bins.iter_mut().zip(other).for_each(|(sum, other)| *sum = sum.wrapping_add(*other));
    }
}

/// The twin of [`add`].
pub fn add_scalar(bins: &mut [Bin], other: &[Bin]) {
    bins.iter_mut().zip(other).for_each(|(bin, &other)| *bin = *bin + other);
}

multiversion! {
    /// Turns `parent` into the histogram of `child`'s sibling.
    pub fn subtract(parent: &mut [Bin], child: &[Bin]) {
        assert_eq!(parent.len(), child.len());
        let child: &[i64] = bytemuck::cast_slice(child);
        let parent: &mut [i64] = bytemuck::cast_slice_mut(parent);
        parent.iter_mut().zip(child).for_each(|(sum, child)| *sum = sum.wrapping_sub(*child));
    }
}

/// The twin of [`subtract`].
pub fn subtract_scalar(parent: &mut [Bin], child: &[Bin]) {
    parent.iter_mut().zip(child).for_each(|(bin, &child)| *bin = *bin - child);
}

/// The sum of `bins`.
#[inline]
pub fn total(bins: &[Bin]) -> Bin {
    bins.iter().fold(Bin::default(), |sum, &bin| sum + bin)
}

multiversion! {
    /// Adds the sizes of the gradients to `sums[0]`, and of the hessians to `sums[1]`. They tell
    /// which [`Scale`] is safe.
    pub fn add_magnitudes(gradients: &[Gradient], sums: &mut [ExactSum; 2]) {
        // Sizes are rounded up to 11 bits, so that floats can sum 1,024 of them without error
        // unless they span more than 32 powers of two.
        for chunk in gradients.chunks(1024) {
            let values: &[u32] = bytemuck::cast_slice(chunk);
            let (eights, rest) = values.as_chunks::<8>();
            let (mut totals, mut least, mut most) = ([0f64; 8], [u32::MAX; 8], [0u32; 8]);
            for eight in eights {
                for lane in 0..8 {
                    let size = coarse_size(eight[lane]);
                    totals[lane] += f64::from(f32::from_bits(size));
                    least[lane] = least[lane].min(size.wrapping_sub(1));
                    most[lane] = most[lane].max(size);
                }
            }
            if (0..8).all(|lane| most[lane].saturating_sub(least[lane]) < 32 << 23) {
                (0..8).for_each(|lane| sums[lane % 2].add(totals[lane]));
                add_magnitudes_scalar(bytemuck::cast_slice(rest), sums);
            } else {
                add_magnitudes_scalar(chunk, sums);
            }
        }
    }
}

/// The twin of [`add_magnitudes`].
pub fn add_magnitudes_scalar(gradients: &[Gradient], sums: &mut [ExactSum; 2]) {
    for gradient in gradients {
        for (sum, value) in sums.iter_mut().zip([gradient.g, gradient.h]) {
            sum.add(f32::from_bits(coarse_size(value.to_bits())).into());
        }
    }
}

/// The bits of a float's size, rounded up to 11 significant bits; infinity for NaN.
#[inline(always)]
fn coarse_size(bits: u32) -> u32 {
    const DROPPED: u32 = (1 << 13) - 1;
    ((bits & !(1 << 31)).min(f32::INFINITY.to_bits()) + DROPPED) & !DROPPED
}
