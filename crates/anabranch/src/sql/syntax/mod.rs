pub(crate) mod effects;
pub(crate) mod kind;
pub(crate) mod parser;
pub(crate) mod pragma;
pub(crate) mod script;
pub(crate) mod summary;
pub(crate) mod tokens;
pub(crate) mod walk;
