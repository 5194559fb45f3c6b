//! How a job's tables here correspond to those of its source. It is stored with the job's position.

use anabranch::lake::{FollowedTable, Following};
use anabranch::{Error, Result};
use anabranch_pgsql::Type;
use anabranch_store::decode;
use serde::{Deserialize, Serialize};

use super::needs_rebuild;
use super::survey::{Fingerprint, Surveyed};
use crate::import::postgres::catalog;
use crate::import::postgres::schema::AsText;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub tables: Vec<Table>,
    pub(super) has_slot: bool,
    /// The identifier of the source's cluster, and the slot's publication. Empty without a slot.
    pub(super) system: String,
    pub(super) publication: String,
    /// The names of the indexes and views that the job has made.
    pub(super) objects: Vec<String>,
    /// Those that the user has been given.
    pub(super) notes: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Table {
    pub oid: u32,
    /// Its name here.
    pub name: String,
    /// Its name there, with its schema, as SQL.
    pub source: String,
    pub is_partitioned: bool,
    /// Empty if only all of its columns tell its rows apart.
    pub key: Vec<String>,
    pub columns: Vec<Column>,
    pub(super) fingerprint: Fingerprint,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Column {
    pub name: String,
    /// Its type there, as SQL.
    pub declared: String,
    pub is_generated: bool,
    pub is_always_identity: bool,
    /// The sequence that gives its default, as SQL.
    pub sequence: Option<String>,
    pub(super) number: i16,
    /// The id of its type there, and the type's modifier.
    pub(super) source_type: (u32, i32),
    kind: Kind,
    /// Why a value has made it text.
    why_text: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
enum Kind {
    BuiltIn(u32),
    Enum { name: String, labels: Vec<String>, is_array: bool },
}

impl Column {
    /// The type that reads and writes its values here.
    pub fn kind(&self) -> Result<Type> {
        let kind = match &self.kind {
            Kind::BuiltIn(oid) => Type::from_oid(*oid),
            Kind::Enum { name, labels, is_array } => Type::enumeration("public", name, labels)
                .ok()
                .map(|it| if *is_array { it.array() } else { it }),
        };
        kind.ok_or_else(|| Error::corrupt(format_args!("the type of column {:?}", self.name)))
    }
}

impl Table {
    /// `stored` has the types of the columns that are not computed here.
    pub(super) fn new(
        surveyed: &Surveyed,
        table: &catalog::Table,
        stored: &[(String, Type)],
        as_text: &AsText,
    ) -> Self {
        let column = |column: &catalog::Column| {
            let (number, oid, modifier) = column.identity;
            let kind = stored.iter().find(|it| it.0 == column.name).map(|it| it.1);
            let kind = kind.or(Type::from_oid(column.base_oid)).unwrap_or(Type::Text);
            Column {
                name: column.name.clone(),
                declared: column.declared.clone(),
                is_generated: column.is_generated,
                is_always_identity: column.is_always_identity,
                sequence: column.sequence_name.clone(),
                number,
                source_type: (oid, modifier),
                kind: match kind.element().unwrap_or(kind) {
                    Type::Enum(it) => Kind::Enum {
                        name: it.name.to_string(),
                        labels: it.labels.to_vec(),
                        is_array: kind.element().is_some(),
                    },
                    _ => Kind::BuiltIn(kind.oid()),
                },
                why_text: as_text.get(&(table.name.clone(), column.name.clone())).cloned(),
            }
        };
        Self {
            oid: table.oid,
            name: table.name.clone(),
            source: surveyed.relation.qualified_name().to_owned(),
            is_partitioned: surveyed.relation.kind == b'p',
            key: surveyed.key.clone(),
            columns: table.columns.iter().map(column).collect(),
            fingerprint: surveyed.fingerprint.clone(),
        }
    }

    pub(super) fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|it| it.name == name)
    }

    pub(super) fn followed(&self) -> FollowedTable {
        FollowedTable { name: self.name.clone(), source: self.source.clone() }
    }

    pub(super) fn lost_column(&self, column: &Column, how: &str) -> Error {
        needs_rebuild(format_args!("column {:?} of {} was {how}", column.name, self.source))
    }

    /// Fails if a column has gone or changed its type, since queries and forks may rely on it.
    pub(super) fn require_columns_in(&self, now: &catalog::Table) -> Result<()> {
        self.columns.iter().try_for_each(|column| {
            match now.columns.iter().find(|it| it.name == column.name).map(|it| it.identity) {
                None => Err(self.lost_column(column, "dropped or renamed")),
                Some((_, oid, modifier)) if (oid, modifier) != column.source_type => {
                    Err(self.lost_column(column, "given another type"))
                }
                Some((number, ..)) if number != column.number && now.oid == self.oid => {
                    Err(self.lost_column(column, "dropped and added again"))
                }
                Some(_) => Ok(()),
            }
        })
    }
}

impl Layout {
    /// `None` before the first copy.
    pub fn of(following: &Following) -> Result<Option<Self>> {
        following.layout()?.map(|bytes| decode(&bytes)).transpose()
    }

    pub(super) fn table(&self, name: &str) -> Option<&Table> {
        self.tables.iter().find(|it| it.name == name)
    }

    pub(super) fn describes(&self, now: &[Surveyed]) -> bool {
        self.tables.len() == now.len()
            && self.tables.iter().zip(now).all(|(own, Surveyed { relation, fingerprint, .. })| {
                (own.oid, &own.name) == (relation.oid, &relation.name)
                    && fingerprint.is_as(&own.fingerprint)
            })
    }

    /// The columns that stay text: those that a value has made so, and that have the same type.
    pub(super) fn as_text(&self, now: &[catalog::Table]) -> AsText {
        let kept = |table: &catalog::Table, column: &catalog::Column| {
            let (_, oid, modifier) = column.identity;
            let own = self.table(&table.name)?.column(&column.name)?;
            let why = own.why_text.clone().filter(|_| own.source_type == (oid, modifier))?;
            Some(((table.name.clone(), column.name.clone()), why))
        };
        let columns = now.iter().flat_map(|table| table.columns.iter().map(move |it| (table, it)));
        columns.filter_map(|(table, column)| kept(table, column)).collect()
    }
}
