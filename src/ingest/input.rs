//! An opened source: its columns, their kinds, and its rows in pieces.

mod indexed;

use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{DataType, Field, Schema};
use arrowwood_spill::Reservation;
use foldhash::{HashMap, HashSet};

use super::chunks::{CHUNK_BYTES, Chunks, LONGEST_RECORD};
use super::csv::Census;
use super::files::{self, DataFile, Format};
use super::ipc;
use super::libsvm::Extras;
use super::parquet::{self, ColumnCost, ParquetFile};
use super::piece::{Piece, Rows, even_runs};
use super::source::{Origin, Source};
use crate::Result;
use crate::context::{Allowance, Context, MIB};
use crate::error::{quoted, suggestion};
use crate::pipeline::{Footprint, Pipeline};

/// The memory for the records that every stage keeps about a column.
const COLUMN_BYTES: usize = 1024;

/// What a column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Nothing, or nothing that has been looked at.
    Null,
    Boolean,
    Number,
    Text,
    Unsupported,
}

impl Kind {
    pub fn of(data_type: &DataType) -> Self {
        match data_type {
            DataType::Null => Self::Null,
            DataType::Boolean => Self::Boolean,
            DataType::Dictionary(_, values) if Self::of(values) == Self::Unsupported => Self::Unsupported,
            DataType::Dictionary(..) => Self::Text,
            other if other.is_numeric() => Self::Number,
            other if other.is_string() => Self::Text,
            _ => Self::Unsupported,
        }
    }
}

/// A column, across all the files.
#[derive(Debug)]
pub(crate) struct Column {
    /// As the first file with a type has it; text for CSV.
    pub field: Field,
    kind: Kind,
    /// Where the kind was learnt.
    kind_from: Arc<str>,
    /// Why the files disagree on the kind, if they do.
    conflict: Option<String>,
    /// Why the column cannot be read at all, if so.
    defect: Option<String>,
    cost: ColumnCost,
    census: Option<Box<Census>>,
}

impl Column {
    fn new(field: Field, place: &Arc<str>) -> Self {
        let (kind_from, cost) = (place.clone(), ColumnCost::default());
        Self { field, kind: Kind::Null, kind_from, conflict: None, defect: None, cost, census: None }
    }

    pub fn name(&self) -> &str {
        self.field.name()
    }

    /// The kind, if the files agree on one that can be read. `as_names` accepts any mixture.
    pub fn kind(&self, as_names: bool) -> Result<Kind> {
        let name = quoted(self.name());
        if self.kind == Kind::Unsupported {
            let (place, kind) = (&self.kind_from, self.field.data_type());
            bail!(
                Data,
                "{place}: column {name} is of type {kind}, which cannot be read; \
                         leave it out with `--drop`, or cast it to a number or text"
            );
        }
        let stray = self.census.as_ref().and_then(|census| census.stray_word());
        let problem =
            self.conflict.clone().or(stray.map(|word| format!("is mostly numbers, but has {word}")));
        match problem {
            Some(problem) if !as_names => {
                bail!(
                    Data,
                    "column {name} {problem}; correct that, or name it in `--categorical` or `--drop`"
                )
            }
            _ => Ok(self.kind),
        }
    }

    /// Whether any file has text in it that is not a number or a boolean.
    pub fn has_words(&self) -> bool {
        self.conflict.is_some()
            || self.kind == Kind::Text
            || self.census.as_ref().is_some_and(|census| census.stray_word().is_some())
    }

    /// A warning, if reading its text `as_names` or as numbers may not be what was meant.
    pub fn doubt(&self, as_names: bool, forced: bool) -> Option<String> {
        let doubt = self.census.as_ref()?.doubt(as_names, as_names && self.has_words(), forced)?;
        Some(format!("column {} {doubt}", quoted(self.name())))
    }

