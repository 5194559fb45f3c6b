//! Unity Catalog, through its open REST API.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::time::Duration;

use anabranch::lake::Run;
use anabranch::{Error, ErrorKind, Result, UnityCatalog};
use anabranch_client::WebRequest;
use serde_json::{Value as Json, json};
use url::Url;

use super::fields::{Field, type_name};
use super::sink::SOURCE;
use super::storage::{Credentials, absolute, unusable};
use super::table::Table;
use crate::columns::Kind;

const API: [&str; 3] = ["api", "2.1", "unity-catalog"];
const TIMEOUT: Duration = Duration::from_secs(30);

/// Also says whether it is on this machine.
pub(super) fn check_url(text: &str) -> Result<(Url, bool)> {
    let wrong = || {
        Error::invalid(
            "a catalog's URL is https, or http on this machine, with no password or query",
        )
    };
    let url = Url::parse(text).map_err(|_| wrong())?;
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
    let is_safe = url.scheme() == "https" || (url.scheme() == "http" && is_local);
    let is_plain = url.username().is_empty() && url.password().is_none() && url.query().is_none();
    (is_safe && is_plain).then_some((url, is_local)).ok_or_else(wrong)
}

pub(super) struct Unity {
    base: Url,
    is_local: bool,
}

impl Unity {
    pub fn new(url: &str) -> Result<Self> {
        let (mut base, is_local) = check_url(url)?;
        let has_api = base.path().trim_end_matches('/').ends_with(API[2]);
        base.path_segments_mut()
            .expect("it is http")
            .pop_if_empty()
            .extend(API.iter().filter(|_| !has_api));
        Ok(Self { base, is_local })
    }

    fn call(&self, method: &str, path: &[&str], body: Option<Json>) -> Result<Json> {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("it is http").extend(path);
        let failed = |kind, why: String| {
            Error::new(kind, format!("Unity Catalog, at {method} {url}: {why}"))
        };
        let token = std::env::var("UNITY_CATALOG_TOKEN").ok();
        let request = WebRequest {
            method,
            url: url.as_str(),
            is_local: self.is_local,
            token: token.as_deref().map(str::trim),
            json: body.map(|it| it.to_string()),
            timeout: TIMEOUT,
        };
        let (status, text) = request.send().map_err(|why| failed(ErrorKind::Storage, why))?;
        let reply: Json = text.parse().unwrap_or_default();
        let (kind, hint) = match status.as_u16() {
            200..300 => return Ok(reply),
            401 | 403 => (ErrorKind::PermissionDenied, "; the token is UNITY_CATALOG_TOKEN"),
            404 => (ErrorKind::NotFound, ""),
            _ => (ErrorKind::Storage, ""),
        };
        Err(failed(
            kind,
            format!("{status} {}{hint}", reply["message"].as_str().unwrap_or_default()),
        ))
    }

    /// Where a table is and, in S3, what the catalog lends for reading it.
    pub fn resolve(&self, name: &str) -> Result<(String, Option<Credentials>)> {
        let table = self.call("GET", &["tables", name], None)?;
        let location =
            table["storage_location"].as_str().filter(|_| table["data_source_format"] == "DELTA");
        let location = location
            .ok_or_else(|| unusable(format_args!("{name} is not a Delta table")))?
            .to_owned();
        if !location.starts_with("s3") {
            return Ok((location, None));
        }
        let asked = json!({"table_id": table["table_id"], "operation": "READ"});
        let lent = match self.call("POST", &["temporary-table-credentials"], Some(asked)) {
            // A catalog need not lend any, and the environment's may do.
            Err(error)
                if error.kind() != ErrorKind::PermissionDenied
                    && std::env::var_os("AWS_ACCESS_KEY_ID").is_some() =>
            {
                Json::Null
            }
            lent => lent?,
        };
        let part = |name: &str| lent["aws_temp_credentials"][name].as_str().map(str::to_owned);
        let pair = part("access_key_id").zip(part("secret_access_key"));
        Ok((
            location,
            pair.map(|(key_id, secret)| Credentials {
                key_id,
                secret,
                token: part("session_token"),
            }),
        ))
    }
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

/// Keeps a catalog's tables and grants in step with a job's.
pub(super) struct Registrar {
    unity: Unity,
    schema: String,
    principals: BTreeMap<String, String>,
    /// By table, what the catalog was last told: the columns, and who may read.
    told: HashMap<String, (Vec<Field>, BTreeMap<String, bool>)>,
}

impl Registrar {
    pub fn new(catalog: &UnityCatalog) -> Result<Self> {
        let (schema, principals) =
            (catalog.schema.clone().unwrap_or_default(), catalog.principals.clone());
        Ok(Self { unity: Unity::new(&catalog.url)?, schema, principals, told: HashMap::new() })
    }

