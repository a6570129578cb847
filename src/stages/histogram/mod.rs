//! Histogram stage: sums the gradients of each node's rows by feature and bin.
//!
//! - **In:** groups of [`PartitionedPage`]s, and a [`HistogramRequest`] for each output of each node to sum.
//! - **Out:** a [`Histogram`] for each node, over this worker's rows. It is complete after
//!   [`HistogramBuilder::finish`].
//! - **Ordering:** sums are integers, so the order of rows, pages and threads cannot change them.
//! - **Failure and cancellation:** summing cannot fail, but taking a histogram from its pool can exceed the budget. The
//!   sweep checks for cancellation between batches of tasks, and drops the unfinished histograms.
//! - **Memory:** there is one histogram for each node, however many threads there are, and each thread has a
//!   [`Scratch`] of fixed size. [`memory`] has the sizes.
//!
//! A histogram has a *segment* for each block of the page layout. A [`HistogramTask`] sums one node's rows of one
//! block, and usually has that segment to itself. Only a node that is too large for one task is summed by several,
//! each in private bins that it then adds to the segment. A [`WholeNode`] is summed without tasks, after the sweep.

mod accumulator;
mod builder;
pub(crate) mod memory;
mod pool;
mod request;
mod scratch;
mod segment;
mod tasks;

use arrowwood_kernels::accumulate::BYTE_BINS;
use arrowwood_kernels::block::MAX_STRIDE;

pub(crate) use self::builder::{HistogramBuilder, WholeNode};
pub(crate) use self::pool::{Histogram, HistogramPool, segments};
pub(crate) use self::request::HistogramRequest;
pub(crate) use self::scratch::Scratch;
pub(crate) use self::tasks::HistogramTask;
pub(crate) use super::buffer_pool::BufferPool;
pub(crate) use super::partition::PartitionedPage;

/// Rows are gathered and summed this many at a time, so that they stay in the second-level cache.
const CHUNK_ROWS: usize = 2048;
/// The largest segment that several tasks may share. Each of them needs private bins of that size.
const MAX_SHARED_BINS: usize = 16_384;
/// The largest segment in which several outputs are summed together. Every block of one-byte bin indices fits.
const MAX_WIDE_BINS: usize = (MAX_STRIDE + 1) * BYTE_BINS;
