//! Run-time choice of the instruction set.

/// An instruction set that this processor is known to have. Only detection can produce a level above the
/// baseline, and the `unsafe` calls of specialised functions rely on that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Simd(Level);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Baseline,
    Avx2,
    Avx512,
}

impl Simd {
    /// The level that every processor of the target has: SSE2 on x86-64, and NEON on aarch64.
    pub const BASELINE: Self = Self(Level::Baseline);

    /// The best level of this processor.
    pub fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            macro_rules! has {
                ($($feature:tt),*) => { $(is_x86_feature_detected!($feature))&&* };
            }
            if has!("avx2", "bmi1", "bmi2", "popcnt") {
                // Requiring VBMI and VBMI2 also rules out the first processors with AVX-512, which lowered
                // their clock speed to run it.
                let has_avx512 =
                    has!("avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vbmi", "avx512vbmi2");
                return Self(if has_avx512 { Level::Avx512 } else { Level::Avx2 });
            }
        }
        Self::BASELINE
    }

    /// Every level that this processor can run.
    pub fn available() -> Vec<Self> {
        let levels = [Level::Baseline, Level::Avx2, Level::Avx512];
        levels.into_iter().filter(|&level| level <= Self::detect().0).map(Self).collect()
    }

    /// The level's name, for reports.
    pub fn name(self) -> &'static str {
        match self.0 {
            Level::Baseline if cfg!(target_arch = "aarch64") => "neon",
            Level::Baseline => "baseline",
            Level::Avx2 => "avx2",
            Level::Avx512 => "avx512",
        }
    }

    /// Whether one instruction looks up many bytes in a table, as with AVX2 and NEON.
    pub fn has_byte_shuffles(self) -> bool {
        self.0 >= Level::Avx2 || cfg!(target_arch = "aarch64")
    }

    /// Whether AVX2, BMI1, BMI2 and POPCNT are all present.
    #[cfg(target_arch = "x86_64")]
    pub(crate) fn has_avx2(self) -> bool {
        self.0 >= Level::Avx2
    }

    /// Whether every feature that `avx512!` enables is present.
    #[cfg(target_arch = "x86_64")]
    pub(crate) fn has_avx512(self) -> bool {
        self.0 >= Level::Avx512
    }
}

/// Compiles functions for the AVX-512 level.
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_macros))]
macro_rules! avx512 {
    ($($function:item)*) => {$(
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,bmi1,bmi2,popcnt,avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi,avx512vbmi2")]
        $function
    )*};
}

/// Compiles a function once for each level, and adds a first parameter, `simd`, that chooses the version to
/// run.
macro_rules! multiversion {
    ($(#[$meta:meta])* $vis:vis fn $name:ident $(<$($generic:ident $($size:ident)?: $bound:path),+>)?
        ($($arg:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block) => {
        $(#[$meta])*
        $vis fn $name $(<$($generic $($size)?: $bound),+>)? (simd: $crate::Simd, $($arg: $type),*) $(-> $result)? {
            #[inline(always)]
            fn body $(<$($generic $($size)?: $bound),+>)? ($($arg: $type),*) $(-> $result)? $body

            #[cfg(target_arch = "x86_64")]
            if simd.has_avx512() {
                avx512! {
                    fn avx512 $(<$($generic $($size)?: $bound),+>)? ($($arg: $type),*) $(-> $result)? {
                        body($($arg),*)
                    }
                }
                // SAFETY: `Simd` reports AVX-512 only after detecting all its features.
                return unsafe { avx512($($arg),*) };
            } else if simd.has_avx2() {
                #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
                fn avx2 $(<$($generic $($size)?: $bound),+>)? ($($arg: $type),*) $(-> $result)? {
                    body($($arg),*)
                }
                // SAFETY: `Simd` reports AVX2 only after detecting all four features.
                return unsafe { avx2($($arg),*) };
            }
            let _ = simd;
            body($($arg),*)
        }
    };
}

multiversion! {
    /// Runs `work` with the instructions of a level, so that the compiler can vectorise its loops with those. Mark the
    /// closure, and whatever it calls, `#[inline(always)]`.
    pub fn vectorize<F: FnOnce()>(work: F) {
        work();
    }
}

/// Prefetches the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and changes no memory.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
    let _ = address;
}

/// Returns `value` unchanged, but hides it from the optimiser. Unlike with `black_box`, the value stays in a
/// register.
#[inline(always)]
pub(crate) fn opaque(mut value: u64) -> u64 {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: the assembly is only a comment, so it executes nothing.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) value, options(pure, nomem, nostack, preserves_flags));
    }
    let _ = &mut value;
    value
}