    fn meet(&mut self, kind: Kind, place: &Arc<str>) {
        let word = |kind| if kind == Kind::Text { "text" } else { "numbers" };
        match (self.kind, kind) {
            (_, Kind::Null) | (Kind::Unsupported, _) | (Kind::Number, Kind::Boolean) => {}
            (old, new) if old == new => {}
            (Kind::Null, _) | (_, Kind::Unsupported) | (Kind::Boolean, Kind::Number) => {
                (self.kind, self.kind_from) = (kind, place.clone());
            }
            (old, new) => {
                self.conflict.get_or_insert(format!(
                    "holds {} in {}, but {} in {place}",
                    word(old),
                    self.kind_from,
                    word(new)
                ));
            }
        }
    }
}

enum Part {
    Parquet(Arc<ParquetFile>),
    Ipc(Arc<DataFile>),
    Text(Arc<DataFile>),
    LibSvm(Arc<DataFile>, Extras),
    Stream(Box<dyn RecordBatchReader + Send>),
}

/// The memory that reading takes, apart from the encoded values.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ReadCost {
    /// For one Parquet reader; 0 if there is no Parquet.
    pub parquet: usize,
    /// For the other formats, which are read once, from start to end; `None` if there are none.
    pub sequential: Option<Footprint>,
    /// Whether only the values that are present are read.
    pub sparse: bool,
}

pub(crate) struct Input {
    parts: Vec<Part>,
    pub columns: Vec<Column>,
    positions: HashMap<String, usize>,
    /// The first file, or the stream, in words.
    pub name: Arc<str>,
    /// As far as they are known: not those of a stream, nor of text before its census.
    pub rows: u64,
    parquet_rows: u64,
    /// For each LibSVM index, the values that [`Self::find_features`] has counted.
    counts: Vec<u64>,
    /// The largest footer, and all of them.
    footer_bytes: usize,
    all_footer_bytes: usize,
    described_bytes: usize,
    batch_bytes: usize,
    memory: Reservation,
}

impl Input {
    /// Reads the files' schemas. With `sorted`, files go by name, and none may be given twice.
    pub fn open(context: &Context, source: Source, sorted: bool) -> Result<Self> {
        let mut input = Self {
            parts: Vec::new(),
            columns: Vec::new(),
            positions: HashMap::default(),
            name: "the record batches".into(),
            rows: 0,
            parquet_rows: 0,
            counts: Vec::new(),
            footer_bytes: 0,
            all_footer_bytes: 0,
            described_bytes: 0,
            batch_bytes: 0,
            memory: context.store.budget().nothing(),
        };
        match source.0 {
            Origin::Stream(reader) => {
                input.add_columns(context, &reader.schema(), &input.name.clone(), true, &[])?;
                input.parts.push(Part::Stream(reader));
            }
            Origin::Paths(paths) => {
                let mut paths = files::expand(&paths)?;
                if sorted {
                    paths.sort();
                    files::check_distinct(&paths)?;
                }
                input.name = paths[0].display().to_string().into();
                let mut footer_cache = footer_cache(context.allowance);
                for path in paths {
                    context.check_cancelled()?;
                    input.add_file(context, Arc::new(DataFile::new(path)?), &mut footer_cache)?;
                }
            }
        }
        Ok(input)
    }

