//! Finding things by name, along the search path.
//!
//! SQLite has one namespace, so `t` in the schema `s` is stored as `"s.t"`, and in `public` as `t`.

use std::sync::Arc;

use super::objects::oid_from;
use super::{Object, RESERVED_PREFIX, Schema, Sequence, Table, no_relation};
use crate::lexer::{Reader, Syntax, quote_name};
use crate::types::Declared;
use crate::{Error, Result, Type};

pub(crate) const PUBLIC: &str = "public";
pub(crate) const TEMPORARY: &str = "pg_temp";
/// One that is forgotten only has its statements translated again.
const MAX_VARIANTS: usize = 256;
const FIRST_NAMESPACE_OID: i64 = 0x5100_0000;

pub(crate) fn stored_name(namespace: &str, name: &str) -> String {
    if matches!(namespace, PUBLIC | TEMPORARY) {
        name.into()
    } else {
        format!("{namespace}.{name}")
    }
}

pub(crate) fn qualified(namespace: &str, name: &str) -> String {
    format!("{}.{}", quote_name(namespace), quote_name(name))
}

pub(crate) fn namespace_oid(name: &str) -> i64 {
    match name {
        "pg_catalog" => 11,
        PUBLIC => 2200,
        TEMPORARY => 2201,
        "information_schema" => 2202,
        _ => oid_from(FIRST_NAMESPACE_OID, &name.to_ascii_lowercase()),
    }
}

pub(crate) fn no_schema(name: &str) -> Error {
    Error::new("3F000", format!("schema \"{name}\" does not exist"))
}

/// A name inside a string, as `regclass` takes it.
pub(crate) fn path_in(text: &str) -> Result<Vec<String>> {
    let words = &mut Reader::new(text, Syntax::Postgres);
    let path = words.path().ok().filter(|_| words.is_done());
    path.ok_or_else(|| Error::new("42602", "invalid name syntax"))
}

impl Schema {
    /// As it looks along a search path, whose schemas need not exist.
    pub fn under(self: &Arc<Self>, path: &[String]) -> Arc<Self> {
        let path: Vec<_> =
            path.iter().filter_map(|name| self.namespace(name).map(str::to_owned)).collect();
        if path == self.path {
            return self.clone();
        }
        let mut variants = self.variants.lock().unwrap_or_else(|it| it.into_inner());
        if variants.len() == MAX_VARIANTS && !variants.contains_key(&path) {
            variants.clear();
        }
        let new = |path: &Vec<_>| Arc::new(Self::new(self.contents.clone(), path.clone()));
        variants.entry(path).or_insert_with_key(new).clone()
    }

    /// As the query of this view sees it.
    pub fn inside(&self, view: &Table) -> &Self {
        if view.path == self.path {
            return self;
        }
        let variants = self.inside_views.get_or_init(|| {
            let views = self.tables().filter(|it| it.original.is_some());
            let paths: std::collections::BTreeSet<_> = views.map(|it| &it.path).collect();
            paths.into_iter().map(|path| Self::new(self.contents.clone(), path.clone())).collect()
        });
        variants.iter().find(|variant| variant.path == view.path).unwrap_or(self)
    }

    /// The schemas of the search path that exist.
    pub fn path(&self) -> &[String] {
        &self.path
    }

