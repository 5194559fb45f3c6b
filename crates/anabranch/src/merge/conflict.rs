//! Conflicts, and deciding them.

use std::collections::HashSet;
use std::fmt;
use std::rc::Rc;

use anabranch_store::{Error, ErrorKind, Origin, Result};
use serde::{Deserialize, Serialize};

use super::check::ReplayedData;
use super::options::OnConflict;
use crate::diff::Row;
use crate::diff::bag::{Digest, digest};
use crate::rights::{Object, Privilege, Rights};
use crate::sql::Value;
use crate::sql::script::Run;

const CONFLICTS_IN_MESSAGE: usize = 5;
pub(super) const STALE_ADVICE: &str = "Do the work again on the current data, or if it does not depend on this, merge with stale=\"ignore\".";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum ConflictKind {
    /// Both sides changed one cell.
    Cell,
    /// Both sides inserted one key, and this cell cannot be taken from either.
    Insert,
    /// One side deleted a row that the other edited.
    Delete,
    /// Both sides replaced one row of a table without a key.
    Keyless,
    /// Both sides changed one thread.
    Thread,
    /// Both sides changed one store item.
    Item,
    Schema,
    Unique,
    ForeignKey,
    /// `CHECK`, `NOT NULL` or a strict type.
    Constraint,
    /// A statement of the source would now have another outcome.
    Stale,
}

impl ConflictKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cell => "cell",
            Self::Insert => "insert",
            Self::Delete => "delete",
            Self::Keyless => "keyless",
            Self::Thread => "thread",
            Self::Item => "item",
            Self::Schema => "schema",
            Self::Unique => "unique",
            Self::ForeignKey => "foreign_key",
            Self::Constraint => "constraint",
            Self::Stale => "stale",
        }
    }

    /// Whether a policy can decide it. The others need a change on one of the branches.
    pub fn is_a_choice(self) -> bool {
        matches!(
            self,
            Self::Cell | Self::Insert | Self::Delete | Self::Keyless | Self::Thread | Self::Item
        )
    }
}

/// What one version has at the place of a conflict.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Side {
    Absent,
    /// A cell, or the definition of something in the schema.
    Value(Value),
    Row(Row),
    /// The first rows of a statement's result.
    Rows(Vec<Vec<Value>>),
}

impl From<Option<Row>> for Side {
    fn from(row: Option<Row>) -> Self {
        row.map_or(Self::Absent, Self::Row)
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::Absent => "nothing".to_owned(),
            Self::Value(value) => value.to_string(),
            Self::Row(row) => format!("({row})"),
            Self::Rows(rows) if rows.is_empty() => "no rows".to_owned(),
            Self::Rows(rows) => rows.iter().map(|row| listed(row)).collect::<Vec<_>>().join(", "),
        };
        match text.char_indices().nth(if matches!(self, Self::Rows(_)) { 600 } else { 120 }) {
            Some((end, _)) => write!(f, "{}...", &text[..end]),
            None => f.write_str(&text),
        }
    }
}

