//! The codes that categories have in memory and in a model file.
//!
//! In memory, a category's code is its position in its feature's list. XGBoost, however, takes the numbers in a matrix
//! as codes. So if a feature's categories are whole numbers, the file uses each number as its own code, and pads the
//! list with empty names. For example, the categories `2` and `5` have the codes 0 and 1 in memory, but the file lists
//! `["", "", "2", "", "", "5"]`. Such a feature is said to *keep its codes*.

use foldhash::HashMap;

use super::{Model, SplitCondition, Tree};
use crate::base::feature::{Feature, FeatureKind};

/// The padding costs the file eight bytes for each code, so a feature with a larger number does not keep its codes.
const MAX_KEPT_CODE: u32 = (1 << 20) - 1;
/// The memory that each code of a padded list takes while a file is written or read.
const BYTES_PER_PADDED_CODE: usize = 40;

/// Maps the index of a feature to a list of codes, which is indexed by the feature's codes in memory.
pub(super) type CodeMaps = HashMap<usize, Vec<u32>>;

impl Feature {
    /// The categories as numbers, if there are any and all of them can serve as their own codes.
    fn numbered_categories(&self) -> Option<Vec<u32>> {
        // A category such as `007` would lose its spelling as a code.
        let number = |category: &String| {
            category
                .parse()
                .ok()
                .filter(|&number: &u32| number <= MAX_KEPT_CODE && number.to_string() == *category)
        };
        let numbers: Vec<u32> = self.categories().iter().map(number).collect::<Option<_>>()?;
        (!numbers.is_empty()).then_some(numbers)
    }

    /// Whether the feature's categories are numbers that serve as their own codes in the file.
    pub fn keeps_codes(&self) -> bool {
        self.numbered_categories().is_some()
    }

    /// The memory for the feature's padded list of categories, or 0 if the file has none.
    pub fn padding_bytes(&self) -> usize {
        let max_code = self.numbered_categories().and_then(|numbers| numbers.into_iter().max());
        max_code.map_or(0, |max_code| Self::padding_bytes_up_to(max_code.into()))
    }

    /// The memory for the padded list of a feature whose categories are whole numbers up to `max_code`.
    pub fn padding_bytes_up_to(max_code: f64) -> usize {
        if max_code <= MAX_KEPT_CODE.into() { BYTES_PER_PADDED_CODE * max_code as usize } else { 0 }
    }
}

impl Tree {
    /// The set of each categorical split on a feature in `maps`, together with that feature's list.
    fn mapped_sets<'a>(&'a mut self, maps: &'a CodeMaps) -> impl Iterator<Item = (&'a mut [u32], &'a [u32])> {
        self.nodes.iter_mut().filter_map(|node| {
            let split = node.split.as_mut()?;
            let SplitCondition::NotIn(set) = &mut split.condition else { return None };
            Some((&mut set[..], &maps.get(&(split.feature as usize))?[..]))
        })
    }

    /// Replaces each code in the tree's splits by its entry in `new_codes`.
    pub(super) fn recode(&mut self, new_codes: &CodeMaps) {
        for (set, new_codes) in self.mapped_sets(new_codes) {
            for code in set.iter_mut() {
                *code = new_codes[*code as usize];
            }
            set.sort_unstable();
        }
    }

    /// Swaps the children of the categorical split at node `id`. The split then lists `left_categories`, which are
    /// those that used to go left.
    pub fn swap_children(&mut self, id: usize, left_categories: Box<[u32]>) {
        let Some(split) = &mut self.nodes[id].split else { return };
        split.condition = SplitCondition::NotIn(left_categories);
        split.default_left = !split.default_left;
        let left = split.left as usize;
        self.nodes.swap(left, left + 1);
        let (left_values, rest) = self.values[left * self.width..].split_at_mut(self.width);
        left_values.swap_with_slice(&mut rest[..self.width]);
        for patch in &mut self.file_patches {
            patch.forget_nodes(left..left + 2);
        }
    }

    /// Calls `edit` once with the id of each split. It may [swap](Self::swap_children) that split's children.
    pub(super) fn edit_splits(&mut self, mut edit: impl FnMut(&mut Self, usize)) {
        // Swapping moves nodes, so a loop over the ids could meet a split twice. A walk from the root cannot.
        let mut stack = vec![0];
        while let Some(id) = stack.pop() {
            let Some(split) = &self.nodes[id].split else { continue };
            stack.extend([split.left as usize, split.left as usize + 1]);
            edit(self, id);
        }
    }

    /// Makes each categorical split list the side that the file needs. `kept` has the features that keep their codes.
    fn choose_listed_sides(&mut self, features: &[Feature], kept: &CodeMaps, pooled: &[usize]) {
        self.edit_splits(|tree, id| {
            let Some(split) = &tree.nodes[id].split else { return };
            let SplitCondition::NotIn(set) = &split.condition else { return };
            let feature = split.feature as usize;
            let categories = features[feature].categories().len();
            // XGBoost sends a number that training never saw to the left, and it must go with the missing values.
            // Other features list their smaller side, which keeps the file small. A pooled feature's other side would
            // list the categories that it is about to drop.
            let is_wrong_side = match kept.contains_key(&feature) {
                true => !split.default_left,
                false => 2 * set.len() > categories && pooled.binary_search(&feature).is_err(),
            };
            // XGBoost refuses an empty set, so a set of all the categories stays.
            if is_wrong_side && set.len() < categories {
                let others = (0..categories as u32).filter(|code| set.binary_search(code).is_err());
                tree.swap_children(id, others.collect());
            }
        });
    }
}

