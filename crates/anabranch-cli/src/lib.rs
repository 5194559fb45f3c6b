//! The `anabranch` command: a thin front end to the library, with one file for each command.
//!
//! It is a library as well because the Python package runs it in its own process.

mod args;
mod commands;
#[cfg(feature = "lake")]
mod importing;
mod merging;
mod output;
mod script;
mod shell;
mod signals;

use std::ffi::OsString;

use anabranch::interrupt;
use clap::Parser;

use crate::commands::Command;
use crate::output::{Output, note_error};

const SUCCESS: u8 = 0;
const FAILURE: u8 = 1;
const USAGE: u8 = 2;

/// A database for AI agents: checkpoints and SQL data that resume, rewind and fork together
#[derive(Parser)]
#[command(name = "anabranch", bin_name = "anabranch", version)]
#[command(override_usage = "anabranch <COMMAND> <DATABASE> [ARGUMENTS]")]
#[command(
    after_help = "A POINT is a branch, a tag, a commit id, or a time such as 2026-03-01T09:30:00Z."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

/// Plugs the optional crates into the core.
pub fn install() {
    #[cfg(feature = "lake")]
    anabranch_lake::install();
    #[cfg(feature = "server")]
    anabranch_server::install_dialect();
}

/// Runs the command line, program name first, and returns the exit status.
///
/// It takes over the process's Ctrl-C for good. When it returns, the output is flushed.
pub fn run(args: Vec<OsString>) -> u8 {
    install();
    let mut out = Output::new();
    let result = match Cli::try_parse_from(&args) {
        Ok(cli) => {
            signals::catch_ctrl_c();
            interrupt::scope(signals::received, || cli.command.run(&mut out))
        }
        Err(mistake) if mistake.use_stderr() => {
            let (text, args) = (mistake.to_string(), args.iter().filter_map(|it| it.to_str()));
            let safe = args
                .fold(text.clone(), |text, it| text.replace(it, &anabranch_backends::shown(it)));
            let _ = match safe == text {
                true => mistake.print(),
                false => std::io::Write::write_all(&mut std::io::stderr(), safe.as_bytes()),
            };
            return USAGE;
        }
        Err(help) => {
            let _ = help.print();
            Ok(())
        }
    };
    match result.and(out.flush()) {
        Ok(()) => SUCCESS,
        Err(error) => {
            note_error(&error);
            FAILURE
        }
    }
}
