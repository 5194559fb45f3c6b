//! Telling a storage's URL, and showing it.

/// Whether `place` names PostgreSQL or S3 storage.
pub fn is_url(place: &str) -> bool {
    ["postgres://", "postgresql://", "s3://"].iter().any(|scheme| place.starts_with(scheme))
}

/// A URL without its password, and without any option but `schema`. A path stays as it is.
pub fn shown(place: &str) -> String {
    let Some((scheme, rest)) = place.split_once("://") else { return place.to_owned() };
    // A password that was not escaped may hold any of the delimiters, and so may one in the query.
    let start = rest.find("password=").unwrap_or(rest.len());
    let (user, rest) = match rest[..start].rfind('@') {
        Some(at) => (rest[..at].split(':').next().map(|it| format!("{it}@")), &rest[at + 1..]),
        None => (None, rest),
    };
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    let schema = query.split('&').find(|it| it.starts_with("schema=")).map(|it| format!("?{it}"));
    format!("{scheme}://{}{path}{}", user.unwrap_or_default(), schema.unwrap_or_default())
}