fn listed(values: &[Value]) -> String {
    format!("({})", values.iter().map(Value::to_string).collect::<Vec<_>>().join(", "))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Conflict {
    /// The source branch.
    pub fork: String,
    pub kind: ConflictKind,
    pub table: String,
    pub key: Option<Row>,
    pub column: Option<String>,
    pub base: Side,
    pub source: Side,
    pub target: Side,
    /// The key of the second row, where two rows clash.
    pub other: Option<Row>,
    /// What happened, and what would settle it.
    pub hint: String,
    /// Of the whole rows involved, to tell later whether one has moved.
    pub(super) rows: Digest,
    /// The statement that is stale, cut short if it is long.
    pub sql: Option<String>,
    /// Its first parameters.
    pub parameters: Vec<Value>,
    /// The step of a thread that ran it.
    pub origin: Origin,
    /// SQLite's words for the constraint that refuses the row.
    pub(super) constraint: Option<String>,
}

impl Conflict {
    pub(super) fn new(kind: ConflictKind, table: &str, hint: impl Into<String>) -> Self {
        Self {
            fork: String::new(),
            kind,
            table: table.to_owned(),
            key: None,
            column: None,
            base: Side::Absent,
            source: Side::Absent,
            target: Side::Absent,
            other: None,
            hint: hint.into(),
            rows: Digest::default(),
            sql: None,
            parameters: Vec::new(),
            origin: Origin::default(),
            constraint: None,
        }
    }

    pub(crate) fn stale_statement(run: &Run, origin: &Origin, hint: &str) -> Self {
        let table = run.statement.footprint.tables().next().map_or("", String::as_str);
        let (fork, sql) =
            (origin.thread.clone().unwrap_or_default(), Some(run.statement.sql.clone()));
        Self { fork, sql, origin: origin.clone(), ..Self::new(ConflictKind::Stale, table, hint) }
    }

    /// With the base's, the source's and the target's row.
    pub(super) fn about_rows(self, key: Option<Row>, rows: [Option<Row>; 3]) -> Self {
        let digests = rows
            .each_ref()
            .map(|row| Value::from(row.as_ref().map(|row| digest(row.values.iter()).to_vec())));
        let [base, source, target] = rows.map(Side::from);
        Self { key, base, source, target, rows: digest(digests.iter()), ..self }
    }

    pub(super) fn about_definitions(self, definitions: [Option<&str>; 3]) -> Self {
        let [base, source, target] =
            definitions.map(|text| text.map_or(Side::Absent, |text| Side::Value(text.into())));
        Self { base, source, target, ..self }
    }

    pub(super) fn in_column(self, column: &str) -> Self {
        Self { column: Some(column.to_owned()), ..self }
    }

    /// Changes when any of the rows involved does.
    pub(crate) fn fingerprint(&self) -> String {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&self.rows).update(self.fork.as_bytes()).update(self.place().as_bytes());
        hasher.finalize().to_hex()[..32].to_owned()
    }

    /// By which a decision names it. `None` if no decision can settle it.
    pub fn id(&self) -> Option<String> {
        self.kind.is_a_choice().then(|| self.fingerprint())
    }

    /// One line for whoever did the work, such as a model. It has only the columns that are involved,
    /// and no advice about merging.
    pub fn brief(&self) -> String {
        let Self { base, source, target, .. } = self;
        let what = match (self.kind, &self.constraint, source) {
            (_, Some(constraint), Side::Row(row)) => {
                let words: Vec<_> =
                    constraint.split(|it: char| !it.is_alphanumeric() && it != '_').collect();
                let involved = row
                    .iter()
                    .filter(|it| words.iter().any(|word| word.eq_ignore_ascii_case(it.0)));
                let involved: Row =
                    involved.map(|(name, value)| (name.to_owned(), value.shortened())).collect();
                format!("{constraint}, for ({involved})")
            }
            (ConflictKind::Cell, ..) => {
                format!("it was {base}, you made it {source}, and it is now {target}")
            }
            (ConflictKind::Insert, ..) => {
                format!("someone else has inserted this key, with {target}")
            }
            (ConflictKind::Delete, _, Side::Absent) => {
                "someone else has changed this row".to_owned()
            }
            (ConflictKind::Delete, ..) => "someone else has deleted this row".to_owned(),
            (ConflictKind::Stale, ..) => {
                self.hint.trim_end_matches(STALE_ADVICE).trim_end().to_owned()
            }
            _ => self.hint.split_inclusive(". ").next().unwrap_or_default().trim_end().to_owned(),
        };
        format!("{}: {}{what}", self.place(), self.statement())
    }

    fn statement(&self) -> String {
        let Some(sql) = &self.sql else { return String::new() };
        let parameters =
            (!self.parameters.is_empty()).then(|| format!(" with {}", listed(&self.parameters)));
        format!("`{sql}`{}. ", parameters.unwrap_or_default())
    }

    pub(super) fn place(&self) -> String {
        let key = self.key.as_ref().map(|key| format!(" ({key})")).unwrap_or_default();
        let column =
            self.column.as_ref().map(|column| format!(", column {column}")).unwrap_or_default();
        format!("{}{key}{column}", self.table)
    }
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { fork, base, source, target, hint, .. } = self;
        if self.kind == ConflictKind::Schema {
            write!(f, "{}: schema conflict with {fork}: {hint}", self.place())?;
            // Beside a row's key, definitions would be taken for its values.
            if self.key.is_some() || [base, source, target] == [&Side::Absent; 3] {
                return Ok(());
            }
            return write!(f, " Definitions: base {base}, {fork} {source}, target {target}.");
        }
        if self.kind != ConflictKind::Stale {
            return write!(
                f,
                "{}: base {base}, {fork} {source}, target {target}. {hint}",
                self.place()
            );
        }
        let node =
            self.origin.node.as_ref().map(|node| format!(", node {node}")).unwrap_or_default();
        write!(f, "{}: stale in {fork}{node}: {}{hint}", self.place(), self.statement())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Resolution {
    /// Leaves the conflict, so that the merge stops.
    Fail,
    Source,
    Target,
    /// A value for a cell; a row, or `Absent` to delete it, for a row.
    With(Side),
}

/// Every conflict of a merge that failed as `MergeConflict`.
pub fn conflicts_of(error: &Error) -> &[Conflict] {
    error.detail::<Vec<Conflict>>().map_or(&[], Vec::as_slice)
}

pub(crate) fn stopped_by(conflicts: Vec<Conflict>) -> Error {
    let count = conflicts.len();
    let mut message = format!(
        "the merge stopped at {count} conflict{}, and changed nothing:",
        if count == 1 { "" } else { "s" }
    );
    message.extend(
        conflicts.iter().take(CONFLICTS_IN_MESSAGE).map(|conflict| format!("\n  {conflict}")),
    );
    message.extend(
        (count > CONFLICTS_IN_MESSAGE)
            .then(|| format!("\n  and {} more", count - CONFLICTS_IN_MESSAGE)),
    );
    Error::new(ErrorKind::MergeConflict, message).with_detail(conflicts)
}

#[derive(Clone, Copy)]
pub(super) enum ConflictPolicy<'a> {
    User(&'a OnConflict),
    /// For merging bases: going back to their base makes a later disagreement a conflict again.
    Base,
    /// For catching up, where the sides have changed places and so nothing may favour one.
    Symmetric,
}

/// The conflicts of one three-way merge.
pub(super) struct ConflictHandler<'a> {
    pub policy: ConflictPolicy<'a>,
    fork: &'a str,
    /// Of whoever is shown the conflicts.
    pub viewer: Option<&'a Rights>,
    pub open: Vec<Conflict>,
    pub settled: Vec<Conflict>,
    /// Whether the result hides some of what the source did, as where both sides agreed or a rule
    /// chose. What the target writes later must then be merged with the source, not the result.
    pub hides_changes: bool,
    /// Whether exchanging the sides could change a hidden rowid, or how a sum is rounded.
    pub depends_on_order: bool,
    /// What a merge of some tables took, in lower case and as the source calls it.
    pub tables: Vec<String>,
    /// What the source's statements give on the target, if they have been replayed.
    pub replayed: Option<Rc<ReplayedData>>,
    /// The places at which a rule or a policy has chosen, so that they need not equal the replayed.
    pub decided: HashSet<Digest>,
}

