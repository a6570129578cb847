//! Finding the bin of each value of a feature.

use crate::Simd;

/// Writes each value's bin index, which is the number of `cuts` at or below it. NaN gets the index `missing`.
///
/// `cuts` must be ascending and free of NaN.
pub fn search(simd: Simd, cuts: &[f32], missing: u32, values: &[f32], bin_indices: &mut [u32]) {
    assert_eq!(values.len(), bin_indices.len());
    #[cfg(target_arch = "x86_64")]
    if simd.has_avx512() && cuts.len() <= avx512::MAX_CUTS && values.len() >= avx512::MIN_VALUES {
        // SAFETY: `Simd` reports AVX-512 only after detecting every feature that the function enables.
        return unsafe { avx512::search(cuts, missing, values, bin_indices) };
    }
    #[cfg(target_arch = "x86_64")]
    if simd.has_avx2() && cuts.len() <= MAX_GROUPED_CUTS {
        // SAFETY: `Simd` reports AVX2 only after detecting it and POPCNT.
        return unsafe { avx2::search(cuts, missing, values, bin_indices) };
    }
    #[cfg(target_arch = "aarch64")]
    if cuts.len() <= MAX_GROUPED_CUTS {
        // SAFETY: NEON is part of aarch64.
        return unsafe { neon::search(cuts, missing, values, bin_indices) };
    }
    let _ = simd;
    search_scalar(cuts, missing, values, bin_indices);
}

