//! In a case file, blank lines part the cases. Each is SQL, and then after `----` its rows or its error, if it has any.
//! `$DIR` is a temporary folder. `SQL_CASES=write` puts in what comes out, for review.

use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrowwood::Dataset;
use datafusion::prelude::SessionContext;

use crate::support::*;

async fn outcome(ctx: &SessionContext, sql: &str) -> datafusion::error::Result<Vec<String>> {
    let (frame, options) = (arrowwood::sql(ctx, sql).await?, FormatOptions::new().with_null("NULL"));
    let mut lines = vec![Vec::from_iter(frame.schema().fields().iter().map(|field| field.name().clone()))];
    for batch in frame.collect().await? {
        let columns = batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        lines.extend(
            (0..batch.num_rows())
                .map(|row| columns.iter().map(|column| column.value(row).to_string()).collect()),
        );
    }
    Ok(lines.into_iter().filter(|cells| !cells.is_empty()).map(|cells| cells.join(" | ")).collect())
}

fn check(name: &str, prepare: impl FnOnce(&Folder)) {
    let (folder, ctx, path) = (Folder::new(), SessionContext::new(), format!("tests/sql/cases/{name}.sql"));
    prepare(&folder);
    let (text, place) = (std::fs::read_to_string(&path).unwrap(), folder.path("").display().to_string());
    let (place, mut written) = (place.trim_end_matches('/'), Vec::new());
    for case in text.trim_end().split("\n\n") {
        let sql = case.split("\n----\n").next().unwrap();
        let lines = crate::run(outcome(&ctx, &sql.replace("$DIR", place))).unwrap_or_else(|error| {
            vec![format!(
                "error: {}",
                error.find_root().strip_backtrace().trim_start_matches("External error: ")
            )]
        });
        let got = if lines.is_empty() {
            sql.into()
        } else {
            format!("{sql}\n----\n{}", lines.join("\n").replace(place, "$DIR"))
        };
        if std::env::var_os("SQL_CASES").is_none() {
            assert_eq!(got, case, "{path}");
        }
        written.push(got);
    }
    if std::env::var_os("SQL_CASES").is_some() {
        std::fs::write(path, written.join("\n\n") + "\n").unwrap();
    }
}

#[test]
fn statements() {
    check("statements", |folder| _ = folder.text("broken.json", "{\"learner\": 1}"));
}

#[test]
fn functions() {
    check("functions", |_| ());
}

#[test]
fn metrics_and_partitions() {
    check("metrics", |_| ());
}

#[test]
fn datasets() {
    check("datasets", |folder| {
        let dataset = Dataset::new(folder.path("sales"));
        dataset
            .append(folder.text(
                "a.csv",
                "day;wait;shop;price;sold\n31.01.2024;00:01:30;north;1,5;true\n01.02.2024;;NA;;false\n",
            ))
            .unwrap();
        let later = batch([
            ("price", numbers([4.0, 2.5])),
            ("shop", strings(["south", "north"])),
            ("rain", numbers([0.0, 7.0])),
        ]);
        dataset.append(folder.write("b.parquet", &later, 1)).unwrap();
        Dataset::new(folder.path("codes"))
            .append(folder.text("d.csv", "zip,id\n00501,9007199254740993\n99999,NA\n"))
            .unwrap();
        Dataset::new(folder.path("sparse")).append(folder.text("c.svm", "1 2:5\n0 7:1\n")).unwrap();
    });
}
