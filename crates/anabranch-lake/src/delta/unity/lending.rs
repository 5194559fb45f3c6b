//! Finding a source in a catalog, and borrowing the credentials to read it.

use std::sync::Arc;

use anabranch::Result;
use anabranch_backends::credentials::{Expiring, Renewed, denied, text_in};
use delta_kernel::object_store::CredentialProvider;
use delta_kernel::object_store::aws::AwsCredential;
use delta_kernel::object_store::azure::{AzureCredential, split_sas};
use delta_kernel::object_store::gcp::GcpCredential;
use jiff::Timestamp;
use serde_json::{Value as Json, json};

use super::entry::mask_or_filter;
use super::{Unity, has_status, is_absent};
use crate::delta::clouds::{Cloud, Lent};
use crate::delta::storage::{Folder, unusable, url_of};

type Provider<T> = Arc<dyn CredentialProvider<Credential = T>>;

fn aws(reply: &Json) -> Option<AwsCredential> {
    let part = |name| text_in(&reply["aws_temp_credentials"], name).ok();
    let (key_id, secret_key) = (part("access_key_id")?, part("secret_access_key")?);
    Some(AwsCredential { key_id, secret_key, token: part("session_token") })
}

fn azure(reply: &Json) -> Option<AzureCredential> {
    match text_in(&reply["azure_user_delegation_sas"], "sas_token") {
        Ok(signature) => split_sas(&signature).ok().map(AzureCredential::SASToken),
        Err(_) => text_in(&reply["azure_aad"], "aad_token").ok().map(AzureCredential::BearerToken),
    }
}

fn google(reply: &Json) -> Option<GcpCredential> {
    Some(GcpCredential { bearer: text_in(&reply["gcp_oauth_token"], "oauth_token").ok()? })
}

impl Unity {
    /// A table's folder. If the catalog has nothing to lend, it is read as this process.
    pub fn open_source(&self, name: &str) -> Result<Folder> {
        let table = self.call("GET", &["tables", name], None)?;
        let location =
            table["storage_location"].as_str().filter(|_| table["data_source_format"] == "DELTA");
        let location =
            location.ok_or_else(|| unusable(format_args!("{name} is not a Delta table")))?;
        let id = &table["table_id"];
        let lent = match Cloud::of(&url_of(location)?) {
            Some(Cloud::Aws) => self.borrow(id, aws)?.map(Lent::Aws),
            Some(Cloud::Azure) => self.borrow(id, azure)?.map(Lent::Azure),
            Some(Cloud::Google) => self.borrow(id, google)?.map(Lent::Google),
            None => None,
        };
        if let Some(guard) = mask_or_filter(&table).filter(|_| lent.is_none()) {
            return Err(denied(format!(
                "{name} has {guard}, which reading its files would get around; sync a table that has none"
            )));
        }
        Folder::open(location, lent)
    }

    /// A refusal or an outage is an error, since the process's own identity may see more.
    fn borrow<T: Send + Sync + 'static>(
        &self,
        table_id: &Json,
        pick: fn(&Json) -> Option<T>,
    ) -> Result<Option<Provider<T>>> {
        let (unity, asked) = (self.clone(), json!({"table_id": table_id, "operation": "READ"}));
        let ask = move || -> Result<_> {
            let reply =
                unity.call("POST", &["temporary-table-credentials"], Some(asked.clone()))?;
            let expires = reply["expiration_time"].as_i64().filter(|it| *it > 0);
            let expires = expires.and_then(|it| Timestamp::from_millisecond(it).ok());
            Ok(pick(&reply).map(|value| Expiring { value, expires }))
        };
        let first = match ask() {
            // 400 is the open-source server's answer for storage that it has no keys to.
            Err(error) if is_absent(&error) || has_status(&error, &[400]) => None,
            first => first?,
        };
        let again = move || ask()?.ok_or_else(|| denied("the catalog no longer lends credentials"));
        Ok(first.map(|first| Arc::new(Renewed::new(Some(first), again)) as _))
    }
}
