//! Choosing the backend of a session.

use arrowwood_kernels::partition::Position;

use super::Stats;
use super::boost::{Booster, Session};
use super::job::{Baseline, Job};
use super::plan::MemoryEstimate;
use crate::Result;
use crate::backend::{Cpu, Learner};
use crate::runtime::Context;
use crate::stages::pages::PageSet;

/// The hardware of a job.
pub(super) enum Hardware {
    Cpu,
    /// A card, which is opened in the background while the data is read.
    #[cfg(feature = "cuda")]
    Cuda(crate::runtime::gpu::PendingGpu),
    #[cfg(test)]
    Reference,
}

/// All that a session is made from.
pub(super) struct SessionParts<'a> {
    pub job: &'a Job<'a>,
    /// The job's estimate, or one for samples of its rows.
    pub estimate: MemoryEstimate,
    pub learner: Learner<'a>,
    pub baseline: Baseline,
    /// The training set, and then each evaluation set.
    pub sets: Vec<PageSet>,
    /// The host memory that the backend and the trees may have.
    pub free_bytes: usize,
}

impl Hardware {
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub fn open(context: &Context) -> Result<Self> {
        #[cfg(feature = "cuda")]
        if let Some(ordinal) = context.resources.cuda_ordinal()? {
            return crate::runtime::gpu::PendingGpu::start(context, ordinal).map(Self::Cuda);
        }
        Ok(Self::Cpu)
    }

    /// Waits until the hardware is ready, and records for how long.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub fn wait(&self, context: &Context, stats: &mut Stats) -> Result<()> {
        #[cfg(feature = "cuda")]
        if let Self::Cuda(opening) = self {
            let started = std::time::Instant::now();
            opening.finish(context)?;
            *stats.seconds.entry("device").or_default() += started.elapsed().as_secs_f64();
        }
        Ok(())
    }

    /// Hands the pages to a new backend. Dropping the session releases whatever that has allocated.
    pub fn open_session<'a>(&self, parts: SessionParts<'a>) -> Result<Box<dyn Session + 'a>> {
        // Each row holds the id of its node, so the narrowest integer that fits every id is the fastest.
        let nodes = 2 * parts.estimate.max_growing_leaves();
        match self {
            Self::Cpu if nodes <= 1 << u8::BITS => on_cpu::<u8>(parts),
            Self::Cpu if nodes <= 1 << u16::BITS => on_cpu::<u16>(parts),
            Self::Cpu => on_cpu::<u32>(parts),
            #[cfg(feature = "cuda")]
            Self::Cuda(opening) => {
                let context = parts.job.context;
                let gpu = opening.finish(context)?;
                let plan = parts.estimate.cuda_plan(context.allowance, parts.free_bytes);
                parts.with(|learner, sets| {
                    context.pool().install(|| crate::backend::Cuda::new(learner, gpu, plan, sets))
                })
            }
            #[cfg(test)]
            Self::Reference => parts.with(crate::backend::Reference::new),
        }
    }
}

fn on_cpu<'a, P: Position>(parts: SessionParts<'a>) -> Result<Box<dyn Session + 'a>> {
    let context = parts.job.context;
    let plan = parts.estimate.cpu_plan(context.allowance, parts.free_bytes).agreed(context.communicator())?;
    parts.with(|learner, sets| Cpu::<P>::new(learner, plan, sets))
}

impl<'a> SessionParts<'a> {
    fn with<B: crate::tree::backend::Backend + 'a>(
        self,
        new_backend: impl FnOnce(Learner<'a>, Vec<PageSet>) -> Result<B>,
    ) -> Result<Box<dyn Session + 'a>> {
        let sets = self.sets.len();
        let backend = new_backend(self.learner.clone(), self.sets)?;
        Ok(Box::new(Booster::new(self.job, backend, self.learner, self.baseline, sets)))
    }
}
