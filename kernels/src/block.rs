//! A block: the bin codes of a few features, row after row.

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

    /// The bytes of the listed rows.
    pub fn take(&self, rows: &[usize]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(rows.len() * self.stride);
        rows.iter().for_each(|&row| bytes.extend_from_slice(self.slice(row..row + 1).bytes));
        bytes
    }

    /// Some of the rows.
    pub fn slice(&self, rows: std::ops::Range<usize>) -> Self {
        Self { bytes: &self.bytes[rows.start * self.stride..rows.end * self.stride], ..*self }
    }
}
