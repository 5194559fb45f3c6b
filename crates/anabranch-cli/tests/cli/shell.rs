use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::sandbox::Sandbox;
use crate::terminal::Terminal;

const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const UP: &str = "\x1b[A";

fn shell(sandbox: &Sandbox) -> Terminal {
    let mut terminal = Terminal::start(sandbox.command(&["sql", "db"]));
    terminal.shows("main> ");
    terminal
}

#[test]
fn the_prompt_follows_statements_transactions_and_branches() {
    let sandbox = Sandbox::with_table();
    sandbox.run("fork db side").succeeds();
    let mut shell = shell(&sandbox);
    shell.press("begin;\r").shows("main*> ");
    shell.press("insert into t\r").shows("...> ");
    shell.press("values (2);\r").shows("1 row changed").shows("main*> ");
    shell.press(".branch side\r").shows("a transaction is open").shows("main*> ");
    shell.press("commit;\r").shows("main> ");
    shell.press(".branch side\r").shows("side> ");
    shell.press("selec 1;\r").shows("syntax error").shows("side> ");
    shell.press("begin; delete from t;\r").shows("side*> ");
    shell.press(CTRL_D).shows("rolled back").succeeds();
    assert_eq!((sandbox.numbers(""), sandbox.numbers("-b side")), (vec![1, 2], vec![1]));
}

#[test]
fn dot_commands_describe_the_database() {
    let sandbox = Sandbox::with_table();
    let mut shell = shell(&sandbox);
    shell.press(".help\r").shows(".schema [TABLE]").shows("main> ");
    shell.press(".tables\r").shows("t     table").shows("main> ");
    shell.press(".schema T;\r").shows("CREATE TABLE t (n);").shows("main> ");
    shell.press(".branches\r").shows("ago").shows("main> ");
    shell.press(".dance\r").shows("not a command").shows("main> ");
    shell.press(".quit\r").succeeds();
}

#[test]
fn ctrl_c_returns_to_the_prompt() {
    let sandbox = Sandbox::with_table();
    let mut shell = shell(&sandbox);
    shell.press("select 6 * 7; with recursive r(n) as (select 1 union all select n + 1 from r)\r");
    shell.shows("...> ").press("select count(*) from r;\r").shows("42\r\n");
    shell.press(CTRL_C).shows("interrupted").shows("main> ");
    shell.press("delete from t\r").shows("...> ").press(CTRL_C).shows("main> ");
    shell.press("; select n + 100 from t;\r").shows("101\r\n");
}

#[test]
fn lines_that_are_typed_ahead_all_count() {
    let sandbox = Sandbox::with_table();
    shell(&sandbox).press("update t\rset n = 5\rwhere n = 1;\r.quit\r").shows("changed").succeeds();
    assert_eq!(sandbox.numbers(""), [5]);
}

#[test]
fn history_is_private_and_outlives_the_shell() {
    let sandbox = Sandbox::with_table();
    shell(&sandbox).press("select 6 *\r7;\r").shows("42\r\n");
    let file = fs::metadata(sandbox.path(".local/state/anabranch/history")).unwrap();
    assert_eq!(file.permissions().mode() & 0o777, 0o600);
    shell(&sandbox).press(UP).shows("7;").press("\r").shows("42\r\n");

    for (variable, file) in [("ANABRANCH_HISTORY", "a"), ("XDG_STATE_HOME", "b/anabranch/history")]
    {
        let mut command = sandbox.command(&["sql", "db"]);
        command.env(variable, sandbox.path(&file[..1]));
        Terminal::start(command).shows("main> ").press(".quit\r").succeeds();
        assert!(sandbox.path(file).is_file());
    }
}

#[test]
fn long_cells_are_cut_to_the_terminal() {
    let sandbox = Sandbox::with_table();
    let command = sandbox.command(&["sql", "db", "select n, hex(zeroblob(500)) long from t"]);
    let row = format!("\n1  {}…\r\n", "0".repeat(76));
    Terminal::start(command).shows(&row).shows("--json").succeeds();
}
