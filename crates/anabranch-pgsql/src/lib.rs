//! PostgreSQL's SQL, types and catalog on top of Anabranch's SQLite.
