//! Blocks, in which a page stores the bin indices of some features, row after row.
//!
//! A dense block has a bin index for every feature. A sparse block lists only the values that are present.

use crate::histogram::read_row;

/// The maximum size of one row of a dense block, in bytes.
pub const MAX_STRIDE: usize = 32;

/// The number of bytes in one bin index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Width {
    /// For up to 256 bins.
    One = 1,
    /// For up to 65,536 bins.
    Two = 2,
    /// For more bins than that.
    Four = 4,
}

impl Width {
    /// The narrowest width that can index `bins` bins.
    pub fn for_bins(bins: usize) -> Self {
        match bins {
            0..=256 => Self::One,
            257..=65_536 => Self::Two,
            _ => Self::Four,
        }
    }

    /// The width in bytes.
    #[inline(always)]
    pub fn bytes(self) -> usize {
        self as usize
    }

    /// Reads the little-endian bin index at the start of `bytes`.
    #[inline(always)]
    pub fn read(self, bytes: &[u8]) -> u32 {
        match self {
            Self::One => bytes[0].into(),
            Self::Two => u16::from_le_bytes([bytes[0], bytes[1]]).into(),
            Self::Four => u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]),
        }
    }

    /// Writes `bin_index` at the start of `bytes`.
    #[inline(always)]
    pub fn write(self, bin_index: u32, bytes: &mut [u8]) {
        match self {
            Self::One => bytes[0] = bin_index as u8,
            Self::Two => bytes[..2].copy_from_slice(&(bin_index as u16).to_le_bytes()),
            Self::Four => bytes[..4].copy_from_slice(&bin_index.to_le_bytes()),
        }
    }
}

/// A view of a dense block. Each row takes `stride` bytes, and all its bin indices have the same width.
#[derive(Clone, Copy, Debug)]
pub struct DenseBlock<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) stride: usize,
    pub(crate) width: Width,
}

impl<'a> DenseBlock<'a> {
    /// Views `bytes`, which must be whole rows of whole bin indices.
    pub fn new(bytes: &'a [u8], stride: usize, width: Width) -> Self {
        assert!((1..=MAX_STRIDE).contains(&stride) && stride.is_multiple_of(width.bytes()));
        assert!(bytes.len().is_multiple_of(stride));
        Self { bytes, stride, width }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.bytes.len() / self.stride
    }

    /// The number of bin indices in a row.
    pub fn columns(&self) -> usize {
        self.stride / self.width.bytes()
    }

    /// The bin index at `row` and `column`.
    #[inline(always)]
    pub fn bin_index(&self, row: usize, column: usize) -> u32 {
        self.width.read(&self.bytes[row * self.stride + column * self.width.bytes()..])
    }

    /// Views a range of the rows.
    pub fn slice(&self, rows: std::ops::Range<usize>) -> Self {
        Self { bytes: &self.bytes[rows.start * self.stride..rows.end * self.stride], ..*self }
    }
}

/// A view of a sparse block. Each value that is present has an entry, which is its feature's first bin plus its
/// bin index. A row's entries are in ascending order.
///
/// ```text
/// │ where each row starts, and the last one ends │ entries │ padding │    all `u32`
/// ```
#[derive(Clone, Copy, Debug)]
pub struct SparseBlock<'a> {
    pub(crate) offsets: &'a [u32],
    /// The entries of all rows, followed by the padding.
    pub(crate) entries: &'a [u32],
}

impl<'a> SparseBlock<'a> {
    /// Kernels read this many entries at a time, so this many words of padding follow the last entry.
    pub(crate) const CHUNK: usize = 8;

    /// Views the words that a [`BlockWriter`] produced for `rows` rows.
    pub fn new(words: &'a [u32], rows: usize) -> Self {
        let (offsets, entries) = words.split_at(rows + 1);
        assert_eq!(entries.len(), offsets[rows] as usize + Self::CHUNK);
        Self { offsets, entries }
    }

    /// The number of entries in a sparse block that has `rows` rows and takes `bytes` bytes.
    pub fn entries_in(bytes: usize, rows: usize) -> usize {
        bytes / 4 - (rows + 1) - Self::CHUNK
    }

    /// The entries of one row.
    #[inline(always)]
    pub fn row(&self, row: usize) -> &'a [u32] {
        &self.entries[self.offsets[row] as usize..self.offsets[row + 1] as usize]
    }

    /// The bin index at `row` of the feature whose first bin is `start`. If the row has no entry for the
    /// feature, returns `missing`, which must be above the feature's other indices.
    #[inline(always)]
    pub fn bin_index(&self, row: usize, start: u32, missing: u32) -> u32 {
        let entries = self.row(row);
        let earlier = entries.iter().filter(|&&entry| entry < start).count();
        entries.get(earlier).map_or(missing, |entry| (entry - start).min(missing))
    }
}

