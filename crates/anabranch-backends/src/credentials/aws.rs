//! Which AWS identity this process has. The order is that of the AWS command line.
//!
//! A source that is set up and fails is an error. Going on to the next would act as somebody else.

use std::sync::Arc;

use anabranch::{Error, ErrorKind, Result};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential};
use serde_json::Value as Json;
use tokio::runtime::Handle;

use super::aws_profiles::{Profile, Profiles};
use super::{Expiring, Renewed, ask, aws_sso, aws_sts, denied, run_program, text_in, variable};

pub(super) type Keys = Expiring<AwsCredential>;

/// A profile with any of these has an identity.
const IDENTITY_SETTINGS: [&str; 7] = [
    "aws_access_key_id",
    "aws_secret_access_key",
    "credential_process",
    "login_session",
    "role_arn",
    "sso_account_id",
    "sso_role_name",
];
const LONGEST_ROLE_CHAIN: usize = 8;

/// A client's region, endpoint and identity. It fetches no credentials until its first request.
pub fn s3_builder() -> Result<AmazonS3Builder> {
    let (mut builder, profiles) = (from_variables_but(|_| false), Profiles::read()?);
    let has_keys = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].into_iter().any(is_set);
    let profile =
        if has_keys { profiles.chosen().unwrap_or_default() } else { profiles.chosen()? };
    if let Some(region) = profile.region() {
        builder = builder.with_region(region);
    }
    if let Some(url) = profile.own_endpoint("s3")
        && builder.get_config_value(&Key::Endpoint).is_none()
    {
        builder = builder.with_endpoint(url);
    }
    let has_web_identity = is_set("AWS_WEB_IDENTITY_TOKEN_FILE") && is_set("AWS_ROLE_ARN");
    let fetch: Box<dyn Fn() -> Result<Keys> + Send + Sync> = match () {
        () if has_keys || (has_web_identity && profile.get("role_arn").is_none()) => {
            return Ok(builder);
        }
        () if IDENTITY_SETTINGS.iter().any(|it| profile.get(it).is_some()) => {
            Box::new(move || of_profile(&profiles, &profile, 0))
        }
        () if let Some(url) = plain_container_url() => Box::new(move || of_container(&url)),
        () if is_in_container() || !is_metadata_disabled() => return Ok(builder),
        () => Box::new(|| Err(no_identity())),
    };
    Ok(builder.with_credentials(Arc::new(Renewed::new(None, fetch))))
}

fn is_set(name: &str) -> bool {
    variable(name).is_some()
}

fn is_in_container() -> bool {
    is_set("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") || is_set("AWS_CONTAINER_CREDENTIALS_FULL_URI")
}

fn is_metadata_disabled() -> bool {
    variable("AWS_EC2_METADATA_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true"))
}

fn no_identity() -> Error {
    denied(
        "there are no AWS credentials; set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
    )
}

/// As `AmazonS3Builder::from_env`, which would take an empty variable for a value.
fn from_variables_but(is_left_out: impl Fn(&Key) -> bool) -> AmazonS3Builder {
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let settings = names.filter(|it| it.starts_with("AWS_")).filter_map(|name| {
        let key = match name.as_str() {
            "AWS_EC2_METADATA_SERVICE_ENDPOINT" => Key::MetadataEndpoint,
            other => other.to_ascii_lowercase().parse().ok()?,
        };
        let value = variable(&name).filter(|_| !is_left_out(&key))?;
        let is_url = key == Key::MetadataEndpoint;
        Some((key, if is_url { value.trim_end_matches('/').to_owned() } else { value }))
    });
    settings.fold(AmazonS3Builder::new(), |builder, (key, value)| builder.with_config(key, value))
}

/// `depth` counts the roles that wait for it.
fn of_profile(profiles: &Profiles, profile: &Profile, depth: usize) -> Result<Keys> {
    let has = |key| profile.get(key).is_some();
    let keys = match () {
        () if depth > LONGEST_ROLE_CHAIN => {
            return Err(Error::invalid("the source_profile settings go round in a circle"));
        }
        // A profile may be its own source.
        () if has("role_arn") && !(depth > 0 && has("aws_access_key_id")) => {
            of_role(profiles, profile, depth)
        }
        () if has("sso_account_id") || has("sso_role_name") => aws_sso::role_keys(profile),
        () if has("aws_access_key_id") => of_settings(profile),
        () if let Some(command) = profile.get("credential_process") => of_program(command),
        () if has("login_session") => Err(unsupported("login_session")),
        () => of_settings(profile),
    };
    keys.map_err(|error| error.context(format_args!("AWS profile {:?}", profile.name)))
}