/// The scalar twin of [`search`].
pub fn search_scalar(cuts: &[f32], missing: u32, values: &[f32], bin_indices: &mut [u32]) {
    for (&value, bin_index) in values.iter().zip(bin_indices) {
        let below = cuts.partition_point(|&cut| cut <= value) as u32;
        *bin_index = if value.is_nan() { missing } else { below };
    }
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
const MAX_GROUPED_CUTS: usize = 17 * 16;

/// Searches in two steps. Comparing with 16 pivots picks one of 17 groups of 16 cuts, and comparing with that group gives
/// the bin. `count` says how many of 16 cuts are at or below a value.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[inline(always)]
fn search_groups<Sixteen: bytemuck::Pod>(
    cuts: &[f32],
    missing: u32,
    values: &[f32],
    bin_indices: &mut [u32],
    count: impl Fn(Sixteen, f32) -> u32,
) {
    // The padding is NaN, which compares false with every value and so is never counted.
    let mut groups = [[f32::NAN; 16]; 17];
    groups.as_flattened_mut()[..cuts.len()].copy_from_slice(cuts);
    let pivots: Sixteen = bytemuck::cast(std::array::from_fn::<_, 16, _>(|i| groups[i][15]));
    let groups: [Sixteen; 17] = bytemuck::cast(groups);
    for (&value, bin_index) in values.iter().zip(bin_indices) {
        let group = count(pivots, value);
        let below = group * 16 + count(groups[group as usize], value);
        *bin_index = std::hint::select_unpredictable(value.is_nan(), missing, below);
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    #[target_feature(enable = "avx2,popcnt")]
    pub fn search(cuts: &[f32], missing: u32, values: &[f32], bin_indices: &mut [u32]) {
        super::search_groups(cuts, missing, values, bin_indices, |[low, high]: [__m256; 2], value| {
            let value = _mm256_set1_ps(value);
            let low = _mm256_castps_si256(_mm256_cmp_ps::<_CMP_LE_OQ>(low, value));
            let high = _mm256_castps_si256(_mm256_cmp_ps::<_CMP_LE_OQ>(high, value));
            _mm256_movemask_epi8(_mm256_packs_epi32(low, high)).count_ones() / 2
        });
    }
}

#[cfg(target_arch = "aarch64")]
mod neon {
    use std::arch::aarch64::*;

    #[target_feature(enable = "neon")]
    pub fn search(cuts: &[f32], missing: u32, values: &[f32], bin_indices: &mut [u32]) {
        super::search_groups(cuts, missing, values, bin_indices, |[a, b, c, d]: [float32x4_t; 4], value| {
            let below = |cuts| vcleq_f32(cuts, vdupq_n_f32(value));
            // A comparison that holds gives -1.
            vaddvq_u32(vaddq_u32(vaddq_u32(below(a), below(b)), vaddq_u32(below(c), below(d)))).wrapping_neg()
        });
    }
}

#[cfg(target_arch = "x86_64")]
mod avx512 {
    use std::arch::x86_64::*;

    const LEVELS: usize = 8;
    /// A binary search covers all but the last of these, which is compared on its own.
    pub const MAX_CUTS: usize = 1 << LEVELS;
    /// For fewer values, arranging the cuts would take longer than it saves.
    pub const MIN_VALUES: usize = 128;
    const LANES: usize = 16;
    /// Each level waits for the one before, so this many vectors of values are searched side by side.
    const VECTORS: usize = 4;

    avx512! {
        /// Runs a binary search for many values at once, with the cuts in registers.
        pub fn search(cuts: &[f32], missing: u32, values: &[f32], bin_indices: &mut [u32]) {
            // The padding is NaN, which compares false with every value and so is never counted.
            let cut = |index: usize| cuts.get(index).copied().unwrap_or(f32::NAN);
            // The search tree in heap order: the root is node 1, and the children of node n are 2n and 2n + 1.
            let mut heap = [f32::NAN; MAX_CUTS];
            for level in 0..LEVELS {
                let step = MAX_CUTS >> level;
                for (place, node) in heap[1 << level..2 << level].iter_mut().enumerate() {
                    *node = cut(place * step + step / 2 - 1);
                }
            }
            // One permutation looks up a pair of registers, which is 32 nodes.
            let pairs: [[__m512; 2]; MAX_CUTS / 32] = bytemuck::cast(heap);
            let last_cut = _mm512_set1_ps(cut(MAX_CUTS - 1));
            let one = _mm512_set1_epi32(1);

            let descend = |level: usize, nodes: __m512i, values: __m512| {
                let look_up = |pair: usize| _mm512_permutex2var_ps(pairs[pair][0], nodes, pairs[pair][1]);
                let choose = |bit: i32, clear, set| {
                    _mm512_mask_blend_ps(_mm512_test_epi32_mask(nodes, _mm512_set1_epi32(bit)), clear, set)
                };
                let among_two = |first: usize| choose(32, look_up(first), look_up(first + 1));
                let cuts = match level {
                    0..5 => look_up(0),
                    5 => look_up(1),
                    6 => among_two(2),
                    _ => choose(64, among_two(4), among_two(6)),
                };
                let left = _mm512_add_epi32(nodes, nodes);
                _mm512_mask_add_epi32(left, _mm512_cmp_ps_mask::<_CMP_LE_OQ>(cuts, values), left, one)
            };
            let bin_index = |leaves: __m512i, values: __m512| {
                let below = _mm512_sub_epi32(leaves, _mm512_set1_epi32(MAX_CUTS as i32));
                let below = _mm512_mask_add_epi32(below, _mm512_cmp_ps_mask::<_CMP_LE_OQ>(last_cut, values), below, one);
                _mm512_mask_set1_epi32(below, _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(values, values), missing as i32)
            };

            let (whole_values, other_values) = values.as_chunks::<{ VECTORS * LANES }>();
            let (whole_indices, other_indices) = bin_indices.as_chunks_mut::<{ VECTORS * LANES }>();
            for (&values, bin_indices) in whole_values.iter().zip(whole_indices) {
                let values: [__m512; VECTORS] = bytemuck::cast(values);
                let mut nodes = [one; VECTORS];
                for level in 0..LEVELS {
                    for (nodes, values) in nodes.iter_mut().zip(values) {
                        *nodes = descend(level, *nodes, values);
                    }
                }
                for (nodes, values) in nodes.iter_mut().zip(values) {
                    *nodes = bin_index(*nodes, values);
                }
                *bin_indices = bytemuck::cast(nodes);
            }
            super::avx2::search(cuts, missing, other_values, other_indices);
        }
    }
}
