//! The grower: the trees of one round, a level at a time, on any backend.
//!
//! Each level takes one sweep, shared by all the trees: rows move down by the last splits, the
//! lighter child of each is summed, and its sibling is what remains of the parent. A level whose
//! histograms do not fit takes more sweeps and finds the same splits.

mod limits;
mod order;

use std::collections::VecDeque;

use arrowwood_kernels::histogram::{Bin, Scale};
use arrowwood_kernels::split::Scorer;
use arrowwood_spill::Reservation;

pub(crate) use self::limits::{FeatureSet, Limits};
use crate::context::Context;
use crate::device::{Backend, Family, NodeId, Open, RoundPlan};
use crate::evaluate::Candidate;
use crate::model::{Node, Split, Tree};
use crate::partition::Grouping;
use crate::{Params, Result};

/// A split must gain more than this.
const LEAST_GAIN: f32 = 1e-6;

/// The memory for each node of a growing tree: the node as drafted and as settled, its
/// routing rule, and each thread's copy of that rule for the one of `trees` trees that it is on.
pub(crate) fn node_bytes(threads: usize, trees: usize) -> usize {
    3 * size_of::<Node>() + 72 + (64 * threads).div_ceil(trees)
}

/// A node to sum, and perhaps its sibling with their parent's histogram.
struct Request<H> {
    node: Open,
    sibling: Option<(Open, H)>,
}

/// A node that can be split, and its histogram if there was room to keep it.
struct Decision<H> {
    node: Open,
    split: Candidate,
    histogram: Option<H>,
}

/// What the grower remembers of a node besides the [`Node`].
#[derive(Clone, Copy, Default)]
struct Note {
    parent: u32,
    /// Its value if it ends up a leaf.
    leaf_value: f32,
}

/// The trees of a round.
pub(crate) struct Grown {
    pub trees: Vec<Tree>,
    /// The same functions, with the nodes that the backend's rows have gone through. The rows are
    /// at most one level short of these trees' leaves.
    pub drafts: Vec<Tree>,
    /// Covers moving them the rest of the way.
    pub memory: Reservation,
}

pub(crate) struct Grower<'a, B: Backend> {
    context: &'a Context,
    backend: &'a mut B,
    params: &'a Params,
    limits: &'a Limits,
    plan: &'a RoundPlan,
    drafts: Vec<Tree>,
    notes: Vec<Vec<Note>>,
    memory: Reservation,
}

impl<'a, B: Backend> Grower<'a, B> {
    pub fn new(
        context: &'a Context,
        backend: &'a mut B,
        params: &'a Params,
        limits: &'a Limits,
        plan: &'a RoundPlan,
    ) -> Self {
        let draft = |tree| Tree { nodes: Vec::new(), output: tree / params.num_parallel_tree };
        let drafts: Vec<_> = (0..plan.scales.len()).map(draft).collect();
        let (notes, memory) = (vec![Vec::new(); drafts.len()], context.store.budget().nothing());
        Self { context, backend, params, limits, plan, drafts, notes, memory }
    }

    /// Grows the trees. `roots` are the histograms of the first few, if they are already summed.
    pub fn grow(mut self, mut roots: Vec<B::Histogram>) -> Result<Grown> {
        let root = |(tree, &scale)| {
            let node = Open {
                id: NodeId { tree, node: 0 },
                sum: Bin::default(),
                wanted: true,
                scorer: self.root_scorer(scale),
                features: None,
            };
            Request { node, sibling: None }
        };
        let mut requests: VecDeque<_> = self.plan.scales.iter().enumerate().map(root).collect();
        let mut level_memory = self.context.store.budget().nothing();
        for depth in 0.. {
            if requests.is_empty() {
                break;
            }
            let mut decisions = self.decide(requests, std::mem::take(&mut roots), depth)?;
            let each = node_bytes(self.context.threads(), self.drafts.len());
            self.memory.absorb(self.context.store.reserve("the growing trees", 2 * decisions.len() * each)?);
            drop(level_memory);
            level_memory = self
                .context
                .store
                .reserve("the growing trees", 4 * decisions.len() * size_of::<Decision<B::Histogram>>())?;
            if self.params.max_leaves > 0 {
                self.drop_overtaken(&mut decisions);
            }
            requests = self.split(decisions, depth)?;
        }
        if self.notes.iter().flatten().any(|note| !note.leaf_value.is_finite()) {
            bail!(
                Data,
                "a leaf is too large for a model file; lower `eta`, or scale the labels or weights down"
            );
        }
        let settle = |(draft, notes): (&mut Tree, &Vec<Note>)| {
            let order = first_splits(self.params, draft, |_| None);
            order::settle(draft, &order, &notes.iter().map(|note| note.leaf_value).collect::<Vec<_>>())
        };
        let trees = self.drafts.iter_mut().zip(&self.notes).map(settle).collect();
        Ok(Grown { trees, drafts: self.drafts, memory: self.memory })
    }

