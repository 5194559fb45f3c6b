//! A call of a function that looks at the schema or the session. SQLite's connections serve every
//! session, so a statement's thread holds those while it runs.

use std::cell::RefCell;
use std::sync::Arc;

use anabranch::Value;
use anabranch::dialect::sequences::watch_draws;

use crate::schema::{Object, Schema, Table};
use crate::settings::Settings;
use crate::types::text::plain;
use crate::{Result, Type};

struct Context {
    schema: Arc<Schema>,
    settings: Settings,
}

thread_local! {
    static CONTEXT: RefCell<Option<Context>> = const { RefCell::new(None) };
}

/// `work` can change the settings, through `set_config`.
pub(crate) fn with_session<T>(
    schema: &Arc<Schema>,
    settings: &mut Settings,
    work: impl FnOnce() -> T,
) -> T {
    CONTEXT.set(Some(Context { schema: schema.clone(), settings: settings.clone() }));
    watch_draws(true);
    let result = work();
    if let Some(context) = CONTEXT.take() {
        *settings = context.settings;
    }
    watch_draws(false).into_iter().for_each(|drawn| settings.sequences().note(drawn));
    result
}

pub(super) type Body = fn(&mut Call<'_>) -> Result<Value>;

pub(super) struct Call<'a> {
    pub schema: &'a Schema,
    pub settings: &'a mut Settings,
    pub arguments: &'a [Value],
}

impl<'a> Call<'a> {
    /// `None` outside a session's statement.
    pub fn run(body: Body, arguments: &[Value]) -> Option<Result<Value>> {
        CONTEXT.with(|context| {
            let mut context = context.try_borrow_mut().ok()?;
            let Context { schema, settings } = context.as_mut()?;
            Some(body(&mut Call { schema, settings, arguments }))
        })
    }

    pub fn text(&self, at: usize) -> String {
        self.arguments.get(at).map(|value| plain(value).into_owned()).unwrap_or_default()
    }

    pub fn number(&self, at: usize) -> Option<i64> {
        self.arguments.get(at).and_then(|value| Type::Int8.integer(value).ok())
    }

    /// What the first argument is the OID of, with its table.
    pub fn object(&self) -> Option<(&'a Object, &'a Table)> {
        let object = self.schema.objects().get(self.number(0)?)?;
        Some((object, self.schema.table_of(object)))
    }

    /// The stored name of the relation that the first argument is the OID of.
    pub fn relation(&self) -> Option<&'a str> {
        let sequence = || self.schema.sequences().find(|it| Some(it.oid) == self.number(0));
        self.object().map(|it| &*it.0.name).or_else(|| sequence().map(|it| &*it.name))
    }

    pub fn kind(&self) -> Option<Type> {
        self.schema.type_with_oid(self.number(0)?.try_into().ok()?)
    }
}