    pub fn register(
        &mut self,
        name: &str,
        table: &Table,
        run: &dyn Run,
        is_history: bool,
    ) -> Result<()> {
        let mut readers = BTreeMap::new();
        for (role, principal) in &self.principals {
            let may_read = run.may_read(role, table.property(SOURCE).unwrap_or_default())?;
            *readers.entry(principal.clone()).or_default() |= may_read[usize::from(is_history)];
        }
        let (name, wanted) = (name.to_lowercase(), (table.fields.clone(), readers));
        if self.told.get(&name) == Some(&wanted) {
            return Ok(());
        }
        let (full, catalog) =
            (format!("{}.{name}", self.schema), self.schema.split('.').next().unwrap_or_default());
        let kept = self.define(&name, &full, table)?;
        let patch = |kind: &str, name: &str, changes: Vec<Json>| match changes.is_empty() {
            true => Ok(Json::Null),
            false => self.unity.call(
                "PATCH",
                &["permissions", kind, name],
                Some(json!({"changes": changes})),
            ),
        };
        let change = |principal: &String, privilege: &str, is_given: bool| {
            let [add, remove] =
                [is_given, !is_given].map(|it| Vec::from_iter(it.then_some(privilege)));
            json!({"principal": principal, "add": add, "remove": remove})
        };
        for (kind, name, privilege) in
            [("catalog", catalog, "USE CATALOG"), ("schema", &self.schema, "USE SCHEMA")]
        {
            patch(
                kind,
                name,
                wanted
                    .1
                    .iter()
                    .filter(|it| *it.1)
                    .map(|it| change(it.0, privilege, true))
                    .collect(),
            )?;
        }
        patch("table", &full, kept)?;
        patch("table", &full, wanted.1.iter().map(|it| change(it.0, "SELECT", *it.1)).collect())?;
        self.told.insert(name, wanted);
        Ok(())
    }

    /// The API cannot change columns, so the entry is made anew. This gives the grants that went with
    /// the old one.
    fn define(&self, name: &str, full: &str, table: &Table) -> Result<Vec<Json>> {
        let columns: Vec<_> =
            table.fields.iter().enumerate().map(|(at, field)| column(at, field)).collect();
        let outline = |columns: &[Json]| {
            columns
                .iter()
                .map(|it| (it["name"].clone(), it["type_name"].clone()))
                .collect::<Vec<_>>()
        };
        let mut grants = Vec::new();
        match self.unity.call("GET", &["tables", full], None) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            found => {
                let found = found?;
                if found["storage_location"].as_str().and_then(|it| absolute(it).ok())
                    != Some(table.folder.to_string())
                {
                    let message = format!(
                        "Unity Catalog has another table named {full}; choose another schema"
                    );
                    return Err(Error::new(ErrorKind::AlreadyExists, message));
                }
                if found["columns"].as_array().is_some_and(|own| outline(own) == outline(&columns))
                {
                    return Ok(grants);
                }
                let held = self.unity.call("GET", &["permissions", "table", full], None)?;
                let held = held["privilege_assignments"].as_array().into_iter().flatten();
                grants.extend(held.map(|it| json!({"principal": it["principal"], "add": it["privileges"], "remove": []})));
                self.unity.call("DELETE", &["tables", full], None)?;
            }
        }
        let (catalog, schema) = self.schema.split_once('.').unwrap_or_default();
        let entry = json!({
            "name": name,
            "catalog_name": catalog,
            "schema_name": schema,
            "table_type": "EXTERNAL",
            "data_source_format": "DELTA",
            "columns": columns,
            "storage_location": table.folder.url.as_str().trim_end_matches('/'),
        });
        self.unity.call("POST", &["tables"], Some(entry)).map(|_| grants)
    }
}
