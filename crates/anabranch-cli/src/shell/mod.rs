//! The interactive SQL shell.

mod dot;
mod editor;
mod session;

use std::ops::ControlFlow;

use anabranch::{Database, Result};
use editor::Editor;
pub use session::Session;

use crate::args::FormatArg;
use crate::output::{Output, note, note_error};
use crate::{script, signals};

struct Shell<'a> {
    db: &'a Database,
    session: Session,
    format: FormatArg,
    out: &'a mut Output,
}

pub fn run(db: &Database, session: Session, format: FormatArg, out: &mut Output) -> Result<()> {
    let mut editor = Editor::new()?;
    let mut shell = Shell { db, session, format, out };
    note("End each statement with a semicolon. Type .help for more, or .quit to leave.");
    while let Some(entry) = editor.read_entry(&shell.session.prompt())? {
        signals::forget();
        let was_in_transaction = shell.session.connection.in_transaction();
        let outcome = shell.obey(&entry);
        shell.out.flush()?;
        match outcome {
            Ok(ControlFlow::Continue(())) => {}
            Ok(ControlFlow::Break(())) => break,
            Err(error) => {
                note_error(&error);
                if was_in_transaction && !shell.session.connection.in_transaction() {
                    note("The transaction has ended; what it had not committed was rolled back.");
                }
            }
        }
    }
    if shell.session.connection.in_transaction() {
        note("The open transaction was rolled back.");
    }
    Ok(())
}

impl Shell<'_> {
    fn obey(&mut self, entry: &str) -> Result<ControlFlow<()>> {
        if dot::is_command(entry) {
            return self.dot_command(entry.trim());
        }
        script::run(&mut self.session.connection, entry, self.format, self.out)?;
        Ok(ControlFlow::Continue(()))
    }
}
