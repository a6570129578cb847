//! Run-time choice of the instruction set.

/// An instruction set that this processor is known to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Simd {
    avx2: bool,
}

impl Simd {
    /// What every processor of the target has: SSE2 on x86-64, NEON on aarch64.
    pub const BASELINE: Self = Self { avx2: false };

    /// The best level of this processor.
    pub fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        let avx2 = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("popcnt");
        #[cfg(not(target_arch = "x86_64"))]
        let avx2 = false;
        Self { avx2 }
    }

    /// Every level that this processor can run.
    pub fn available() -> Vec<Self> {
        let mut levels = vec![Self::BASELINE, Self::detect()];
        levels.dedup();
        levels
    }

    /// The level's name, for reports.
    pub fn name(self) -> &'static str {
        if self.has_avx2() { "avx2" } else { "baseline" }
    }

    /// Whether AVX2, BMI1, BMI2 and POPCNT are all present.
    pub(crate) fn has_avx2(self) -> bool {
        self.avx2
    }
}

/// Compiles a function once for each level, and adds a first parameter that picks one.
macro_rules! multiversion {
    ($(#[$meta:meta])* $vis:vis fn $name:ident $(<$generic:ident: $bound:path>)?
        ($($arg:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block) => {
        $(#[$meta])*
        $vis fn $name $(<$generic: $bound>)? (simd: $crate::Simd, $($arg: $type),*) $(-> $result)? {
            #[inline(always)]
            fn body $(<$generic: $bound>)? ($($arg: $type),*) $(-> $result)? $body

            #[cfg(target_arch = "x86_64")]
            if simd.has_avx2() {
                #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
                fn avx2 $(<$generic: $bound>)? ($($arg: $type),*) $(-> $result)? {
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

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    let _ = address;
}

/// `value`, of which the compiler then knows nothing. Unlike `black_box`, it stays in a register.
#[inline(always)]
pub(crate) fn opaque(mut value: u32) -> u32 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the instruction is only a comment.
    unsafe {
        std::arch::asm!("/* {0:e} */", inout(reg) value, options(pure, nomem, nostack, preserves_flags));
    }
    let _ = &mut value;
    value
}
