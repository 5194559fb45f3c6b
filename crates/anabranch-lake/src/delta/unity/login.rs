//! The token for a catalog: `UNITY_CATALOG_TOKEN`, or what Databricks' own tools are set up with.

use std::sync::Arc;

use anabranch::{Error, Result};
use anabranch_backends::credentials::{
    Expiring, Renewed, Section, ask, read_ini, run_program, text_in, variable,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value as Json;
use url::Url;

const SETTINGS: [&str; 5] = ["host", "token", "client_id", "client_secret", "auth_type"];

enum Token {
    None,
    Fixed(Arc<String>),
    Renewed(Renewed<String>),
}

pub(super) struct Login {
    token: Token,
    /// Where it is from, as a hint for an error.
    pub origin: String,
}

impl Login {
    pub fn find(catalog: &Url) -> Result<Self> {
        if let Some(token) = variable("UNITY_CATALOG_TOKEN") {
            let origin = "the token is UNITY_CATALOG_TOKEN".to_owned();
            return Ok(Self { token: Token::Fixed(token.into()), origin });
        }
        let host = catalog.origin().ascii_serialization();
        let (settings, profile) = databricks_settings()?;
        let is_here = |named: &String| {
            let url = if named.contains("://") { named } else { &format!("https://{named}") };
            Url::parse(url).is_ok_and(|it| it.origin() == catalog.origin())
        };
        // One workspace's secrets are never sent to another server.
        if !settings.get("host").is_some_and(is_here) {
            let origin = format!(
                "no token was sent: set UNITY_CATALOG_TOKEN, or give DATABRICKS_HOST or a Databricks profile the host {host}"
            );
            return Ok(Self { token: Token::None, origin });
        }
        let source = match &profile {
            Some(name) => format!("the Databricks profile {name:?}"),
            None => "the DATABRICKS_* variables".to_owned(),
        };
        let token = token_for(&settings, host, profile).map_err(|error| error.context(&source))?;
        Ok(Self { token, origin: format!("the login is from {source}") })
    }

    pub fn token(&self) -> Result<Option<Arc<String>>> {
        match &self.token {
            Token::None => Ok(None),
            Token::Fixed(token) => Ok(Some(token.clone())),
            Token::Renewed(token) => token.get().map(Some).map_err(|it| it.context(&self.origin)),
        }
    }

    /// Drops a token that was refused. False if there is no way to get another.
    pub fn start_over(&self) -> bool {
        let Token::Renewed(token) = &self.token else { return false };
        token.forget();
        true
    }
}

/// With the profile's name. As in the SDKs, variables win, and with any of them the default profile
/// is not read.
fn databricks_settings() -> Result<(Section, Option<String>)> {
    let of_variable = |key: &str| {
        Some((key.to_owned(), variable(&format!("DATABRICKS_{}", key.to_uppercase()))?))
    };
    let variables: Section = SETTINGS.into_iter().filter_map(of_variable).collect();
    let named = variable("DATABRICKS_CONFIG_PROFILE");
    if named.is_none() && !variables.is_empty() {
        return Ok((variables, None));
    }
    let mut profiles = read_ini("DATABRICKS_CONFIG_FILE", "~/.databrickscfg")?;
    let usual = profiles.remove("__settings__").and_then(|mut it| it.remove("default_profile"));
    let named = named.or(usual);
    let name = named.clone().unwrap_or_else(|| "DEFAULT".to_owned());
    let Some(mut settings) = profiles.remove(&name).or(named.is_none().then(Section::new)) else {
        return Err(Error::invalid(format!(
            "there is no Databricks profile {name:?}; check DATABRICKS_CONFIG_PROFILE and ~/.databrickscfg"
        )));
    };
    settings.extend(variables);
    Ok((settings, Some(name)))
}

fn token_for(settings: &Section, host: String, profile: Option<String>) -> Result<Token> {
    let get = |key: &str| settings.get(key).cloned();
    let client = get("client_id").zip(get("client_secret"));
    Ok(match (get("auth_type").as_deref(), get("token"), client) {
        (None, Some(_), Some(_)) => {
            return Err(Error::invalid(
                "there is both a token and a client's secret; remove one, or set auth_type",
            ));
        }
        (None | Some("pat"), Some(token), _) => Token::Fixed(token.into()),
        (None | Some("oauth-m2m"), _, Some((id, secret))) => {
            Token::Renewed(Renewed::new(None, move || of_client(&host, &id, &secret)))
        }
        (None | Some("databricks-cli"), ..) if !settings.contains_key("azure_client_id") => {
            let choice = profile.map_or(["--host".to_owned(), host], |it| ["--profile".into(), it]);
            Token::Renewed(Renewed::new(None, move || of_command_line(&choice)))
        }
        _ => {
            return Err(Error::invalid(
                "a catalog takes a token, a client_id with its client_secret, or a login by `databricks auth login`",
            ));
        }
    })
}

/// OAuth for a service principal.
fn of_client(host: &str, id: &str, secret: &str) -> Result<Expiring<String>> {
    let json = |text: String| text.parse::<Json>().unwrap_or_default();
    let about = ask(&format!("{host}/oidc/.well-known/oauth-authorization-server"), &[], None)?;
    let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("{id}:{secret}")));
    let headers =
        [("authorization", basic.as_str()), ("content-type", "application/x-www-form-urlencoded")];
    let (url, now) = (text_in(&json(about), "token_endpoint")?, Timestamp::now());
    let form = "grant_type=client_credentials&scope=all-apis".to_owned();
    let reply = json(ask(&url, &headers, Some(form))?);
    let life = reply["expires_in"].as_i64().map(SignedDuration::from_secs);
    let expires = life.and_then(|it| now.checked_add(it).ok());
    Ok(Expiring { value: text_in(&reply, "access_token")?, expires })
}

/// OAuth for a person, whose refresh token the command line keeps.
fn of_command_line(choice: &[String; 2]) -> Result<Expiring<String>> {
    let program = variable("DATABRICKS_CLI_PATH").unwrap_or_else(|| "databricks".to_owned());
    let printed = run_program(&program, &[&["auth".into(), "token".into()], &choice[..]].concat())?;
    let expires = printed["expiry"].as_str().and_then(|it| it.parse().ok());
    Ok(Expiring { value: text_in(&printed, "access_token")?, expires })
}
