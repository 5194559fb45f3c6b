//! Keys from IAM Identity Center, for the token that `aws sso login` has left on the disk.

use std::path::Path;

use anabranch::{Error, ErrorKind, Result};
use jiff::{SignedDuration, Timestamp};
use object_store::aws::AwsCredential;
use serde_json::{Value as Json, json};
use sha1::{Digest, Sha1};
use url::form_urlencoded;

use super::aws::Keys;
use super::aws_profiles::Profile;
use super::ini::expand_home;
use super::{ask, denied, text_in};

const REFRESH_MARGIN: SignedDuration = SignedDuration::from_mins(5);

pub(super) fn role_keys(profile: &Profile) -> Result<Keys> {
    fetch(profile).map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => {
            denied(format!("{}; run `aws sso login --profile {}`", error.message(), profile.name))
        }
        _ => error,
    })
}

fn fetch(profile: &Profile) -> Result<Keys> {
    let setting =
        |key| profile.sso_session.get(key).map_or_else(|| profile.require(key), |it| Ok(&**it));
    let (region, start_url) = (setting("sso_region")?, setting("sso_start_url")?);
    let query = form_urlencoded::Serializer::new(String::new())
        .append_pair("account_id", profile.require("sso_account_id")?)
        .append_pair("role_name", profile.require("sso_role_name")?)
        .finish();
    let token = token(profile, profile.get("sso_session").unwrap_or(start_url), region)?;
    let portal = profile.endpoint("sso", "portal.sso", region);
    let url = format!("{portal}/federation/credentials?{query}");
    let reply = ask(&url, &[("x-amz-sso_bearer_token", &token)], None)?;
    let keys = &reply.parse::<Json>().unwrap_or_default()["roleCredentials"];
    let value = AwsCredential {
        key_id: text_in(keys, "accessKeyId")?,
        secret_key: text_in(keys, "secretAccessKey")?,
        token: text_in(keys, "sessionToken").ok(),
    };
    let expires = keys["expiration"].as_i64().and_then(|it| Timestamp::from_millisecond(it).ok());
    Ok(Keys { value, expires })
}

fn token(profile: &Profile, session: &str, region: &str) -> Result<String> {
    let name: String = Sha1::digest(session).iter().map(|byte| format!("{byte:02x}")).collect();
    let path = expand_home(&format!("~/.aws/sso/cache/{name}.json"));
    let cached = std::fs::read(&path).ok().and_then(|it| serde_json::from_slice(&it).ok());
    let mut cached: Json =
        cached.filter(Json::is_object).ok_or_else(|| denied("it is not logged in"))?;
    // Older versions of the command line end a time with `UTC`.
    let expires = text_in(&cached, "expiresAt")?.replace("UTC", "Z").parse::<Timestamp>();
    let left = expires.map_or(SignedDuration::ZERO, |it| it.duration_since(Timestamp::now()));
    if left < REFRESH_MARGIN {
        let url = format!("{}/token", profile.endpoint("sso_oidc", "oidc", region));
        match refresh(&url, &mut cached) {
            // The token still serves this process if the folder is read-only.
            Ok(()) => _ = store(&path, &cached),
            Err(_) if left.is_positive() => {}
            Err(error) => return Err(error.context("its login has expired")),
        }
    }
    text_in(&cached, "accessToken")
}

fn refresh(url: &str, cached: &mut Json) -> Result<()> {
    let mut asked = json!({"grantType": "refresh_token"});
    for name in ["refreshToken", "clientId", "clientSecret"] {
        asked[name] = text_in(cached, name)?.into();
    }
    let reply = ask(url, &[("content-type", "application/json")], Some(asked.to_string()))?;
    let reply: Json = reply.parse().unwrap_or_default();
    cached["accessToken"] = text_in(&reply, "accessToken")?.into();
    let now = Timestamp::now();
    let life = SignedDuration::from_secs(reply["expiresIn"].as_i64().unwrap_or(0));
    cached["expiresAt"] = format!("{:.0}", now.checked_add(life).unwrap_or(now)).into();
    if let Ok(next) = text_in(&reply, "refreshToken") {
        cached["refreshToken"] = next.into();
    }
    Ok(())
}

/// A refresh token may work only once, so the other tools need the new one. Only its owner can read
/// a temporary file.
fn store(path: &Path, cached: &Json) -> Result<(), Box<dyn std::error::Error>> {
    let folder = path.parent().ok_or_else(|| Error::invalid("it is in no folder"))?;
    let file = tempfile::NamedTempFile::new_in(folder)?;
    std::fs::write(&file, cached.to_string())?;
    file.persist(path)?;
    Ok(())
}