fn unsupported(setting: &str) -> Error {
    Error::invalid(format!(
        "{setting} is not supported; use a second profile with `credential_process = aws configure \
         export-credentials --profile` and this one's name"
    ))
}

fn of_settings(profile: &Profile) -> Result<Keys> {
    let value = AwsCredential {
        key_id: profile.require("aws_access_key_id")?.to_owned(),
        secret_key: profile.require("aws_secret_access_key")?.to_owned(),
        token: profile.get("aws_session_token").map(str::to_owned),
    };
    Ok(Keys { value, expires: None })
}

fn of_role(profiles: &Profiles, profile: &Profile, depth: usize) -> Result<Keys> {
    if profile.get("mfa_serial").is_some() {
        return Err(unsupported("mfa_serial"));
    }
    if let Some(path) = profile.get("web_identity_token_file") {
        return aws_sts::assume_with_token(profile, path);
    }
    let source = match (profile.get("source_profile"), profile.get("credential_source")) {
        (Some(name), None) => of_profile(profiles, &profiles.get(name)?, depth + 1)?,
        (None, Some(source)) => of_machine(source)?,
        _ => return Err(Error::invalid("a role takes either source_profile or credential_source")),
    };
    aws_sts::assume(profile, &source.value)
}

/// The keys for a `credential_source`. Keys in variables never get here, since they come first.
fn of_machine(source: &str) -> Result<Keys> {
    let is_container_key = |key: &Key| {
        matches!(key, Key::ContainerCredentialsRelativeUri | Key::ContainerCredentialsFullUri)
    };
    let builder = match source {
        "EcsContainer" if let Some(url) = plain_container_url() => return of_container(&url),
        "EcsContainer" if is_in_container() => from_variables_but(|it| *it == Key::RoleArn),
        "Ec2InstanceMetadata" if !is_metadata_disabled() => {
            from_variables_but(|it| *it == Key::RoleArn || is_container_key(it))
        }
        _ => return Err(denied(format!("credential_source {source} has no credentials here"))),
    };
    let failed = |error: object_store::Error| Error::new(ErrorKind::Storage, error.to_string());
    let client =
        builder.with_bucket_name("unused").with_s3_express(false).build().map_err(failed)?;
    let found =
        Handle::current().block_on(client.credentials().get_credential()).map_err(failed)?;
    let AwsCredential { key_id, secret_key, token } = &*found;
    let (key_id, secret_key, token) = (key_id.clone(), secret_key.clone(), token.clone());
    Ok(Keys { value: AwsCredential { key_id, secret_key, token }, expires: None })
}

fn of_program(command: &str) -> Result<Keys> {
    let words = shlex::split(command).unwrap_or_default();
    let (program, arguments) = words
        .split_first()
        .ok_or_else(|| Error::invalid("credential_process has an unclosed quote"))?;
    let printed = run_program(program, arguments)?;
    if printed["Version"] != 1 {
        return Err(denied(format!("{program:?} must print credentials of Version 1")));
    }
    keys_in(&printed, "SessionToken")
}

/// `object_store` takes a container's full URL only together with a token in a file.
fn plain_container_url() -> Option<String> {
    let others =
        ["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"];
    variable("AWS_CONTAINER_CREDENTIALS_FULL_URI").filter(|_| !others.into_iter().any(is_set))
}

fn of_container(url: &str) -> Result<Keys> {
    let token = variable("AWS_CONTAINER_AUTHORIZATION_TOKEN");
    let headers = Vec::from_iter(token.as_deref().map(|it| ("authorization", it)));
    keys_in(&ask(url, &headers, None)?.parse().unwrap_or_default(), "Token")
}

pub(super) fn keys_in(reply: &Json, token_field: &str) -> Result<Keys> {
    let value = AwsCredential {
        key_id: text_in(reply, "AccessKeyId")?,
        secret_key: text_in(reply, "SecretAccessKey")?,
        token: text_in(reply, token_field).ok(),
    };
    let expires = reply["Expiration"].as_str().map(str::parse).transpose();
    let wrong = |_| denied("the Expiration of the credentials is not a time with a zone");
    Ok(Keys { value, expires: expires.map_err(wrong)? })
}
