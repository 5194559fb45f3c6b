//! Access tokens of an OpenID Connect issuer, checked against the keys that it publishes.

use std::str::FromStr;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anabranch::{Database, Error, ErrorKind, Result, Timestamp};
use anabranch_client::WebRequest;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde_json::Value as Json;

const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const KEYS_FRESH_FOR: Duration = Duration::from_secs(300);
/// While the issuer cannot be reached, its last keys go on working for this long.
const KEYS_GOOD_FOR: Duration = Duration::from_secs(3600);
/// Tokens with unknown keys must not be a way to flood the issuer.
const BETWEEN_FETCHES: Duration = Duration::from_secs(1);
const CLOCK_SKEW_SECONDS: u64 = 30;

#[derive(Clone, Debug)]
pub struct Oidc {
    /// As in the tokens' `iss`. It is `https`, unless it is on this machine.
    pub issuer: String,
    /// It must be in the tokens' `aud`.
    pub audience: String,
    /// The first that matches gives the role.
    pub roles: Vec<RoleRule>,
}

/// Written `CLAIM=VALUE:ROLE`.
#[derive(Clone, Debug)]
pub struct RoleRule {
    claim: String,
    value: String,
    role: String,
}

impl FromStr for RoleRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts =
            text.split_once('=').and_then(|(claim, rest)| Some((claim, rest.rsplit_once(':')?)));
        match parts.map(|(claim, (value, role))| [claim, value, role].map(str::to_owned)) {
            Some(parts) if parts.iter().all(|part| !part.is_empty()) => {
                let [claim, value, role] = parts;
                Ok(Self { claim, value, role })
            }
            _ => {
                Err(Error::invalid("write CLAIM=VALUE:ROLE, such as groups=underwriters:reviewer"))
            }
        }
    }
}

impl RoleRule {
    fn matches(&self, claims: &Json) -> bool {
        let nested = || self.claim.split('.').try_fold(claims, |value, name| value.get(name));
        match claims.get(&self.claim).or_else(nested) {
            Some(Json::Array(values)) => values.iter().any(|it| *it == *self.value),
            Some(Json::String(text)) if ["scope", "scp"].contains(&&*self.claim) => {
                text.split(' ').any(|it| it == self.value)
            }
            Some(value) => *value == *self.value,
            None => false,
        }
    }
}

#[derive(Default)]
struct Keys {
    fetched: Option<(Instant, Vec<Jwk>)>,
    last_attempt: Option<(Instant, Result<()>)>,
}

pub(crate) struct Issuer {
    config: Oidc,
    keys: Mutex<Keys>,
}

fn refused(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::PermissionDenied, format!("the access token is refused: {why}"))
}

fn require_safe(url: &str) -> Result<()> {
    let wrong = || Error::invalid(format!("an issuer is reached by https, and {url:?} is not"));
    WebRequest::is_private(url).then_some(()).ok_or_else(wrong)
}

fn fetch(url: &str) -> Result<Json> {
    require_safe(url)?;
    let request =
        WebRequest { method: "GET", url, headers: &[], body: None, timeout: FETCH_TIMEOUT };
    let failed =
        |why: String| Error::busy(format!("cannot get the issuer's keys from {url}: {why}"));
    match request.send().map_err(failed)? {
        (status, _) if !status.is_success() => Err(failed(format!("it answers {status}"))),
        (_, text) => serde_json::from_str(&text).map_err(|it| failed(it.to_string())),
    }
}

impl Issuer {
    /// It is first asked for its keys at the first login, so a server starts without it.
    pub fn new(config: &Oidc) -> Result<Self> {
        require_safe(&config.issuer)
            .map(|()| Self { config: config.clone(), keys: Mutex::default() })
    }