    fn add_file(&mut self, context: &Context, file: Arc<DataFile>, footer_cache: &mut usize) -> Result<()> {
        let place: Arc<str> = file.path.display().to_string().into();
        let mut size = 2 * place.len() + 384;
        if !self.parts.is_empty() && self.is_sparse() != (file.format == Format::LibSvm) {
            bail!(Data, "only one of {} and {place} is LibSVM; give files of one kind", self.name);
        }
        let part = match file.format {
            Format::LibSvm => self.add_libsvm(context, file, &place)?,
            Format::Parquet => {
                let parsing = self.hold(context, "a Parquet footer", ParquetFile::footer_estimate(&file)?)?;
                let (parquet, survey) = ParquetFile::open(file, &context.store, footer_cache)?;
                drop(parsing);
                self.add_columns(context, &survey.schema, &place, true, &survey.costs)?;
                self.footer_bytes = self.footer_bytes.max(survey.footer_bytes);
                self.all_footer_bytes += survey.footer_bytes;
                self.rows += parquet.rows();
                self.parquet_rows += parquet.rows();
                size += parquet.size();
                Part::Parquet(Arc::new(parquet))
            }
            Format::IpcFile | Format::IpcStream => {
                let survey = ipc::survey(&file)?;
                let row =
                    |field: &Arc<Field>| if field.data_type().is_primitive() { 0 } else { survey.row_bytes };
                let costs: Vec<_> = survey
                    .schema
                    .fields()
                    .iter()
                    .map(|field| ColumnCost { row: row(field), ..Default::default() })
                    .collect();
                self.add_columns(context, &survey.schema, &place, true, &costs)?;
                self.batch_bytes = self.batch_bytes.max(survey.batch_bytes);
                self.rows += survey.rows;
                Part::Ipc(file)
            }
            Format::Text(_) => {
                let text = Chunks::open(file.clone())?.text;
                let fields: Vec<_> =
                    text.names.iter().map(|name| Field::new(name, DataType::Utf8, true)).collect();
                self.add_columns(context, &Schema::new(fields), &place, false, &[])?;
                Part::Text(file)
            }
        };
        self.describe(context, "the list of files", size)?;
        self.parts.push(part);
        Ok(())
    }

    fn describe(&mut self, context: &Context, what: &'static str, bytes: usize) -> Result<()> {
        self.described_bytes += bytes;
        self.hold(context, what, bytes).map(|memory| self.memory.absorb(memory))
    }

    /// Reserves memory before enough is known to plan the job. In a budget too small even for
    /// this, a little is lent, so that the plan can be made and the refusal name the whole need.
    fn hold(&self, context: &Context, what: &'static str, bytes: usize) -> Result<Reservation> {
        if context.allowance.room < 4 * MIB && bytes < 16 * MIB {
            return Ok(context.store.budget().nothing());
        }
        Ok(context.store.reserve(what, bytes)?)
    }

    fn add_columns(
        &mut self,
        context: &Context,
        schema: &Schema,
        place: &Arc<str>,
        typed: bool,
        costs: &[ColumnCost],
    ) -> Result<()> {
        let (known, mut present) = (self.columns.len(), HashSet::default());
        let absent =
            |place: &str| format!("is absent from {place}; every file must have it, or it must be left out");
        for (at, field) in schema.fields().iter().enumerate() {
            let position = *self.positions.entry(field.name().clone()).or_insert(self.columns.len());
            if position == self.columns.len() {
                let defect = (!self.parts.is_empty()).then(|| absent(&self.name));
                self.columns.push(Column { defect, ..Column::new((**field).clone(), place) });
            }
            let (column, kind) = (&mut self.columns[position], Kind::of(field.data_type()));
            if !present.insert(position) {
                column.defect = Some(format!("appears twice in {place}; rename one"));
            }
            if column.field.data_type().is_null() || (kind == Kind::Unsupported && column.kind != kind) {
                column.field = (**field).clone();
            }
            column.meet(if typed { kind } else { Kind::Null }, place);
            column.cost = column.cost.max(costs.get(at).copied().unwrap_or_default());
        }
        for (_, column) in self.columns.iter_mut().enumerate().filter(|(at, _)| !present.contains(at)) {
            column.defect.get_or_insert_with(|| absent(place));
        }
        self.describe(context, "the list of columns", (self.columns.len() - known) * COLUMN_BYTES)
    }

    /// Whether `path` is one of the files.
    pub fn includes(&self, path: &std::path::Path) -> bool {
        let Ok(path) = path.canonicalize() else { return false };
        self.parts.iter().any(|part| {
            let file = match part {
                Part::Parquet(parquet) => &parquet.file,
                Part::Ipc(file) | Part::Text(file) | Part::LibSvm(file, _) => file,
                Part::Stream(_) => return false,
            };
            file.path.canonicalize().is_ok_and(|own| own == path)
        })
    }

