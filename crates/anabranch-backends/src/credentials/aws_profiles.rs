//! The profiles in `~/.aws/config` and `~/.aws/credentials`.

use std::collections::HashMap;

use anabranch::{Error, Result};

use super::{Section, read_ini, variable};

pub(super) struct Profiles {
    config: HashMap<String, Section>,
    credentials: HashMap<String, Section>,
    /// The one that a variable has chosen.
    pub named: Option<String>,
}

#[derive(Default)]
pub(super) struct Profile {
    pub name: String,
    settings: Section,
    /// Its `[services]` section.
    services: Section,
    /// Its `[sso-session]` section.
    pub sso_session: Section,
}

impl Profiles {
    pub fn read() -> Result<Self> {
        Ok(Self {
            config: read_ini("AWS_CONFIG_FILE", "~/.aws/config")?,
            credentials: read_ini("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")?,
            named: variable("AWS_PROFILE").or_else(|| variable("AWS_DEFAULT_PROFILE")),
        })
    }

    /// Only the default one may be missing, and is then empty.
    pub fn chosen(&self) -> Result<Profile> {
        match &self.named {
            Some(name) if name != "default" => self.get(name),
            _ => Ok(self.get("default").unwrap_or_default()),
        }
    }

    pub fn get(&self, name: &str) -> Result<Profile> {
        let parts = [
            self.config.get(name).filter(|_| name == "default"),
            self.config.get(&format!("profile {name}")),
            self.credentials.get(name),
        ];
        if parts.iter().all(Option::is_none) {
            return Err(Error::invalid(format!(
                "there is no AWS profile {name:?}; check AWS_PROFILE, ~/.aws/config and ~/.aws/credentials"
            )));
        }
        let mut settings = Section::new();
        for part in parts.into_iter().flatten() {
            // A token belongs to the keys beside it.
            if part.contains_key("aws_access_key_id") {
                settings.remove("aws_session_token");
            }
            settings.extend(part.clone());
        }
        let linked = |key: &str, kind: &str| {
            let found = settings.get(key).and_then(|it| self.config.get(&format!("{kind} {it}")));
            found.cloned().unwrap_or_default()
        };
        let (services, sso_session) =
            (linked("services", "services"), linked("sso_session", "sso-session"));
        Ok(Profile { name: name.to_owned(), settings, services, sso_session })
    }
}

impl Profile {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str)
    }

    pub fn require(&self, key: &str) -> Result<&str> {
        self.get(key).ok_or_else(|| Error::invalid(format!("it needs the setting {key}")))
    }

    pub fn region(&self) -> Option<String> {
        let set = variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION"));
        set.or_else(|| self.get("region").map(str::to_owned))
    }

    /// The endpoint that the files give for a service, such as `s3` or `sso_oidc`.
    pub fn own_endpoint(&self, service: &str) -> Option<&str> {
        let ignores = variable("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS");
        let ignores = ignores.as_deref().or(self.get("ignore_configured_endpoint_urls"));
        let own = self.services.get(&format!("{service}.endpoint_url")).map(String::as_str);
        own.or(self.get("endpoint_url"))
            .filter(|_| !ignores.is_some_and(|it| it.eq_ignore_ascii_case("true")))
    }

    /// `host` is what comes before the region in Amazon's own.
    pub fn endpoint(&self, service: &str, host: &str, region: &str) -> String {
        let set = variable(&format!("AWS_ENDPOINT_URL_{}", service.to_uppercase()))
            .or_else(|| variable("AWS_ENDPOINT_URL"));
        match set.as_deref().or(self.own_endpoint(service)) {
            Some(url) => url.trim_end_matches('/').to_owned(),
            None if region.starts_with("cn-") => {
                format!("https://{host}.{region}.amazonaws.com.cn")
            }
            None => format!("https://{host}.{region}.amazonaws.com"),
        }
    }
}
