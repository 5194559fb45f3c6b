//! Long-term memory. A namespace is a list of any texts, so every route takes a body.

use anabranch::checkpoints::Part;
use anabranch::items::{self, ItemKey, NamespaceQuery, NewItem};
use anabranch::{Error, Result, State};
use axum::extract::Path;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::branches::{OnBranch, duration};
use super::call::{Call, Done, Reply};
use super::input::Input;
use super::page::{Page, Paging};

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(get_item))
        .routes(routes!(put_item))
        .routes(routes!(delete_item))
        .routes(routes!(search_items))
        .routes(routes!(list_namespaces))
}

#[derive(Serialize, ToSchema)]
struct Item {
    namespace: Vec<String>,
    key: String,
    value: Json,
    #[schema(format = DateTime)]
    created_at: String,
    #[schema(format = DateTime)]
    updated_at: String,
    #[schema(format = DateTime)]
    expires_at: Option<String>,
    /// The cosine similarity, in a search by vector.
    score: Option<f64>,
}

impl From<items::Item> for Item {
    fn from(item: items::Item) -> Self {
        Self {
            namespace: item.key.namespace,
            key: item.key.key,
            value: item.value.to_json(),
            created_at: item.created_at.to_string(),
            updated_at: item.updated_at.to_string(),
            expires_at: item.expires_at.map(|time| time.to_string()),
            score: item.score,
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Address {
    namespace: Vec<String>,
    key: String,
}

/// Read an item
#[utoipa::path(post, path = "/v1/branches/{branch}/store/get", tag = "store", params(OnBranch),
    request_body = Address, responses((status = OK, body = Item)))]
async fn get_item(call: Call, Path(branch): Path<OnBranch>, Input(at): Input<Address>) -> Reply {
    call.read(|db| {
        let key = ItemKey { namespace: at.namespace, key: at.key };
        let missing = || Error::not_found(format!("{:?} has no item {:?}", key.namespace, key.key));
        branch.of(db)?.items().reader()?.item(&key)?.map(Item::from).ok_or_else(missing)
    })
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Put {
    #[schema(min_items = 1)]
    namespace: Vec<String>,
    key: String,
    #[schema(value_type = Object)]
    value: State,
    /// After this long the item is gone.
    #[schema(example = "30d")]
    ttl: Option<String>,
    /// The embeddings of its texts, for a search by vector.
    #[serde(default)]
    vectors: Vec<Vec<f32>>,
}

/// Add or replace an item
#[utoipa::path(post, path = "/v1/branches/{branch}/store/put", tag = "store", params(OnBranch),
    request_body = Put, responses((status = OK, body = Done)))]
async fn put_item(call: Call, Path(branch): Path<OnBranch>, Input(put): Input<Put>) -> Reply {
    call.write(|db| {
        let Put { namespace, key, value, ttl, vectors } = put;
        let (value, ttl) = (Some(Part::from_json(&value.into())?), duration(&ttl)?);
        if namespace.is_empty() || ttl.is_some_and(|ttl| ttl.is_zero()) {
            return Err(Error::invalid(
                "an item needs a namespace, and any ttl must be above zero",
            ));
        }
        let item = NewItem { key: ItemKey { namespace, key }, value, ttl, vectors, times: None };
        branch.of(db)?.items().write(vec![item], Vec::new()).map(|()| Done {})
    })
}

/// Delete an item, if it exists
#[utoipa::path(post, path = "/v1/branches/{branch}/store/delete", tag = "store", params(OnBranch),
    request_body = Address, responses((status = OK, body = Done)))]
async fn delete_item(call: Call, Path(branch): Path<OnBranch>, Input(at): Input<Address>) -> Reply {
    call.write(|db| {
        let key = ItemKey { namespace: at.namespace, key: at.key };
        let item = NewItem { key, value: None, ttl: None, vectors: Vec::new(), times: None };
        branch.of(db)?.items().write(vec![item], Vec::new()).map(|()| Done {})
    })
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Search {
    /// Whole segments, matched literally.
    #[serde(default)]
    prefix: Vec<String>,
    /// Fields with values, or with `$eq`, `$ne`, `$gt`, `$gte`, `$lt` and `$lte`.
    #[schema(value_type = Option<Object>)]
    filter: Option<State>,
    /// Puts the nearest items first.
    vector: Option<Vec<f32>>,
    #[schema(minimum = 1, maximum = 100_000, default = 100)]
    limit: Option<u32>,
    cursor: Option<String>,
}

/// The page of a list that `find` reads from an offset, up to a limit.
fn by_offset<T, U: Serialize + From<T>>(
    paging: &Paging,
    find: impl FnOnce(usize, usize) -> Result<Vec<T>>,
) -> Result<Page<U>> {
    let offset = paging.position::<u32>()?.unwrap_or(0) as usize;
    let found = find(offset, paging.limit()? + 1)?;
    paging.fill(found.into_iter().map(|it| Ok(it.into())), |_, count| offset + count)
}

/// Find items by namespace, filter and vector
#[utoipa::path(post, path = "/v1/branches/{branch}/store/search", tag = "store", params(OnBranch),
    request_body = Search, responses((status = OK, body = Page<Item>)))]
async fn search_items(call: Call, Path(branch): Path<OnBranch>, Input(it): Input<Search>) -> Reply {
    call.read(|db| {
        let Search { prefix, filter, vector, limit, cursor } = it;
        let filter = filter.map(|filter| Part::from_json(&filter.into())).transpose()?;
        by_offset::<_, Item>(&Paging { limit, cursor }, |offset, limit| {
            let search =
                items::Search { prefix, filter, vector, offset, limit, ..Default::default() };
            branch.of(db)?.items().reader()?.search(&search)
        })
    })
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Namespaces {
    /// Here and in `suffix`, the segment `*` matches any.
    prefix: Option<Vec<String>>,
    suffix: Option<Vec<String>>,
    /// Deeper namespaces are cut to this many segments.
    max_depth: Option<u32>,
    #[schema(minimum = 1, maximum = 100_000, default = 100)]
    limit: Option<u32>,
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Namespace(Vec<String>);

impl From<Vec<String>> for Namespace {
    fn from(segments: Vec<String>) -> Self {
        Self(segments)
    }
}

/// List the namespaces that have items, sorted
#[utoipa::path(post, path = "/v1/branches/{branch}/store/namespaces", tag = "store",
    params(OnBranch), request_body = Namespaces, responses((status = OK, body = Page<Namespace>)))]
async fn list_namespaces(
    call: Call,
    Path(branch): Path<OnBranch>,
    Input(Namespaces { prefix, suffix, max_depth, limit, cursor }): Input<Namespaces>,
) -> Reply {
    call.read(|db| {
        let [prefixes, suffixes] = [prefix, suffix].map(Vec::from_iter);
        let max_depth = max_depth.map(|depth| depth as usize);
        by_offset::<_, Namespace>(&Paging { limit, cursor }, |offset, limit| {
            let query = NamespaceQuery { prefixes, suffixes, max_depth, offset, limit };
            branch.of(db)?.items().reader()?.namespaces(&query)
        })
    })
}
