//! What a job runs on: its memory budget, threads, fellow workers and device.
//!
//! A caller fills in [`Resources`], and the job turns them into the [`Context`] that every stage takes. Stages spread
//! their work over threads with [`pipeline`] or [`parallel`], and over machines with the [`Communicator`].

#[macro_use]
mod resources;

mod allowance;
pub(crate) mod budget;
pub(crate) mod collective;
mod context;
pub(crate) mod device;
#[cfg(feature = "cuda")]
pub(crate) mod gpu;
pub(crate) mod parallel;
pub(crate) mod pipeline;
pub(crate) mod select;
mod stop;

pub(crate) use self::allowance::Allowance;
pub(crate) use self::collective::Communicator;
pub(crate) use self::context::Context;
pub(crate) use self::resources::Resources;
pub(crate) use self::stop::StopSignal;
