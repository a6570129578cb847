//! A block: the bin codes of some features, row after row. A dense one has a code for every
//! feature, and a sparse one only for the values that are present.

/// The most bytes that one row of a block may take.
pub const MAX_STRIDE: usize = 32;

/// Bytes in one code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Width {
    /// Up to 256 codes.
    One = 1,
    /// Up to 65,536 codes.
    Two = 2,
    /// More.
    Four = 4,
}

impl Width {
    /// The narrowest width that tells `codes` codes apart.
    pub fn for_codes(codes: usize) -> Self {
        match codes {
            0..=256 => Self::One,
            257..=65_536 => Self::Two,
            _ => Self::Four,
        }
    }

    /// The width as a number.
    #[inline(always)]
    pub fn bytes(self) -> usize {
        self as usize
    }

    /// The little-endian code at the start of `bytes`.
    #[inline(always)]
    pub fn read(self, bytes: &[u8]) -> u32 {
        match self {
            Self::One => bytes[0].into(),
            Self::Two => u16::from_le_bytes([bytes[0], bytes[1]]).into(),
            Self::Four => u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]),
        }
    }

    /// Puts `code` at the start of `bytes`.
    #[inline(always)]
    pub fn write(self, code: u32, bytes: &mut [u8]) {
        match self {
            Self::One => bytes[0] = code as u8,
            Self::Two => bytes[..2].copy_from_slice(&(code as u16).to_le_bytes()),
            Self::Four => bytes[..4].copy_from_slice(&code.to_le_bytes()),
        }
    }
}

/// Rows of `stride` bytes, each a run of codes of one width.
#[derive(Clone, Copy, Debug)]
pub struct Block<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) stride: usize,
    pub(crate) width: Width,
}

impl<'a> Block<'a> {
    /// Views `bytes`, which must be whole rows of whole codes.
    pub fn new(bytes: &'a [u8], stride: usize, width: Width) -> Self {
        assert!((1..=MAX_STRIDE).contains(&stride) && stride.is_multiple_of(width.bytes()));
        assert!(bytes.len().is_multiple_of(stride));
        Self { bytes, stride, width }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.bytes.len() / self.stride
    }

    /// The number of codes in a row.
    pub fn columns(&self) -> usize {
        self.stride / self.width.bytes()
    }

    /// The code at `row` and `column`.
    #[inline(always)]
    pub fn code(&self, row: usize, column: usize) -> u32 {
        self.width.read(&self.bytes[row * self.stride + column * self.width.bytes()..])
    }

    /// Some of the rows.
    pub fn slice(&self, rows: std::ops::Range<usize>) -> Self {
        Self { bytes: &self.bytes[rows.start * self.stride..rows.end * self.stride], ..*self }
    }
}

/// Rows of entries. An entry is a feature's first bin plus a code, and a row's entries ascend.
///
/// ```text
/// │ where each row starts, and the last one ends │ entries │ padding │    all `u32`
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Sparse<'a> {
    pub(crate) offsets: &'a [u32],
    /// With the padding.
    pub(crate) entries: &'a [u32],
}

impl<'a> Sparse<'a> {
    /// Entries are read this many at a time, so as many words follow the last.
    pub(crate) const RUN: usize = 8;

    /// Views what a [`Writer`] made of so many rows.
    pub fn new(words: &'a [u32], rows: usize) -> Self {
        let (offsets, entries) = words.split_at(rows + 1);
        assert_eq!(entries.len(), offsets[rows] as usize + Self::RUN);
        Self { offsets, entries }
    }

    /// The number of entries in a block of so many bytes and rows.
    pub fn entries_in(bytes: usize, rows: usize) -> usize {
        bytes / 4 - (rows + 1) - Self::RUN
    }

    /// The entries of one row.
    #[inline(always)]
    pub fn row(&self, row: usize) -> &'a [u32] {
        &self.entries[self.offsets[row] as usize..self.offsets[row + 1] as usize]
    }

    /// The code at `row` of the feature whose bins begin at `start`, or else `missing`, which is the highest.
    #[inline(always)]
    pub fn code(&self, row: usize, start: u32, missing: u32) -> u32 {
        let (mut at, end, mut code) = (self.offsets[row], self.offsets[row + 1], missing);
        // Most rows are one run, so the branch is predicted whatever their length.
        loop {
            for (lane, entry) in (0..Self::RUN as u32).zip(&self.entries[at as usize..][..Self::RUN]) {
                code = code.min(entry.wrapping_sub(start) | u32::from(at + lane >= end).wrapping_neg());
            }
            at += Self::RUN as u32;
            if at >= end {
                return code;
            }
        }
    }
}

