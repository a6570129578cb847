//! A folder that grows, and the pages that it keeps.

use std::path::Path;

use arrowwood::{Dataset, Event, Retention, Source, Trainer};

use crate::support::*;

fn files(folder: &Path) -> usize {
    folder.read_dir().map_or(0, Iterator::count)
}

#[test]
fn text_in_any_dialect_keeps_its_meaning_as_columns_and_categories_appear() {
    let folder = Folder::new();
    let parts = [
        folder.text("1.csv", "zip;x;day;code;y\n01234;1.234,5;31.01.2024;a;1\nNA;1.000;;b;2\n"),
        folder.text("2.jsonl", r#"{"zip": 1234, "x": 1.234, "code": "c", "geo": {"lat": 2}, "y": 3}"#),
        folder.text("3.csv", "y,code,day\n4,7,02/13/2024\n5,NA,03/04/2024\n"),
    ];
    let whole = "zip,x,day,code,y,geo.lat\n01234,1234.5,2024-01-31,a,1,\n,1000,,b,2,\n1234,1.234,,c,3,2\n,,2024-02-13,7,4,\n,,2024-03-04,,5,\n";
    let dataset = Dataset::new(folder.path("d"));
    parts.iter().for_each(|part| _ = dataset.append(part).unwrap());
    for names in [&[][..], &["zip", "day"]] {
        let train = |path| {
            trees(
                &Trainer::new(params("min_child_weight=0"))
                    .label("y")
                    .categorical(names.iter().copied())
                    .rounds(2)
                    .train(path)
                    .unwrap(),
            )
        };
        assert_eq!(train(folder.path("d")), train(folder.text("all.csv", whole)), "{names:?}");
    }
}

#[test]
fn an_append_adds_all_or_nothing_and_a_file_only_once() {
    let folder = Folder::new();
    let dataset = Dataset::new(folder.path("d"));
    let [first, copy, second] = [("a.csv", 1), ("copy.csv", 1), ("b.csv", 2)]
        .map(|(name, x)| folder.text(name, format!("x,y\n{x},1\n")));
    let appended = dataset.append(Source::files([&first, &copy])).unwrap();
    assert_eq!((appended.rows, appended.repeated), (1, 1));
    for (bad, words) in [
        ("x,y\n1,1\n2,1\noops,1\n", "bad.csv, line 4"),
        ("x,y\nred,1\n", "`categorical = x`"),
        ("x,y\n\"1,234\",1\n", "`decimal = "),
    ] {
        assert_mentions(
            dataset.append(Source::files([&second, &folder.text("bad.csv", bad)])).unwrap_err(),
            &[words],
        );
        assert_eq!((dataset.info().unwrap().rows, files(&folder.path("d/segments"))), (1, 2));
    }
    assert_eq!(
        dataset.clone().unchecked(["x"]).append(folder.text("names.csv", "x,y\nred,1\n")).unwrap().total_rows,
        2
    );
    // What has been dropped is still known. Streams are not files.
    let window = dataset.keep_last(Retention::Rows(1)).force();
    assert_eq!(window.append(&second).unwrap().dropped_rows, 2);
    assert_eq!((window.append(&first).unwrap().repeated, files(&folder.path("d/segments"))), (1, 2));
    assert_eq!([0; 2].map(|_| window.append(table(3)).unwrap().rows), [3; 2]);
    assert_mentions(Dataset::new(folder.path("")).append(&first).unwrap_err(), &["has other files"]);
}

#[test]
fn appenders_may_race_and_a_trainer_keeps_its_snapshot() {
    let (folder, rows) = (Folder::new(), table(1200));
    let paths: Vec<_> = (0..)
        .zip(slices(&rows, 100))
        .map(|(at, part)| folder.write(&format!("{at}.parquet"), &part, 40))
        .collect();
    let dataset = Dataset::new(folder.path("d")).threads(1);
    std::thread::scope(|threads| {
        for first in 0..4 {
            let (dataset, paths) = (&dataset, &paths);
            threads.spawn(move || {
                paths
                    .iter()
                    .cycle()
                    .skip(3 * first)
                    .take(12)
                    .for_each(|path| _ = dataset.append(path).unwrap())
            });
        }
    });
    let window = dataset.keep_last(Retention::Rows(1)).force();
    let (meddler, once) = (window.clone(), std::sync::Once::new());
    let job = trainer("grade", "")
        .on_event(move |_| once.call_once(|| assert_eq!(meddler.append(table(5)).unwrap().total_rows, 5)));
    assert!(
        bytes(&job.train(folder.path("d")).unwrap()) == bytes(&trainer("grade", "").train(rows).unwrap())
    );
    window.append(table(6)).unwrap();
    assert_eq!(["d/segments", "d/pages"].map(|name| files(&folder.path(name))), [2, 0]);
}

#[test]
fn pages_are_reused_exactly_while_nothing_that_they_depend_on_changes() {
    let (folder, rows) = (Folder::new(), table(2000));
    let dataset = Dataset::new(folder.path("d"));
    dataset.append(rows.clone()).unwrap();
    type Make = fn() -> Trainer<'static>;
    let cases: [(Make, bool); 15] = [
        (|| trainer("stars", ""), false),
        (|| trainer("stars", "eta=0.1 max_depth=2 seed=4 subsample=0.5").threads(1).memory(24 << 20), true),
        (|| trainer("stars", "objective=multi:softprob").cv(2).eval(table(90)), true),
        (|| trainer("stars", "max_bin=20"), false),
        (|| trainer("stars", "sparse_threshold=1"), false),
        (|| trainer("stars", "sparse_threshold=1").threads(8), true),
        (|| trainer("stars", "").weight("w"), false),
        (|| trainer("stars", "").categorical(["count"]), false),
        (|| trainer("stars", "monotone_constraints=real:1"), false),
        (|| trainer("late", "").holdout(0.2), false),
        (|| trainer("late", "eta=1").holdout(0.2).eval(table(90)), true),
        (|| trainer("late", "seed=1").holdout(0.2), false),
        (|| trainer("late", "").positive("false").holdout(0.2), false),
        (|| trainer("stars", "objective=rank:ndcg").group("query"), false),
        (|| trainer("stars", "objective=rank:pairwise").group("query"), true),
    ];
    for (number, (job, is_reused)) in cases.into_iter().enumerate() {
        let (model, stats) = job().train_with_stats(folder.path("d")).unwrap();
        assert!(bytes(&model) == bytes(&job().train(rows.clone()).unwrap()), "case {number}");
        assert_eq!(stats.reused_pages, is_reused, "case {number}");
    }
    assert_eq!(files(&folder.path("d/pages")), 4);
    let is_reused = || trainer("y", "").train_with_stats(folder.path("d")).unwrap().1.reused_pages;
    assert_eq!([is_reused(), is_reused()], [false, true]);
    assert_mentions(
        trainer("y", "objective=binary:logistic").train(folder.path("d")).unwrap_err(),
        &["row 1", "from 0 to 1"],
    );
    dataset.append(table(1)).unwrap();
    assert!(!is_reused());
}

#[test]
fn damage_to_any_file_is_an_error_or_changes_nothing() {
    let folder = Folder::new();
    let dataset = Dataset::new(folder.path("d"));
    dataset.append(folder.write("a.parquet", &table(200), 200)).unwrap();
    dataset.append(table(100)).unwrap();
    let train = || trainer("y", "").rounds(1).threads(1).train(folder.path("d")).map(|model| bytes(&model));
    let expected = train().unwrap();
    let mut paths: Vec<_> =
        glob::glob(folder.path("d/**/*.*").to_str().unwrap()).unwrap().flatten().collect();
    paths.sort_by_key(|path| !path.starts_with(folder.path("d/pages")));
    assert_eq!(paths.len(), 6);
    for (at, path) in paths.iter().enumerate() {
        let whole = read(path);
        for case in 0..12 {
            let _ = (at > 0).then(|| std::fs::remove_dir_all(folder.path("d/pages")));
            let (mut damaged, place) =
                (whole.clone(), (noise(case, at as u64) * whole.len() as f64) as usize);
            damaged[place] ^= 4;
            std::fs::write(path, if case < 2 { &whole[..place.max(1)] } else { &damaged }).unwrap();
            let is_spare =
                ["pages", "summary"].iter().any(|extension| path.extension().unwrap() == *extension);
            assert_eq!(train().ok(), is_spare.then(|| expected.clone()), "{path:?}, case {case}");
        }
        std::fs::write(path, whole).unwrap();
    }
    folder.text("d/arrowwood.manifest", "arrowwood-dataset 3 0\n{}");
    assert_mentions(train().unwrap_err(), &["format 3", "upgrade"]);
}

#[test]
fn stored_sketches_take_the_place_of_a_pass() {
    let folder = Folder::new();
    let rows = batch([
        ("x", numbers((0..60_000).map(|row| noise(row, 1)))),
        ("y", numbers((0..60_000).map(|row| noise(row, 1)))),
    ]);
    slices(&rows, 25_000)
        .into_iter()
        .for_each(|part| _ = Dataset::new(folder.path("d")).append(part).unwrap());
    let job = || Trainer::new(params("")).label("y").rounds(1);
    let watched =
        job().on_event(|event| assert!(!matches!(event, Event::Progress { stage: "sketching", .. })));
    assert!(bytes(&watched.train(folder.path("d")).unwrap()) == bytes(&job().train(rows).unwrap()));
}

#[test]
fn drift_compares_the_newest_segment_with_the_rest() {
    let folder = Folder::new();
    folder.text("1.csv", "same,x,c\n1,1,a\n2,2,a\n");
    folder.text("2.csv", "same,x,c\n1,3,b\n2,4,b\n");
    folder.text("3.csv", "same,x,c,new\n1,4,a,1\n2,5,z,\n");
    folder.succeed("dataset append d 1.csv 2.csv 3.csv");
    let info = Dataset::new(folder.path("d")).info().unwrap();
    let drift: Vec<_> = info
        .drift
        .iter()
        .map(|drift| (&*drift.name, drift.distance, drift.missing, drift.missing_before))
        .collect();
    assert_eq!(
        drift,
        [
            ("new", None, 0.5, Some(1.0)),
            ("x", Some(0.75), 0.0, Some(0.0)),
            ("c", Some(0.5), 0.0, Some(0.0)),
            ("same", Some(0.0), 0.0, Some(0.0))
        ]
    );
    assert_mentions(folder.succeed("dataset info d").0, &["Rows      6", "Segments  3", "x       0.750"]);
}

#[test]
fn libsvm_and_hive_folders_are_stored_whole() {
    let folder = Folder::new();
    folder.text("svm/1.svm", "1 1:2\n");
    folder.text("svm/2.svm", "0 4:1\n");
    folder.text("hive/day=1/a.csv", "x,y\n1,1\n");
    folder.text("hive/day=2/a.csv", "x,y\n1,1\n");
    for (name, label) in [("svm", "label"), ("hive", "y")] {
        folder.succeed(&format!("dataset append d-{name} {name}"));
        let train = |name: &str| {
            bytes(&Trainer::new(params("")).label(label).rounds(1).train(folder.path(name)).unwrap())
        };
        assert!(train(name) == train(&format!("d-{name}")));
    }
}

/// The stored dataset holds the three files in tests/fixtures/dataset-1/rows, and is never made again. Both models
/// are trained here, so the test does not depend on the arithmetic of the release that stored it.
#[test]
fn a_dataset_of_format_1_opens_and_grows() {
    let (folder, stored) = (Folder::new(), Path::new("tests/fixtures/dataset-1"));
    for path in glob::glob("tests/fixtures/dataset-1/dataset/**/*.*").unwrap().flatten() {
        folder.text(path.strip_prefix(stored).unwrap().to_str().unwrap(), read(&path));
    }
    let train =
        |path| bytes(&Trainer::new(params("min_child_weight=0")).label("y").rounds(3).train(path).unwrap());
    assert!(train(folder.path("dataset")) == train(stored.join("rows")));
    let dataset = Dataset::new(folder.path("dataset"));
    assert_eq!(
        dataset.info().unwrap().drift.iter().find(|drift| drift.name == "x").unwrap().distance,
        Some(1.0)
    );
    assert_eq!(dataset.append(stored.join("rows")).unwrap().repeated, 3);
    assert_eq!(dataset.append(folder.text("new.csv", "x,y\n1,1\n")).unwrap().total_rows, 7);
}

/// This dataset holds the two files in tests/fixtures/dataset-2/rows, which were appended with `--missing -1`.
#[test]
fn a_dataset_of_format_2_opens_and_remembers_its_notation() {
    let (folder, stored) = (Folder::new(), Path::new("tests/fixtures/dataset-2"));
    for path in glob::glob("tests/fixtures/dataset-2/**/*.*").unwrap().flatten() {
        folder.text(path.strip_prefix(stored).unwrap().to_str().unwrap(), read(&path));
    }
    Dataset::new(folder.path("dataset"))
        .append(folder.text("rows/c.csv", "x;y\n2.500 kg;1\n-1;7\n"))
        .unwrap();
    folder.succeed("train dataset --label y -p min_child_weight=0 --model d.ubj");
    folder.succeed("train rows --label y -p min_child_weight=0 --missing -1 --model m.ubj");
    assert!(read(folder.path("d.ubj")) == read(folder.path("m.ubj")));
}

#[test]
fn a_columns_kind_holds_while_it_has_rows_and_messages_name_the_source() {
    let folder = Folder::new();
    let append = |name, text| Dataset::new(folder.path("d")).append(folder.text(name, text));
    append("a.csv", "x,c,y\n1,true,1\n").unwrap();
    assert_mentions(
        append("b.csv", "x,c,y\n1,3,1\n").unwrap_err(),
        &["holds numbers, but in the dataset booleans"],
    );
    append("c.csv", "x,y\n2,2\n").unwrap();
    for _ in 0..2 {
        let (_, messages) = folder.succeed("train d --label y --model m.ubj --rounds 1 --dates day-first");
        assert_mentions(messages, &["c.csv), and is read as missing", "`--dates` is for text"]);
    }
    folder.succeed("dataset append d c.csv --keep-last 1 --force");
    assert_eq!(append("b.csv", "x,c,y\n1,3,1\n").unwrap().total_rows, 2);
}

#[test]
fn durations_cannot_join_a_column_of_dates() {
    let folder = Folder::new();
    let dataset = arrowwood::Dataset::new(folder.path("d"));
    dataset.append(folder.text("a.csv", "t,y\n1970-01-02,1\n")).unwrap();
    let error = dataset.append(folder.text("b.csv", "t,y\n9000:00:00,1\n")).unwrap_err();
    assert_mentions(error, &["`t` holds durations, but in the dataset times"]);
    assert_mentions(folder.succeed("describe a.csv").0, &["1970-01-02 to"]);
    assert_mentions(folder.succeed("describe b.csv").0, &["9000:00:00 to"]);
}

#[test]
fn an_idle_watcher_starts_no_jobs() {
    let folder = Folder::new();
    folder.text("in/a.csv", "x,y\n1,1\n");
    let (_, messages) = folder.succeed("dataset watch d in --once --settle 0.3 --memory 64MiB --threads 16");
    assert_eq!(messages.matches("using 8 threads").count(), 1, "{messages}");
}

#[test]
#[cfg(target_os = "linux")]
fn watching_once_fails_on_a_file_that_is_still_being_written() {
    let folder = Folder::new();
    folder.text("in/whole.csv", "x,y\n1,1\n");
    let _writer =
        std::fs::File::options().append(true).open(folder.text("in/open.csv", "x,y\n2,2\n")).unwrap();
    let output = folder.run("dataset watch d in --once --settle 0");
    assert_mentions(String::from_utf8_lossy(&output.stderr), &["open.csv is still open for writing"]);
    assert_eq!((output.status.code(), Dataset::new(folder.path("d")).info().unwrap().rows), (Some(1), 1));
}
