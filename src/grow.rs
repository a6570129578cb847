//! The grower: the trees of one round, a level at a time, on any backend.
//!
//! Each level takes one sweep, shared by all the trees: rows move down by the last splits, the
//! lighter child of each is summed, and its sibling is what remains of the parent. A level whose
//! histograms do not fit takes more sweeps and finds the same splits.

use std::collections::VecDeque;

use arrowwood_kernels::histogram::{Bin, Scale};
use arrowwood_kernels::split::Scorer;
use arrowwood_spill::Reservation;

use crate::context::Context;
use crate::device::{Backend, Family, NodeId, Open};
use crate::evaluate::Candidate;
use crate::model::{Node, Split, Tree};
use crate::partition::Grouping;
use crate::{Params, Result};

/// A split must gain more than this.
const LEAST_GAIN: f32 = 1e-6;

/// The memory for each node of a growing tree: the node, the lists that it passes through here, its
/// routing rule, and each thread's copy of that rule for the one of `trees` trees that it is on.
pub(crate) fn node_bytes(threads: usize, trees: usize) -> usize {
    2 * size_of::<Node>() + 192 + (64 * threads).div_ceil(trees)
}

/// A node to sum, and perhaps its sibling with their parent's histogram.
struct Request<H> {
    node: Open,
    sibling: Option<(Open, H)>,
}

/// A node that will be split, and its histogram if there was room to keep it.
struct Decision<H> {
    node: Open,
    split: Candidate,
    histogram: Option<H>,
}

pub(crate) struct Grower<'a, B: Backend> {
    context: &'a Context,
    memory: Reservation,
    backend: &'a mut B,
    params: &'a Params,
    scales: &'a [Scale],
    scorers: Vec<Scorer>,
    trees: Vec<Tree>,
}

impl<'a, B: Backend> Grower<'a, B> {
    /// A grower of one tree for each of `scales`.
    pub fn new(context: &'a Context, backend: &'a mut B, params: &'a Params, scales: &'a [Scale]) -> Self {
        let scorer = |&scale| Scorer {
            scale,
            lambda: params.reg_lambda.into(),
            alpha: params.reg_alpha.into(),
            max_delta_step: params.max_delta_step.into(),
            min_child_weight: params.min_child_weight.into(),
        };
        let trees = (0..scales.len()).map(|output| Tree { nodes: vec![Node::default()], output }).collect();
        Self {
            context,
            memory: context.store.budget().nothing(),
            backend,
            params,
            scales,
            scorers: scales.iter().map(scorer).collect(),
            trees,
        }
    }

    /// Grows the trees. `roots` are the histograms of the first few, if they are already summed.
    /// The backend's rows are left one level short of the leaves, and the reservation covers
    /// moving them the rest of the way.
    pub fn grow(mut self, mut roots: Vec<B::Histogram>) -> Result<(Vec<Tree>, Reservation)> {
        let root = |tree| Request {
            node: Open { id: NodeId { tree, node: 0 }, sum: Bin::default(), wanted: true },
            sibling: None,
        };
        let mut requests: VecDeque<_> = (0..self.trees.len()).map(root).collect();
        for depth in 0.. {
            if requests.is_empty() {
                break;
            }
            let decisions = self.decide(requests, std::mem::take(&mut roots), depth)?;
            let each = node_bytes(self.context.threads(), self.trees.len());
            self.memory.absorb(self.context.store.reserve("the growing trees", 2 * decisions.len() * each)?);
            requests = self.split(decisions, depth)?;
        }
        self.trees.iter_mut().for_each(|tree| tree.nodes.shrink_to_fit());
        Ok((self.trees, self.memory))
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
                summed =
                    self.backend.sweep(&self.trees, std::mem::take(&mut advance), self.scales, &nodes)?;
            }
            let mut families = Vec::new();
            for (histogram, Request { mut node, sibling }) in
                summed.drain(..).zip(std::iter::from_fn(|| requests.pop_front()))
            {
                if depth == 0 {
                    node.sum = self.backend.root_sum(&histogram)?;
                    self.trees[node.id.tree].nodes[0] = self.leaf(node.id.tree, node.sum);
                }
                held -= usize::from(sibling.is_some());
                families.push(Family { summed: (node, histogram), sibling });
            }
            let splits = self.backend.evaluate(&mut families, &self.scorers)?;
            let members = families.into_iter().flat_map(|family| [Some(family.summed), family.sibling]);
            for (member, split) in members.zip(splits.into_iter().flatten()) {
                let (Some((node, histogram)), Some(split)) = (member, split) else { continue };
                if split.gain > LEAST_GAIN && split.gain >= self.params.min_split_loss {
                    // Half the histograms stay free, so that every kept parent can have its child.
                    let keep = held < capacity / 2
                        && self.children(node, &split, 0, depth).iter().any(|child| child.wanted);
                    held += usize::from(keep);
                    decisions.push(Decision { node, split, histogram: keep.then_some(histogram) });
                }
            }
        }
        decisions.sort_by_key(|decision| decision.node.id);
        Ok(decisions)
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
                bail!(Data, "a split's gain is too large for a model file; scale the labels or weights down");
            }
            let left = self.trees[tree].nodes.len();
            let mut children = self.children(node, &split, left, depth);
            let leaves = children.map(|child| self.leaf(tree, child.sum));
            let Candidate { gain, feature, test, default_left, .. } = split;
            let nodes = &mut self.trees[tree].nodes;
            nodes[id].value = self.scorers[tree].weight(node.sum) as f32;
            nodes[id].split =
                Some(Split { feature: feature as u32, test, default_left, left: left as u32, gain });
            nodes.extend(leaves);

            children.sort_by_key(|child| child.sum.h);
            let [lighter, heavier] = children;
            match histogram.filter(|_| heavier.wanted) {
                Some(parent) => {
                    requests.push_front(Request { node: lighter, sibling: Some((heavier, parent)) })
                }
                None => requests.extend(
                    children
                        .into_iter()
                        .filter(|child| child.wanted)
                        .map(|node| Request { node, sibling: None }),
                ),
            }
        }
        Ok(requests)
    }

    fn children(&self, parent: Open, split: &Candidate, left: usize, depth: usize) -> [Open; 2] {
        let (tree, scorer) = (parent.id.tree, &self.scorers[parent.id.tree]);
        let may_deepen = self.params.max_depth == 0 || depth + 1 < self.params.max_depth;
        [(left, split.left), (left + 1, parent.sum - split.left)].map(|(node, sum)| {
            let wanted = may_deepen && scorer.real(sum).1 >= 2.0 * scorer.min_child_weight;
            Open { id: NodeId { tree, node }, sum, wanted }
        })
    }

    fn leaf(&self, tree: usize, sum: Bin) -> Node {
        let scorer = &self.scorers[tree];
        Node {
            split: None,
            value: scorer.weight(sum) as f32 * self.params.learning_rate,
            cover: scorer.real(sum).1 as f32,
        }
    }
}
