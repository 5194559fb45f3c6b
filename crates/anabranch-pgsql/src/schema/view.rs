//! A view that was made over the wire. A comment in SQLite's definition keeps its query as it was
//! written, and the types of its columns.

use xxhash_rust::xxh3::xxh3_64;

use super::{Attribute, Table, TableKind};
use crate::Column;
use crate::lexer::{Reader, quote_name, quote_names};
use crate::types::Declared;

const OPENING: &str = "/* postgres: ";

/// The original query, the hash of its translation, and each column's name and type.
type Note = (String, u64, Vec<(String, String)>);

pub(crate) fn view_to_sql(view: &Table, columns: &[Column]) -> String {
    let typed = |it: &Column| (it.name.clone(), Declared(it.kind, it.modifier).to_string());
    let (original, query) = (view.original.clone().unwrap_or_default(), view.query.trim());
    let note: Note = (original, xxh3_64(query.as_bytes()), columns.iter().map(typed).collect());
    // JSON allows the escape, and with it nothing can end the comment.
    let note = serde_json::json!(note).to_string().replace('/', "\\/");
    let names = quote_names(&columns.iter().map(|it| it.name.clone()).collect::<Vec<_>>());
    let (temporary, name) = (if view.is_temporary { "TEMP " } else { "" }, quote_name(&view.name));
    format!("CREATE {temporary}VIEW {name} ({names}) AS {OPENING}{note} */\n{query}")
}

pub(super) fn read(words: &mut Reader<'_>, view: &mut Table) {
    words.until(|token| token.is("as"));
    words.eat("as");
    let comment = words.gap().trim().strip_prefix(OPENING).and_then(|it| it.strip_suffix("*/"));
    (view.kind, view.query) = (TableKind::View, words.rest().to_owned());
    let note = comment.and_then(|text| serde_json::from_str::<Note>(text).ok());
    let Some((original, hash, columns)) = note else { return };
    // When a table or a column is renamed, SQLite rewrites only its own query.
    view.original = (hash == xxh3_64(view.query.as_bytes())).then_some(original);
    let column = |(name, kind): (String, String)| Attribute {
        name,
        declared: Declared::parse(&kind).ok(),
        ..Attribute::default()
    };
    view.columns = columns.into_iter().map(column).collect();
}
