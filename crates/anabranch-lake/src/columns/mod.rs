//! Between SQLite's values, any of which a column may hold, and Arrow's typed columns.

mod build;
mod read;

use anabranch::Value;
use delta_kernel::arrow::datatypes::{DataType, TimeUnit};
use delta_kernel::parquet::basic::Compression;
use delta_kernel::parquet::file::properties::WriterProperties;

pub(crate) use self::build::{build, plain, unhex};
pub(crate) use self::read::{Inexact, Reader, values_of};

/// The types that we write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Nothing is declared, and only NULL has been seen.
    Unset,
    Bool,
    Long,
    Double,
    Decimal(u8, u8),
    Date,
    Timestamp {
        is_zoned: bool,
    },
    Binary,
    /// It takes any value.
    Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Affinity {
    Integer,
    Text,
    None,
    Real,
    Numeric,
}

impl Affinity {
    /// By SQLite's rules, from a type in upper case.
    pub fn of(declared: &str) -> Self {
        let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
        match () {
            () if has(&["INT"]) => Self::Integer,
            () if has(&["CHAR", "CLOB", "TEXT"]) => Self::Text,
            () if has(&["BLOB"]) || ["", "ANY"].contains(&declared) => Self::None,
            () if has(&["REAL", "FLOA", "DOUB"]) => Self::Real,
            () => Self::Numeric,
        }
    }
}

impl Kind {
    /// From a type in upper case.
    pub fn of_declared(declared: &str) -> Self {
        let (name, arguments) = declared.split_once('(').unwrap_or((declared, ""));
        let numbers = arguments.trim_end_matches(')').split(',').map(|it| it.trim().parse().ok());
        match (name.trim(), numbers.collect::<Option<Vec<u8>>>().as_deref()) {
            (name, _) if name.ends_with(" ARRAY") => Self::Text,
            ("BOOL" | "BOOLEAN", _) => Self::Bool,
            ("DATE", _) => Self::Date,
            ("TIMESTAMP" | "DATETIME", _) => Self::Timestamp { is_zoned: false },
            ("TIMESTAMPTZ" | "TIMESTAMP WITH TIME ZONE", _) => Self::Timestamp { is_zoned: true },
            ("INTERVAL TEXT" | "UUID" | "JSON" | "TIME", _) => Self::Text,
            ("BLOB", _) => Self::Binary,
            ("NUMERIC" | "DECIMAL" | "NUMERIC TEXT", Some(&[digits @ 1..=38, ref scale @ ..]))
                if scale.iter().all(|scale| *scale <= digits) =>
            {
                Self::Decimal(digits, scale.first().copied().unwrap_or(0))
            }
            _ => match Affinity::of(declared) {
                Affinity::Integer => Self::Long,
                Affinity::Text => Self::Text,
                Affinity::Real => Self::Double,
                Affinity::None | Affinity::Numeric => Self::Unset,
            },
        }
    }

    pub fn arrow(self) -> DataType {
        match self {
            Self::Unset | Self::Text => DataType::Utf8,
            Self::Bool => DataType::Boolean,
            Self::Long => DataType::Int64,
            Self::Double => DataType::Float64,
            Self::Decimal(digits, scale) => DataType::Decimal128(digits, scale as i8),
            Self::Date => DataType::Date32,
            Self::Timestamp { is_zoned } => {
                DataType::Timestamp(TimeUnit::Microsecond, is_zoned.then(|| "UTC".into()))
            }
            Self::Binary => DataType::Binary,
        }
    }

    /// The next kind to try for a column in which `misfit` has turned up.
    pub fn wider(self, misfit: &Value) -> Self {
        match (self, misfit) {
            (Self::Unset | Self::Bool, Value::Integer(_)) => Self::Long,
            (Self::Unset, Value::Blob(_)) => Self::Binary,
            (Self::Unset | Self::Bool | Self::Long | Self::Decimal(..), Value::Real(_)) => {
                Self::Double
            }
            (Self::Decimal(..), Value::Integer(_)) => Self::Double,
            _ => Self::Text,
        }
    }

    /// The first kind from this one on that takes all of `values`.
    pub fn fitting<'a>(mut self, values: impl Iterator<Item = &'a Value> + Clone) -> Self {
        while let Some(misfit) = values.clone().find(|value| !self.takes(value)) {
            self = self.wider(misfit);
        }
        self
    }
}

pub(crate) fn parquet_settings() -> WriterProperties {
    WriterProperties::builder().set_compression(Compression::SNAPPY).build()
}
