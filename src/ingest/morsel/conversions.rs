//! How stored values are converted on their way to the encoder.

use std::sync::Arc;

use foldhash::HashMap;

use crate::ingest::columns::lists::ListLengths;
use crate::ingest::columns::markers::MissingMarkers;
use crate::ingest::files::data_file::{DataFile, Format};
use crate::ingest::{Filter, Notation, StreamedKeys, TextOptions, TextRecord};

/// The conversions of one input, which all its morsels share, or those that a model applies to a caller's batches.
#[derive(Clone, Default)]
pub(crate) struct Conversions {
    /// The lengths by which lists are flattened.
    pub(in crate::ingest) lengths: ListLengths,
    /// The values that the user has declared to mean missing.
    pub(in crate::ingest) markers: Option<MissingMarkers>,
    /// The notation of each column whose notation is not plain.
    pub(in crate::ingest) notations: HashMap<String, Notation>,
    pub(in crate::ingest) streamed_keys: Option<Arc<StreamedKeys>>,
    /// The condition that rows must meet. The parsers of text apply it themselves.
    pub(in crate::ingest) filter: Option<Filter>,
}

impl std::fmt::Debug for Conversions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Conversions").field("notations", &self.notations).finish_non_exhaustive()
    }
}

impl Conversions {
    /// The conversions for rows in memory that are read as `record` says.
    pub fn of_record(record: &TextRecord) -> Self {
        let options = Arc::new(TextOptions { missing: record.missing.clone(), ..TextOptions::new() });
        let notations =
            record.columns.iter().map(|(name, it)| (name.clone(), it.without_evidence())).collect();
        Self { markers: MissingMarkers::of(&options), notations, ..Self::default() }
    }

    /// These conversions, which followed the record `old`, with each notation that `new` has otherwise.
    pub fn updated(&self, old: &TextRecord, new: &TextRecord) -> Self {
        let mut updated = self.clone();
        for name in old
            .columns
            .keys()
            .chain(new.columns.keys())
            .filter(|name| old.notation(name) != new.notation(name))
        {
            updated.notations.insert(name.clone(), new.notation(name).without_evidence());
        }
        updated
    }

    /// How the strings of a column are written in `file`, or in memory if there is no file.
    pub(in crate::ingest) fn notation(&self, column: &str, file: Option<&DataFile>) -> Notation {
        let chosen = self.notations.get(column).cloned().unwrap_or_default();
        let na_words_are_missing = chosen.na_words_are_missing;
        match file {
            Some(file) if file.format == Format::JsonLines => chosen.with_decimal_point(),
            Some(file) if file.is_segment() => {
                let keeps_zero_fractions = chosen.keeps_zero_fractions;
                Notation { na_words_are_missing, keeps_zero_fractions, ..Notation::of_segments() }
            }
            Some(file) if file.format == Format::Delimited => {
                Notation { na_words_are_missing: na_words_are_missing.or(Some(true)), ..chosen }
            }
            _ => Notation { na_words_are_missing: None, ..chosen },
        }
    }

    /// How a caller's strings of a column are written.
    pub fn notation_in_memory(&self, column: &str) -> Notation {
        self.notation(column, None)
    }

    /// The numbers that mean missing.
    pub fn missing_numbers(&self) -> &[f64] {
        self.markers.as_ref().map_or(&[], MissingMarkers::numbers)
    }

    pub fn is_missing_text(&self, text: &str) -> bool {
        self.markers.as_ref().is_some_and(|markers| markers.includes_text(text))
    }
}
