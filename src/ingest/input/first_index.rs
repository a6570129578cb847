//! Refusing LibSVM that counts its features from 1 where the model counts from 0.

use super::Input;
use super::parts::Part;
use crate::Result;
use crate::base::option_names::FIRST_INDEX;
use crate::ingest::formats::libsvm::SparseRows;
use crate::ingest::text::chunks::TextChunks;
use crate::runtime::Context;

/// If the first feature had a value in every training row, this many rows without it are no accident.
const MIN_ROWS_WITHOUT_FIRST: usize = 20;

impl Input {
    /// Refuses a LibSVM file that never has index 0, if it ends at exactly `feature_count`, or if the model's first feature
    /// `always_had_value`. Each file is read only up to its first index 0, or an index that is larger still.
    pub fn check_first_index(
        &self,
        context: &Context,
        feature_count: usize,
        always_had_value: bool,
    ) -> Result<()> {
        let is_settled = self.options.first_index.is_some() || self.options.earlier.counts_from_one;
        if is_settled || !self.parts.iter().any(|part| matches!(part, Part::LibSvm(..))) {
            return Ok(());
        }
        let footprint = self.costs().text_footprint();
        let _memory = self.footprint.reserve(context, "reading LibSVM", footprint.min_bytes())?;
        // The rows of all the files that lack index 0.
        let mut rows = 0;
        'files: for part in self.parts.iter() {
            let Part::LibSvm(file, fields) = part else { continue };
            let (mut file_rows, mut index_count) = (0, 0);
            for chunk in TextChunks::open(file.clone(), &context.store)? {
                context.check_cancelled()?;
                let parsed = chunk?.scan_good_records(|chunk| SparseRows::parse(chunk, Some(*fields)))?;
                file_rows += parsed.lines.len();
                index_count = index_count.max(parsed.feature_count);
                if parsed.has_index_zero || (index_count > feature_count + 1 && !always_had_value) {
                    continue 'files;
                }
            }
            rows += file_rows;
            if index_count == feature_count + 1 || (always_had_value && rows >= MIN_ROWS_WITHOUT_FIRST) {
                bail!(
                    Data,
                    "{}: the indices run from 1 or more to {}, but the model's run from 0 to {}; say which index the file gives to the first feature with `{}` or `{}`",
                    file.path.display(),
                    index_count.saturating_sub(1),
                    feature_count.saturating_sub(1),
                    FIRST_INDEX.with(1),
                    FIRST_INDEX.with(0)
                );
            }
        }
        Ok(())
    }
}
