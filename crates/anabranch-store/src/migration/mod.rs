//! All that this release knows about format 1.
//!
//! Format 1 is plain postcard: a structure's fields with no count in front. Nothing of it is ever
//! converted in bulk. A value that lacks format 2's marker is read in place, with the counts in
//! [`types`], and takes format 2 if it is ever changed.
//!
//! So an upgrade only has to raise the version, and to shut out the processes of the old release,
//! which would misread what is written from then on. [`file`] does that for a file, and [`leases`]
//! for storage that has no transactions. The statements and requests that this takes in PostgreSQL
//! and S3 are in the `migration` module of the crate that has those back ends.

pub(crate) mod file;
mod leases;
mod shapes;
#[cfg(test)]
mod tests;
mod types;

pub use leases::end_old_leases;
pub use shapes::assert_reads_format_1;
pub(crate) use types::{field_count, variant_field_count};

/// What a process of the old release is told when it next touches the database.
pub const NOTICE: &str = "this database is intact, but has been upgraded to format 2; restart this \
    process with a newer release of Anabranch";
