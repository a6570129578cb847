//! Choosing the notation of each column that a job reads.
//!
//! A cell such as `1,234` or `03/04/2024` has two readings. The user's options decide first, and then the column's own
//! unambiguous cells. Next comes the record of an earlier job, or without one, the other columns that this job uses. If
//! they all leave it open, a cell that depends on it is an error when it is read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashSet;

use super::{Column, Input, Kind};
use crate::Result;
use crate::base::error::quoted;
use crate::base::named::Named;
use crate::base::option_names::DATE_FORMAT;
use crate::ingest::formats::libsvm::feature_name;
use crate::ingest::text::inference::{Evidence, Units};
use crate::ingest::text::notation::{BareNumbers, Conventions, is_scale};
use crate::ingest::{ColumnSpec, DateOrder, DecimalMark, Notation, Quantity, TextOptions, TextRecord};
use crate::runtime::Context;

impl Input {
    /// Makes the job read the columns in `names` as `record` says, unless an option or their own cells say otherwise. The
    /// record's markers apply only if the [source](crate::Source::following) has been given them.
    pub fn follow<'n>(&mut self, record: &TextRecord, names: impl IntoIterator<Item = &'n str>) {
        Arc::make_mut(&mut self.options).earlier = record.clone().into();
        for name in names {
            if let Some(column) = self.schema.get_mut(name) {
                column.follows_record = true;
            }
        }
    }

    /// The part of the job's record that applies to whole files, which is known as soon as sparse values are counted.
    pub fn record_of_files(&self, context: &Context) -> TextRecord {
        let has_values = |index| self.sparse.value_count(&feature_name(index)).map(|values| values > 0);
        // One worker's rows do not show what the others have.
        let starts_at_one =
            context.communicator().is_alone() && [0, 1].map(has_values) == [Some(false), Some(true)];
        let mut record = self.options.earlier.as_ref().clone();
        record.counts_from_one |= starts_at_one && !self.knows_first_index();
        TextRecord { missing: self.markers(), index_shift: self.options.index_shift(), ..record }
    }

    /// Whether the user, or an earlier job, has said which index the first feature of LibSVM has.
    pub fn knows_first_index(&self) -> bool {
        self.options.first_index.is_some() || self.options.earlier.index_shift != 0
    }

    /// The cells that the user has named as missing, for this job or for the dataset or table that it reads.
    fn markers(&self) -> Option<Vec<String>> {
        let Some(applied) = &self.schema.applied_markers else { return self.options.missing.clone() };
        let given = self.options.missing.iter().flatten().filter(|marker| !applied.contains(marker));
        Some(applied.iter().chain(given).cloned().collect())
    }

    /// Decides how the columns in `specs` are read, once their kinds are known. Returns the record for later jobs.
    pub fn choose_notations(&mut self, specs: &[ColumnSpec]) -> Result<TextRecord> {
        let columns = self.used_columns(specs);
        self.check_can_be_read(specs, &columns)?;
        let chooser = NotationChooser::new(&self.options, &self.text.delimiters, &columns);
        let notations = Vec::from_iter(columns.iter().map(|&used| chooser.notation(used)));
        let record = TextRecord {
            missing: self.markers(),
            columns: chooser.recorded_notations(&notations)?,
            index_shift: self.options.index_shift(),
            counts_from_one: self.options.earlier.counts_from_one,
        };
        let named = columns.iter().zip(notations).filter(|(_, notation)| *notation != Notation::PLAIN);
        self.notations = named.map(|(used, notation)| (used.name.into(), notation)).collect();
        Ok(record)
    }

    /// The columns of `specs`, and the model's other features, which are evidence too. Typed numbers and times are left out
    /// unless a record has them.
    fn used_columns<'a>(&'a self, specs: &'a [ColumnSpec]) -> Vec<UsedColumn<'a>> {
        let in_specs = specs.iter().filter_map(|spec| {
            // Times are parsed even as categories.
            let is_spelt =
                spec.id_part.is_some() || (spec.dictionary.is_some() && spec.quantity != Quantity::Time);
            Some(UsedColumn { name: &spec.name, column: self.schema.get(&spec.name)?, is_spelt })
        });
        let followed =
            self.schema.columns().iter().filter(|column| column.follows_record && column.is_from_text());
        let followed = followed.map(|column| UsedColumn { name: column.name(), column, is_spelt: false });
        let has_notation = |used: &UsedColumn<'_>| {
            !used.column.field.data_type().is_primitive()
                || used.column.applied_notation.is_some()
                || self.options.earlier.columns.contains_key(used.name)
        };
        let mut names = HashSet::default();
        in_specs.chain(followed).filter(has_notation).filter(|used| names.insert(used.name)).collect()
    }

    /// Refuses a format of dates that fits nothing, and categories that delimited text cannot tell apart.
    fn check_can_be_read(&self, specs: &[ColumnSpec], columns: &[UsedColumn<'_>]) -> Result<()> {
        let is_first_job = !columns.iter().any(|used| used.column.follows_record);
        let mut counts = self.schema.columns().iter().filter_map(Column::cell_counts);
        if let Some(format) = &self.options.date_format
            && is_first_job
            && self.parts.is_all_text()
            && !counts.any(|counts| counts.evidence.has_formatted_date)
        {
            bail!(
                Data,
                "{}: no cell has the format {}; correct `{DATE_FORMAT}`",
                self.name,
                quoted(&format.pattern)
            );
        }
        let twin = |spec: &ColumnSpec| Some((quoted(&spec.name), spec.dictionary.as_ref()?.padded_twin()?));
        if !self.text.delimiters.is_empty()
            && let Some((name, category)) = specs.iter().find_map(twin)
        {
            bail!(
                Data,
                "{}: column {name} has the categories {} and {} in the model, which CSV cannot tell apart; use Parquet or JSON",
                self.name,
                quoted(&category),
                quoted(category.trim_ascii())
            );
        }
        let is_doubtful = |spec: &&ColumnSpec| {
            let counts = self.schema.get(&spec.name).and_then(Column::cell_counts);
            let may_have_empty_cells = counts.is_none_or(|counts| counts.missing_spellings.has_other());
            may_have_empty_cells && spec.dictionary.as_ref().is_some_and(|it| it.has_empty_category())
        };
        if let Some(spec) = specs.iter().find(is_doubtful).filter(|_| !self.text.delimiters.is_empty()) {
            bail!(
                Data,
                "{}: column {} has an empty category in the model, which CSV cannot tell from missing; use Parquet",
                self.name,
                quoted(&spec.name)
            );
        }
        Ok(())
    }
}

