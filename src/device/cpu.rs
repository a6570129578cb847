//! The CPU backend.
//!
//! A sweep takes pages in waves small enough for the last-level cache. Threads first share a
//! wave by page, to load and partition it, and then by node and block, to sum it.

use std::time::Instant;

use arrowwood_kernels::histogram::{Bin, Scale, subtract};
use arrowwood_kernels::partition::{self, Position, RowLists};
use arrowwood_kernels::split::Scorer;
use arrowwood_kernels::sum::ExactSum;
use arrowwood_spill::{Blob, Reservation};

use super::margins::{Updater, updater_bytes};
use super::{Backend, Effort, Family, NodeId, Turn};
use crate::Result;
use crate::collective::Collective;
use crate::context::Context;
use crate::evaluate::{Candidate, Evaluator};
use crate::histogram::{self, Builder, Histogram, Partitioned, Pool, Target};
use crate::metric::{Measure, Metric};
use crate::model::Tree;
use crate::objective::Task;
use crate::pages::{self, Layout, Page, PageSet, Waves};
use crate::partition::{Grouping, Routes};
use crate::pipeline::for_each;

/// What is being learnt.
#[derive(Clone, Copy)]
pub(crate) struct Learner<'a> {
    pub context: &'a Context,
    pub collective: &'a dyn Collective,
    pub task: &'a Task,
    pub metrics: &'a [Metric],
    pub evaluator: Evaluator<'a>,
    /// The margin of each output before any tree.
    pub base_margins: &'a [f32],
}

/// The backend's share of the budget.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CpuPlan {
    pub waves: Waves,
    pub histograms: usize,
    /// For the window and the threads' buffers.
    pub working_bytes: usize,
}

impl CpuPlan {
    /// The buffers of one thread.
    pub fn worker_bytes(metrics: &[Metric], outputs: usize, page_rows: usize) -> usize {
        histogram::Scratch::BYTES + 4 * page_rows + updater_bytes(metrics, outputs, page_rows)
    }
}

/// A page that is only scored.
struct ScoredPage {
    page: Page,
    margins: Blob,
}

/// A page that trees are grown on. Its state is output after output, or tree after tree.
struct GrownPage {
    scored: ScoredPage,
    gradients: Blob,
    positions: Blob,
}

struct Worker<P> {
    updater: Updater<P>,
    list_scratch: Vec<u32>,
}

/// What happens to a page before its rows are summed.
#[derive(Clone, Copy)]
enum Step<'a> {
    /// These trees are finished; perhaps another round follows.
    Turn(&'a [Routes], bool),
    /// Rows move one level down these trees.
    Advance(&'a [Routes]),
    Stay,
}

/// `P` is wide enough for any node's id.
pub(crate) struct Cpu<'a, P> {
    learner: Learner<'a>,
    waves: Waves,
    layout: Layout,
    pages: Vec<GrownPage>,
    evaluation: Vec<(Layout, Vec<ScoredPage>)>,
    /// Whether every row is at its root, whatever the stored positions say.
    at_roots: bool,
    pool: Pool,
    workers: Vec<Worker<P>>,
    scratch: Vec<histogram::Scratch>,
    effort: Effort,
    _memory: Reservation,
}

impl<'a, P: Position> Cpu<'a, P> {
    /// Gives every page its row state, and then pins whatever else there is room for.
    pub fn new(
        learner: Learner<'a>,
        plan: CpuPlan,
        training: PageSet,
        evaluation: Vec<PageSet>,
    ) -> Result<Self> {
        let Learner { context, task, metrics, base_margins, .. } = learner;
        let memory = context.store.reserve("boosting", plan.working_bytes)?;
        let state = |page: &Page, bytes: usize| context.store.state(page.rows * task.outputs * bytes);
        // State that is written more often asks first.
        let positions =
            training.pages.iter().map(|page| state(page, size_of::<P>())).collect::<Result<Vec<_>, _>>()?;
        let gradients = training.pages.iter().map(|page| state(page, 8)).collect::<Result<Vec<_>, _>>()?;
        let scored = |page: Page| {
            context.check_cancelled()?;
            let mut margins = state(&page, 4)?;
            let mut edit = margins.edit(false)?;
            let outputs = bytemuck::cast_slice_mut(&mut edit).chunks_exact_mut(page.rows);
            outputs.zip(base_margins).for_each(|(margins, &base)| margins.fill(base));
            edit.commit()?;
            Ok(ScoredPage { page, margins })
        };
        let grown =
            |(page, (gradients, positions))| Ok(GrownPage { scored: scored(page)?, gradients, positions });
        let pages: Vec<_> = training
            .pages
            .into_iter()
            .zip(gradients.into_iter().zip(positions))
            .map(grown)
            .collect::<Result<_>>()?;
        let scored_set =
            |set: PageSet| Ok((set.layout, set.pages.into_iter().map(scored).collect::<Result<_>>()?));
        let evaluation = evaluation.into_iter().map(scored_set).collect::<Result<_>>()?;

        let spare = context
            .store
            .budget()
            .free()
            .min(plan.histograms * Pool::cost(training.layout.bins(), training.layout.blocks.len()));
        let for_histograms = context.store.reserve("the histograms", spare)?;
        for blob in pages.iter().flat_map(|page| &page.scored.page.blocks) {
            context.check_cancelled()?;
            context.store.repin(blob)?;
        }
        drop(for_histograms);

        let worker = |_| Worker {
            updater: Updater::new(context.simd, metrics, task.outputs),
            list_scratch: Vec::new(),
        };
        Ok(Self {
            learner,
            waves: plan.waves,
            pool: Pool::new(&training.layout, plan.histograms),
            layout: training.layout,
            pages,
            evaluation,
            at_roots: true,
            workers: (0..context.threads()).map(worker).collect(),
            scratch: (0..context.threads()).map(|_| histogram::Scratch::new()).collect(),
            effort: Effort::default(),
            _memory: memory,
        })
    }

