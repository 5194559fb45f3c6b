//! `threads` and `history`.

use anabranch::Thread;
use serde_json::{Value as Json, json};

use crate::sandbox::{Sandbox, column};

fn save(thread: &Thread, state: Json) -> String {
    thread.save(state.as_object().unwrap(), json!({"by": "test"}).as_object().unwrap()).unwrap()
}

#[test]
fn threads_are_listed_newest_first_and_come_along_in_a_fork() {
    let sandbox = Sandbox::new();
    let db = sandbox.database();
    let side = db.main().fork("side").unwrap();
    for id in ["a", "a", "it's"] {
        save(&side.thread(id).unwrap(), json!({}));
    }
    sandbox.run("fork db copy --from side").succeeds();
    assert_eq!(sandbox.json("threads db"), json!([]));
    let threads = sandbox.json("threads db -b copy");
    assert_eq!(column(&threads, "thread_id"), json!(["it's", "a"]));
    assert_eq!((&threads[1]["checkpoints"], &threads[1]["interrupts"]), (&json!(2), &json!([])));

    let status = threads[0]["status"].as_str().unwrap();
    let table = sandbox.run(&format!("threads db -b copy --status {status}")).succeeds().stdout;
    assert_eq!(table.lines().count(), 4);
    assert_eq!(sandbox.json("threads db -b copy --status failed"), json!([]));
    sandbox.run("history db it's -b copy").succeeds();
    sandbox.run("history db it's").fails("no thread \"it's\"");
}

#[test]
fn history_shows_what_changed_first_and_a_parent_only_where_the_line_splits() {
    let sandbox = Sandbox::new();
    let thread = sandbox.database().main().thread("loan").unwrap();
    let docs = vec!["a long name of a document"; 3];
    let first = save(&thread, json!({"docs": docs, "stage": "collect"}));
    save(&thread, json!({"docs": docs, "stage": "approve"}));
    thread.load(Some(&first)).unwrap();
    let last = json!({"docs": docs, "stage": "collect", "sure": false});
    save(&thread, last.clone());

    let table = sandbox.run("history db loan").succeeds().stdout;
    let lines: Vec<_> = table.lines().skip(2).collect();
    assert!(lines[0].ends_with(&format!("{first}  sure=false docs=[3 items] stage=\"collect\"")));
    assert!(lines[1].ends_with("  stage=\"approve\" docs=[3 items]"), "{table}");
    assert!(!lines[1].contains(&first) && lines[2].starts_with(&first));

    let newest = sandbox.json("history db loan -n 1");
    assert_eq!(column(&newest, "state"), json!([last]));
    assert_eq!(newest[0]["metadata"], json!({"by": "test"}));
    assert_eq!((&newest[0]["parent_id"], &newest[0]["step"]), (&json!(first), &json!(1)));
}

#[test]
fn a_deeply_nested_state_is_printed_whole() {
    let sandbox = Sandbox::new();
    let deep = (0..190).fold(json!(1), |inner, _| json!([inner]));
    save(&sandbox.database().main().thread("t").unwrap(), json!({"deep": deep}));
    assert!(sandbox.run("history db t --json").succeeds().stdout.contains(&deep.to_string()));
    assert!(sandbox.run("history db t").succeeds().stdout.contains("deep=[1 item]"));
}
