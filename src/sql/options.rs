//! Turns the `OPTIONS` of `CREATE MODEL` into a trainer. A key is a job option if the table offers it in SQL, and
//! otherwise one of XGBoost's parameters.

use std::path::PathBuf;

use datafusion::error::DataFusionError;
use datafusion::prelude::SessionContext;

use super::Models;
use super::parse::Setting;
use super::query::{QueryRows, named_rows, query_rows};
use crate::base::error::{closest_match, quoted};
use crate::params::options::{FrontEnd, JobKind, JobOption, JobOptions, ParsedValue, ValueKind};
use crate::runtime::Resources;
use crate::{Error, Model, Params, Result, Trainer};

impl Setting {
    /// The one value of the option `key`.
    fn into_single(self, key: &str) -> Result<String> {
        match self {
            Self::One(text) => Ok(text),
            _ => bail!(Usage, "the option `{key}` takes one value; write it without brackets"),
        }
    }

    /// The members of the option `key`, which is a list in brackets or one string with commas.
    fn into_list(self, key: &str) -> Result<Vec<String>> {
        match self {
            Self::One(text) => Ok(text.split(',').map(|member| member.trim().into()).collect()),
            Self::List(members) if !members.is_empty() => Ok(members),
            _ => bail!(Usage, "the option `{key}` takes one value or more; write them as ('a', 'b')"),
        }
    }

    /// Reads the kind of value that `option` takes.
    pub(super) fn into_value(self, option: &JobOption) -> Result<ParsedValue> {
        let key = option.name;
        if option.kind.is_list() {
            return self.into_list(key).map(ParsedValue::List);
        }
        let text = self.into_single(key)?;
        option.kind.parse(&text).map_err(|_| {
            let example = option.example();
            error!(Usage, "the option `{key}` cannot be {}; give a value such as {example}", quoted(&text))
        })
    }
}

fn find_option(job: JobKind, key: &str) -> Option<&'static JobOption> {
    JobOption::all_of(job, FrontEnd::Sql).find(|option| option.name == key)
}

/// Makes the trainer that `settings` describe. Also returns the local files of each evaluation set, so that the caller
/// can refuse a set that is among the training files.
pub(super) async fn trainer(
    ctx: &SessionContext,
    models: &Models,
    settings: Vec<(String, Setting)>,
) -> Result<(Trainer<'static>, Vec<Vec<PathBuf>>), DataFusionError> {
    let mut given: Vec<(&JobOption, Setting)> = Vec::new();
    let mut parameters = Vec::new();
    for (key, setting) in settings {
        let Some(option) = find_option(JobKind::Train, &key) else {
            parameters.push((key, setting));
            continue;
        };
        if option.kind != ValueKind::Sources && given.iter().any(|(earlier, _)| earlier.name == key) {
            return Err(error!(Usage, "the option `{key}` is given twice; keep one").into());
        }
        given.push((option, setting));
    }

    let mut trainer = Trainer::new(params(parameters)?);
    // Unless the statement gives a budget, the job takes its share of the session's memory pool.
    trainer.resources = Resources { memory: None, ..models.resources.clone() };
    let mut options = JobOptions::default();
    let mut eval_files = Vec::new();
    for (option, setting) in given {
        match option.kind {
            ValueKind::Sources => {
                let rows = evaluation_rows(ctx, models, option.name, setting).await?;
                eval_files.push(rows.files);
                trainer = trainer.eval(rows.source);
            }
            ValueKind::Model => {
                let model = models.get(&setting.into_single(option.name)?)?;
                trainer = trainer.init(Model::clone(&model));
            }
            ValueKind::NamedLists if let Setting::List(lists) = setting => {
                for list in lists {
                    option.store(&mut options, Setting::One(list).into_value(option)?)?;
                }
            }
            _ => option.store(&mut options, setting.into_value(option)?)?,
        }
    }
    options.check_required()?;
    Ok((trainer.options(options), eval_files))
}

/// Opens an evaluation set, which is a query in brackets, a table's name or a path.
async fn evaluation_rows(
    ctx: &SessionContext,
    models: &Models,
    key: &str,
    setting: Setting,
) -> Result<QueryRows, DataFusionError> {
    if let Setting::Query(query) = setting {
        return query_rows(ctx, models, *query).await;
    }
    named_rows(ctx, models, &setting.into_single(key)?).await
}

/// Parses the settings that are not job options as XGBoost's parameters.
fn params(settings: Vec<(String, Setting)>) -> Result<Params> {
    let mut pairs = Vec::new();
    for (key, setting) in settings {
        let text = match setting {
            Setting::One(text) => text,
            list => list.into_list(&key)?.join(","),
        };
        pairs.push((key, text));
    }
    let mut params = Params::new();
    params.set_all(pairs.clone()).map_err(|error| misspelt_option(&pairs).unwrap_or(error))?;
    Ok(params)
}

/// The refusal of the first key that is no parameter and is close to the name of a job option.
fn misspelt_option(pairs: &[(String, String)]) -> Option<Error> {
    let names = JobOption::all_of(JobKind::Train, FrontEnd::Sql).map(|option| option.name);
    pairs.iter().filter(|(key, _)| !Params::is_known(key)).find_map(|(key, _)| {
        let meant = closest_match(key, names.clone())?;
        Some(error!(Usage, "unknown option {}; did you mean `{meant}`?", quoted(key)))
    })
}

/// Applies the options of `CREATE MODEL ... FROM` to the model that it has loaded. They can only name its features.
pub(super) fn apply_to_loaded_model(mut model: Model, settings: Vec<(String, Setting)>) -> Result<Model> {
    for (key, setting) in settings {
        let Some(option) = find_option(JobKind::Inspect, &key) else {
            bail!(Usage, "a model from a file takes no option but `features`; leave out {}", quoted(&key));
        };
        let mut options = JobOptions::default();
        option.store(&mut options, setting.into_value(option)?)?;
        model = model.with_feature_names(options.feature_names)?;
    }
    Ok(model)
}