    fn routes(&self, trees: &[Tree], layout: &Layout) -> Vec<Routes> {
        trees.iter().map(|tree| Routes::new(tree, self.learner.evaluator.features, layout)).collect()
    }

    /// The one sweep over the training pages.
    fn run(&mut self, step: Step<'_>, groupings: &[Grouping], targets: &[Target]) -> Result<Vec<Histogram>> {
        let Learner { context, collective, .. } = self.learner;
        let mut histograms = targets.iter().map(|_| self.pool.take(context)).collect::<Result<Vec<_>>>()?;
        let builder = Builder::new(&self.layout, targets, &mut histograms);
        let partitioner = Partitioner {
            learner: self.learner,
            layout: &self.layout,
            step,
            groupings,
            at_roots: self.at_roots,
        };
        let size = |page: &GrownPage| {
            (page.scored.page.rows, 2 * page.scored.page.rows * groupings.len() + 4 * targets.len())
        };
        let backwards = self.effort.sweeps % 2 == 1;
        self.waves.sweep(
            &mut self.pages,
            backwards,
            size,
            |page, each| partitioner.blobs(page, each),
            |wave| {
                let started = Instant::now();
                let mut ready: Vec<Option<Partitioned>> = wave.iter().map(|_| None).collect();
                for_each(
                    context,
                    &mut self.workers,
                    wave.iter_mut().zip(&mut ready),
                    |worker, (page, ready)| partitioner.visit(worker, page).map(|page| *ready = page),
                )?;
                let partitioned = Instant::now();
                let ready: Vec<_> = ready.into_iter().flatten().collect();
                builder.add(context, &mut self.scratch, &ready)?;
                // Unmapping takes long enough to be worth sharing out.
                if wave.iter().any(|page| page.scored.page.blocks.iter().any(Blob::is_spilled)) {
                    for_each(context, &mut self.scratch, ready.into_iter(), |_, _unmapped| Ok(()))?;
                }
                self.effort.partition_seconds += (partitioned - started).as_secs_f64();
                self.effort.histogram_seconds += partitioned.elapsed().as_secs_f64();
                Ok(())
            },
        )?;
        builder.finish();
        self.effort.sweeps += 1;
        for histogram in &mut histograms {
            collective.allreduce(bytemuck::cast_slice_mut(histogram))?;
        }
        Ok(histograms)
    }

    /// The metrics of all the rows that the workers have scored since the last call.
    fn measures(workers: &mut [Worker<P>]) -> Vec<Measure> {
        let Some((first, others)) = workers.split_first_mut() else { return Vec::new() };
        others.iter_mut().for_each(|other| first.updater.tally.absorb(&mut other.updater.tally));
        first.updater.tally.finish()
    }

