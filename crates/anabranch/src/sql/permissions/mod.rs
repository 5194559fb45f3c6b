//! Whether a role, or SQL that a model wrote, may run a statement.

mod analysis;
mod check;
mod confinement;
mod hidden_indexes;
mod pragmas;
mod renames;
mod replacements;
mod requirement;

pub(crate) use check::{is_permitted, permit, require_writable};
pub use confinement::{Access, Confinement};
pub(crate) use hidden_indexes::avoid_hidden_indexes;
pub(crate) use pragmas::permit_pragma;
pub(crate) use renames::permit_rename;
