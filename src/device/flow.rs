//! The order of work in a sweep on the CPU.
//!
//! Threads visit pages, and whoever completes a wave of them deals out its sums. A thread does its
//! own sums first, then visits another page, and helps with others' sums only if it may not. So
//! none waits for another until the last wave.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arrowwood_kernels::partition::Position;

use super::Effort;
use super::visit::{Sheet, Visit, Worker};
use crate::Result;
use crate::context::{Context, lock, unlocked};
use crate::crew::{Hands, Seat, for_each, linger, together};
use crate::histogram::{Builder, Partitioned, Scratch, Task};
use crate::pages::Pace;

/// Pages that are ready to be summed, and the tasks that do it.
struct Wave {
    pages: Vec<Partitioned>,
    tasks: Vec<Task>,
}

/// The pages of the next wave, each with the thread that visited it.
#[derive(Default)]
struct Gathering {
    pages: Vec<(usize, Partitioned)>,
    /// In the whole sweep.
    visited: usize,
}

struct Flow<'a, 'b> {
    context: &'a Context,
    builder: &'a Builder<'b>,
    pace: Pace,
    count: usize,
    unvisited: Hands<&'a mut Sheet>,
    /// How many more pages may be in use.
    vacancies: AtomicUsize,
    gathering: Mutex<Gathering>,
    /// The pages that may yet add to `sums`.
    undealt: AtomicUsize,
    sums: Hands<(Arc<Wave>, Range<usize>)>,
    /// Spilled pages that have been summed.
    spent: Mutex<Vec<Partitioned>>,
}

/// Visits `sheets`, and sums them into the histograms of `builder`.
pub(super) fn visit_and_sum<P: Position>(
    (visit, builder): (&Visit<'_>, &Builder<'_>),
    sheets: &mut [Sheet],
    (pace, backwards): (Pace, bool),
    (workers, scratch): (&mut [Worker<P>], &mut [Scratch]),
    effort: &mut Effort,
) -> Result<()> {
    let (context, count, started) = (visit.learner.context, sheets.len(), Instant::now());
    let flow = Flow {
        context,
        builder,
        pace,
        count,
        unvisited: Hands::even(context, sheets.iter_mut(), backwards),
        vacancies: pace.most.into(),
        gathering: Mutex::default(),
        undealt: count.into(),
        sums: Hands::new(context),
        spent: Mutex::default(),
    };
    let crew = workers.iter_mut().zip(&mut *scratch).take(count * builder.breadth().max(1));
    let mut crew: Vec<_> = crew.map(|(worker, scratch)| (worker, scratch, Duration::ZERO)).collect();
    together(context, &mut crew, |(worker, scratch, visiting), seat| {
        flow.serve(seat, scratch, |sheet| {
            let (started, page) = (Instant::now(), visit.run(worker, sheet));
            *visiting += started.elapsed();
            page
        })
    })?;
    let visiting = crew.iter().map(|member| member.2.as_secs_f64() / crew.len() as f64).sum::<f64>();
    // Unmapping takes long enough to be worth sharing out.
    for_each(context, scratch, unlocked(flow.spent).into_iter(), |_, _unmapped| Ok(()))?;
    effort.partition_seconds += visiting;
    effort.histogram_seconds += started.elapsed().as_secs_f64() - visiting;
    Ok(())
}

impl<'a> Flow<'a, '_> {
    fn serve(
        &self,
        seat: Seat<'_>,
        scratch: &mut Scratch,
        mut visit: impl FnMut(&mut Sheet) -> Result<Option<Partitioned>>,
    ) -> Result<()> {
        while seat.goes_on()? {
            let all_dealt = self.undealt.load(Acquire) == 0;
            if let Some(run) = self.sums.take_own(seat.number) {
                self.sum(scratch, run);
            } else if let Some(sheet) = self.admit(seat.number) {
                self.gather(seat.number, visit(sheet)?);
            } else if let Some(run) = self.sums.take(seat.number) {
                self.sum(scratch, run);
            } else if all_dealt {
                break;
            } else if linger(|| self.undealt.load(Relaxed) > 0 && !self.sums.has_any() && !self.may_admit()) {
                std::thread::sleep(Duration::from_micros(50));
            }
        }
        Ok(())
    }

    fn may_admit(&self) -> bool {
        self.vacancies.load(Relaxed) > 0 && self.unvisited.has_any()
    }

    /// The next page to visit, if there is room for one. After the last, vacancies do not matter.
    fn admit(&self, seat: usize) -> Option<&'a mut Sheet> {
        self.may_admit().then_some(())?;
        self.vacancies.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).ok()?;
        self.unvisited.take(seat)
    }

    /// Adds a page to the next wave, and deals that out if it is complete.
    fn gather(&self, seat: usize, page: Option<Partitioned>) {
        let (empty, mut gathering) = (usize::from(page.is_none()), lock(&self.gathering));
        gathering.pages.extend(page.map(|page| (seat, page)));
        gathering.visited += 1;
        let last = gathering.visited == self.count;
        let complete = last || gathering.pages.len() == self.pace.wave;
        let mut pages = if complete { std::mem::take(&mut gathering.pages) } else { Vec::new() };
        drop(gathering);
        let dealt = empty + pages.len();
        if !pages.is_empty() {
            pages.sort_by_key(|&(seat, _)| seat);
            let (seats, pages): (Vec<_>, Vec<_>) = pages.into_iter().unzip();
            self.deal(Wave { tasks: self.builder.tasks(self.context, &pages, &seats, last), pages });
        }
        self.vacancies.fetch_add(empty, Relaxed);
        self.undealt.fetch_sub(dealt, Release);
    }

    fn deal(&self, wave: Wave) {
        let (runs, wave) = (Task::runs(&wave.tasks, self.context.threads()), Arc::new(wave));
        let seat = |run: &Range<usize>| wave.tasks[run.start].seat;
        for runs in runs.chunk_by(|one, other| seat(one) == seat(other)) {
            self.sums.deal(seat(&runs[0]), runs.iter().map(|run| (wave.clone(), run.clone())));
        }
        self.leave(wave);
    }

    fn sum(&self, scratch: &mut Scratch, (wave, run): (Arc<Wave>, Range<usize>)) {
        self.builder.add(self.context.simd, scratch, &wave.pages, &wave.tasks[run]);
        self.leave(wave);
    }

    /// The last to leave a wave makes room for more pages.
    fn leave(&self, wave: Arc<Wave>) {
        let Some(Wave { mut pages, .. }) = Arc::into_inner(wave) else { return };
        let count = pages.len();
        if self.pace.spilled {
            lock(&self.spent).append(&mut pages);
        }
        drop(pages);
        self.vacancies.fetch_add(count, Relaxed);
    }
}
