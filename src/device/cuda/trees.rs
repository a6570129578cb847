//! Trees in terms of a device page's codes.

use arrowwood_kernels::cuda::Ptr;
use arrowwood_kernels::cuda::arguments::{Route, Rule, Trees};

use super::tables::Tables;
use crate::Result;
use crate::device::NodeId;

use crate::grow::FeatureSet;
use crate::pages::Layout;
use crate::partition::Routes;

/// For each block, the bytes of a row in the blocks before it.
pub(super) fn block_starts(layout: &Layout) -> Vec<usize> {
    layout.blocks.iter().scan(0, |end, block| Some(std::mem::replace(end, *end + block.stride()))).collect()
}

/// Adds `trees` to the tables. Rows that arrive at one of `targets` learn its number.
pub(super) fn add_trees(
    tables: &mut Tables,
    layout: &Layout,
    trees: &[Routes],
    targets: &[NodeId],
) -> Result<Trees> {
    let (starts, mut routes, mut rules, mut sets) =
        (block_starts(layout), Vec::new(), Vec::new(), Vec::new());
    for tree in trees {
        routes.push(Route { first_rule: rules.len() as u32, output: tree.output as u32 });
        rules.extend((0..).zip(&tree.rules).map(|(node, rule)| {
            let (block, before) = (&layout.blocks[rule.block as usize], starts[rule.block as usize]);
            if rule.left == node {
                Rule::leaf(None)
            } else {
                Rule::split(rule, before, block.stride(), block.width.bytes(), &mut sets)
            }
        }));
    }
    for (number, target) in targets.iter().enumerate().filter(|(_, target)| target.node > 0) {
        rules[routes[target.tree].first_rule as usize + target.node] = Rule::leaf(Some(number));
    }
    Ok(Trees {
        routes: tables.add(&routes)?,
        rules: tables.add(&rules)?,
        sets: tables.add(&sets)?,
        count: trees.len() as u32,
    })
}

/// Adds a set of features to the tables, unless it has them all.
pub(super) fn add_features(tables: &mut Tables, set: &FeatureSet) -> Result<Ptr<u8>> {
    set.as_ref().map_or(Ok(Ptr::NULL), |set| tables.add(set).map(Ptr::cast))
}
