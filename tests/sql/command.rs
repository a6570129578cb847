//! `arrowwood sql`.

use crate::support::*;

fn sql(folder: &Folder, flags: &str, text: &str) -> (Option<i32>, String, String) {
    let output = folder.command(format!("sql {flags}").trim()).arg(text).output().unwrap();
    (
        output.status.code(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn a_script_trains_the_model_of_the_train_command() {
    let folder = Folder::new();
    slices(&table(2000), 1000)
        .iter()
        .enumerate()
        .for_each(|(at, part)| _ = folder.write(&format!("rows/{at}.parquet"), part, 500));
    folder.succeed("train rows --label y --features real,town --rounds 2 --model a.ubj");
    folder.succeed("dataset append d rows");
    for table in ["rows/*.parquet", "d"] {
        let create =
            format!("CREATE MODEL m OPTIONS (label y, rounds 2) AS SELECT real, town, y FROM '{table}';");
        folder.text("job.sql", format!("\u{feff}-- a; comment\r\n{create}\r\nCOPY MODEL m TO 'b.ubj';\r\n"));
        assert_mentions(folder.succeed("sql --file job.sql --memory 512MiB").0, &["2,train,rmse"]);
        assert!(read(folder.path("a.ubj")) == read(folder.path("b.ubj")));
    }
    let scores = "CREATE MODEL m FROM 'a.ubj'; SELECT predict('m', *) AS prediction FROM 'rows/0.parquet'";
    assert_eq!(sql(&folder, "--threads 1 --output scores.csv", scores).0, Some(0));
    assert!(
        read(folder.path("scores.csv"))
            == folder.succeed("predict rows/0.parquet --model a.ubj").0.as_bytes()
    );
    let sampled = "CREATE MODEL m OPTIONS (label y, subsample 0.5, rounds 1) AS SELECT real, y FROM 'd'";
    assert_mentions(sql(&folder, "", sampled).2, &["`subsample` depends on the order"]);
    assert!(!sql(&folder, "", &format!("{sampled} ORDER BY narrow")).2.contains("warning"));
}

#[test]
fn text_stays_text_and_a_failure_leaves_no_output() {
    let folder = Folder::new();
    let query = "SELECT '=1+1' AS a, arrow_cast('@x', 'Dictionary(Int32, Utf8)') AS b, [1, 2] AS c";
    assert_eq!(sql(&folder, "", query).1, "a,b,c\n'=1+1,'@x,\"[1, 2]\"\n");
    for (flags, text, code, words) in [
        ("--output a.csv", "SELECT 1; SELECT 1 / 0", 1, "statement 2"),
        ("--output a.csv", "DROP MODEL IF EXISTS m", 2, "no result"),
        ("", "SELEC 1", 2, "Line: 1"),
        ("--memory 64MiB", "SELECT 1", 1, "give at least `--memory"),
    ] {
        let (status, _, messages) = sql(&folder, flags, text);
        assert_mentions(messages, &[words]);
        assert_eq!((status, folder.listing()), (Some(code), Vec::new()));
    }
}

#[test]
fn paths_are_tables_and_many_scans_share_the_pool() {
    let folder = Folder::new();
    folder.text("a.tsv", "x\ty\n1\tNA\n2\tb\n");
    folder.succeed("dataset append d a.tsv");
    let scans = ["SELECT x, y FROM 'd'"; 10].join(" UNION ALL ");
    let query = format!("SELECT sum(x), count(y) FROM ({scans} UNION ALL SELECT * FROM 'a.tsv')");
    assert_mentions(sql(&folder, "--memory 384MiB --threads 2", &query).1, &["33,11"]);
    assert_mentions(sql(&folder, "", "SELECT * FROM 'b.csv'").2, &["b.csv does not exist"]);
    let create = "CREATE MODEL m OPTIONS (label x, rounds 1, eval 'a.tsv') AS SELECT * FROM 'd'";
    assert_mentions(sql(&folder, "", create).1, &["1,eval,rmse"]);
}
