//! The options with which a user says how text files are written.

use std::sync::Arc;

use encoding_rs::Encoding;

use super::notation::DateFormat;
use super::record::TextRecord;
use crate::base::error::quoted;
use crate::base::named::Named;
use crate::base::option_names::{FIRST_INDEX, FIRST_YEAR, HEADER, SKIP_FOOTER};
use crate::{Filter, Result};

/// The lines of a footer are held back until the file ends, so their number is limited.
const MAX_FOOTER_LINES: usize = 10_000;

/// The mark before a number's decimals. It parses from, and prints as, `point` or `comma`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[non_exhaustive]
pub enum DecimalMark {
    /// 1,234.5
    #[strum(serialize = "point")]
    Point,
    /// 1.234,5
    #[strum(serialize = "comma")]
    Comma,
}

impl Named for DecimalMark {}

as_text!(DecimalMark, "a decimal mark");

/// The order of the numbers in a date such as `03/04/05`. It parses from, and prints as, `day-first`, `month-first` or
/// `year-first`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[non_exhaustive]
pub enum DateOrder {
    /// 31/01/2024
    #[strum(serialize = "day-first")]
    DayFirst,
    /// 01/31/2024
    #[strum(serialize = "month-first")]
    MonthFirst,
    /// 24/01/31
    #[strum(serialize = "year-first")]
    YearFirst,
}

impl Named for DateOrder {}

as_text!(DateOrder, "an order of dates");

/// How to read text files. An option that is left unset comes from the model or the dataset, if that records it, and
/// otherwise from the files. If the files are ambiguous, the job stops with an error that names the option to set.
///
/// ```
/// use arrowwood::{DateOrder, Source, TextOptions};
///
/// let options = TextOptions::new().dates(DateOrder::DayFirst).missing(["-999"]);
/// let source = Source::from("sales.csv").text_options(options);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TextOptions {
    pub(in crate::ingest) delimiter: Option<u8>,
    pub(in crate::ingest) decimal: Option<DecimalMark>,
    pub(in crate::ingest) dates: Option<DateOrder>,
    pub(in crate::ingest) date_format: Option<DateFormat>,
    pub(in crate::ingest) first_year: Option<u16>,
    pub(in crate::ingest) encoding: Option<&'static Encoding>,
    pub(in crate::ingest) skip_lines: Option<u64>,
    pub(in crate::ingest) skip_footer: Option<usize>,
    /// The names of the columns of a file that has no header. If the list is empty, they are `f0`, `f1` and so on.
    pub(in crate::ingest) column_names: Option<Vec<String>>,
    pub(in crate::ingest) has_quotes: Option<bool>,
    pub(in crate::ingest) has_labels: Option<bool>,
    pub(in crate::ingest) first_index: Option<u8>,
    pub(in crate::ingest) missing: Option<Vec<String>>,
    /// The record of the model or the dataset that the job follows.
    pub(in crate::ingest) earlier: Arc<TextRecord>,
    /// Whether the job gives a result for each row, and needs no label. Then no row is left out or refused as a whole.
    pub(in crate::ingest) is_for_prediction: bool,
    /// Whether the job sets bad records aside. A scan of the text then passes over them.
    pub(in crate::ingest) rejects_records: bool,
    /// Whether a pipe that cannot be read as it arrives is refused.
    pub(in crate::ingest) must_stream: bool,
    /// The job's weight column. A row in which it is zero has its other cells ignored.
    pub(in crate::ingest) weight_column: Option<String>,
    /// Whether it is an error for a typed column to hold one of the `missing` markers. A dataset sets this, because it
    /// stores typed columns unchanged, and so could not turn the marker into a null.
    pub(in crate::ingest) refuses_markers: bool,
    /// The index of the share of the files that this worker reads, and the number of shares.
    pub(in crate::ingest) share: Option<(usize, usize)>,
    /// The condition that rows must meet.
    pub(in crate::ingest) filter: Option<Filter>,
    /// The version to read of a table, if not the latest.
    pub(in crate::ingest) table_version: Option<u64>,
    /// Whether that version was found to be the latest, and was not asked for.
    pub(in crate::ingest) is_version_pinned: bool,
    /// Whether a table's files are left unlisted, because only its columns are wanted.
    pub(in crate::ingest) skips_table_files: bool,
    /// Whether every share must consist of whole files.
    pub(in crate::ingest) shares_whole_files: bool,
}

impl TextOptions {
    /// Creates options that leave everything to be inferred.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the ASCII character between the cells of a record. A space also stands for runs of white space.
    pub fn delimiter(self, delimiter: char) -> Result<Self> {
        if !delimiter.is_ascii()
            || delimiter.is_ascii_alphanumeric()
            || ['"', '\n', '\r'].contains(&delimiter)
        {
            bail!(
                Usage,
                "{} cannot be a delimiter; choose a mark such as `,` or `;`",
                quoted(&delimiter.to_string())
            );
        }
        Ok(Self { delimiter: Some(delimiter as u8), ..self })
    }

    /// Sets the decimal mark. A number that is written with the other mark is an error.
    pub fn decimal(self, mark: DecimalMark) -> Self {
        Self { decimal: Some(mark), ..self }
    }

    /// Sets the order of day, month and year. A date that can only be in another order is an error.
    pub fn dates(self, order: DateOrder) -> Self {
        Self { dates: Some(order), ..self }
    }

