//! Colour, for those who want it.

use std::io::{self, IsTerminal};

use super::text;

#[derive(clap::ValueEnum, Clone, Copy)]
pub enum When {
    Auto,
    Always,
    Never,
}

/// The numbers are the terminal's.
#[derive(Clone, Copy)]
pub enum Style {
    Heading = 1,
    Removed = 31,
    Added = 32,
    Changed = 33,
}

#[derive(Clone, Copy)]
pub struct Painter {
    is_on: bool,
}

impl Painter {
    pub fn new(when: When) -> Self {
        let variable = |name| std::env::var_os(name).unwrap_or_default();
        let is_on = match when {
            When::Always => true,
            When::Never => false,
            When::Auto => {
                io::stdout().is_terminal()
                    && variable("NO_COLOR").is_empty()
                    && variable("TERM") != "dumb"
            }
        };
        Self { is_on }
    }

    /// Escapes `stored` too, so the only commands in the result are those of the style.
    pub fn paint(self, style: Style, stored: impl ToString) -> String {
        let safe = text::escape(&stored.to_string()).into_owned();
        if self.is_on { format!("\x1b[{}m{safe}\x1b[0m", style as u8) } else { safe }
    }
}