    fn root_scorer(&self, scale: Scale) -> Scorer {
        let step =
            Some(self.params.largest_step()).filter(|&step| step > 0.0).map_or(f64::INFINITY, f64::from);
        Scorer {
            scale,
            lambda: self.params.reg_lambda.into(),
            alpha: self.params.reg_alpha.into(),
            min_child_weight: self.params.min_child_weight.into(),
            lower: -step,
            upper: step,
            direction: 0,
        }
    }

    /// Finds the splits of one level, in as few sweeps as the histograms allow.
    fn decide(
        &mut self,
        mut requests: VecDeque<Request<B::Histogram>>,
        mut summed: Vec<B::Histogram>,
        depth: usize,
    ) -> Result<Vec<Decision<B::Histogram>>> {
        let capacity = self.backend.histogram_capacity();
        let mut held = requests.iter().filter(|request| request.sibling.is_some()).count();
        let (mut decisions, mut advance) = (Vec::new(), depth > 0);
        while !requests.is_empty() {
            if summed.is_empty() {
                let count = (capacity - held).min(Grouping::MOST);
                let nodes: Vec<_> = requests.iter().take(count).map(|request| request.node.id).collect();
                summed = self.backend.sweep(&self.drafts, std::mem::take(&mut advance), self.plan, &nodes)?;
            }
            let mut families = Vec::new();
            for (histogram, Request { mut node, mut sibling }) in
                summed.drain(..).zip(std::iter::from_fn(|| requests.pop_front()))
            {
                if depth == 0 {
                    node.sum = self.backend.root_sum(&histogram)?;
                    self.add_leaf(&node, 0);
                }
                for node in sibling.iter_mut().map(|(sibling, _)| sibling).chain([&mut node]) {
                    node.features = self.features_of(node.id);
                }
                held -= usize::from(sibling.is_some());
                families.push(Family { summed: (node, histogram), sibling });
            }
            let splits = self.backend.evaluate(&mut families)?;
            let members = families.into_iter().flat_map(|family| [Some(family.summed), family.sibling]);
            for (member, split) in members.zip(splits.into_iter().flatten()) {
                let (Some((node, histogram)), Some(split)) = (member, split) else { continue };
                if split.gain > LEAST_GAIN && split.gain >= self.params.min_split_loss {
                    // Half the histograms stay free, so that every kept parent can have its child.
                    let keep = held < capacity / 2
                        && self.children(&node, &split, 0, depth).iter().any(|child| child.wanted);
                    held += usize::from(keep);
                    decisions.push(Decision {
                        node: Open { features: None, ..node },
                        split,
                        histogram: keep.then_some(histogram),
                    });
                }
            }
        }
        decisions.sort_by_key(|decision| decision.node.id);
        Ok(decisions)
    }

    fn features_of(&self, NodeId { tree, node }: NodeId) -> FeatureSet {
        let parent = |&node: &usize| (node > 0).then(|| self.notes[tree][node].parent as usize);
        let ancestors = std::iter::successors(parent(&node), parent);
        let path: Vec<u32> =
            ancestors.filter_map(|id| Some(self.drafts[tree].nodes[id].split.as_ref()?.feature)).collect();
        self.limits.of_node(&self.plan.features[tree], (self.plan.round, tree), node, &path)
    }

