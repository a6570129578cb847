//! Fork-join parallelism for short tasks. Call these functions from inside the context's thread pool.
//!
//! The first error, panic or cancellation stops every thread, and the call returns only when all have stopped.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::base::error::{catch_panic, internal};
use crate::base::locks::lock;
use crate::runtime::Context;
use crate::{Error, Result};

/// The number of calls of [`scope`] so far. A helper that has finished watches it for the next call.
static SCOPES_STARTED: AtomicUsize = AtomicUsize::new(0);

/// The longest time for which [`spin_wait`] keeps a thread awake.
const MAX_SPIN: Duration = Duration::from_micros(300);

thread_local! {
    /// Whether this thread is running the closure of a [`scope`].
    static IS_IN_SCOPE: Cell<bool> = const { Cell::new(false) };
}

/// What a thread is given for its part in a [`scope`].
#[derive(Clone, Copy)]
pub(crate) struct ThreadHandle<'a> {
    /// The thread's index in the pool, which is the same in every scope.
    pub thread_index: usize,
    context: &'a Context,
    failure: &'a OnceLock<Error>,
}

impl ThreadHandle<'_> {
    /// Returns false if another thread of the scope has failed, and an error if the job has been cancelled.
    pub fn should_continue(self) -> Result<bool> {
        self.context.check_cancelled()?;
        Ok(self.failure.get().is_none())
    }

    /// Runs `work` on each task that `next` returns, until there are no more or the scope stops.
    pub fn run_tasks<T>(
        self,
        next: impl Fn() -> Option<T>,
        mut work: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        while let Some(task) = next()
            && self.should_continue()?
        {
            work(task)?;
        }
        Ok(())
    }
}

