//! Serde support for values that people write as text, so that TOML, JSON and flags share one parser and its errors.

use std::{fmt, marker::PhantomData, str::FromStr};

use serde::de::{Error, MapAccess, Unexpected, Visitor};

/// Implements serde through `Display` and `FromStr`. `$example` completes the error "expected …" for a value of the
/// wrong type. An optional keyword and value after it are added to the JSON schema.
macro_rules! serde_as_text {
    ($type:ty, $example:expr $(, $keyword:literal: $value:tt)?) => {
        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn schema_id() -> std::borrow::Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string", "description": $example $(, $keyword: $value)?})
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any($crate::calendar::TextVisitor($example, std::marker::PhantomData))
            }
        }
    };
}
pub(crate) use serde_as_text;

pub(crate) struct TextVisitor<T>(pub &'static str, pub PhantomData<T>);

impl<'de, T: FromStr<Err: fmt::Display>> Visitor<'de> for TextVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    /// TOML hands over an unquoted date as a map that holds its text.
    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        let map = serde::de::value::MapAccessDeserializer::new(map);
        match <toml::value::Datetime as serde::Deserialize>::deserialize(map) {
            Ok(date) => self.visit_str(&date.to_string()),
            Err(_) => Err(A::Error::invalid_type(Unexpected::Map, &self)),
        }
    }
}
