//! Assuming the role that a profile names.

use anabranch::{Error, Result};
use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::HttpRequest;
use serde_json::Value as Json;
use url::{Url, form_urlencoded};

use super::ask;
use super::aws::{Keys, keys_in};
use super::aws_profiles::Profile;
use super::ini::expand_home;

const FORM: &str = "application/x-www-form-urlencoded";

pub(super) fn assume(profile: &Profile, source: &AwsCredential) -> Result<Keys> {
    let external = profile.get("external_id").map(|it| ("ExternalId", it));
    let (body, (url, region)) = (form(profile, "AssumeRole", external)?, endpoint(profile));
    let wrong = || Error::invalid(format!("{url:?} is not the URL of an STS endpoint"));
    let mut request = HttpRequest::new(body.clone().into());
    *request.method_mut() = "POST".parse().expect("it is a method");
    *request.uri_mut() =
        Url::parse(&url).ok().and_then(|it| it.as_str().parse().ok()).ok_or_else(wrong)?;
    request.headers_mut().insert("content-type", FORM.parse().expect("it is plain text"));
    AwsAuthorizer::new(source, "sts", &region)
        .try_authorize(&mut request, None)
        .map_err(|error| Error::invalid(error.to_string()))?;
    let headers = request.headers().iter();
    let headers = headers.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    keys_of(&ask(&url, &headers.collect::<Vec<_>>(), Some(body))?)
}

pub(super) fn assume_with_token(profile: &Profile, path: &str) -> Result<Keys> {
    let token =
        std::fs::read_to_string(expand_home(path)).map_err(|error| Error::io(path, &error))?;
    let body =
        form(profile, "AssumeRoleWithWebIdentity", Some(("WebIdentityToken", token.trim())))?;
    keys_of(&ask(&endpoint(profile).0, &[("content-type", FORM)], Some(body))?)
}

/// With its region.
fn endpoint(profile: &Profile) -> (String, String) {
    let region = profile.region().unwrap_or_else(|| "us-east-1".to_owned());
    (profile.endpoint("sts", "sts", &region), region)
}

fn form(profile: &Profile, action: &str, more: Option<(&str, &str)>) -> Result<String> {
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.append_pair("Action", action).append_pair("Version", "2011-06-15");
    form.append_pair("RoleArn", profile.require("role_arn")?);
    form.append_pair("RoleSessionName", profile.get("role_session_name").unwrap_or("anabranch"));
    form.extend_pairs(profile.get("duration_seconds").map(|it| ("DurationSeconds", it)));
    Ok(form.extend_pairs(more).finish())
}

/// None of these fields has a character that XML escapes.
fn keys_of(reply: &str) -> Result<Keys> {
    let field = |name: &'static str| {
        Some((name, reply.split_once(&format!("<{name}>"))?.1.split('<').next()?.trim()))
    };
    let names = ["AccessKeyId", "SecretAccessKey", "SessionToken", "Expiration"];
    keys_in(&names.into_iter().filter_map(field).collect::<Json>(), "SessionToken")
}
