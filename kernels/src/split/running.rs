//! The running sums of a feature's bins, which are the two children of each cut.

use super::{Lane, Scorer};
use crate::Simd;
use crate::histogram::GradientSum;

/// Candidate cuts are scored this many at a time.
pub(super) const CHUNK: usize = 64;

/// The gradients and hessians of both children of `N` consecutive cuts, as floats.
#[repr(C, align(64))]
pub(super) struct ChildSums<const N: usize> {
    /// The left child's gradients, its hessians, and then the same for the right child.
    parts: [[f64; N]; 4],
}

impl<const N: usize> ChildSums<N> {
    pub fn new() -> Self {
        Self { parts: [[0.0; N]; 4] }
    }

    /// For each cut, the gradient and the hessian of its left and of its right child.
    #[inline(always)]
    pub fn cuts(&self) -> impl Iterator<Item = [(f64, f64); 2]> {
        let [left_g, left_h, right_g, right_h] = self.parts.each_ref().map(|part| part.iter().copied());
        left_g.zip(left_h).zip(right_g.zip(right_h)).map(|(left, right)| [left, right])
    }

    /// Takes the cuts after each of up to `N` `bins` of `lane`. `left` is the sum before those bins, and becomes
    /// the sum after them.
    #[inline(always)]
    pub fn fill(&mut self, simd: Simd, lane: &Lane<'_>, bins: &[GradientSum], left: &mut GradientSum) {
        #[cfg(target_arch = "x86_64")]
        if simd.has_avx512() {
            // SAFETY: `Simd` reports AVX-512 only after detecting it.
            return unsafe { fill_avx512(self, &lane.scorer, bins, lane.total, left) };
        }
        let _ = simd;
        let mut lefts = [GradientSum::default(); N];
        for (sum, &bin) in lefts.iter_mut().zip(bins) {
            *left = *left + bin;
            *sum = *left;
        }
        let (scorer, total): (Scorer, _) = (lane.scorer, lane.total);
        let [left_g, left_h, right_g, right_h] = &mut self.parts;
        for (at, &left) in lefts[..bins.len().next_multiple_of(8)].iter().enumerate() {
            (left_g[at], left_h[at]) = scorer.to_real(left);
            (right_g[at], right_h[at]) = scorer.to_real(total - left);
        }
    }
}

avx512! {
    #[inline]
    fn fill_avx512<const N: usize>(out: &mut ChildSums<N>, scorer: &Scorer, bins: &[GradientSum], total: GradientSum, left: &mut GradientSum) {
        use std::arch::x86_64::*;

        use bytemuck::cast;

        let zero = _mm512_setzero_si512();
        let picks: [__m512i; 2] = cast([[0i64, 2, 4, 6, 8, 10, 12, 14], [1, 3, 5, 7, 9, 11, 13, 15]]);
        let units = scorer.units();
        let mut before = [_mm512_set1_epi64(left.g), _mm512_set1_epi64(left.h)];
        let mut add_eight = |at: usize, eight: [GradientSum; 8]| {
            let [front, back]: [__m512i; 2] = cast(eight);
            for (part, total) in [total.g, total.h].into_iter().enumerate() {
                let mut sums = _mm512_permutex2var_epi64(front, picks[part], back);
                sums = _mm512_add_epi64(sums, _mm512_alignr_epi64::<7>(sums, zero));
                sums = _mm512_add_epi64(sums, _mm512_alignr_epi64::<6>(sums, zero));
                sums = _mm512_add_epi64(sums, _mm512_alignr_epi64::<4>(sums, zero));
                let lefts = _mm512_add_epi64(sums, before[part]);
                before[part] = _mm512_add_epi64(before[part], _mm512_permutexvar_epi64(_mm512_set1_epi64(7), sums));
                for (side, sums) in [lefts, _mm512_sub_epi64(_mm512_set1_epi64(total), lefts)].into_iter().enumerate() {
                    let reals = _mm512_mul_pd(_mm512_cvtepi64_pd(sums), _mm512_set1_pd(units[part]));
                    out.parts[2 * side + part].as_chunks_mut::<8>().0[at] = cast(reals);
                }
            }
        };
        let (eights, rest) = bins.as_chunks::<8>();
        for (at, &eight) in eights.iter().enumerate() {
            add_eight(at, eight);
        }
        if !rest.is_empty() {
            add_eight(eights.len(), std::array::from_fn(|at| rest.get(at).copied().unwrap_or_default()));
        }
        let [g, h]: [[i64; 8]; 2] = cast(before);
        *left = GradientSum { g: g[0], h: h[0] };
    }
}