/// A column that a job reads.
#[derive(Clone, Copy)]
struct UsedColumn<'a> {
    /// The name by which the job knows the column.
    name: &'a str,
    column: &'a Column,
    /// Whether the job takes the cells by their spelling. They are then no evidence about other columns.
    is_spelt: bool,
}

impl UsedColumn<'_> {
    /// The evidence of the cells, if they are numbers or times.
    fn evidence(&self) -> Option<&Evidence> {
        let counts =
            self.column.cell_counts().filter(|_| matches!(self.column.kind, Kind::Number | Kind::Time))?;
        Some(&counts.evidence)
    }
}

/// What the columns together show about one sort of convention.
#[derive(Clone, Copy)]
struct Consensus<T> {
    /// The conventions that fit every cell.
    shared: Conventions<T>,
    /// Whether some column contradicts its record, so that the record cannot be trusted for the others either.
    contradicts_record: bool,
}

impl<T: Named + PartialEq> Consensus<T> {
    /// `columns` gives the conventions that fit each column, with any that are recorded for it.
    fn new(columns: impl Iterator<Item = (Conventions<T>, Option<Conventions<T>>)>) -> Self {
        let mut consensus = Self { shared: Conventions::ALL, contradicts_record: false };
        for (own, recorded) in columns {
            consensus.shared = consensus.shared & own;
            consensus.contradicts_record |=
                recorded.is_some_and(|recorded| recorded != Conventions::ALL && (own & recorded).is_empty());
        }
        consensus
    }

    /// Narrows the conventions that fit a column's `own` cells. If none fits them all, each cell is read as it is written.
    fn narrow(self, own: Conventions<T>, recorded: Option<Conventions<T>>) -> Conventions<T> {
        let outside =
            recorded.map_or(self.shared, |it| if self.contradicts_record { Conventions::ALL } else { it });
        [own & outside, own].into_iter().find(|set| !set.is_empty()).unwrap_or(Conventions::ALL)
    }
}

/// The evidence from which notations are chosen.
struct NotationChooser<'a> {
    options: &'a TextOptions,
    /// The delimiters of the input's delimited files.
    delimiters: &'a BTreeSet<u8>,
    /// The record that the job follows. It is empty for the first job on these columns.
    earlier: &'a TextRecord,
    columns: &'a [UsedColumn<'a>],
    marks: Consensus<DecimalMark>,
    orders: Consensus<DateOrder>,
}

