//! What kind of statement some SQL is, told from its first words.

use super::lexer::tokens;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verb {
    Insert,
    /// `UPDATE` or `DELETE`.
    Modify,
    /// `CREATE`, `DROP` or `ALTER`.
    Define,
    Pragma,
    Begin,
    /// `COMMIT`, `END`, or a `ROLLBACK` of everything.
    End,
    Savepoint,
    Release,
    RollbackTo,
    Vacuum,
    Other,
}

impl Verb {
    pub fn of(sql: &str) -> Self {
        let mut tokens = tokens(sql).skip_while(|token| token.is(";"));
        let Some(mut word) = tokens.next() else { return Self::Other };
        if word.is("with") {
            let mut depth = 0;
            let verbs = ["select", "values", "insert", "replace", "update", "delete"];
            let main = tokens.find(|token| {
                depth += i32::from(token.is("(")) - i32::from(token.is(")"));
                depth == 0 && token.is_any(&verbs)
            });
            word = main.unwrap_or(word);
        }
        match word.text.to_ascii_lowercase().as_str() {
            "insert" | "replace" => Self::Insert,
            "update" | "delete" => Self::Modify,
            "create" | "drop" | "alter" => Self::Define,
            "pragma" => Self::Pragma,
            "begin" => Self::Begin,
            "rollback" if tokens.any(|token| token.is("to")) => Self::RollbackTo,
            "commit" | "end" | "rollback" => Self::End,
            "savepoint" => Self::Savepoint,
            "release" => Self::Release,
            "vacuum" => Self::Vacuum,
            _ => Self::Other,
        }
    }

    pub fn changes_rows(self) -> bool {
        matches!(self, Self::Insert | Self::Modify)
    }

    pub fn controls_transaction(self) -> bool {
        matches!(self, Self::Begin | Self::End | Self::Savepoint | Self::Release | Self::RollbackTo)
    }
}
