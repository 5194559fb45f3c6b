//! Giving and taking privileges in a catalog.

use anabranch::Result;
use serde_json::{Value as Json, json};

use super::{Unity, has_status};

pub(super) fn giving(principal: &str, privilege: &str) -> Json {
    json!({"principal": principal, "add": [privilege], "remove": []})
}

pub(super) fn taking(principal: &str, privilege: &str) -> Json {
    json!({"principal": principal, "add": [], "remove": [privilege]})
}

/// Does each, even after an error, and gives the first error.
pub(super) fn all_of(results: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    results.into_iter().collect::<Vec<_>>().into_iter().collect()
}

impl Unity {
    /// The changes that would give a table the grants that it has now.
    pub(super) fn grants_on(&self, table: &str) -> Result<Vec<Json>> {
        let held = self.list(&["permissions", "table", table], "privilege_assignments")?;
        let change = |it: &Json| json!({"principal": it["principal"], "add": it["privileges"], "remove": []});
        Ok(held.iter().map(change).collect())
    }

    /// A catalog refuses a whole request for one unknown principal, who must not hold up the others.
    pub(super) fn change_grants(&self, kind: &str, name: &str, changes: &[Json]) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        match self.call("PATCH", &["permissions", kind, name], Some(json!({"changes": changes}))) {
            Err(error) if changes.len() > 1 && has_status(&error, &[400, 404]) => {
                all_of(changes.chunks(1).map(|one| self.change_grants(kind, name, one)))
            }
            changed => changed.map(drop),
        }
    }

    /// Lets principals into a `catalog` or a `schema`, if this login may. Otherwise its owner does that.
    pub(super) fn admit(&self, kind: &str, name: &str, principals: &[&str]) -> Result<()> {
        let give = |separator: char| {
            let privilege = format!("USE{separator}{}", kind.to_uppercase());
            let changes: Vec<_> = principals.iter().map(|it| giving(it, &privilege)).collect();
            self.change_grants(kind, name, &changes)
        };
        // The open API spells a privilege with a space, and that of Databricks with an underscore.
        let given =
            give(' ').or_else(|it| if has_status(&it, &[400]) { give('_') } else { Err(it) });
        given.or_else(|error| if has_status(&error, &[403]) { Ok(()) } else { Err(error) })
    }
}
