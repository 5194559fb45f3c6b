//! Schemas and translations, which all sessions share. A schema's id is never reused for another
//! schema, so nothing here goes stale.

use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock};

use anabranch::Connection;
use anabranch::dialect::{SchemaChanged, SchemaId};
use foldhash::fast::RandomState;
use quick_cache::Weighter;
use quick_cache::sync::{Cache, DefaultLifecycle};

use crate::schema::Schema;
use crate::settings::Settings;
use crate::statement::{Query, Source};
use crate::translate::{self, Environment};
use crate::{Result, Type};

const SCHEMA_BYTES: u64 = 32 << 20;
const TRANSLATION_BYTES: u64 = 32 << 20;
/// Statements of one shape need a translation each if they differ in a literal such as `ORDER BY 2`.
const TRANSLATIONS_PER_SHAPE: usize = 4;
/// How often a step is tried while other clients change the schema under it.
pub(super) const MAX_ATTEMPTS: usize = 8;

/// A value and roughly its size in bytes.
type Weighed<V> = (V, u64);
type Shared<K, V> = LazyLock<Cache<K, Weighed<V>, BySize, RandomState>>;

#[derive(Clone)]
struct BySize;

impl<K, V> Weighter<K, Weighed<V>> for BySize {
    fn weight(&self, _: &K, value: &Weighed<V>) -> u64 {
        value.1
    }
}

fn bounded<K: Eq + std::hash::Hash, V: Clone>(
    bytes: u64,
) -> Cache<K, Weighed<V>, BySize, RandomState> {
    // A low estimate makes few shards, each with room for a large entry.
    Cache::with(128, bytes, BySize, RandomState::default(), DefaultLifecycle::default())
}

static SCHEMAS: Shared<SchemaId, Arc<Schema>> = LazyLock::new(|| bounded(SCHEMA_BYTES));
/// By the hash of a schema, a shape and the types given.
static TRANSLATIONS: Shared<u64, Arc<[Query]>> = LazyLock::new(|| bounded(TRANSLATION_BYTES));

/// One session's view of its branch's schema.
#[derive(Default)]
pub(super) struct Schemas {
    known: Option<(SchemaId, Arc<Schema>)>,
    /// The session's search path, as it was last written and as names.
    path: Option<(Option<String>, Vec<String>)>,
    /// With either, the session sees more than its schema's id stands for.
    pub has_uncommitted: bool,
    pub has_temporary: bool,
}

pub(super) fn is_schema_change(error: &anabranch::Error) -> bool {
    error.detail::<SchemaChanged>().is_some()
}

impl Schemas {
    pub fn forget(&mut self) {
        self.known = None;
    }

    /// Call it before each statement, since the search path may have changed.
    pub fn follow(&mut self, settings: &Settings) {
        let written = settings.written_path();
        if self.path.as_ref().is_none_or(|path| path.0.as_deref() != written) {
            self.path = Some((written.map(str::to_owned), settings.search_path()));
            self.forget();
        }
    }

    /// The schema that was last seen, which saves a look at the branch.
    pub fn last_seen(&mut self, connection: &mut Connection) -> Result<(SchemaId, Arc<Schema>)> {
        self.known.clone().map_or_else(|| self.current(connection), Ok)
    }

    pub fn current(&mut self, connection: &mut Connection) -> Result<(SchemaId, Arc<Schema>)> {
        let mut attempts = 1;
        loop {
            let id = connection.schema_id()?;
            if let Some(known) = self.known.as_ref().filter(|known| known.0 == id) {
                return Ok(known.clone());
            }
            match self.load(connection, id) {
                Err(error) if is_schema_change(&error) && attempts < MAX_ATTEMPTS => attempts += 1,
                schema => {
                    let schema = schema?;
                    let seen = self.path.as_ref().map(|path| schema.under(&path.1));
                    return Ok(self.known.insert((id, seen.unwrap_or(schema))).clone());
                }
            }
        }
    }

    fn load(&self, connection: &mut Connection, id: SchemaId) -> anabranch::Result<Arc<Schema>> {
        let is_shared = !self.has_uncommitted && !self.has_temporary;
        if is_shared && let Some((schema, _)) = SCHEMAS.get(&id) {
            return Ok(schema);
        }
        let schema = Arc::new(connection.on_schema(id, |it| Schema::read(it, self.has_temporary))?);
        if is_shared {
            SCHEMAS.insert(id, (schema.clone(), schema.estimated_bytes()));
        }
        Ok(schema)
    }
}

pub(super) fn translate(
    source: Arc<Source>,
    given: &[Option<Type>],
    schema: &Schema,
    connection: &mut Connection,
) -> Result<Query> {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    let key = HASHER.hash_one((schema.serial, &source.shape, given));
    let cached = TRANSLATIONS.get(&key).map(|found| found.0).unwrap_or_default();
    let found = cached.iter().find(|it| {
        (it.schema, &it.source.shape, &*it.given) == (schema.serial, &source.shape, given)
            && it.translation.fits(&source)
    });
    if let Some(found) = found {
        return Ok(Query { source, ..found.clone() });
    }
    let external = &mut |name: &str| Ok(connection.external_columns(name)?);
    let translation =
        Arc::new(translate::statement(&source, given, Environment { schema, external })?);
    let changes_branches = anabranch::dialect::calls_branch_function(translation.sql());
    let query =
        Query { source, given: given.into(), schema: schema.serial, translation, changes_branches };
    if !query.source.shape.is_empty() {
        let all: Arc<[_]> =
            [&query].into_iter().chain(&*cached).take(TRANSLATIONS_PER_SHAPE).cloned().collect();
        let bytes =
            all.iter().map(|it| 1024 + 3 * it.source.text.len() + it.translation.sql().len());
        let bytes = bytes.sum::<usize>() as u64;
        TRANSLATIONS.insert(key, (all, bytes));
    }
    Ok(query)
}