/// Runs `work` on up to `states.len()` threads, each with one of `states` to itself, and waits for them.
///
/// The calling thread takes the first state, and helpers from the pool take the others. A helper may start late or
/// not at all, so any single call of `work` must be able to finish all the tasks.
pub(crate) fn scope<W: Send>(
    context: &Context,
    states: &mut [W],
    work: impl Fn(&mut W, ThreadHandle<'_>) -> Result<()> + Sync,
) -> Result<()> {
    let Some((first, others)) = states.split_first_mut() else { return Ok(()) };
    let failure = OnceLock::new();
    let run = |state: &mut W| {
        let thread_index = rayon::current_thread_index().unwrap_or(0) % context.threads();
        let thread = ThreadHandle { thread_index, context, failure: &failure };
        let was_in_scope = IS_IN_SCOPE.replace(true);
        if let Err(error) = catch_panic(|| work(state, thread), internal) {
            let _ = failure.set(error);
        }
        IS_IN_SCOPE.set(was_in_scope);
    };
    if others.is_empty() || context.tasks_are_tiny() {
        run(first);
        return failure.into_inner().map_or(Ok(()), Err);
    }
    let caller = rayon::current_thread_index();
    let active_helpers = AtomicUsize::new(0);
    let scopes_started = SCOPES_STARTED.fetch_add(1, Relaxed) + 1;
    let help = |state: &mut W| {
        // While a user's callback waits in rayon, its thread runs other jobs, perhaps this one. Helping here could
        // deadlock, because `work` may wait for that same callback.
        if IS_IN_SCOPE.get() {
            return;
        }
        active_helpers.fetch_add(1, Relaxed);
        run(state);
        // Waking a sleeping thread takes as long as many tasks, and the next scope usually follows at once. So a
        // helper stays awake for it, in a job that this scope does not wait for.
        rayon::spawn(move || {
            spin_wait(|| {
                rayon::current_thread_index() != caller && SCOPES_STARTED.load(Relaxed) == scopes_started
            });
        });
        active_helpers.fetch_sub(1, Relaxed);
    };
    context.pool().in_place_scope(|pool| {
        for state in others {
            pool.spawn(|_| help(state));
        }
        run(first);
        spin_wait(|| active_helpers.load(Relaxed) > 0);
    });
    failure.into_inner().map_or(Ok(()), Err)
}

/// Waits without sleeping while `waiting` returns true, for [`MAX_SPIN`] at most. Returns true if the time ran
/// out.
pub(crate) fn spin_wait(waiting: impl Fn() -> bool) -> bool {
    let started = Instant::now();
    while waiting() {
        if started.elapsed() > MAX_SPIN {
            return true;
        }
        std::thread::yield_now();
    }
    false
}

/// Runs `work` on each task in parallel. Tasks start in the given order, and each thread has one of `states` to
/// itself throughout.
pub(crate) fn for_each<W: Send, T>(
    context: &Context,
    states: &mut [W],
    tasks: impl ExactSizeIterator<Item = T> + Send,
    work: impl Fn(&mut W, T) -> Result<()> + Sync,
) -> Result<()> {
    let threads = tasks.len().min(states.len());
    let queue = Mutex::new(tasks);
    scope(context, &mut states[..threads], |state, thread| {
        thread.run_tasks(|| lock(&queue).next(), |task| work(state, task))
    })
}

/// A queue of tasks for each thread of the pool.
///
/// Moving data between cores that share no cache is slow. So callers push tasks on the same data to the same thread
/// every time, and a thread steals only when its own queue is empty. It steals from the back, so that the same few
/// tasks move each time and the rest stay with their owner.
///
/// `crossbeam-deque` has no queue that any thread can push to and whose thieves take the end opposite to its owner.
pub(crate) struct WorkQueues<T>(Vec<ThreadQueue<T>>);

/// One thread's tasks. The alignment keeps different threads' locks in different pairs of cache lines.
#[repr(align(128))]
struct ThreadQueue<T> {
    tasks: Mutex<VecDeque<T>>,
    /// The number of tasks, which idle threads poll without taking the lock.
    len: AtomicUsize,
}

impl<T> ThreadQueue<T> {
    /// Runs `change` on the tasks under the lock, and keeps `len` up to date.
    fn update<U>(&self, change: impl FnOnce(&mut VecDeque<T>) -> U) -> U {
        let mut tasks = lock(&self.tasks);
        let result = change(&mut tasks);
        self.len.store(tasks.len(), Relaxed);
        result
    }

    fn is_empty(&self) -> bool {
        self.len.load(Relaxed) == 0
    }

    fn pop_front(&self) -> Option<T> {
        if self.is_empty() { None } else { self.update(VecDeque::pop_front) }
    }

    fn pop_back(&self) -> Option<T> {
        if self.is_empty() { None } else { self.update(VecDeque::pop_back) }
    }
}

impl<T> WorkQueues<T> {
    pub fn new(context: &Context) -> Self {
        Self((0..context.threads()).map(|_| ThreadQueue { tasks: Mutex::default(), len: 0.into() }).collect())
    }

    /// Gives each thread an equal share of consecutive `tasks`, which it takes in order or `backwards`.
    pub fn split_evenly(
        context: &Context,
        mut tasks: impl ExactSizeIterator<Item = T>,
        backwards: bool,
    ) -> Self {
        let queues = Self::new(context);
        for (thread_index, queue) in queues.0.iter().enumerate() {
            let count = tasks.len().div_ceil(queues.0.len() - thread_index);
            queue.update(|share| {
                share.extend(tasks.by_ref().take(count));
                if backwards {
                    share.make_contiguous().reverse();
                }
            });
        }
        queues
    }

    /// Appends `tasks` to a thread's queue.
    pub fn push(&self, thread_index: usize, tasks: impl Iterator<Item = T>) {
        self.0[thread_index].update(|queued| queued.extend(tasks));
    }

    /// Whether any thread's queue has a task.
    pub fn has_tasks(&self) -> bool {
        self.0.iter().any(|queue| !queue.is_empty())
    }

    /// Takes the first task of a thread's own queue.
    pub fn pop_own(&self, thread_index: usize) -> Option<T> {
        self.0[thread_index].pop_front()
    }

    /// Takes the first task of a thread's own queue, or else the last task of the next thread that has any.
    pub fn pop_or_steal(&self, thread_index: usize) -> Option<T> {
        let mut others = self.0[thread_index + 1..].iter().chain(&self.0[..thread_index]);
        self.pop_own(thread_index).or_else(|| others.find_map(ThreadQueue::pop_back))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::Resources;

    fn context(threads: usize) -> Context {
        Context::new(Resources { threads: Some(threads), memory: Some(1 << 30), ..Resources::default() })
            .unwrap()
    }

    #[test]
    fn a_thread_that_runs_other_jobs_inside_a_scope_does_not_also_become_its_helper() {
        let (context, mut served) = (context(1), [false; 2]);
        let serve = |served: &mut bool, _: ThreadHandle<'_>| {
            *served = true;
            rayon::yield_now();
            Ok(())
        };
        context.pool().install(|| scope(&context, &mut served, serve)).unwrap();
        assert_eq!(served, [true, false]);
    }

    #[test]
    fn a_thread_takes_its_own_tasks_in_order_and_then_steals_from_the_back() {
        let context = context(3);
        for (backwards, expected) in [(false, [3, 4, 6, 5, 2, 1, 0]), (true, [4, 3, 5, 6, 0, 1, 2])] {
            let queues = WorkQueues::split_evenly(&context, 0..7, backwards);
            assert_eq!(Vec::from_iter(std::iter::from_fn(|| queues.pop_or_steal(1))), expected);
            assert!(!queues.has_tasks());
            queues.push(2, 7..9);
            assert_eq!((queues.pop_own(1), queues.pop_own(2), queues.has_tasks()), (None, Some(7), true));
        }
    }
}
