//! Converts Rust values to and from the four forms that both databases store: integer, text, bytes and null.

use std::borrow::Cow;

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use super::stored_types::StoredAsJson;
use crate::{
    calendar::Timestamp,
    domain::{budget::spend::Cost, run::Rank},
};

#[derive(Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Integer(i64),
    Text(Cow<'a, str>),
    Bytes(&'a [u8]),
}

/// The SQL type of a parameter, which PostgreSQL needs even for a null. SQLite stores a boolean as an integer.
#[derive(Clone, Copy)]
pub enum Kind {
    Boolean,
    Integer,
    Text,
    Bytes,
    /// The database infers the type from the column that the value is written to.
    Inferred,
}

/// A value that can be bound to a parameter of a statement.
pub trait Param {
    fn kind(&self) -> Kind;
    fn value(&self) -> Value<'_>;
}

/// A type whose values are all stored as the same `Kind`.
pub trait Stored {
    const KIND: Kind = Kind::Text;
    fn stored(&self) -> Value<'_>;
}

impl<T: Stored> Param for T {
    fn kind(&self) -> Kind {
        T::KIND
    }

    fn value(&self) -> Value<'_> {
        self.stored()
    }
}

impl Param for Value<'_> {
    fn kind(&self) -> Kind {
        Kind::Inferred
    }

    fn value(&self) -> Value<'_> {
        match self {
            Self::Null => Value::Null,
            Self::Integer(number) => Value::Integer(*number),
            Self::Text(text) => str::stored(text),
            Self::Bytes(bytes) => Value::Bytes(bytes),
        }
    }
}

/// A type that can be read from a column.
pub trait Column: Sized {
    fn read(value: Value) -> Result<Self, String>;
}

/// A value stored as JSON text. Its type must be listed among the stored types, which implement `StoredAsJson`.
pub struct Json<T>(pub T);

impl Value<'_> {
    pub(in crate::store) fn text(&self) -> Result<&str, String> {
        if let Self::Text(text) = self { Ok(text) } else { Err("it is not text".to_owned()) }
    }
}

impl Stored for str {
    /// Replaces each NUL with U+FFFD, because PostgreSQL cannot store a NUL.
    fn stored(&self) -> Value<'_> {
        Value::Text(if self.contains('\0') { self.replace('\0', "\u{fffd}").into() } else { self.into() })
    }
}

impl Stored for String {
    fn stored(&self) -> Value<'_> {
        self.as_str().stored()
    }
}

impl Column for String {
    fn read(value: Value) -> Result<Self, String> {
        value.text().map(str::to_owned)
    }
}

impl Stored for Bytes {
    const KIND: Kind = Kind::Bytes;

    fn stored(&self) -> Value<'_> {
        Value::Bytes(self)
    }
}

impl Column for Bytes {
    fn read(value: Value) -> Result<Self, String> {
        if let Value::Bytes(bytes) = value {
            Ok(Self::copy_from_slice(bytes))
        } else {
            Err("it is not bytes".to_owned())
        }
    }
}

impl<T: Stored + ?Sized> Stored for &T {
    const KIND: Kind = T::KIND;

    fn stored(&self) -> Value<'_> {
        (**self).stored()
    }
}

impl<T: Stored> Stored for Option<T> {
    const KIND: Kind = T::KIND;

    fn stored(&self) -> Value<'_> {
        self.as_ref().map_or(Value::Null, Stored::stored)
    }
}

impl<T: Column> Column for Option<T> {
    fn read(value: Value) -> Result<Self, String> {
        if let Value::Null = value { Ok(None) } else { T::read(value).map(Some) }
    }
}

impl<T: StoredAsJson + Serialize> Stored for Json<T> {
    /// A value that JSON cannot represent, such as a path that is not UTF-8, is stored as empty text. Reading it back
    /// fails.
    fn stored(&self) -> Value<'_> {
        Value::Text(serde_json::to_string(&self.0).unwrap_or_default().into())
    }
}

impl<T: StoredAsJson + DeserializeOwned> Column for Json<T> {
    fn read(value: Value) -> Result<Self, String> {
        serde_json::from_str(value.text()?).map(Json).map_err(|error| error.to_string())
    }
}

macro_rules! stored_as_integer {
    ($($type:ty: $kind:ident, $to:expr, $from:expr;)+) => {$(
        impl Stored for $type {
            const KIND: Kind = Kind::$kind;

            fn stored(&self) -> Value<'_> {
                Value::Integer($to(*self))
            }
        }

        impl Column for $type {
            fn read(value: Value) -> Result<Self, String> {
                if let Value::Integer(number) = value { Ok($from(number)) } else { Err("it is no number".to_owned()) }
            }
        }
    )+};
}

stored_as_integer! {
    i64: Integer, i64::from, i64::from;
    bool: Boolean, i64::from, |number| number != 0;
    usize: Integer, |count| i64::try_from(count).unwrap_or(i64::MAX), |number| usize::try_from(number).unwrap_or(0);
    Rank: Integer, |rank| rank as i64, Rank::from_number;
    Cost: Integer, |cost: Cost| cost.0, Cost;
    Timestamp: Integer, Timestamp::millis, Timestamp::from_millis;
}