    /// Adds whole trees to the margins of some pages, and with `measure` tallies them.
    fn add_trees(
        learner: Learner<'_>,
        waves: Waves,
        workers: &mut [Worker<P>],
        layout: &Layout,
        mut pages: Vec<&mut ScoredPage>,
        trees: &[Tree],
        measure: bool,
    ) -> Result<()> {
        let routes: Vec<_> =
            trees.iter().map(|tree| Routes::new(tree, learner.evaluator.features, layout)).collect();
        let blobs = |page: &&mut ScoredPage, each: &mut dyn FnMut(&Blob)| {
            page.page.blocks.iter().chain([&page.page.targets, &page.margins]).for_each(each);
        };
        waves.sweep(
            &mut pages,
            false,
            |page| (page.page.rows, 0),
            blobs,
            |wave| {
                for_each(
                    learner.context,
                    workers,
                    wave.iter_mut(),
                    |Worker { updater, .. }, ScoredPage { page, margins }| {
                        let (codes, mut edit) = (page.load(layout)?, margins.edit(true)?);
                        let (blocks, margins) =
                            (pages::blocks(&codes, layout), bytemuck::cast_slice_mut(&mut edit));
                        for routes in &routes {
                            learner.context.check_cancelled()?;
                            updater.add_tree(&blocks, routes, None, margins);
                        }
                        if measure {
                            updater.score(learner.task, page, margins, true, None)?;
                        }
                        Ok(edit.commit().map(drop)?)
                    },
                )
            },
        )
    }
}

/// The first half of a sweep: what is done to each page by itself.
struct Partitioner<'a> {
    learner: Learner<'a>,
    layout: &'a Layout,
    step: Step<'a>,
    groupings: &'a [Grouping],
    at_roots: bool,
}

impl Partitioner<'_> {
    fn blobs(&self, page: &GrownPage, each: &mut dyn FnMut(&Blob)) {
        page.scored.page.blocks.iter().chain([&page.gradients, &page.positions]).for_each(&mut *each);
        if let Step::Turn(..) = self.step {
            [&page.scored.page.targets, &page.scored.margins].into_iter().for_each(each);
        }
    }

    /// Nothing if there are no gradients to sum.
    fn visit<P: Position>(
        &self,
        worker: &mut Worker<P>,
        page: &mut GrownPage,
    ) -> Result<Option<Partitioned>> {
        let GrownPage { scored: ScoredPage { page, margins }, gradients, positions } = page;
        let (simd, codes) = (self.learner.context.simd, page.load(self.layout)?);
        let blocks = pages::blocks(&codes, self.layout);
        let positions = match self.step {
            Step::Turn(finished, another) => {
                let positions = (!self.at_roots).then(|| positions.read()).transpose()?;
                let mut starts =
                    positions.iter().flat_map(|all| bytemuck::cast_slice(all).chunks_exact(page.rows));
                let mut margins = margins.edit(true)?;
                for routes in finished {
                    worker.updater.add_tree(
                        &blocks,
                        routes,
                        starts.next(),
                        bytemuck::cast_slice_mut(&mut margins),
                    );
                }
                let mut gradients = another.then(|| gradients.edit(false)).transpose()?;
                let out = gradients.as_deref_mut().map(bytemuck::cast_slice_mut);
                worker.updater.score(
                    self.learner.task,
                    page,
                    bytemuck::cast_slice(&margins),
                    !finished.is_empty(),
                    out,
                )?;
                margins.commit()?;
                let gradients = gradients.map(|edit| edit.commit()).transpose()?;
                return Ok(gradients.map(|gradients| Partitioned { codes, gradients, lists: Vec::new() }));
            }
            Step::Advance(trees) => {
                let mut edit = positions.edit(!self.at_roots)?;
                if self.at_roots {
                    edit.fill(0);
                }
                for (routes, positions) in
                    trees.iter().zip(bytemuck::cast_slice_mut::<_, P>(&mut edit).chunks_exact_mut(page.rows))
                {
                    partition::advance(simd, &blocks, &routes.rules, 1, positions);
                }
                Some(edit.commit()?)
            }
            Step::Stay => (!self.at_roots).then(|| positions.read()).transpose()?,
        };
        let trees =
            positions.iter().flat_map(|all| bytemuck::cast_slice::<_, P>(all).chunks_exact(page.rows));
        let list = |(positions, grouping): (&[P], &Grouping)| match grouping.groups {
            0 => RowLists::default(),
            groups => {
                partition::group(simd, positions, &grouping.group_of_node, groups, &mut worker.list_scratch)
            }
        };
        let lists = trees.zip(self.groupings).map(list).collect();
        Ok(Some(Partitioned { codes, gradients: gradients.read()?, lists }))
    }
}

