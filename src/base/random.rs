//! Counter-based random numbers. A draw depends only on the seed and its counter, so threads, workers and
//! devices get the same draws in any order.

/// The finalizer of SplitMix64, which is a one-to-one hash of 64 bits.
#[inline]
pub(crate) fn mix(x: u64) -> u64 {
    let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

/// The use of a stream, which keeps different uses of one seed independent. Changing a number here would change
/// models.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Purpose {
    Holdout = 1,
    Rows = 2,
    Columns = 3,
    Dropout = 4,
    Pairs = 5,
    Folds = 6,
    Samples = 7,
    Trials = 8,
    Reports = 9,
}

/// An endless sequence of random numbers, any of which can be computed directly from its position.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RandomStream(u64);

impl RandomStream {
    pub fn new(seed: i64, purpose: Purpose) -> Self {
        Self(mix(seed as u64)).child(purpose as u64)
    }

    /// The stream's state, from which a CUDA kernel makes the same draws.
    #[cfg(feature = "cuda")]
    pub fn key(self) -> u64 {
        self.0
    }

    /// Derives an independent stream for each `key`.
    #[inline]
    pub fn child(self, key: u64) -> Self {
        /// SplitMix64's increment: 2^64 divided by the golden ratio.
        const GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;
        Self(mix(self.0.wrapping_add(key.wrapping_add(1).wrapping_mul(GAMMA))))
    }

    /// Returns the draw at position `counter`, which is uniform in `[0, 1)`.
    #[inline]
    pub fn uniform(self, counter: u64) -> f64 {
        (self.child(counter).0 >> 11) as i64 as f64 / (1u64 << 53) as f64
    }
}
