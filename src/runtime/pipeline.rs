//! Processing a stream of items on several threads, with the results kept in order.
//!
//! A source thread feeds the pool's workers, and the calling thread consumes their results. The number of items
//! in flight is bounded, so a slow sink holds back the source.
//!
//! The first error, panic or cancellation stops every thread, and the call returns only when all have stopped.

use std::sync::atomic::Ordering::Relaxed;

use arrowwood_spill::Reservation;
use crossbeam_channel::bounded;

use crate::Result;
use crate::base::error::{catch_panic, internal};
use crate::runtime::Context;

/// The memory that a [`Pipeline`] needs.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Footprint {
    /// The bytes that the source and the sink need.
    pub fixed: usize,
    /// The bytes for each item in flight, including the work on it and its result.
    pub per_item: usize,
}

impl Footprint {
    /// The memory with only one item in flight.
    pub fn min_bytes(self) -> usize {
        self.fixed + self.per_item
    }
}

/// A source, parallel workers and a sink, joined by bounded channels.
pub(crate) struct Pipeline<'a> {
    context: &'a Context,
    stage: &'static str,
    /// The maximum number of items that have left the source and that the sink has not finished with.
    max_in_flight: usize,
    memory: Reservation,
}

impl<'a> Pipeline<'a> {
    /// Reserves memory for enough items in flight to keep the threads busy, or for fewer if the budget is
    /// tight.
    pub fn new(context: &'a Context, stage: &'static str, footprint: Footprint) -> Result<Self> {
        // Items in flight get at most five eighths of what could be reserved. The rest is left for stored pages
        // and for what the stage reserves as it runs.
        let spare = (context.store.reservable() / 8 * 5).saturating_sub(footprint.fixed);
        // With one and a half items for each thread, a thread that finishes finds the next item waiting.
        let busy = context.threads() + context.threads().div_ceil(2);
        let max_in_flight = (spare / footprint.per_item.max(1)).clamp(1, busy);
        let memory = context.store.reserve(stage, footprint.fixed + max_in_flight * footprint.per_item)?;
        Ok(Self { context, stage, max_in_flight, memory })
    }

    /// Runs `work` on each item in the pool, and `sink` on the results, in order, on this thread.
    pub fn run<T: Send, U: Send>(
        self,
        mut source: impl Iterator<Item = Result<T>> + Send,
        work: impl Fn(T) -> Result<U> + Sync,
        mut sink: impl FnMut(U) -> Result<()>,
    ) -> Result<()> {
        let Self { context, stage, max_in_flight, memory } = self;
        let (min_items, max_items) = source.size_hint();
        let total = (max_items == Some(min_items)).then_some(min_items as u64);
        let work = &work;
        let stopped = &*context.stopping;
        // A slot in this channel is a permit for one item's memory. The source fills a slot before it makes an
        // item, and the sink empties one when it is done with a result.
        let (take_permit, return_permit) = bounded(max_in_flight);
        // Each item has a reply channel of its own. The sink reads those in the order of the source, whichever
        // worker finishes first.
        let (replies_sender, replies) = bounded(max_in_flight);
        let (jobs_sender, jobs) = bounded(max_in_flight);
        let feed = move || {
            while take_permit.send(()).is_ok() && !stopped.load(Relaxed) {
                let Some(item) = catch_panic(|| source.next().transpose(), internal).transpose() else {
                    break;
                };
                let (reply_sender, reply) = bounded(1);
                let failed = item.is_err();
                if replies_sender.send(reply).is_err()
                    || jobs_sender.send((item, reply_sender)).is_err()
                    || failed
                {
                    break;
                }
            }
        };
        let drain = move || {
            context.progress(stage, 0, total);
            for (done, reply) in (1..).zip(replies) {
                sink(reply.recv().map_err(|_| internal("a worker vanished"))??)?;
                let _ = return_permit.recv();
                context.trim_if_near_budget();
                context.progress(stage, done, total);
            }
            Ok(())
        };
        let outcome = std::thread::scope(|threads| {
            threads.spawn(feed);
            context.pool().in_place_scope(|pool| {
                for jobs in std::iter::repeat_n(jobs, max_in_flight.min(context.threads())) {
                    pool.spawn(move |_| {
                        for (item, reply) in jobs.into_iter().take_while(|_| !stopped.load(Relaxed)) {
                            let ready = context.check_cancelled().and(item);
                            let _ = reply.send(ready.and_then(|item| catch_panic(|| work(item), internal)));
                        }
                    });
                }
                let outcome = catch_panic(drain, internal);
                // After a success every thread ends by itself, and a pipe must stay open for the next pipeline.
                stopped.store(outcome.is_err(), Relaxed);
                outcome
            })
        });
        stopped.store(false, Relaxed);
        drop(memory);
        context.trim_allocator();
        outcome
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use super::*;
    use crate::ErrorKind;
    use crate::runtime::Resources;
    use crate::runtime::parallel::for_each;

    fn context() -> Context {
        Context::new(Resources { threads: Some(4), memory: Some(1 << 30), ..Resources::default() }).unwrap()
    }

    #[test]
    fn results_keep_their_order_and_the_sink_holds_back_the_source() {
        let (context, made) = (context(), AtomicUsize::new(0));
        let pipeline = Pipeline::new(&context, "test", Footprint::default()).unwrap();
        let (max_in_flight, mut expected) = (pipeline.max_in_flight, 0);
        let source = (0..500).inspect(|_| _ = made.fetch_add(1, Relaxed)).map(Ok);
        let sink = |item| {
            assert!(item == expected && made.load(Relaxed) <= item + max_in_flight);
            expected += 1;
            Ok(())
        };
        pipeline.run(source, Ok, sink).unwrap();
        assert_eq!(expected, 500);
    }

    #[test]
    fn a_pipeline_that_succeeds_never_signals_its_source_to_stop() {
        let (context, is_done) = (context(), std::sync::atomic::AtomicBool::new(false));
        let signal = context.stop_signal();
        std::thread::scope(|threads| {
            let listener = threads.spawn(|| {
                std::iter::repeat_with(|| signal.check())
                    .take_while(|_| !is_done.load(Relaxed))
                    .all(|it| it.is_ok())
            });
            for _ in 0..200 {
                let pipeline = Pipeline::new(&context, "test", Footprint::default()).unwrap();
                pipeline.run((0..2).map(Ok), Ok, |_| Ok(())).unwrap();
            }
            is_done.store(true, Relaxed);
            assert!(listener.join().unwrap());
        });
    }

    #[test]
    fn an_error_or_panic_in_any_stage_stops_an_endless_source() {
        let context = context();
        for (faulty, panics) in (0..4).flat_map(|stage| [(stage, false), (stage, true)]) {
            let step = |stage, item: usize| match (stage == faulty && item == 50, panics) {
                (true, true) => panic!("boom"),
                (true, false) => Err(error!(Data, "boom")),
                _ => Ok(item),
            };
            let outcome = if faulty == 3 {
                for_each(&context, &mut [(); 4], 0..usize::MAX, |(), item| step(3, item).map(drop))
            } else {
                let pipeline = Pipeline::new(&context, "test", Footprint::default()).unwrap();
                pipeline.run((0..).map(|n| step(0, n)), |n| step(1, n), |n| step(2, n).map(drop))
            };
            let error = outcome.unwrap_err();
            assert!(error.to_string().contains("boom"));
            assert_eq!(error.kind(), if panics { ErrorKind::Internal } else { ErrorKind::Data });
        }
    }
}