    /// The branch's own schemas.
    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        let others = self.contents.records.namespaces.values().map(String::as_str);
        self.namespace(PUBLIC).into_iter().chain(others)
    }

    /// Its name as it was made.
    pub fn namespace(&self, name: &str) -> Option<&str> {
        let records = &self.contents.records;
        if name == PUBLIC {
            return (!records.is_public_dropped).then_some(PUBLIC);
        }
        records.namespaces.get(&name.to_ascii_lowercase()).map(String::as_str)
    }

    /// The schema and the own name of what SQLite knows by this name.
    pub fn split<'a>(&self, stored: &'a str) -> (&'a str, &'a str) {
        self.contents.records.split(stored)
    }

    /// The first thing that `get` finds under a name that `path` can stand for.
    pub fn search<T>(&self, path: &[String], get: impl Fn(&str) -> Option<T>) -> Option<T> {
        let inside = |namespace: &str, name| get(&stored_name(self.namespace(namespace)?, name));
        match path {
            [name] if self.get(name).is_some_and(|table| table.is_temporary) => get(name),
            [name] => self.path.iter().find_map(|namespace| inside(namespace, name)),
            [namespace, name] if namespace == TEMPORARY => get(name),
            [namespace, name] => inside(namespace, name),
            _ => None,
        }
    }

    /// The name that SQLite has for a table, a view, an index or a sequence.
    pub fn find_name(&self, path: &[String]) -> Option<String> {
        self.search(path, |name| self.has_relation(name).then(|| name.to_owned()))
    }

    /// `path` is a name, perhaps with its schema.
    pub fn find(&self, path: &[String]) -> Result<&Table> {
        self.search(path, |name| self.get(name)).ok_or_else(|| no_relation(&path.join(".")))
    }

    /// A table, a view or an index.
    pub fn find_relation(&self, path: &[String]) -> Option<&Object> {
        self.objects().relation(&self.find_name(path)?)
    }

    pub fn find_sequence(&self, path: &[String]) -> Result<&Sequence> {
        let name = self.find_name(path).ok_or_else(|| no_relation(&path.join(".")))?;
        self.sequence(&name).ok_or_else(|| {
            Error::new("42809", format!("\"{}\" is not a sequence", self.split(&name).1))
        })
    }

    pub fn find_enum(&self, path: &[String]) -> Result<Type> {
        self.search(path, |name| self.enumeration(name)).ok_or_else(|| {
            Error::new("42704", format!("type \"{}\" does not exist", path.join(".")))
        })
    }

    /// The type with this name, as SQL writes it.
    pub fn find_type(&self, text: &str) -> Result<Declared> {
        Declared::parse(text).or_else(|unknown| {
            let words = &mut Reader::new(text, Syntax::Postgres);
            let kind = words.path().and_then(|path| self.find_enum(&path)).map_err(|_| unknown)?;
            match words.rest() {
                "" => Ok(Declared(kind, -1)),
                _ if text.ends_with(']') || text.ends_with("ARRAY") => {
                    Ok(Declared(kind.array(), -1))
                }
                _ => Err(Error::syntax(format!("type modifier is not allowed for type {kind}"))),
            }
        })
    }

    /// The schema and the stored name of something new.
    pub fn place(&self, path: &[String]) -> Result<(&str, String)> {
        let (namespace, name) = match path {
            [name] => {
                let none = || Error::new("3F000", "no schema has been selected to create in");
                (self.path.first().ok_or_else(none)?.as_str(), name)
            }
            [namespace, _] if namespace == TEMPORARY => {
                let error = Error::unsupported("creating in pg_temp");
                return Err(error.with_hint("Use CREATE TEMPORARY."));
            }
            [namespace, name] => {
                (self.namespace(namespace).ok_or_else(|| no_schema(namespace))?, name)
            }
            _ => {
                return Err(Error::unsupported(format!(
                    "a database's name, as in {}",
                    path.join(".")
                )));
            }
        };
        let stored = stored_name(namespace, name);
        if stored.to_ascii_lowercase().starts_with(RESERVED_PREFIX) {
            let message = format!("names that start with \"{RESERVED_PREFIX}\" are reserved");
            return Err(Error::new("42939", message));
        }
        if self.split(&stored).0 != namespace {
            return Err(Error::unsupported(format!(
                "the name \"{name}\", which starts with a schema's,"
            )));
        }
        Ok((namespace, stored))
    }

    /// Whether a relation is found without its schema.
    pub fn is_visible(&self, stored: &str) -> bool {
        let found = self.find_name(&[self.split(stored).1.to_owned()]);
        found.is_some_and(|found| found.eq_ignore_ascii_case(stored))
    }

    /// A relation's name as SQL, with its schema if it needs that.
    pub fn shown_name(&self, stored: &str) -> String {
        let (namespace, name) = self.split(stored);
        if self.is_visible(stored) { quote_name(name) } else { qualified(namespace, name) }
    }

    pub fn is_type_visible(&self, kind: Type) -> bool {
        let kind = kind.element().unwrap_or(kind);
        let Type::Enum(own) = kind else { return true };
        self.find_enum(&[own.name.to_string()]).is_ok_and(|found| found == kind)
    }

    /// A type's name as SQL, with its schema if it needs that.
    pub fn shown_type(&self, declared: Declared) -> String {
        let (kind, element) = (declared.0, declared.0.element());
        let Type::Enum(own) = element.unwrap_or(kind) else { return declared.to_string() };
        let name = match self.is_type_visible(kind) {
            true => quote_name(&own.name),
            false => qualified(&own.schema, &own.name),
        };
        name + if element.is_some() { "[]" } else { "" }
    }
}