/// A block of either kind.
#[derive(Clone, Copy, Debug)]
pub enum Codes<'a> {
    /// A code for every feature.
    Dense(Block<'a>),
    /// An entry for each value that is present.
    Sparse(Sparse<'a>),
}

impl<'a> Codes<'a> {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        match self {
            Self::Dense(block) => block.rows(),
            Self::Sparse(block) => block.offsets.len() - 1,
        }
    }

    /// One row, as a [`Writer`] takes it.
    #[inline]
    pub fn row_bytes(&self, row: usize) -> &'a [u8] {
        match self {
            Self::Dense(block) => block.slice(row..row + 1).bytes,
            Self::Sparse(block) => bytemuck::cast_slice(block.row(row)),
        }
    }
}

/// Puts a block together from its rows.
#[derive(Debug)]
pub struct Writer {
    bytes: Vec<u8>,
    /// The rows of a sparse block.
    sparse_rows: Option<usize>,
    written: usize,
}

impl Writer {
    /// For exactly `rows` rows, which come to about `bytes`.
    pub fn new(sparse: bool, rows: usize, bytes: usize) -> Self {
        let offsets = if sparse { 4 * (rows + 1) } else { 0 };
        let mut all = Vec::with_capacity(offsets + bytes + 4 * Sparse::RUN);
        all.resize(offsets, 0);
        Self { bytes: all, sparse_rows: sparse.then_some(rows), written: 0 }
    }

    /// Adds a row of codes or of entries.
    #[inline]
    pub fn push(&mut self, row: &[u8]) {
        self.bytes.extend_from_slice(row);
        self.written += 1;
        if let Some(rows) = self.sparse_rows {
            let end = (self.bytes.len() / 4 - (rows + 1)) as u32;
            self.bytes[4 * self.written..][..4].copy_from_slice(&end.to_ne_bytes());
        }
    }

    /// The block's bytes.
    pub fn finish(mut self) -> Vec<u8> {
        if let Some(rows) = self.sparse_rows {
            assert_eq!(self.written, rows);
            self.bytes.extend([0; 4 * Sparse::RUN]);
        }
        self.bytes
    }
}

/// One column of a dense block, on its way to another.
#[derive(Clone, Copy, Debug)]
pub struct Recoding<'a> {
    /// The block that it is in.
    pub block: Block<'a>,
    /// Its place there.
    pub column: usize,
    /// The new code for each old one.
    pub codes: &'a [u32],
}

/// A dense block of the listed rows of `columns`, in their new codes.
pub fn recode(columns: &[Recoding<'_>], rows: &[u16], width: Width) -> Vec<u8> {
    /// Each column makes a pass over this many rows, which stay in the first-level cache.
    const RUN: usize = 256;
    #[inline(always)]
    fn pass(from: &Recoding<'_>, widths: [Width; 2], rows: &[u16], out: &mut [u8], stride: usize) {
        let bytes = &from.block.bytes[from.column * widths[0].bytes()..];
        for (at, &row) in rows.iter().enumerate() {
            let code = widths[0].read(&bytes[usize::from(row) * from.block.stride..]);
            widths[1].write(from.codes[code as usize], &mut out[at * stride..]);
        }
    }
    let stride = columns.len() * width.bytes();
    let mut bytes = vec![0; rows.len() * stride];
    for (rows, out) in rows.chunks(RUN).zip(bytes.chunks_mut(RUN * stride)) {
        for (at, from) in columns.iter().enumerate() {
            let out = &mut out[at * width.bytes()..];
            match [from.block.width, width] {
                [Width::One, Width::One] => pass(from, [Width::One; 2], rows, out, stride),
                [Width::Two, Width::One] => pass(from, [Width::Two, Width::One], rows, out, stride),
                widths => pass(from, widths, rows, out, stride),
            }
        }
    }
    bytes
}
