//! Small types and helpers that every layer uses.

#[macro_use]
pub(crate) mod error;
#[macro_use]
pub(crate) mod named;

pub(crate) mod atomic;
pub(crate) mod buckets;
pub(crate) mod check;
pub(crate) mod clock;
pub(crate) mod event;
pub(crate) mod feature;
pub(crate) mod fork;
pub(crate) mod locks;
pub(crate) mod option_names;
pub(crate) mod quoting;
pub(crate) mod random;
pub(crate) mod round_shape;
pub(crate) mod rows;
pub(crate) mod runs;
pub(crate) mod span;
pub(crate) mod tally;
pub(crate) mod targets;

pub(crate) const MIB: usize = 1 << 20;
/// The maximum number of classes that a label may have.
pub(crate) const MAX_CLASSES: usize = 65_536;
/// The maximum number of rows in a page, because row numbers within a page are stored in 16 bits. A group must
/// fit in one page, so this limits groups too.
pub(crate) const MAX_ROWS: usize = 1 << 16;
/// The most categories that `max_categories` may allow a feature.
pub(crate) const MAX_CATEGORIES: usize = 1 << 20;
