//! The clients of S3, Azure Storage and Google Cloud Storage.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anabranch::{Error, Result};
use anabranch_backends::Hedging;
use anabranch_backends::credentials::{s3_builder, variable};
use delta_kernel::object_store::aws::AwsCredentialProvider;
use delta_kernel::object_store::azure::{
    AzureConfigKey, AzureCredentialProvider, MicrosoftAzureBuilder,
};
use delta_kernel::object_store::gcp::{GcpCredentialProvider, GoogleCloudStorageBuilder};
use delta_kernel::object_store::{self, DynObjectStore, RetryConfig};
use url::Url;

const PATIENCE: Duration = Duration::from_secs(30);
const RETRIES: usize = 4;
const RETRY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cloud {
    Aws,
    Azure,
    Google,
}

/// Credentials from a catalog, which take the place of the process's own.
pub(super) enum Lent {
    Aws(AwsCredentialProvider),
    Azure(AzureCredentialProvider),
    Google(GcpCredentialProvider),
}

impl Cloud {
    pub fn of(url: &Url) -> Option<Self> {
        match url.scheme() {
            "s3" | "s3a" => Some(Self::Aws),
            "abfss" | "abfs" | "az" => Some(Self::Azure),
            "gs" => Some(Self::Google),
            _ => None,
        }
    }

    pub fn connect(self, url: &Url, lent: Option<Lent>) -> Result<Arc<DynObjectStore>> {
        let retry = RetryConfig {
            max_retries: RETRIES,
            retry_timeout: RETRY_TIMEOUT,
            ..Default::default()
        };
        let http = Hedging { patience: PATIENCE };
        let wrong = |hint: &'static str| {
            move |error: object_store::Error| Error::invalid(format!("{error}; {hint}"))
        };
        Ok(match self {
            Self::Aws => {
                let mut s3 = s3_builder()?.with_url(url.as_str());
                if let Some(Lent::Aws(lent)) = lent {
                    s3 = s3.with_credentials(lent).with_skip_signature(false);
                }
                let s3 = s3.with_retry(retry).with_http_connector(http).build();
                Arc::new(s3.map_err(wrong("check the AWS_* variables"))?)
            }
            Self::Azure => {
                let mut azure = azure_builder(url);
                if let Some(Lent::Azure(lent)) = lent {
                    azure = azure.with_credentials(lent).with_skip_signature(false);
                }
                let azure = azure.with_retry(retry).with_http_connector(http).build();
                Arc::new(azure.map_err(wrong(
                    "check the AZURE_* variables, and that the URL is like \
                     abfss://container@account.dfs.core.windows.net/path",
                ))?)
            }
            Self::Google => {
                let mut google = GoogleCloudStorageBuilder::from_env().with_url(url.as_str());
                if let Some(Lent::Google(lent)) = lent {
                    google = google.with_credentials(lent).with_skip_signature(false);
                }
                let google = google.with_retry(retry).with_http_connector(http).build();
                Arc::new(google.map_err(wrong("check the GOOGLE_* variables"))?)
            }
        })
    }
}

/// `object_store` does not know the variables of Azure's command line, and would go on to the machine's
/// identity. They are for one account, so they do not count for a URL that names another.
fn azure_builder(url: &Url) -> MicrosoftAzureBuilder {
    use AzureConfigKey::{AccessKey, AccountName, Endpoint, SasKey};
    let text = variable("AZURE_STORAGE_CONNECTION_STRING").unwrap_or_default();
    let parts: HashMap<_, _> = text.split(';').filter_map(|it| it.trim().split_once('=')).collect();
    let part = |name: &str| parts.get(name).map(|it| it.trim_end_matches('/').to_owned());
    let first_label = |url: &Url| Some(url.host_str()?.split('.').next()?.to_owned());
    let account = part("AccountName")
        .or_else(|| first_label(&part("BlobEndpoint")?.parse().ok()?))
        .or_else(|| variable("AZURE_STORAGE_ACCOUNT"));
    let mut builder = MicrosoftAzureBuilder::from_env().with_url(url.as_str());
    let named = match url.username() {
        "" => builder.get_config_value(&AccountName),
        _ => first_label(url),
    };
    if named.is_some() && account.is_some() && named != account {
        return builder;
    }
    let in_other_cloud =
        || Some(format!("https://{}.blob.{}", account.as_ref()?, part("EndpointSuffix")?));
    let key = parts.get("AccountKey").map(|it| (*it).to_owned());
    let settings = [
        (Endpoint, part("BlobEndpoint").or_else(in_other_cloud)),
        (AccessKey, key.or_else(|| variable("AZURE_STORAGE_KEY"))),
        (SasKey, parts.get("SharedAccessSignature").map(|it| (*it).to_owned())),
        (AccountName, account),
    ];
    for (key, value) in settings {
        if let Some(value) = value.filter(|_| builder.get_config_value(&key).is_none()) {
            builder = builder.with_config(key, value);
        }
    }
    builder
}
