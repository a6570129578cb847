//! From values to bin codes.

use crate::Simd;

/// Gives each value the number of `cuts` at or below it, and NaN the code `missing`.
///
/// `cuts` must be ascending and free of NaN.
pub fn search(simd: Simd, cuts: &[f32], missing: u32, values: &[f32], codes: &mut [u32]) {
    assert_eq!(values.len(), codes.len());
    #[cfg(target_arch = "x86_64")]
    if simd.has_avx2() && cuts.len() <= avx2::MAX_CUTS {
        // SAFETY: `Simd` reports AVX2 only after detecting it and POPCNT.
        return unsafe { avx2::search(cuts, missing, values, codes) };
    }
    let _ = simd;
    search_scalar(cuts, missing, values, codes);
}

/// The twin of [`search`].
pub fn search_scalar(cuts: &[f32], missing: u32, values: &[f32], codes: &mut [u32]) {
    for (&value, code) in values.iter().zip(codes) {
        let below = cuts.partition_point(|&cut| cut <= value) as u32;
        *code = if value.is_nan() { missing } else { below };
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    pub const MAX_CUTS: usize = 17 * 16;

    /// A tree of two levels: 16 pivots pick one of 17 runs of 16 cuts.
    #[target_feature(enable = "avx2,popcnt")]
    pub fn search(cuts: &[f32], missing: u32, values: &[f32], codes: &mut [u32]) {
        // NaN is at or below nothing, so padding is never counted.
        let mut runs = [[f32::NAN; 16]; 17];
        runs.as_flattened_mut()[..cuts.len()].copy_from_slice(cuts);
        let pivots: [__m256; 2] = bytemuck::cast(std::array::from_fn::<_, 16, _>(|i| runs[i][15]));
        let runs: [[__m256; 2]; 17] = bytemuck::cast(runs);
        let count = |[low, high]: [__m256; 2], value: __m256| {
            let low = _mm256_castps_si256(_mm256_cmp_ps::<_CMP_LE_OQ>(low, value));
            let high = _mm256_castps_si256(_mm256_cmp_ps::<_CMP_LE_OQ>(high, value));
            _mm256_movemask_epi8(_mm256_packs_epi32(low, high)).count_ones() / 2
        };
        for (&value, code) in values.iter().zip(codes) {
            let spread = _mm256_set1_ps(value);
            let run = count(pivots, spread);
            let below = run * 16 + count(runs[run as usize], spread);
            *code = std::hint::select_unpredictable(value.is_nan(), missing, below);
        }
    }
}
