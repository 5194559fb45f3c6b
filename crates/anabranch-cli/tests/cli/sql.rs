use std::io::{BufRead, BufReader, Write};
use std::process::Command;

use serde_json::json;

use crate::sandbox::{Outcome, Sandbox};

#[test]
fn tables_align_by_display_width_with_numbers_to_the_right() {
    let table = Sandbox::new().sql(
        "select '日本語' name, 5 score, 'a' last union all select 'e\u{301}', 1234567.0, ''
         union all select 'x', null, 'c'",
    );
    let expected = "\
name        score  last
------  ---------  ----
日本語          5  a
e\u{301}       1234567.0
x            NULL  c
";
    assert_eq!(table, expected);
}

#[test]
fn null_and_blobs_differ_from_text_that_looks_like_them() {
    let table =
        Sandbox::new().sql("values (null), ('NULL'), ('''NULL'''), (x'00ff'), ('x''00ff''')");
    let cells: Vec<_> = table.lines().skip(2).collect();
    assert_eq!(cells, ["NULL", "'NULL'", "'''NULL'''", "x'00ff'", "'x''00ff'''"]);
}

#[test]
fn stored_control_characters_never_come_out_raw() {
    let sandbox = Sandbox::new();
    let text = "\u{1b}[2J\u{9b}\u{7f}\u{202e}\r\n";
    let select = format!("select '{text}' as \"\u{7}\"");
    assert!(sandbox.sql(&select).starts_with("\\u{7}\n"));
    assert!(sandbox.sql(&select).ends_with("\\u{1b}[2J\\u{9b}\\u{7f}\\u{202e}\\r\\n\n"));

    assert!(sandbox.feed(&["sql", "db", "--json"], &select).stdout.is_ascii());
    assert_eq!(sandbox.query(&select), json!([{"\u{7}": text}]));
    sandbox.feed(&["sql", "db"], "select * from \"\u{1b}[2J\"").fails("\\u{1b}[2J");
}

#[test]
fn a_pipe_gets_long_values_whole_and_other_rows_unpadded() {
    let table = Sandbox::new().sql("values (hex(zeroblob(5000)), 1), ('short', 2)");
    assert!(table.contains(&"0".repeat(10_000)) && table.len() < 11_000);
}

#[test]
fn json_keeps_every_column_and_value() {
    let sandbox = Sandbox::new();
    assert_eq!(
        sandbox.query("select 1 a, 2.0 a, null \"a:1\", x'01ab' a, 9e999 up, -9e999 down"),
        json!([{
            "a": 1, "a:2": 2.0, "a:1": null, "a:3": {"$hex": "01ab"},
            "up": "Infinity", "down": "-Infinity",
        }])
    );
    assert_eq!(sandbox.query("select 1 where 0"), json!([]));
}

#[test]
fn a_write_tells_its_count_on_standard_error() {
    let outcome = Sandbox::with_table().feed(&["sql", "db", "update t set n = 2"], "").succeeds();
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("", "1 row changed\n"));
}

#[test]
fn a_script_prints_each_result_and_is_one_commit() {
    let sandbox = Sandbox::with_table();
    let script = "insert into t values (2);\nselect 1 a;\ninsert into t values (3) returning n";
    let outcome = sandbox.feed(&["sql", "db", "-m", "two more"], script).succeeds();
    assert_eq!(outcome.stdout, "a\n-\n1\n\nn\n-\n3\n");
    let log = sandbox.json("log db");
    assert_eq!((log.as_array().unwrap().len(), &log[0]["message"]), (3, &json!("two more")));
}

#[test]
fn a_script_that_fails_or_stops_inside_its_transaction_changes_nothing() {
    let sandbox = Sandbox::with_table();
    sandbox.feed(&["sql", "db"], "delete from t;\n\nselect nothing_here;").fails("line 3");
    sandbox.feed(&["sql", "db"], "begin; delete from t;").fails("rolled back");
    sandbox.run("sql db begin").fails("rolled back");
    assert_eq!(sandbox.numbers(""), [1]);
    sandbox.sql("begin; insert into t values (2); commit");
    assert_eq!(sandbox.numbers(""), [1, 2]);
}

#[test]
fn scripts_from_windows_work_and_other_encodings_are_named() {
    let sandbox = Sandbox::new();
    let script = "\u{feff}-- note\r\nselect 'é😀'\r\nas a;\r\n";
    let utf16 = |bytes: fn(u16) -> [u8; 2]| script.encode_utf16().flat_map(bytes).collect();
    let (little, big): (Vec<u8>, Vec<u8>) = (utf16(u16::to_le_bytes), utf16(u16::to_be_bytes));
    sandbox.feed(&["sql", "db"], &little[..9]).fails("UTF-16");
    sandbox.feed(&["sql", "db"], b"s\0e\0l\0").fails("UTF-16");
    sandbox.feed(&["sql", "db"], b"select\n'\xe9'").fails("line 2: the script is not UTF-8");
    assert!(sandbox.files().is_empty());
    for bytes in [script.as_bytes(), &little, &big] {
        assert_eq!(sandbox.feed(&["sql", "db"], bytes).succeeds().stdout, "a\n---\né😀\n");
    }
}

#[test]
fn a_closed_pipe_is_quiet_and_the_script_still_commits() {
    let sandbox = Sandbox::with_table();
    let mut child = sandbox.command(&["sql", "db"]).spawn().unwrap();
    drop(child.stdout.take());
    let script = "insert into t values (2); values (zeroblob(200000)); insert into t values (3)";
    child.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
    assert_eq!(Outcome::of(child).succeeds().stderr, "");
    assert_eq!(sandbox.numbers(""), [1, 2, 3]);
}

#[cfg(target_os = "linux")]
#[test]
fn output_that_cannot_be_written_is_a_failure() {
    let sandbox = Sandbox::with_table();
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let child = sandbox.command(&["log", "db"]).stdout(full).spawn().unwrap();
    Outcome::of(child).fails("cannot write the output");
}

#[test]
fn ctrl_c_stops_a_script_and_rolls_it_back() {
    let sandbox = Sandbox::with_table();
    let script = "delete from t; select 1;
        with recursive r(n) as (select 1 union all select n + 1 from r) select count(*) from r";
    let mut child = sandbox.command(&["sql", "db", script]).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
    Outcome::of(child).fails("interrupted");
    assert_eq!((sandbox.files(), sandbox.numbers("")), (vec!["db".into()], vec![1]));
}