    /// Sets a format of dates or times in the syntax of `strftime`, such as `%d.%m.%y`. It is tried before the usual ones.
    pub fn date_format(self, format: &str) -> Result<Self> {
        Ok(Self { date_format: Some(format.to_owned().try_into()?), ..self })
    }

    /// Sets the earliest year that two digits stand for. With 1930, `29` is 2029 and `30` is 1930.
    pub fn first_year(self, year: u64) -> Result<Self> {
        if !(1000..=9900).contains(&year) {
            bail!(Usage, "`{FIRST_YEAR}` is {year}; give a year of four digits, such as 1930");
        }
        Ok(Self { first_year: Some(year as u16), ..self })
    }

    /// Sets the encoding, by any label of the web's Encoding Standard, such as `shift_jis`.
    pub fn encoding(self, label: &str) -> Result<Self> {
        // Users of pandas know these by Python's names.
        let standard_label = match label {
            "latin-1" | "latin_1" => "latin1",
            "utf-8-sig" => "utf-8",
            "cp932" => "shift_jis",
            "cp936" => "gbk",
            "cp949" => "euc-kr",
            _ => label,
        };
        match Encoding::for_label_no_replacement(standard_label.as_bytes()) {
            None => bail!(
                Usage,
                "the encoding {} is unknown; give one such as `utf-8`, `utf-16le` or `windows-1251`",
                quoted(label)
            ),
            encoding => Ok(Self { encoding, ..self }),
        }
    }

    /// Sets the number of lines above the header.
    pub fn skip_lines(self, lines: u64) -> Self {
        Self { skip_lines: Some(lines), ..self }
    }

    /// Sets the number of lines to leave out at the end of each file, not counting empty ones. 0 confirms that a row
    /// which looks like totals is data.
    pub fn skip_footer(self, lines: usize) -> Result<Self> {
        if lines > MAX_FOOTER_LINES {
            bail!(Usage, "`{SKIP_FOOTER}` is {lines}; give at most {MAX_FOOTER_LINES}, or shorten the file");
        }
        Ok(Self { skip_footer: Some(lines), ..self })
    }

    /// Says that the files have no header. Their columns are then named `f0`, `f1` and so on.
    pub fn no_header(self) -> Self {
        Self { column_names: Some(Vec::new()), ..self }
    }

    /// Names the columns of files that have no header.
    pub fn header(self, names: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let names: Vec<String> = names.into_iter().map(Into::into).collect();
        if names.is_empty() {
            bail!(Usage, "`{HEADER}` has no names; give one for each column");
        }
        Ok(Self { column_names: Some(names), ..self })
    }

    /// Says whether double quotes enclose cells. If they do not, they are ordinary characters.
    pub fn quotes(self, enclose_cells: bool) -> Self {
        Self { has_quotes: Some(enclose_cells), ..self }
    }

    /// Says whether the lines of LibSVM start with a label.
    pub fn labels(self, are_present: bool) -> Self {
        Self { has_labels: Some(are_present), ..self }
    }

    /// Sets the index that LibSVM files give to the first feature, which is 0 or 1.
    pub fn first_index(self, index: u64) -> Result<Self> {
        if index > 1 {
            bail!(Usage, "`{FIRST_INDEX}` is {index}; give 0 or 1");
        }
        Ok(Self { first_index: Some(index as u8), ..self })
    }

    /// The filter, unless it only prunes.
    pub(in crate::ingest) fn row_filter(&self) -> Option<&Filter> {
        self.filter.as_ref().filter(|filter| !filter.only_prunes)
    }

    /// Makes `record` stand in for whatever has not been given.
    pub(in crate::ingest) fn follow(&mut self, record: &TextRecord) {
        self.missing = self.missing.take().or_else(|| record.missing.clone());
        self.earlier = record.clone().into();
    }

    /// What to add to an index of LibSVM, so that the files' first feature is the model's.
    pub(in crate::ingest) fn index_shift(&self) -> i8 {
        self.first_index
            .map_or(self.earlier.index_shift, |first| i8::from(self.earlier.counts_from_one) - first as i8)
    }

    /// Sets the cells that mean missing.
    ///
    /// In a numeric column they are missing as well as the usual words, such as `NA`. In a categorical column they
    /// replace those words. They also apply to the numbers and strings of Parquet, Arrow and LibSVM, and the
    /// model records them.
    pub fn missing(self, cells: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { missing: Some(cells.into_iter().map(Into::into).collect()), ..self }
    }

    /// The number by which a missing marker is matched. Text with leading zeros is a code, and has no number.
    #[inline]
    pub(in crate::ingest) fn marker_number(text: &[u8]) -> Option<f64> {
        super::notation::parse_float(text).filter(|_| !matches!(text, [b'0', b'0'..=b'9', ..]))
    }

    /// Whether a cell is empty or is one of the user's missing markers. A number matches however it is spelt.
    #[inline]
    pub(in crate::ingest) fn is_blank(&self, cell: &[u8]) -> bool {
        let matches = |marker: &[u8]| {
            marker == cell
                || Self::marker_number(marker).is_some_and(|value| Self::marker_number(cell) == Some(value))
        };
        cell.is_empty() || self.missing.iter().flatten().any(|marker| matches(marker.as_bytes()))
    }
}
