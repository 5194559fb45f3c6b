//! The columns that `USING` and `NATURAL` compare. SQLite does not tell its authorizer of those.

use anabranch_store::Result;
use rusqlite::Connection;

use super::authorizer::Use;
use super::catalog::column_names;
use super::lexer::{Word, words};

pub(super) fn has_implicit_join(sql: &str) -> bool {
    let has =
        |word: &[u8]| sql.as_bytes().windows(word.len()).any(|it| it.eq_ignore_ascii_case(word));
    has(b"using") || has(b"natural")
}

/// It errs on the side of more: each table that the text names counts as joined.
pub(super) fn joined_columns(db: &Connection, texts: &[&str]) -> Result<Vec<Use>> {
    let mut uses = Vec::new();
    for words in texts.iter().filter(|text| has_implicit_join(text)).map(|text| words(text)) {
        let is_natural = words.iter().any(|word| word.is("natural"));
        let lists =
            words.array_windows().enumerate().filter(|(_, [a, b])| a.is("using") && b.is("("));
        let listed: Vec<&Word> =
            lists.flat_map(|(at, _)| words[at + 2..].iter().take_while(|it| !it.is(")"))).collect();
        if !is_natural && listed.is_empty() {
            continue;
        }
        let mut names: Vec<_> = words.iter().map(|word| &word.name).collect();
        names.sort_unstable();
        names.dedup();
        for table in names {
            // A view's own columns are reported as it is expanded.
            if !db.table_exists(Some("main"), table.as_str())? {
                continue;
            }
            let is_compared =
                |it: &String| is_natural || listed.iter().any(|word| word.name == *it);
            let compared = column_names(db, table)?.into_iter().filter(is_compared);
            uses.extend(compared.map(|column| Use::read(table, &column)));
        }
    }
    Ok(uses)
}
