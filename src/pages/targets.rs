//! What a page knows of its rows besides their codes: columns of `f32`, one after another.

/// Which columns there are, in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TargetLayout {
    pub labels: usize,
    pub weighted: bool,
    /// The margins before any tree: none, or one for each output.
    pub starts: usize,
    /// The parts of a group's id. Once rows are sorted, one column that is 1 where a group begins.
    pub groups: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Targets<'a> {
    pub labels: &'a [f32],
    pub weights: Option<&'a [f32]>,
    pub starts: Option<&'a [f32]>,
    pub groups: Option<&'a [f32]>,
}

impl TargetLayout {
    pub fn columns(self) -> usize {
        self.labels + usize::from(self.weighted) + self.starts + self.groups
    }

    pub fn split(self, mut values: &[f32]) -> Targets<'_> {
        let rows = values.len() / self.columns().max(1);
        let mut next = |columns: usize| values.split_off(..columns * rows).filter(|_| columns > 0);
        Targets {
            labels: next(self.labels).unwrap_or_default(),
            weights: next(self.weighted.into()),
            starts: next(self.starts),
            groups: next(self.groups),
        }
    }
}

impl Targets<'_> {
    /// The inverse of [`TargetLayout::split`].
    pub fn joined(&self) -> Vec<f32> {
        [Some(self.labels), self.weights, self.starts, self.groups].map(Option::unwrap_or_default).concat()
    }

    /// Sets `margins` to the rows' own starts, or else to the intercepts.
    pub fn start(&self, intercepts: &[f32], margins: &mut [f32]) {
        match self.starts {
            Some(starts) => margins.copy_from_slice(starts),
            None => margins
                .chunks_exact_mut(margins.len() / intercepts.len())
                .zip(intercepts)
                .for_each(|(margins, &base)| margins.fill(base)),
        }
    }
}
