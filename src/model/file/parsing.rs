//! The state that the JSON and UBJSON parsers share: the trees so far, and the memory in use.
//!
//! A parsed number takes several times its bytes in the file. So each tree becomes a [`Tree`] as soon as it has been
//! parsed, and the parsed document never holds more than one.

use super::document::{Cursor, Value};
use super::tree_file;
use crate::model::Tree;
use crate::{Error, Result};

/// The key of the array of trees. The parsed document has an empty array there.
pub(super) const TREES: &str = "trees";

/// The state of a parse, apart from the document.
#[derive(Default)]
pub(crate) struct ParseState {
    /// The valid trees. They are dropped once the model is known not to fit.
    trees: Vec<Tree>,
    /// The number of trees that have been parsed, including any that were dropped.
    tree_count: usize,
    /// The error of the first invalid tree. It is reported later, since a fault in the rest of the file says more.
    tree_error: Option<Error>,
    /// The memory that the trees and the document may take together.
    max_bytes: usize,
    tree_bytes: usize,
    document_bytes: usize,
    /// While a tree is being parsed, the size of the document without that tree.
    bytes_before_tree: Option<usize>,
}

impl ParseState {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, ..Self::default() }
    }

    /// Counts the memory of a parsed value, without its elements. Fails once the document alone is too large.
    pub(super) fn account_for(&mut self, value: &Value) -> Result<()> {
        self.account_for_bytes(value.parsed_bytes())
    }

    /// Counts some more memory of the document.
    pub(super) fn account_for_bytes(&mut self, bytes: usize) -> Result<()> {
        self.document_bytes += bytes;
        if !self.fits() {
            // The parse goes on and measures the trees, so that the refusal can name a budget for all of them.
            self.trees = Vec::new();
        }
        if self.document_bytes > self.max_bytes {
            bail!(Memory, "the model is too large");
        }
        Ok(())
    }

    /// Builds an array from the elements that `next` parses, until it returns `None`. If the array `holds_trees`, its
    /// elements are kept as trees, and the result is empty.
    pub(super) fn collect_array<E>(
        &mut self,
        holds_trees: bool,
        mut next: impl FnMut(&mut Self) -> Result<Option<Value>, E>,
    ) -> Result<Value, E> {
        let mut array = Value::EMPTY_ARRAY;
        if holds_trees {
            while self.parse_tree(&mut next)? {}
        } else {
            while let Some(element) = next(self)? {
                array.push(element);
            }
            array.shrink();
        }
        Ok(array)
    }

    /// Converts the value that `parse` returns to a tree. Returns false if there is none.
    fn parse_tree<E>(
        &mut self,
        parse: impl FnOnce(&mut Self) -> Result<Option<Value>, E>,
    ) -> Result<bool, E> {
        let bytes_before_tree = self.document_bytes;
        self.bytes_before_tree = Some(bytes_before_tree);
        let value = parse(self)?;
        self.bytes_before_tree = None;
        let Some(value) = value else { return Ok(false) };

        let fits = self.fits();
        let path = format!("{TREES}[{}]", self.tree_count);
        self.tree_count += 1;
        self.document_bytes = bytes_before_tree;
        match tree_file::read(&Cursor::at(&value, &path)) {
            Ok(tree) => {
                // Measuring takes a pass over the nodes, which a parse without a limit can save.
                self.tree_bytes += if self.max_bytes < usize::MAX { tree.scoring_bytes() } else { 0 };
                if fits {
                    self.trees.push(tree);
                }
            }
            Err(error) => {
                self.tree_error.get_or_insert(error);
            }
        }
        Ok(true)
    }

    fn fits(&self) -> bool {
        self.tree_bytes + self.document_bytes <= self.max_bytes
    }

    /// If the model did not fit, returns a bound on the memory that loading it and scoring with it would take.
    pub(super) fn bytes_needed(&self, file_bytes: usize) -> Option<usize> {
        /// Most of a document is categories, and each is copied to the model and to two dictionaries.
        const BYTES_PER_DOCUMENT_BYTE: usize = 8;
        /// The memory that a byte of a tree in the file can lead to.
        const BYTES_PER_TREE_BYTE: usize = 4;
        /// The memory that any byte of the file can lead to. The worst case is a short category.
        const MAX_BYTES_PER_BYTE: usize = 24;
        if self.document_bytes > self.max_bytes {
            // The parse was given up, so the rest can only be judged by the size of the file.
            return Some(match self.bytes_before_tree {
                Some(before) => (BYTES_PER_DOCUMENT_BYTE * before + BYTES_PER_TREE_BYTE * file_bytes)
                    .max(self.document_bytes),
                // A pipe reports a size of 0, and then the document so far stands in for it.
                None => MAX_BYTES_PER_BYTE * file_bytes.max(self.document_bytes / 16),
            });
        }
        let dropped_trees = self.tree_error.is_none() && self.trees.len() < self.tree_count;
        (dropped_trees || !self.fits())
            .then(|| self.tree_bytes + BYTES_PER_DOCUMENT_BYTE * self.document_bytes)
    }

    /// Returns the trees, which have yet to be [checked](tree_file::check) against the features.
    pub fn into_trees(self) -> Result<Vec<Tree>> {
        match self.tree_error {
            Some(error) => Err(error),
            None => Ok(self.trees),
        }
    }
}
