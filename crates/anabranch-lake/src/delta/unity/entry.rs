//! A table's entry in a catalog.
//!
//! The API cannot change columns, so an entry is deleted and made anew. Its grants wait in a file
//! meanwhile, which outlasts a crash. What restricts its readers cannot be put back through the API, so
//! such an entry is never deleted.

use anabranch::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::{Unity, has_status, is_absent};
use crate::columns::Kind;
use crate::delta::fields::{Field, type_name};
use crate::delta::storage::{Folder, absolute, unusable};

/// What an entry had before it was deleted. It is part of the storage format.
#[derive(Serialize, Deserialize)]
struct Saved {
    entry: Json,
    grants: Vec<Json>,
}

pub(super) struct Entry<'a> {
    pub unity: &'a Unity,
    /// As `catalog.schema.table`.
    pub name: String,
    /// The job's folder, and the table's.
    pub root: &'a Folder,
    pub folder: Folder,
}

fn columns_of(entry: &Json) -> impl Iterator<Item = &Json> {
    entry["columns"].as_array().into_iter().flatten()
}

pub(super) fn mask_or_filter(entry: &Json) -> Option<String> {
    let masked = columns_of(entry).find(|it| it["mask"].is_object());
    let mask = masked.map(|it| format!("a mask on column {}", it["name"]));
    mask.or_else(|| entry["row_filter"].is_object().then(|| "a row filter".to_owned()))
}

fn column(position: usize, field: &Field) -> Json {
    let name = type_name(field.kind);
    let text = if field.kind == Kind::Long { "bigint" } else { &name };
    let (digits, scale) =
        if let Kind::Decimal(digits, scale) = field.kind { (digits, scale) } else { (0, 0) };
    json!({
        "name": field.name,
        "type_text": text,
        "type_json": field.to_json().to_string(),
        "type_name": name.split('(').next().unwrap_or_default().to_uppercase(),
        "type_precision": digits,
        "type_scale": scale,
        "position": position,
        "nullable": true,
    })
}

fn has_columns(entry: &Json, fields: &[Field]) -> bool {
    let outline = |column: &Json| {
        let text = |key: &str| column[key].as_str().unwrap_or_default().to_lowercase();
        let is_decimal = text("type_name") == "decimal";
        (text("name"), text(if is_decimal { "type_text" } else { "type_name" }).replace(' ', ""))
    };
    let wanted = fields.iter().enumerate().map(|(at, field)| outline(&column(at, field)));
    columns_of(entry).map(outline).eq(wanted)
}