    fn fetch_keys(&self) -> Result<Vec<Jwk>> {
        let issuer = &self.config.issuer;
        let about =
            fetch(&format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/')))?;
        let url = about["jwks_uri"].as_str().filter(|_| about["issuer"] == **issuer);
        let other =
            || Error::busy(format!("{issuer} does not describe itself under exactly that name"));
        let mut set = fetch(url.ok_or_else(other)?)?;
        let keys = set["keys"].as_array_mut().map(std::mem::take).unwrap_or_default();
        let is_public = |key: &Json| ["RSA", "EC", "OKP"].iter().any(|kind| key["kty"] == *kind);
        let is_for_signing =
            |key: &Json| is_public(key) && key.get("use").is_none_or(|it| it == "sig");
        Ok(keys
            .into_iter()
            .filter(is_for_signing)
            .filter_map(|key| serde_json::from_value(key).ok())
            .collect())
    }

    fn key(&self, id: Option<&str>) -> Result<DecodingKey> {
        let mut keys = self.keys.lock().unwrap_or_else(PoisonError::into_inner);
        let find = |keys: &Keys, within| {
            let (_, all) = keys.fetched.as_ref().filter(|(time, _)| time.elapsed() < within)?;
            let is_it = |key: &&Jwk| {
                id.map_or(all.len() == 1, |id| key.common.key_id.as_deref() == Some(id))
            };
            DecodingKey::from_jwk(all.iter().find(is_it)?).ok()
        };
        let may_ask = keys.last_attempt.as_ref().is_none_or(|it| it.0.elapsed() > BETWEEN_FETCHES);
        if may_ask && find(&keys, KEYS_FRESH_FOR).is_none() {
            let outcome = self.fetch_keys().map(|all| keys.fetched = Some((Instant::now(), all)));
            let outcome = outcome.inspect_err(|error| tracing::warn!(%error, "the issuer is away"));
            keys.last_attempt = Some((Instant::now(), outcome));
        }
        let failure = keys.last_attempt.as_ref().and_then(|it| it.1.clone().err());
        find(&keys, KEYS_GOOD_FOR)
            .ok_or_else(|| failure.unwrap_or_else(|| refused("the issuer has no such key")))
    }

    /// `wanted` chooses among the roles that the token's claims give.
    pub fn log_in(&self, db: &Database, token: &str, wanted: Option<&str>) -> Result<Database> {
        let header =
            jsonwebtoken::decode_header(token).map_err(|_| refused("it is not a signed JWT"))?;
        if matches!(header.alg, Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512) {
            return Err(refused("it is not signed with a public key"));
        }
        let mut rules = Validation::new(header.alg);
        rules.set_issuer(&[&self.config.issuer]);
        rules.set_audience(&[&self.config.audience]);
        rules.set_required_spec_claims(&["iss", "aud", "exp", "sub"]);
        (rules.validate_nbf, rules.leeway) = (true, CLOCK_SKEW_SECONDS);
        let checked =
            jsonwebtoken::decode::<Json>(token, &self.key(header.kid.as_deref())?, &rules);
        let claims = checked.map_err(|error| refused(explain(error.kind())))?.claims;
        let until = Timestamp::from_micros((claims["exp"].as_f64().unwrap_or(0.0) * 1e6) as i64);
        let rules = self.config.roles.iter().filter(|rule| wanted.is_none_or(|it| it == rule.role));
        for RoleRule { role, .. } in rules.filter(|rule| rule.matches(&claims)) {
            if let Some(db) =
                db.log_in_as(role, claims["sub"].as_str().unwrap_or_default(), until)?
            {
                return Ok(db);
            }
        }
        Err(refused(
            wanted.map_or(
                "its claims give no role that exists",
                |_| "its claims do not give that role",
            ),
        ))
    }
}

/// The library's own words can quote the token.
fn explain(kind: &jsonwebtoken::errors::ErrorKind) -> String {
    use jsonwebtoken::errors::ErrorKind as Kind;
    match kind {
        Kind::ExpiredSignature => "it has expired".into(),
        Kind::ImmatureSignature => "it is not valid yet".into(),
        Kind::InvalidIssuer => "it is from another issuer".into(),
        Kind::InvalidAudience => "it is for another audience".into(),
        Kind::MissingRequiredClaim(name) => format!("it has no {name}"),
        _ => "its signature is wrong".into(),
    }
}