    /// The column of this name, which has `role` in the job. It need not be readable.
    pub fn find(&self, role: &str, name: &str) -> Result<&Column> {
        let Some(&position) = self.positions.get(name) else {
            let advice = match self.is_sparse() {
                true => "LibSVM has only `label`, `weight`, `qid`, and `f0`, `f1` and so on; use one of those, or another format".into(),
                false => suggestion(name, self.columns.iter().map(Column::name)),
            };
            bail!(Data, "{}: the {role} column {} is not there; {advice}", self.name, quoted(name));
        };
        Ok(&self.columns[position])
    }

    /// The column of this name, which must be in every file, once.
    pub fn column(&self, role: &str, name: &str) -> Result<&Column> {
        let column = self.find(role, name)?;
        match &column.defect {
            Some(defect) => bail!(Data, "the {role} column {} {defect}", quoted(name)),
            None => Ok(column),
        }
    }

    /// Reads all the text files, to learn their columns' kinds from every row.
    pub fn take_census(&mut self, context: &Context) -> Result<()> {
        let text_file = |part: &Part| match part {
            Part::Text(file) => Some(file.clone()),
            _ => None,
        };
        let files: Vec<_> = self.parts.iter().filter_map(text_file).collect();
        let Some(first) = files.first() else { return Ok(()) };
        let place: Arc<str> = first.path.display().to_string().into();
        let chunks = files.into_iter().flat_map(|file| or_error(Chunks::open(file)));
        Pipeline::new(context, "scanning", self.text_footprint())?.run(
            chunks,
            |chunk| chunk.census(),
            |(rows, text, counts)| {
                self.rows += rows;
                for (name, census) in text.names.iter().zip(counts) {
                    if let Some(&position) = self.positions.get(name) {
                        self.columns[position].census.get_or_insert_default().merge(census);
                    }
                }
                Ok(())
            },
        )?;
        for column in &mut self.columns {
            column.meet(column.census.as_ref().map_or(Kind::Null, |census| census.kind()), &place);
        }
        Ok(())
    }

    /// A cell takes at least two bytes as text, and then has an offset, its bytes and a float.
    fn text_footprint(&self) -> Footprint {
        let per_column = if self.is_sparse() { 32 } else { COLUMN_BYTES } * self.columns.len();
        Footprint { fixed: 2 * LONGEST_RECORD, per_item: 12 * CHUNK_BYTES + per_column }
    }

    /// What reading the columns in `names` takes.
    pub fn cost(&self, names: &[&str]) -> ReadCost {
        let has = |test: fn(&Part) -> bool| self.parts.iter().any(test);
        let readers =
            names.iter().filter_map(|&name| self.positions.get(name)).map(|&at| self.columns[at].cost.reader);
        let parquet =
            readers.max().unwrap_or(0).max(parquet::GROUP_BYTES) + self.footer_bytes * 3 / 2 + MIB / 2;
        let mut sequential = Footprint { fixed: 0, per_item: 512 * self.columns.len() };
        if has(|part| matches!(part, Part::Text(_) | Part::LibSvm(..))) {
            sequential = self.text_footprint();
        }
        // A large batch is in flight as many pieces while the next is read; a small one as one.
        sequential.fixed += 2 * self.batch_bytes;
        sequential.per_item += self.batch_bytes.min(2 * MIB) + MIB / 2;
        ReadCost {
            parquet: if has(|part| matches!(part, Part::Parquet(_))) { parquet } else { 0 },
            sequential: has(|part| !matches!(part, Part::Parquet(_))).then_some(sequential),
            sparse: self.is_sparse(),
        }
    }

    /// What keeping the columns in `names` takes, as far as the rows are known.
    pub fn spooled_bytes(&self, names: &[&str]) -> u64 {
        match self.is_sparse() {
            true => names.iter().map(|name| 12 * self.values_in(name).unwrap_or(self.rows)).sum(),
            false => (self.rows - self.parquet_rows) * 4 * names.len() as u64,
        }
    }