impl<P: Position> Backend for Cpu<'_, P> {
    type Histogram = Histogram;

    fn histogram_capacity(&self) -> usize {
        self.pool.capacity
    }

    fn replay(&mut self, trees: &[Tree]) -> Result<()> {
        self.effort.sweeps += 1;
        let pages = self.pages.iter_mut().map(|page| &mut page.scored).collect();
        Self::add_trees(self.learner, self.waves, &mut self.workers, &self.layout, pages, trees, false)?;
        self.evaluation.iter_mut().try_for_each(|(layout, pages)| {
            Self::add_trees(
                self.learner,
                self.waves,
                &mut self.workers,
                layout,
                pages.iter_mut().collect(),
                trees,
                false,
            )
        })
    }

    fn turn(&mut self, finished: &[Tree], next: Option<&[Scale]>) -> Result<Turn<Histogram>> {
        let root = |(tree, &scale)| Target { tree, group: None, output: tree, scale };
        let targets: Vec<_> =
            next.unwrap_or_default().iter().enumerate().take(self.pool.capacity).map(root).collect();
        let roots =
            self.run(Step::Turn(&self.routes(finished, &self.layout), next.is_some()), &[], &targets)?;
        self.at_roots = true;
        let magnitude = |output: usize| {
            [0, 1].map(|part| {
                let mut sum = ExactSum::default();
                self.workers.iter_mut().for_each(|worker| {
                    sum.merge(&std::mem::take(&mut worker.updater.magnitudes[output][part]))
                });
                sum.value()
            })
        };
        let magnitudes = (0..self.learner.task.outputs).map(magnitude).collect();
        Ok(Turn { metrics: Self::measures(&mut self.workers), magnitudes, roots })
    }

    fn sweep(
        &mut self,
        trees: &[Tree],
        advance: bool,
        scales: &[Scale],
        nodes: &[NodeId],
    ) -> Result<Vec<Histogram>> {
        let mut groupings = vec![Grouping::default(); trees.len()];
        let target = |&NodeId { tree, node }: &NodeId| {
            let group = (node > 0).then(|| groupings[tree].add(node, trees[tree].nodes.len()));
            Target { tree, group, output: trees[tree].output, scale: scales[tree] }
        };
        let targets: Vec<_> = nodes.iter().map(target).collect();
        let routes = advance.then(|| self.routes(trees, &self.layout));
        let histograms =
            self.run(routes.as_deref().map_or(Step::Stay, Step::Advance), &groupings, &targets)?;
        self.at_roots &= !advance;
        Ok(histograms)
    }

    fn root_sum(&self, histogram: &Histogram) -> Result<Bin> {
        Ok(histogram[0])
    }

    fn evaluate(
        &mut self,
        families: &mut [Family<Histogram>],
        scorers: &[Scorer],
    ) -> Result<Vec<[Option<Candidate>; 2]>> {
        let (started, Learner { context, evaluator, .. }, layout) =
            (Instant::now(), self.learner, &self.layout);
        let mut found: Vec<[Option<Candidate>; 2]> =
            vec![Default::default(); families.len() * layout.blocks.len()];
        let mut tasks = Vec::with_capacity(found.len());
        for Family { summed: (node, bins), sibling } in families {
            let mut parent =
                sibling.as_mut().map(|(sibling, parent)| (*sibling, histogram::segments(parent, layout)));
            for (block, bins) in layout.blocks.iter().zip(histogram::segments(bins, layout)) {
                tasks.push((
                    block,
                    *node,
                    bins,
                    parent.as_mut().and_then(|(sibling, rest)| Some((*sibling, rest.next()?))),
                ));
            }
        }
        for_each(
            context,
            &mut self.scratch,
            tasks.into_iter().zip(&mut found),
            |_, ((block, node, bins, sibling), found)| {
                let scorer = &scorers[node.id.tree];
                if node.wanted {
                    found[0] = evaluator.best_split(scorer, block, bins, node.sum);
                }
                if let Some((sibling, parent)) = sibling {
                    subtract(context.simd, parent, bins);
                    found[1] = evaluator.best_split(scorer, block, parent, sibling.sum);
                }
                Ok(())
            },
        )?;
        let best = |blocks: &mut [[Option<Candidate>; 2]]| {
            [0, 1]
                .map(|member| blocks.iter_mut().map(|found| found[member].take()).fold(None, Candidate::best))
        };
        let best = found.chunks_mut(layout.blocks.len()).map(best).collect();
        self.effort.evaluate_seconds += started.elapsed().as_secs_f64();
        Ok(best)
    }

    fn validate(&mut self, trees: &[Tree]) -> Result<Vec<Vec<Measure>>> {
        let validate = |(layout, pages): &mut (Layout, Vec<ScoredPage>)| {
            Self::add_trees(
                self.learner,
                self.waves,
                &mut self.workers,
                layout,
                pages.iter_mut().collect(),
                trees,
                true,
            )?;
            Ok(Self::measures(&mut self.workers))
        };
        self.evaluation.iter_mut().map(validate).collect()
    }

    fn effort(&self) -> Effort {
        self.effort
    }
}