/// A block of either kind.
#[derive(Clone, Copy, Debug)]
pub enum BinIndices<'a> {
    /// A bin index for every feature.
    Dense(DenseBlock<'a>),
    /// An entry for each value that is present.
    Sparse(SparseBlock<'a>),
}

impl<'a> BinIndices<'a> {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        match self {
            Self::Dense(block) => block.rows(),
            Self::Sparse(block) => block.offsets.len() - 1,
        }
    }

    /// The bytes of one row, in the form that [`BlockWriter::push`] takes.
    #[inline]
    pub fn row_bytes(&self, row: usize) -> &'a [u8] {
        match self {
            Self::Dense(block) => block.slice(row..row + 1).bytes,
            Self::Sparse(block) => bytemuck::cast_slice(block.row(row)),
        }
    }
}

/// Builds the bytes of a block, one row at a time.
#[derive(Debug)]
pub struct BlockWriter {
    bytes: Vec<u8>,
    /// The number of rows of a sparse block, or `None` for a dense one.
    sparse_rows: Option<usize>,
    written: usize,
}

impl BlockWriter {
    /// Starts a block of up to `rows` rows. `bytes` is an estimate of their total size, for the allocation.
    pub fn new(sparse: bool, rows: usize, bytes: usize) -> Self {
        let offsets = if sparse { 4 * (rows + 1) } else { 0 };
        let mut buffer = Vec::with_capacity(offsets + bytes + 4 * SparseBlock::CHUNK);
        buffer.resize(offsets, 0);
        Self { bytes: buffer, sparse_rows: sparse.then_some(rows), written: 0 }
    }

    /// Appends a row: its bin indices for a dense block, or its entries for a sparse one.
    #[inline]
    pub fn push(&mut self, row: &[u8]) {
        self.bytes.extend_from_slice(row);
        self.written += 1;
        if let Some(rows) = self.sparse_rows {
            let end = (self.bytes.len() / 4 - (rows + 1)) as u32;
            self.bytes[4 * self.written..][..4].copy_from_slice(&end.to_ne_bytes());
        }
    }

    /// Appends the listed `rows` of another block of the same kind, and returns their size.
    pub fn push_rows(&mut self, from: BinIndices<'_>, rows: &[u16]) -> usize {
        let start = self.bytes.len();
        let BinIndices::Dense(block) = from else {
            for &row in rows {
                self.push(from.row_bytes(row.into()));
            }
            return self.bytes.len() - start;
        };
        // Each copy has a fixed size, and the next one overwrites its padding.
        let size = rows.len() * block.stride;
        self.bytes.resize(start + size + MAX_STRIDE, 0);
        let out = &mut self.bytes[start..];
        for (at, &row) in rows.iter().enumerate() {
            if let Some(padded) = out[at * block.stride..].first_chunk_mut() {
                read_row(block, row.into(), padded);
            }
        }
        self.bytes.truncate(start + size);
        self.written += rows.len();
        size
    }

    /// Returns the finished block.
    pub fn finish(mut self) -> Vec<u8> {
        if let Some(rows) = self.sparse_rows {
            self.bytes.drain(4 * (self.written + 1)..4 * (rows + 1));
            self.bytes.extend([0; 4 * SparseBlock::CHUNK]);
        }
        self.bytes
    }
}

/// A column of a dense block, with a mapping from its bin indices to new ones.
#[derive(Clone, Copy, Debug)]
pub struct ColumnRemap<'a> {
    /// The block that holds the column.
    pub block: DenseBlock<'a>,
    /// The column's index in that block.
    pub column: usize,
    /// The new bin index for each old one.
    pub new_bins: &'a [u32],
}

/// Builds a dense block from the listed rows of `columns`, with each bin index mapped to its new value.
pub fn remap_bins(columns: &[ColumnRemap<'_>], rows: &[u16], width: Width) -> Vec<u8> {
    /// All columns are mapped for this many rows before the next rows start, so that the rows stay in the L1
    /// cache.
    const ROWS_PER_PASS: usize = 256;
    #[inline(always)]
    fn pass(from: &ColumnRemap<'_>, widths: [Width; 2], rows: &[u16], out: &mut [u8], stride: usize) {
        let bytes = &from.block.bytes[from.column * widths[0].bytes()..];
        for (at, &row) in rows.iter().enumerate() {
            let bin_index = widths[0].read(&bytes[usize::from(row) * from.block.stride..]);
            widths[1].write(from.new_bins[bin_index as usize], &mut out[at * stride..]);
        }
    }
    let stride = columns.len() * width.bytes();
    let mut bytes = vec![0; rows.len() * stride];
    for (rows, out) in rows.chunks(ROWS_PER_PASS).zip(bytes.chunks_mut(ROWS_PER_PASS * stride)) {
        for (at, from) in columns.iter().enumerate() {
            let out = &mut out[at * width.bytes()..];
            // The common widths are passed as constants, so that each gets a specialised loop.
            match [from.block.width, width] {
                [Width::One, Width::One] => pass(from, [Width::One; 2], rows, out, stride),
                [Width::Two, Width::One] => pass(from, [Width::Two, Width::One], rows, out, stride),
                widths => pass(from, widths, rows, out, stride),
            }
        }
    }
    bytes
}
