//! A tree with real thresholds, as the model file has it.

/// What a split asks of a value. A row for which it holds goes left.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Test {
    Below(f32),
    /// The category is not among these ascending codes.
    Outside(Box<[u32]>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Split {
    pub feature: u32,
    pub test: Test,
    pub default_left: bool,
    /// The right child is the next node.
    pub left: u32,
    pub gain: f32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Node {
    pub split: Option<Split>,
    /// For a leaf, what it adds to the margin; for a split, its weight before the learning rate.
    pub value: f32,
    /// The sum of its rows' hessians.
    pub cover: f32,
}

/// The root is node 0.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tree {
    pub nodes: Vec<Node>,
    /// Which margin it adds to.
    pub output: usize,
}

impl Tree {
    pub fn splits(&self) -> impl Iterator<Item = (usize, &Split)> + Clone {
        self.nodes.iter().enumerate().filter_map(|(id, node)| Some((id, node.split.as_ref()?)))
    }

    /// Each categorical split's node and codes.
    pub fn sets(&self) -> impl Iterator<Item = (usize, &[u32])> + Clone {
        self.splits().filter_map(|(id, split)| match &split.test {
            Test::Outside(codes) => Some((id, &codes[..])),
            Test::Below(_) => None,
        })
    }

    /// The memory that it takes.
    pub fn size(&self) -> usize {
        let sets: usize = self.sets().map(|(_, codes)| size_of_val(codes) + 24).sum();
        2 * size_of::<Self>() + self.nodes.capacity() * size_of::<Node>() + sets
    }
}
