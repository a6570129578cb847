//! Walking rows of raw values down a tree.

/// One node. A row goes to `left + 1` if its value is at least `threshold` or is in the set.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
struct Node {
    threshold: f32,
    /// The feature, shifted left by one; the low bit says that missing values go right.
    test: u32,
    left: u32,
    /// Where in `FlatTree::sets` the node's set starts: a count of words, then the words.
    set: u32,
}

/// What a node of a [`FlatTree`] asks of a row.
#[derive(Clone, Copy, Debug)]
pub enum Test<'a> {
    /// Values at or above this go right.
    AtLeast(f32),
    /// These category codes go right.
    In(&'a [u32]),
}

/// A tree laid out for prediction. Nodes are added in order of id, the root first.
#[derive(Clone, Debug)]
pub struct FlatTree {
    nodes: Vec<Node>,
    sets: Vec<u32>,
}

impl FlatTree {
    /// A tree with room for `nodes` nodes.
    pub fn with_capacity(nodes: usize) -> Self {
        Self { nodes: Vec::with_capacity(nodes), sets: vec![0] }
    }

    /// Adds a leaf, which sends every row to itself.
    pub fn push_leaf(&mut self) {
        self.nodes.push(Node { threshold: f32::NAN, test: 0, left: self.nodes.len() as u32, set: 0 });
    }

    /// Adds a split whose children are `left` and `left + 1`.
    pub fn push_split(&mut self, feature: u32, test: Test<'_>, missing_right: bool, left: u32) {
        let (threshold, set) = match test {
            Test::AtLeast(threshold) => (threshold, 0),
            Test::In(codes) => {
                let start = self.sets.len();
                let words = codes.iter().max().map_or(0, |code| code / 32 + 1);
                self.sets.push(words);
                self.sets.resize(start + 1 + words as usize, 0);
                codes.iter().for_each(|code| self.sets[start + 1 + *code as usize / 32] |= 1 << (code % 32));
                (f32::NAN, start as u32)
            }
        };
        self.nodes.push(Node { threshold, test: feature << 1 | u32::from(missing_right), left, set });
    }

    #[inline(always)]
    fn child<const SETS: bool>(&self, node: u32, row: &[f32]) -> u32 {
        let node = &self.nodes[node as usize];
        let value = row[(node.test >> 1) as usize];
        let mut right = (value >= node.threshold) | (value.is_nan() & (node.test & 1 == 1));
        if SETS {
            let (code, words) = (value as u32, self.sets[node.set as usize]);
            let inside = (value >= 0.0) & (code / 32 < words);
            let at = std::hint::select_unpredictable(inside, node.set + 1 + code / 32, 0);
            right |= self.sets[at as usize] >> (code % 32) & 1 == 1;
        }
        node.left + u32::from(right)
    }

    /// Eight rows go down side by side, so that their loads overlap.
    #[inline(always)]
    fn walk_eights<const SETS: bool>(&self, rows: &[f32], stride: usize, leaves: &mut [[u32; 8]]) {
        for (rows, leaves) in rows.chunks_exact(8 * stride).zip(leaves) {
            let rows: [&[f32]; 8] = std::array::from_fn(|lane| &rows[lane * stride..][..stride]);
            let mut at = [0; 8];
            loop {
                let mut moved = 0;
                for lane in 0..8 {
                    let next = self.child::<SETS>(at[lane], rows[lane]);
                    moved |= next ^ at[lane];
                    at[lane] = next;
                }
                if moved == 0 {
                    break;
                }
            }
            *leaves = at;
        }
    }
}

multiversion! {
    /// Finds the leaf of each row of `stride` values. The tree must have no cycle.
    pub fn walk(tree: &FlatTree, rows: &[f32], stride: usize, leaves: &mut [u32]) {
        assert_eq!(rows.len(), stride * leaves.len());
        let (eights, rest) = leaves.as_chunks_mut::<8>();
        if tree.sets.len() > 1 {
            tree.walk_eights::<true>(rows, stride, eights);
        } else {
            tree.walk_eights::<false>(rows, stride, eights);
        }
        walk_scalar(tree, &rows[eights.len() * 8 * stride..], stride, rest);
    }
}

/// The twin of [`walk`].
pub fn walk_scalar(tree: &FlatTree, rows: &[f32], stride: usize, leaves: &mut [u32]) {
    for (row, leaf) in rows.chunks_exact(stride).zip(leaves) {
        *leaf = 0;
        while tree.nodes[*leaf as usize].left != *leaf {
            *leaf = tree.child::<true>(*leaf, row);
        }
    }
}
