//! A memory budget, and a store that keeps blobs in memory while the budget lasts and on disk after.
//!
//! Whoever needs memory first asks the [`Store`] for a [`Reservation`]. Stored blobs live in whatever
//! is not reserved, and move to disk when a reservation needs their room. Readers cannot tell where
//! a blob was.
//!
//! This crate is internal to arrowwood, and any release may change it.

mod blob;
mod budget;
mod direct;
mod disk;
mod error;
mod prefetch;
mod region;
mod size;
mod store;
pub mod system;

pub use blob::{Blob, Edit};
pub use budget::{Budget, Reservation};
pub use error::{Error, Result};
pub use prefetch::{Lookahead, prefetched};
pub use region::Region;
pub use size::ByteSize;
pub use store::{Store, Tier};
