//! A view that was made over the wire. A comment in SQLite's definition keeps its query as it was
//! written, and the types of its columns.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::records::{ENUM_PREFIX, Records};
use super::view_names::{first_names, follow_renames, with_first_names};
use super::{Attribute, PUBLIC, Table, TableKind, enum_of};
use crate::Column;
use crate::lexer::{Reader, quote_name, quote_names};
use crate::types::Declared;

const OPENING: &str = "/* postgres: ";

/// The tables that a view's query names, by how it names them.
pub(crate) type BoundTables = BTreeMap<String, BoundTable>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct BoundTable {
    /// As SQLite has it now.
    pub name: String,
    /// Those that it had when the view was made, each with its name then and now.
    pub columns: Vec<(String, String)>,
    /// Whether the view's original text has a name that is out of date.
    pub is_renamed: bool,
}

impl BoundTable {
    pub fn new(name: &str, columns: impl Iterator<Item = String>) -> Self {
        let columns = columns.map(|name| (name.clone(), name)).collect();
        Self { name: name.to_owned(), columns, is_renamed: false }
    }
}

/// The original query, the hash of its translation, each column's name and type, the search path, its
/// tables, and the names in its translation.
#[derive(Serialize, Deserialize)]
struct Note(
    String,
    u64,
    Vec<(String, String)>,
    #[serde(default = "usual_path")] Vec<String>,
    #[serde(default)] BoundTables,
    #[serde(default)] Vec<String>,
);

fn usual_path() -> Vec<String> {
    vec![PUBLIC.to_owned()]
}

pub(super) fn comment_with(note: &impl Serialize) -> String {
    // JSON allows the escape, and with it nothing can end the comment.
    format!("{OPENING}{} */", serde_json::json!(note).to_string().replace('/', "\\/"))
}

/// From such a comment before the next token.
pub(super) fn note<T: DeserializeOwned>(words: &Reader<'_>) -> Option<T> {
    serde_json::from_str(words.gap().trim().strip_prefix(OPENING)?.strip_suffix("*/")?).ok()
}

fn type_to_text(column: &Column) -> String {
    match enum_of(column.kind) {
        Some((name, _)) if column.kind.element().is_some() => format!("[]{ENUM_PREFIX}{name}"),
        Some((name, _)) => format!("{ENUM_PREFIX}{name}"),
        None => Declared(column.kind, column.modifier).to_string(),
    }
}

fn type_from_text(text: &str, records: &Records) -> Option<Declared> {
    let Some((brackets, name)) = text.split_once(ENUM_PREFIX) else {
        return Declared::parse(text).ok();
    };
    let kind = *records.enums.get(&name.to_ascii_lowercase())?;
    Some(Declared(if brackets.is_empty() { kind } else { kind.array() }, -1))
}

pub(crate) fn view_to_sql(view: &Table, columns: &[Column]) -> String {
    let typed = columns.iter().map(|it| (it.name.clone(), type_to_text(it))).collect();
    let (original, query) = (view.original.clone().unwrap_or_default(), view.query.trim());
    let (path, known) = (view.path.clone(), view.bound_tables.clone());
    let hash = xxh3_64(query.as_bytes());
    let note = comment_with(&Note(original, hash, typed, path, known, first_names(query)));
    let names = quote_names(&columns.iter().map(|it| it.name.clone()).collect::<Vec<_>>());
    let (temporary, name) = (if view.is_temporary { "TEMP " } else { "" }, quote_name(&view.name));
    format!("CREATE {temporary}VIEW {name} ({names}) AS {note}\n{query}")
}

pub(super) fn read(words: &mut Reader<'_>, view: &mut Table, records: &Records) {
    words.until(|token| token.is("as"));
    words.eat("as");
    let note = note(words);
    (view.kind, view.query) = (TableKind::View, words.rest().to_owned());
    let Some(Note(original, hash, columns, path, mut known, names)) = note else { return };
    if hash == xxh3_64(view.query.as_bytes()) {
        view.original = Some(original);
    } else {
        let first = with_first_names(&view.query, &names);
        follow_renames(&mut known, &first, &view.query);
        // A view that has no record of its names is left with SQLite's query.
        view.original = (hash == xxh3_64(first.as_bytes())).then_some(original);
    }
    let column = |(name, kind): (String, String)| Attribute {
        name,
        declared: type_from_text(&kind, records),
        ..Attribute::default()
    };
    (view.columns, view.path) = (columns.into_iter().map(column).collect(), path);
    view.bound_tables = known;
}
