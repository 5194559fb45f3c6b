//! Line editing, and the history file.

use std::fs::DirBuilder;
use std::io::{self, IsTerminal};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anabranch::{Error, ErrorKind, Result, is_complete};
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};
use unicode_width::UnicodeWidthStr;

use super::dot;
use crate::output::note;

const MAX_HISTORY_ENTRIES: usize = 1000;

pub struct Editor {
    lines: DefaultEditor,
    history_file: Option<PathBuf>,
}

impl Editor {
    pub fn new() -> Result<Self> {
        // When results go to a file, the prompt must not.
        let behavior =
            if io::stdout().is_terminal() { Behavior::Stdio } else { Behavior::PreferTerm };
        let config = Config::builder().max_history_size(MAX_HISTORY_ENTRIES).map_err(unusable)?;
        let config = config.behavior(behavior).build();
        let mut lines = DefaultEditor::with_config(config).map_err(unusable)?;
        let history_file = history_file();
        if let Some(path) = &history_file {
            // At first there is none. Any other trouble is told when an entry is saved.
            let _ = lines.load_history(path);
        }
        Ok(Self { lines, history_file })
    }

    /// A dot command, or as many lines as it takes to end a statement. `None` after Ctrl-D.
    pub fn read_entry(&mut self, prompt: &str) -> Result<Option<String>> {
        let continuation = format!("{:>1$}", "...> ", prompt.width());
        let mut entry = String::new();
        loop {
            match self.lines.readline(if entry.is_empty() { prompt } else { &continuation }) {
                Ok(line) => {
                    entry += &line;
                    if dot::is_command(&entry) || is_complete(&entry) {
                        self.remember(entry.trim());
                        return Ok(Some(entry));
                    }
                    entry.push('\n');
                }
                Err(ReadlineError::Interrupted) => entry.clear(),
                Err(ReadlineError::Io(error)) if error.kind() == io::ErrorKind::InvalidData => {
                    note("error: the input is not UTF-8, so the statement was dropped");
                    entry.clear();
                }
                Err(ReadlineError::Eof) => {
                    if !entry.is_empty() {
                        note("The unfinished statement was not run.");
                    }
                    return Ok(None);
                }
                Err(error) => return Err(unusable(error)),
            }
        }
    }

    /// Saves at once, so that the entry outlives a kill. The editor gives the file mode 0600.
    fn remember(&mut self, entry: &str) {
        let is_new = self.lines.add_history_entry(entry).unwrap_or(false);
        let Some(path) = self.history_file.as_ref().filter(|_| is_new) else { return };
        let create = |folder| DirBuilder::new().recursive(true).mode(0o700).create(folder);
        let created = path.parent().map_or(Ok(()), create).map_err(ReadlineError::from);
        if let Err(error) = created.and_then(|()| self.lines.append_history(path)) {
            note(format_args!("warning: cannot keep history in {}: {error}", path.display()));
            self.history_file = None;
        }
    }
}

fn history_file() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    if let Some(path) = variable("ANABRANCH_HISTORY") {
        // The editor would change the mode of `/dev/null`, or of any other device.
        let is_special = path.metadata().is_ok_and(|file| !file.is_file());
        return Some(path).filter(|path| !path.as_os_str().is_empty() && !is_special);
    }
    let state = variable("XDG_STATE_HOME").filter(|folder| folder.is_absolute());
    let state = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?;
    Some(state.join("anabranch/history"))
}

fn unusable(error: ReadlineError) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("cannot use the terminal: {error}"))
}
