//! DataFusion: the case files, the async API and the command.

mod cases;
mod command;
mod frames;
mod pool;
#[path = "../engine/support.rs"]
#[expect(dead_code, reason = "the engine's tests use the rest")]
mod support;
mod surface;

/// One thread, so that anything that blocked the runtime would hang the test.
fn run<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}