/// Names a cell, a row without `column`, or all rows that have no key.
pub(super) fn place_of(table: &str, key: Option<&[Value]>, column: Option<&str>) -> Digest {
    let names = [Some(table), column].map(|name| Value::from(name.map(str::to_ascii_lowercase)));
    digest(names.iter().take(if key.is_some() { 2 } else { 1 }).chain(key.unwrap_or_default()))
}

impl<'a> ConflictHandler<'a> {
    pub fn new(policy: ConflictPolicy<'a>, fork: &'a str) -> Self {
        Self {
            policy,
            fork,
            viewer: None,
            open: Vec::new(),
            settled: Vec::new(),
            hides_changes: false,
            depends_on_order: false,
            tables: Vec::new(),
            replayed: None,
            decided: HashSet::new(),
        }
    }

    pub fn note_decided(&mut self, conflict: &Conflict) {
        let key = conflict.key.as_ref().map(|key| &key.values[..]);
        self.decided.insert(place_of(&conflict.table, key, conflict.column.as_deref()));
    }

    /// For a stale conflict, which has been hidden as far as need be.
    pub fn named(&self, conflict: Conflict) -> Conflict {
        Conflict { fork: self.fork.to_owned(), ..conflict }
    }

    /// Also says whether some of it is hidden.
    fn shown(&self, conflict: Conflict) -> (Conflict, bool) {
        let mut conflict = Conflict { fork: self.fork.to_owned(), ..conflict };
        let is_partial = self.viewer.is_some_and(|rights| conflict.hide_from(rights));
        (conflict, is_partial)
    }

    pub fn stop(&mut self, conflict: Conflict) {
        self.open.push(self.shown(conflict).0);
    }

    /// An undecided conflict leaves the target as it is, so that the others can be found too.
    pub fn decide(&mut self, conflict: Conflict) -> Result<Resolution> {
        self.note_decided(&conflict);
        let (conflict, is_partial) = self.shown(conflict);
        self.hides_changes = true;
        let resolution = match self.policy {
            ConflictPolicy::User(OnConflict::Usual | OnConflict::Fail | OnConflict::Replay)
            | ConflictPolicy::Symmetric => Resolution::Fail,
            ConflictPolicy::User(OnConflict::Source) => Resolution::Source,
            ConflictPolicy::User(OnConflict::Target) => Resolution::Target,
            ConflictPolicy::User(OnConflict::With(resolve)) => resolve(&conflict)?,
            ConflictPolicy::Base => Resolution::With(conflict.base.clone()),
        };
        // It would lack the hidden columns.
        if let (Resolution::With(Side::Row(_)), true, Some(rights)) =
            (&resolution, is_partial, self.viewer)
        {
            rights.require(Privilege::Read, Object::table(&conflict.table))?;
        }
        let fits = match (&resolution, conflict.kind) {
            (Resolution::With(side), ConflictKind::Cell | ConflictKind::Insert) => {
                matches!(side, Side::Value(_) | Side::Absent)
            }
            (Resolution::With(side), ConflictKind::Delete | ConflictKind::Keyless) => {
                matches!(side, Side::Row(_) | Side::Absent)
            }
            (Resolution::With(_), _) => false,
            _ => true,
        };
        if !fits {
            let wanted = match conflict.kind {
                ConflictKind::Cell | ConflictKind::Insert => "a value",
                ConflictKind::Thread | ConflictKind::Item => "the source or the target",
                _ => "a whole row, or nothing to delete it",
            };
            return Err(Error::invalid(format!(
                "the conflict at {} is resolved by {wanted}",
                conflict.place()
            )));
        }
        if resolution == Resolution::Fail { &mut self.open } else { &mut self.settled }
            .push(conflict);
        Ok(resolution)
    }
}
