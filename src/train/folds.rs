//! Cross-validation. The pages are divided among the folds once, and every fold's run shares them.

use super::boost::Progress;
use super::job::{Job, Run};
use super::prepare::order;
use super::{FoldCurve, Stats};
use crate::Result;
use crate::context::Context;
use crate::pages::{Cutter, Groups, Page, PageSet};
use crate::random::{Purpose, Stream};

/// For each fold: the rows to train on with their groups, and its own rows.
pub(super) struct Folds(Vec<([PageSet; 2], Groups)>);

impl Folds {
    /// Divides pages that have not been sorted. A group goes to one fold whole, by its id. Of other rows, each run of
    /// `count` gives one to every fold.
    pub fn new(
        context: &Context,
        all: &PageSet,
        count: usize,
        seed: i64,
        page_rows: usize,
        sorted: bool,
    ) -> Result<Self> {
        let draws = Stream::new(seed, Purpose::Folds);
        let draw = |key: u64| (draws.uniform(key) * count as f64) as u64;
        let mut cutters: Vec<_> = (0..count).map(|_| Cutter::new(context, &all.layout, page_rows)).collect();
        let _memory = context.store.reserve("the folds", 2 * (count + 2) * page_rows)?;
        for page in &all.pages {
            let (targets, mut rows) = (page.targets.read()?, vec![Vec::new(); count]);
            let ids = page.split_targets(&targets).groups;
            for (row, number) in (0..page.rows).zip(page.first_row..) {
                let fold = match ids {
                    Some(ids) => draw((ids[row] as u64) << 24 | ids[page.rows + row] as u64),
                    None => (number + draw(number / count as u64)) % count as u64,
                };
                rows[fold as usize].push(row as u16);
            }
            cutters.iter_mut().zip(rows).try_for_each(|(cutter, rows)| cutter.push(page, &rows))?;
        }
        let parts = cutters.into_iter().map(Cutter::finish).collect::<Result<Vec<_>>>()?;
        if parts.iter().any(Vec::is_empty) {
            bail!(Data, "`--cv {count}` leaves a fold without rows; use fewer folds, or more rows or groups");
        }
        let set = |pages: Vec<Page>| PageSet {
            layout: all.layout.clone(),
            pages: Page::numbered(pages),
            digest: 0,
            ordered_digest: 0,
        };
        let fold = |own: usize| {
            let others = parts.iter().enumerate().filter(|(at, _)| *at != own).flat_map(|(_, pages)| pages);
            let [mut training, mut held_out] =
                [set(others.map(Page::share).collect()), set(parts[own].iter().map(Page::share).collect())];
            let mut groups = Groups::default();
            if sorted {
                order(context, &mut held_out, page_rows)?;
                groups = order(context, &mut training, page_rows)?;
            }
            Ok(([training, held_out], groups))
        };
        (0..count).map(fold).collect::<Result<_>>().map(Self)
    }

    pub fn sets(&self) -> impl Iterator<Item = &PageSet> {
        self.0.iter().flat_map(|(sets, _)| sets)
    }

    /// Trains every fold, and returns the rounds that the model should have.
    ///
    /// Early stopping watches the mean over the folds. So they take turns, each going on from where it was to
    /// a round before which the mean cannot stall.
    pub fn run(self, job: &Job<'_>, stats: &mut Stats) -> Result<usize> {
        let (context, settings, metrics) = (job.context, job.settings, &job.shape.metrics);
        let new = |_| Progress::new(context, &["train", "holdout"], metrics, &settings.custom, None);
        let mut folds: Vec<Progress> = self.0.iter().map(new).collect();
        let sign = if metrics.last().is_some_and(|metric| metric.higher_is_better()) { -1.0 } else { 1.0 };
        let (started, patience, mut best, mut done) =
            (std::time::Instant::now(), settings.early_stopping, 0, 0);
        while done < settings.rounds && patience.is_none_or(|patience| done <= best + patience) {
            let rounds = patience.map_or(settings.rounds, |patience| {
                (best + patience + 1).max(done + done / 4).min(settings.rounds)
            });
            for (number, ((sets, groups), progress)) in (1..).zip(self.0.iter().zip(&mut folds)) {
                context.note(&format!("fold {number} of {}, to round {rounds}", self.0.len()));
                let run = Run {
                    sets: sets.iter().map(PageSet::share).collect(),
                    groups,
                    rounds,
                    checkpoint: None,
                    on_round: None,
                };
                job.boost(run, &job.base_score(&sets[0])?, progress, &mut Stats::default())?;
            }
            stats.cv = (0..folds[0].curves.len()).map(|at| FoldCurve::of(&folds, at)).collect();
            let watched = stats.cv.last().map_or(&[][..], |curve| &curve.mean);
            if patience.is_some() && watched.iter().any(|value| value.is_nan()) {
                bail!(
                    Data,
                    "the last metric is undefined on a fold; early stopping needs fewer folds or another metric"
                );
            }
            while done < rounds && patience.is_none_or(|patience| done <= best + patience) {
                best = if sign * watched[done] < sign * watched[best] { done } else { best };
                done += 1;
            }
        }
        let chosen = if patience.is_some() { done.min(best + 1) } else { done };
        for curve in &mut stats.cv {
            curve.mean.truncate(if settings.only_folds { chosen } else { done });
            curve.deviation.truncate(curve.mean.len());
        }
        stats.seconds.insert("cv", started.elapsed().as_secs_f64());
        Ok(if settings.only_folds { 0 } else { chosen })
    }
}

impl FoldCurve {
    fn of(folds: &[Progress], curve: usize) -> Self {
        let first = &folds[0].curves[curve];
        let average = |round: usize, term: &dyn Fn(f64) -> f64| {
            folds.iter().map(|fold| term(fold.curves[curve].values[round])).sum::<f64>() / folds.len() as f64
        };
        let mean: Vec<f64> = (0..first.values.len()).map(|round| average(round, &|value| value)).collect();
        let deviation = mean
            .iter()
            .enumerate()
            .map(|(round, mean)| average(round, &|value| (value - mean).powi(2)).sqrt())
            .collect();
        Self { set: first.set.clone(), metric: first.metric.clone(), mean, deviation }
    }
}
