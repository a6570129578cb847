//! Sums of floats without rounding, so that neither order nor grouping can change them.

use crate::Simd;
use crate::math::power_of_two;

/// Bits of the number that each digit holds; the other half of an `i64` collects carries.
const DIGIT_BITS: i32 = 32;
/// Enough digits for 2^64 values of any size, in units of the smallest `f64`.
const DIGITS: usize = 69;
const UNIT_EXPONENT: i32 = -1074;
/// Values are reduced this many at a time; 2^10 integers of 51 bits cannot overflow.
pub const CHUNK: usize = 1024;

/// A mergeable fixed-point accumulator wide enough for any sum of `f64`.
#[derive(Clone, Debug)]
pub struct ExactSum {
    digits: [i64; DIGITS],
    additions: u32,
    /// The sum of the infinities and NaNs, which does not depend on order either.
    special: f64,
}

impl Default for ExactSum {
    fn default() -> Self {
        Self { digits: [0; DIGITS], additions: 0, special: 0.0 }
    }
}

/// An [`ExactSum`] as a device accumulates it.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Digits {
    digits: [i64; DIGITS],
    /// 1 for infinity, 2 for minus infinity, and both for NaN.
    special: u64,
}

impl From<&Digits> for ExactSum {
    fn from(&Digits { digits, special }: &Digits) -> Self {
        let special = [0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN][special as usize % 4];
        let mut sum = Self { digits, additions: 0, special };
        sum.carry();
        sum
    }
}

impl ExactSum {
    /// Adds one value. A loop over this is the scalar twin of [`Self::add_all`].
    pub fn add(&mut self, value: f64) {
        if !value.is_finite() {
            self.special += value;
            return;
        }
        let biased = (value.to_bits() >> 52 & 0x7ff) as i32;
        let mantissa = (value.to_bits() & ((1 << 52) - 1)) as i64 | i64::from(biased > 0) << 52;
        let signed = if value < 0.0 { -mantissa } else { mantissa };
        self.add_scaled(signed, biased.max(1) - 1 + UNIT_EXPONENT);
    }

    /// Adds all of `values`, using the slice as scratch space.
    pub fn add_all(&mut self, simd: Simd, values: &mut [f64]) {
        values.chunks_mut(CHUNK).for_each(|chunk| add_chunk(simd, self, chunk));
    }

    /// Adds `term(0)` to `term(count - 1)`, which `fill(start, out)` writes a chunk at a time.
    pub fn add_chunks(&mut self, simd: Simd, count: usize, mut fill: impl FnMut(usize, &mut [f64])) {
        let mut terms = [0.0; CHUNK];
        for start in (0..count).step_by(CHUNK) {
            let terms = &mut terms[..CHUNK.min(count - start)];
            fill(start, terms);
            self.add_all(simd, terms);
        }
    }

    /// Adds everything that `other` has seen.
    pub fn merge(&mut self, other: &Self) {
        self.carry();
        self.digits.iter_mut().zip(&other.digits).for_each(|(digit, other)| *digit += other);
        self.carry();
        self.special += other.special;
    }

    /// As integers that may be added to those of other sums: the digits, and whether it has met each infinity.
    pub fn to_words(&self) -> [i64; DIGITS + 2] {
        let (mut sum, mut words) = (self.clone(), [0; DIGITS + 2]);
        sum.carry();
        words[..DIGITS].copy_from_slice(&sum.digits);
        let has = |infinity: f64| i64::from(self.special == infinity || self.special.is_nan());
        (words[DIGITS], words[DIGITS + 1]) = (has(f64::INFINITY), has(f64::NEG_INFINITY));
        words
    }

    /// From the sum of the [words](Self::to_words) of fewer than 2^30 sums.
    pub fn from_words(words: &[i64; DIGITS + 2]) -> Self {
        let special = u64::from(words[DIGITS] != 0) | u64::from(words[DIGITS + 1] != 0) << 1;
        Self::from(&Digits { digits: std::array::from_fn(|at| words[at]), special })
    }

    /// The sum, within one unit in the last place.
    pub fn value(&self) -> f64 {
        if self.special != 0.0 {
            return if self.special.is_nan() { f64::NAN } else { self.special };
        }
        let mut sum = self.clone();
        sum.carry();
        let negative = sum.digits[DIGITS - 1] < 0;
        if negative {
            sum.digits.iter_mut().for_each(|digit| *digit = -*digit);
            sum.carry();
        }
        let top = sum.digits.iter().rposition(|&digit| digit != 0).unwrap_or(0).max(3);
        let leading =
            sum.digits[top - 3..=top].iter().rfold(0u128, |high, &digit| high << DIGIT_BITS | digit as u128);
        let exponent = (top as i32 - 3) * DIGIT_BITS + UNIT_EXPONENT;
        let size = leading as f64 * power_of_two(exponent / 2) * power_of_two(exponent / 2);
        if negative { -size } else { size }
    }

    /// Adds `integer · 2^exponent`.
    fn add_scaled(&mut self, integer: i64, exponent: i32) {
        let position = exponent - UNIT_EXPONENT;
        let wide = i128::from(integer) << (position % DIGIT_BITS);
        let digits = &mut self.digits[(position / DIGIT_BITS) as usize..][..3];
        digits[0] += i64::from(wide as u32);
        digits[1] += i64::from((wide >> DIGIT_BITS) as u32);
        digits[2] += (wide >> (2 * DIGIT_BITS)) as i64;
        self.additions += 1;
        if self.additions == 1 << 29 {
            self.carry();
        }
    }

    fn carry(&mut self) {
        for at in 0..DIGITS - 1 {
            self.digits[at + 1] += self.digits[at] >> DIGIT_BITS;
            self.digits[at] &= (1 << DIGIT_BITS) - 1;
        }
        self.additions = 0;
    }
}

multiversion! {
    /// Peels the top 50 bits off every value as an integer, and repeats while anything is left.
    fn add_chunk(sum: &mut ExactSum, values: &mut [f64]) {
        loop {
            let top = values.iter().fold(0, |top, v| top.max((v.to_bits() >> 52) as i32 & 0x7ff));
            // Every value is below 2^bound.
            let bound = top - 1022;
            if !(-960..=1000).contains(&bound) {
                return values.iter().for_each(|&value| sum.add(value));
            }
            let rounder = 1.5 * power_of_two(bound + 2);
            let (mut total, mut left_over) = (0u64, 0u64);
            for value in values.iter_mut() {
                let rounded = *value + rounder;
                total = total.wrapping_add(rounded.to_bits().wrapping_sub(rounder.to_bits()));
                *value -= rounded - rounder;
                left_over |= value.to_bits();
            }
            sum.add_scaled(total as i64, bound + 2 - 52);
            if left_over << 1 == 0 {
                return;
            }
        }
    }
}