impl<'a> NotationChooser<'a> {
    fn new(options: &'a TextOptions, delimiters: &'a BTreeSet<u8>, columns: &'a [UsedColumn<'a>]) -> Self {
        let earlier = &*options.earlier;
        let witnesses = || {
            let parsed = columns.iter().filter(|used| !used.is_spelt);
            parsed.filter_map(|used| Some((used.evidence()?, earlier.notation(used.name))))
        };
        let marks =
            Consensus::new(witnesses().map(|(evidence, recorded)| (evidence.marks, recorded.decimal)));
        let orders =
            Consensus::new(witnesses().map(|(evidence, recorded)| (evidence.orders, recorded.dates)));
        Self { options, delimiters, earlier, columns, marks, orders }
    }

    /// The notation with which a column is read.
    fn notation(&self, used: UsedColumn<'_>) -> Notation {
        let recorded = self.earlier.notation(used.name);
        let evidence = used.evidence().cloned().unwrap_or_default();
        let orders = self.options.dates.map(Conventions::only);
        let orders = orders.unwrap_or_else(|| self.orders.narrow(evidence.orders, recorded.dates));
        let unit = match evidence.units {
            Units::One(ref unit) if !used.column.follows_record => Some(unit.clone()),
            _ => recorded.unit.clone(),
        };
        let bare_numbers = match recorded.unit.as_deref() {
            Some(unit) if is_scale(unit) && evidence.units != Units::None => BareNumbers::Zero,
            _ if evidence.has_large_number => BareNumbers::All,
            _ => recorded.without_evidence().bare_numbers,
        };
        let given_format = self.options.date_format.clone().filter(|_| used.column.kind != Kind::Number);
        // The user's markers replace the usual words.
        let spellings = used.column.cell_counts().map(|counts| counts.missing_spellings);
        let only_word =
            spellings.filter(|spellings| spellings.has_words()).map(|it| it.only_word().is_some());
        Notation {
            decimal: self.decimal_marks(used, &evidence),
            unit,
            dates: Some(orders).filter(|&orders| orders != Conventions::ALL),
            date_format: given_format.or_else(|| recorded.date_format.clone()),
            first_year: self.options.first_year.or(recorded.first_year),
            na_words_are_missing: if self.options.missing.is_some() { Some(false) } else { only_word },
            keeps_zero_fractions: used.column.folders_collide(),
            bare_numbers,
        }
    }

    /// Returns `None` if nothing speaks against the plain notation.
    fn decimal_marks(&self, used: UsedColumn<'_>, evidence: &Evidence) -> Option<Conventions<DecimalMark>> {
        if let Some(mark) = self.options.decimal {
            return Some(Conventions::only(mark));
        }
        // Programs that write decimal commas usually separate their cells with semicolons.
        let suspects_commas =
            self.delimiters.contains(&b';') || !self.marks.shared.contains(DecimalMark::Point);
        // Files with different delimiters come from different programs, so one is no evidence about another.
        if self.delimiters.len() > 1 && suspects_commas {
            return Some(Conventions::ALL);
        }
        let recorded = self.earlier.notation(used.name).decimal;
        let marks = self.marks.narrow(evidence.marks, recorded);
        // Between commas, `1,2` in another column may be a list. It cannot turn a column of three decimals into thousands.
        let has_only_three_decimals =
            evidence.has_ambiguous_point && !evidence.has_integer && evidence.marks == Conventions::ALL;
        if has_only_three_decimals && suspects_commas && recorded.is_none() && self.delimiters.contains(&b',')
        {
            return Some(Conventions::ALL);
        }
        // A program that writes three decimals writes them for whole numbers too. Spreadsheets also export with tabs and
        // bars, in any locale. After training, a column without a record is known to be plain.
        let could_be_thousands = evidence.has_ambiguous_point
            && !used.column.follows_record
            && (evidence.has_integer || self.delimiters.iter().any(|delimiter| !b", ".contains(delimiter)));
        (marks != Conventions::ALL || recorded.is_some() || suspects_commas || could_be_thousands)
            .then_some(marks)
    }

    /// What later jobs need of each column's notation. Whatever the plain notation would read alike is left out.
    fn recorded_notations(&self, notations: &[Notation]) -> Result<BTreeMap<String, Notation>> {
        let has_unusual_marks = self
            .columns
            .iter()
            .zip(notations)
            .any(|(&used, notation)| self.has_unusual_marks(used, notation));
        let mut record = BTreeMap::new();
        for (&used, notation) in self.columns.iter().zip(notations) {
            let earlier = self.earlier.notation(used.name);
            let needed = match (&used.column.applied_notation, used.evidence()) {
                (Some(applied), _) => {
                    if used.column.follows_record {
                        self.earlier.check_unit(used.name, applied)?;
                    }
                    (**applied).clone()
                }
                (None, Some(_)) if used.column.kind == Kind::Number => Notation {
                    decimal: notation.decimal.filter(|_| has_unusual_marks),
                    unit: notation.unit.clone().filter(|_| !used.is_spelt),
                    ..Notation::PLAIN
                },
                (None, Some(evidence)) => Notation {
                    dates: notation.dates.filter(|_| evidence.has_ordered_date || earlier.dates.is_some()),
                    date_format: notation.date_format.clone().filter(|_| evidence.has_formatted_date),
                    first_year: notation.first_year,
                    ..Notation::PLAIN
                },
                (None, None) => earlier.clone(),
            };
            if needed != Notation::PLAIN {
                record.insert(used.name.into(), needed);
            }
        }
        Ok(record)
    }

    /// Whether a column's numbers could not all be read again without a record of their decimal mark.
    fn has_unusual_marks(&self, used: UsedColumn<'_>, notation: &Notation) -> bool {
        let Some(evidence) = used.evidence().filter(|_| used.column.kind == Kind::Number) else {
            return false;
        };
        let was_settled_by_user = evidence.has_ambiguous_point
            && self.options.decimal.is_some()
            && self.delimiters.contains(&b';')
            && self.marks.shared == Conventions::ALL;
        evidence.has_comma
            || was_settled_by_user
            || notation.decimal == Some(Conventions::only(DecimalMark::Comma))
            || (self.earlier.notation(used.name).decimal.is_some() && !self.marks.contradicts_record)
    }
}