    /// The memory that the lists of files and columns take in a budget, with the footers kept.
    pub fn held(&self, allowance: Allowance) -> usize {
        self.described_bytes + self.all_footer_bytes.min(footer_cache(allowance))
    }

    /// The memory for the names in these columns, as far as it can be told without reading them.
    pub fn dictionary_bytes(&self, names: &[&str]) -> usize {
        names.iter().filter_map(|&name| self.positions.get(name)).map(|&at| self.columns[at].cost.names).sum()
    }

    /// The memory that a row of the columns in `names` takes as it is stored.
    pub fn raw_row_bytes(&self, names: &[String]) -> usize {
        names
            .iter()
            .filter_map(|name| self.positions.get(name))
            .map(|&at| self.columns[at].cost.row.max(16))
            .sum()
    }

    /// The rows in order, as pieces of at most `parquet_rows` from Parquet and `batch_rows` from
    /// anything else, and the memory that describes them.
    pub fn pieces(
        self,
        names: &[&str],
        parquet_rows: usize,
        batch_rows: usize,
    ) -> (impl Iterator<Item = Result<Piece>> + Send + use<>, Reservation) {
        let wanted: HashSet<String> = names.iter().map(|&name| name.to_owned()).collect();
        let chunks = move |file| or_error(Chunks::open(file).map(|chunks| chunks.of_at_most(batch_rows)));
        let pieces =
            self.parts.into_iter().flat_map(move |part| -> Box<dyn Iterator<Item = Result<Piece>> + Send> {
                match part {
                    Part::Parquet(file) => {
                        let ranges = file.clone().ranges(parquet_rows as u64);
                        Box::new(ranges.map(move |rows| Ok(Piece(Rows::Parquet(file.clone(), rows)))))
                    }
                    Part::Text(file) => Box::new(chunks(file).map(|chunk| Ok(Piece(Rows::Text(chunk?))))),
                    Part::LibSvm(file, extras) => {
                        Box::new(chunks(file).map(move |chunk| Ok(Piece(Rows::LibSvm(chunk?, extras)))))
                    }
                    Part::Ipc(file) => Box::new(sliced(
                        or_error(ipc::batches(file.clone(), &wanted)),
                        Some(file),
                        batch_rows,
                    )),
                    Part::Stream(reader) => {
                        let batches = reader.map(|batch| {
                            batch
                                .map_err(|cause| error!(Data, "the stream of record batches failed: {cause}"))
                        });
                        Box::new(sliced(batches, None, batch_rows))
                    }
                }
            });
        (pieces, self.memory)
    }
}

/// The memory in which Parquet footers are kept. Those that do not fit are read again when needed.
fn footer_cache(allowance: Allowance) -> usize {
    allowance.room / 32
}

/// The items of an iterator, or the error of opening it.
fn or_error<T: Send>(
    opened: Result<impl Iterator<Item = Result<T>> + Send>,
) -> impl Iterator<Item = Result<T>> + Send {
    let (items, error) = opened.map_or_else(|error| (None, Some(Err(error))), |items| (Some(items), None));
    items.into_iter().flatten().chain(error)
}

fn sliced(
    batches: impl Iterator<Item = Result<RecordBatch>> + Send,
    file: Option<Arc<DataFile>>,
    most: usize,
) -> impl Iterator<Item = Result<Piece>> + Send {
    let mut rows = 0;
    batches.flat_map(move |batch| {
        let (file, before) = (file.clone(), rows);
        rows += batch.as_ref().map_or(0, |batch| batch.num_rows() as u64);
        or_error(batch.map(move |batch| {
            even_runs(batch.num_rows() as u64, most as u64).map(move |run| {
                let slice = batch.slice(run.start as usize, (run.end - run.start) as usize);
                Ok(Piece(Rows::Batch(slice, file.clone(), before + run.start)))
            })
        }))
    })
}