impl Model {
    /// The codes in the file, for each feature that keeps its codes.
    pub(super) fn file_codes(&self) -> CodeMaps {
        let kept = self.metadata.iter().flat_map(|metadata| &metadata.kept_codes);
        kept.filter_map(|&feature| Some((feature, self.features.get(feature)?.numbered_categories()?)))
            .collect()
    }

    /// Prepares the categories of a newly trained model for its file. Numbered categories are put in numeric order,
    /// each categorical split lists the side that the file needs, and pooled features drop the categories that no split uses. The predictions do not change.
    pub(crate) fn arrange_categories(&mut self) {
        let mut new_codes = CodeMaps::default();
        for (index, feature) in self.features.iter_mut().enumerate() {
            let Some(numbers) = feature.numbered_categories() else { continue };
            let mut ascending = numbers.clone();
            ascending.sort_unstable();
            new_codes.insert(index, numbers.iter().map(|&number| rank(&ascending, number)).collect());
            feature.kind = FeatureKind::Categorical(ascending.iter().map(u32::to_string).collect());
        }
        let pooled = self.metadata.as_ref().map_or(&[][..], |metadata| &metadata.pooled);
        for tree in &mut self.trees {
            tree.recode(&new_codes);
            tree.choose_listed_sides(&self.features, &new_codes, pooled);
        }
        if let Some(metadata) = &mut self.metadata {
            metadata.kept_codes = new_codes.into_keys().collect();
            metadata.kept_codes.sort_unstable();
        }
        self.drop_unused_categories();
    }
}

/// Converts the features and trees of a file to the codes that they have in memory. For each feature with a padded
/// list, `file_codes` has the ascending codes that are not padding.
pub(super) fn remove_padding(mut file_codes: CodeMaps, features: &mut [Feature], trees: &mut [Tree]) {
    if file_codes.is_empty() {
        return;
    }
    // XGBoost may have continued the model on numbers that the list lacks. Those become categories too.
    let mut unlisted: HashMap<usize, Vec<u32>> = HashMap::default();
    for (_, split) in trees.iter().flat_map(Tree::splits) {
        let feature = split.feature as usize;
        if let (SplitCondition::NotIn(set), Some(listed)) = (&split.condition, file_codes.get(&feature)) {
            let new = set.iter().filter(|code| listed.binary_search(code).is_err());
            unlisted.entry(feature).or_default().extend(new);
        }
    }
    for (&feature, codes) in &mut file_codes {
        codes.extend(unlisted.remove(&feature).unwrap_or_default());
        codes.sort_unstable();
        codes.dedup();
        features[feature].kind = FeatureKind::Categorical(codes.iter().map(u32::to_string).collect());
    }
    for tree in trees {
        for (set, codes) in tree.mapped_sets(&file_codes) {
            for code in set {
                *code = rank(codes, *code);
            }
        }
    }
}

fn rank(ascending: &[u32], number: u32) -> u32 {
    ascending.partition_point(|&other| other < number) as u32
}