    /// Keeps the decisions that `max_leaves` could still allow.
    fn drop_overtaken(&self, decisions: &mut Vec<Decision<B::Histogram>>) {
        let chosen = |(tree, draft)| {
            let gain = |node| {
                let found =
                    decisions.binary_search_by_key(&NodeId { tree, node }, |decision| decision.node.id);
                found.ok().map(|at| decisions[at].split.gain)
            };
            first_splits(self.params, draft, gain).into_iter().map(move |node| NodeId { tree, node })
        };
        let chosen: std::collections::BTreeSet<NodeId> =
            self.drafts.iter().enumerate().flat_map(chosen).collect();
        decisions.retain(|decision| chosen.contains(&decision.node.id));
    }

    /// Writes the splits into the trees, and asks for the children that could be split in turn.
    fn split(
        &mut self,
        decisions: Vec<Decision<B::Histogram>>,
        depth: usize,
    ) -> Result<VecDeque<Request<B::Histogram>>> {
        let mut requests = VecDeque::new();
        for Decision { node, split, histogram } in decisions {
            let NodeId { tree, node: id } = node.id;
            if split.gain.is_infinite() {
                bail!(
                    Data,
                    "a split's gain is too large for a model file; lower `eta`, or scale the labels or weights down"
                );
            }
            let left = self.drafts[tree].nodes.len();
            let mut children = self.children(&node, &split, left, depth);
            children.iter().for_each(|child| self.add_leaf(child, id));
            let Candidate { gain, feature, test, default_left, .. } = split;
            let parent = &mut self.drafts[tree].nodes[id];
            parent.value = node.scorer.weight(node.sum) as f32;
            parent.split =
                Some(Split { feature: feature as u32, test, default_left, left: left as u32, gain });

            children.sort_by_key(|child| child.sum.h);
            let [lighter, heavier] = children;
            match histogram.filter(|_| heavier.wanted) {
                Some(parent) => {
                    requests.push_front(Request { node: lighter, sibling: Some((heavier, parent)) })
                }
                None => requests.extend(
                    [lighter, heavier]
                        .into_iter()
                        .filter(|child| child.wanted)
                        .map(|node| Request { node, sibling: None }),
                ),
            }
        }
        Ok(requests)
    }

    fn children(&self, parent: &Open, split: &Candidate, left: usize, depth: usize) -> [Open; 2] {
        let Params { max_depth, max_leaves, .. } = *self.params;
        let may_deepen =
            (max_depth == 0 || depth + 1 < max_depth) && (max_leaves == 0 || depth + 2 < max_leaves);
        let (scorer, sums) = (parent.scorer, [split.left, parent.sum - split.left]);
        // Under a monotone constraint, the point between the children bounds both subtrees.
        let middle = f64::from(((scorer.weight(sums[0]) + scorer.weight(sums[1])) / 2.0) as f32)
            .clamp(scorer.lower, scorer.upper);
        let (below, above) = (Scorer { upper: middle, ..scorer }, Scorer { lower: middle, ..scorer });
        let scorers = match self.limits.directions[split.feature] {
            0 => [scorer; 2],
            1 => [below, above],
            _ => [above, below],
        };
        [0, 1].map(|side| Open {
            id: NodeId { tree: parent.id.tree, node: left + side },
            sum: sums[side],
            wanted: may_deepen && scorer.real(sums[side]).1 >= 2.0 * scorer.min_child_weight,
            scorer: scorers[side],
            features: None,
        })
    }

    fn add_leaf(&mut self, Open { id, sum, scorer, .. }: &Open, parent: usize) {
        let value =
            scorer.weight(*sum) as f32 * (self.params.learning_rate / self.params.num_parallel_tree as f32);
        self.drafts[id.tree].nodes.push(Node { split: None, value, cover: scorer.real(*sum).1 as f32 });
        self.notes[id.tree].push(Note { parent: parent as u32, leaf_value: value });
    }
}

/// The splits that the policy would make first. `pending` gives the gain of a leaf that can be split.
fn first_splits(params: &Params, draft: &Tree, pending: impl Fn(usize) -> Option<f32>) -> Vec<usize> {
    order::first_splits(params.grow_policy, params.max_leaves.wrapping_sub(1), |node| {
        match &draft.nodes[node].split {
            Some(split) => Some((split.gain, Some(split.left as usize))),
            None => pending(node).map(|gain| (gain, None)),
        }
    })
}