impl Entry<'_> {
    pub fn find(&self) -> Result<Option<Json>> {
        let found = match self.unity.call("GET", &["tables", &self.name], None) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            found => found?,
        };
        let location = found["storage_location"].as_str().and_then(|it| absolute(it).ok());
        if location.map(|it| it.replacen("s3a:", "s3:", 1))
            != Some(self.folder.to_string().replacen("s3a:", "s3:", 1))
        {
            let message = format!(
                "Unity Catalog has another table named {}; choose another schema",
                self.name
            );
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        Ok(Some(found))
    }

    /// Makes it have these columns. `barred` get no `SELECT` back.
    pub fn define(&self, found: Option<Json>, fields: &[Field], barred: &[&str]) -> Result<()> {
        let mut saved = self.saved()?;
        if let Some(found) = found {
            if let Some(earlier) = saved {
                // With the same id it was never deleted, and its own grants are the newer ones.
                if earlier.entry["table_id"] != found["table_id"] {
                    self.restore(&earlier, &found, barred)?;
                }
                self.root.delete(&self.file())?;
            }
            if has_columns(&found, fields) {
                return Ok(());
            }
            self.require_unguarded(&found)?;
            let kept = Saved { grants: self.unity.grants_on(&self.name)?, entry: found };
            self.root.create(&self.file(), serde_json::to_vec(&kept).map_err(unusable)?)?;
            self.unity.call("DELETE", &["tables", &self.name], None)?;
            saved = Some(kept);
        }
        let made = self.create(fields, saved.as_ref().map_or(&Json::Null, |it| &it.entry))?;
        let Some(saved) = saved else { return Ok(()) };
        self.restore(&saved, &made, barred)?;
        self.root.delete(&self.file())
    }

    /// It is outside the table's folder, for which the catalog lends credentials to readers.
    fn file(&self) -> String {
        let name: String = url::form_urlencoded::byte_serialize(self.name.as_bytes()).collect();
        format!("_grants.{}.json", name.replace('%', "-"))
    }

    fn saved(&self) -> Result<Option<Saved>> {
        let damaged = |error| unusable(format_args!("{}/{}: {error}", self.root, self.file()));
        match self.root.read(&self.file()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => serde_json::from_slice(&bytes?).map(Some).map_err(damaged),
        }
    }

    /// A policy may be the table's own, or may pick its rows and columns by their tags.
    fn guard(&self, entry: &Json) -> Result<Option<String>> {
        if let Some(guard) = mask_or_filter(entry) {
            return Ok(Some(guard));
        }
        // `None` if the catalog has no such list.
        let has_any = |path: &[&str], field| match self.unity.list(path, field) {
            Err(error) if is_absent(&error) => Ok(None),
            items => items.map(|it| Some(!it.is_empty())),
        };
        let has_tags = |kind, name: &str| {
            has_any(&["entity-tag-assignments", kind, name, "tags"], "tag_assignments")
        };
        if has_any(&["policies", "TABLE", &self.name], "policies")? == Some(true) {
            return Ok(Some("a policy".to_owned()));
        }
        match has_tags("tables", &self.name)? {
            None => return Ok(None),
            Some(true) => return Ok(Some("a tag".to_owned())),
            Some(false) => {}
        }
        for name in columns_of(entry).filter_map(|it| it["name"].as_str()) {
            if has_tags("columns", &format!("{}.{name}", self.name))? == Some(true) {
                return Ok(Some(format!("a tag on column {name:?}")));
            }
        }
        Ok(None)
    }

    fn require_unguarded(&self, entry: &Json) -> Result<()> {
        let guard = match self.guard(entry) {
            Ok(None) => return Ok(()),
            Ok(Some(guard)) => format!("has {guard}"),
            Err(error) if has_status(&error, &[400, 403]) => {
                format!("may have a policy or a tag ({error})")
            }
            Err(error) => return Err(error),
        };
        let name = &self.name;
        let message = format!(
            "the columns of {name} have changed, but its entry in Unity Catalog {guard}, which a new \
             entry would lack; run `MSCK REPAIR TABLE {name} SYNC METADATA` there"
        );
        Err(Error::new(ErrorKind::Constraint, message))
    }

    /// It takes over the comments of `earlier`.
    fn create(&self, fields: &[Field], earlier: &Json) -> Result<Json> {
        let commented = |mut new: Json, old: Option<&Json>| {
            if let Some(comment) = old.and_then(|it| it["comment"].as_str()) {
                new["comment"] = comment.into();
            }
            new
        };
        let columns = fields.iter().enumerate().map(|(at, field)| {
            commented(column(at, field), columns_of(earlier).find(|it| it["name"] == *field.name))
        });
        let mut parts = self.name.splitn(3, '.');
        let entry = json!({
            "catalog_name": parts.next(),
            "schema_name": parts.next(),
            "name": parts.next(),
            "table_type": "EXTERNAL",
            "data_source_format": "DELTA",
            "columns": columns.collect::<Json>(),
            "storage_location": self.folder.url.as_str().trim_end_matches('/'),
        });
        self.unity.call("POST", &["tables"], Some(commented(entry, Some(earlier))))
    }

    fn restore(&self, saved: &Saved, entry: &Json, barred: &[&str]) -> Result<()> {
        let mut grants = saved.grants.clone();
        grants.retain_mut(|change| {
            let is_barred = barred.iter().any(|it| change["principal"] == *it);
            change.get_mut("add").and_then(Json::as_array_mut).is_some_and(|privileges| {
                privileges.retain(|it| !is_barred || *it != "SELECT");
                !privileges.is_empty()
            })
        });
        self.unity.change_grants("table", &self.name, &grants).map_err(|error| {
            error.context(format_args!("restoring the grants in {}/{}", self.root, self.file()))
        })?;
        let owner = &saved.entry["owner"];
        if owner.is_null() || *owner == entry["owner"] {
            return Ok(());
        }
        match self.unity.call("PATCH", &["tables", &self.name], Some(json!({"owner": owner}))) {
            // The open-source server cannot change an owner.
            Err(error) if is_absent(&error) => Ok(()),
            changed => changed.map(drop),
        }
    }
}
