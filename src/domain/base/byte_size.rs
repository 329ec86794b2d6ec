//! An amount of data, written as a number of bytes or with a unit.

use std::{fmt, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{Error, Unexpected, Visitor},
};

const EXPECTED: &str = "a number of bytes, or a size such as \"500MB\" or \"2GiB\"";
/// The letters that begin the units, in the order of their powers.
const PREFIXES: [char; 4] = ['k', 'm', 'g', 't'];

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct ByteSize(pub usize);

impl FromStr for ByteSize {
    type Err = String;

    /// Reads `MB` as a million bytes. `MiB` is a power of 1,024, and so is a bare `M`, as in `du` and systemd.
    fn from_str(text: &str) -> Result<Self, String> {
        let lowercase = text.trim().to_lowercase();
        let (number, unit) = lowercase.split_at(lowercase.find(char::is_alphabetic).unwrap_or(lowercase.len()));
        let scale = |(prefix, power): (char, i32)| match unit.strip_prefix(prefix)? {
            "b" => Some(1000_f64.powi(power)),
            "" | "i" | "ib" => Some(1024_f64.powi(power)),
            _ => None,
        };
        let scale = if ["", "b"].contains(&unit) { Some(1.0) } else { PREFIXES.into_iter().zip(1..).find_map(scale) };
        match (number.trim().parse::<f64>(), scale) {
            (Ok(number), Some(scale)) if number >= 0.0 => Ok(Self((number * scale).round() as usize)),
            _ => Err(format!("{text:?} is not a size; write it like \"500MB\" or \"2GiB\"")),
        }
    }
}

impl<'de> Deserialize<'de> for ByteSize {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SizeVisitor)
    }
}

struct SizeVisitor;

impl Visitor<'_> for SizeVisitor {
    type Value = ByteSize;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(EXPECTED)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<ByteSize, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: Error>(self, bytes: i64) -> Result<ByteSize, E> {
        self.visit_u64(bytes.try_into().map_err(|_| E::invalid_value(Unexpected::Signed(bytes), &EXPECTED))?)
    }

    fn visit_u64<E: Error>(self, bytes: u64) -> Result<ByteSize, E> {
        Ok(ByteSize(bytes.try_into().unwrap_or(usize::MAX)))
    }
}

impl JsonSchema for ByteSize {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "ByteSize".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["integer", "string"], "description": EXPECTED})
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_size_is_a_number_or_has_a_decimal_or_a_binary_unit() {
        for (written, bytes) in [
            (json!(4096), Some(4096)),
            (json!("4096"), Some(4096)),
            (json!("10 B"), Some(10)),
            (json!("500MB"), Some(500_000_000)),
            (json!(" 1.5 gb "), Some(1_500_000_000)),
            (json!("2GiB"), Some(2 << 30)),
            (json!("64K"), Some(64 << 10)),
            (json!(-1), None),
            (json!("-1MB"), None),
            (json!("MB"), None),
            (json!("1,5GB"), None),
            (json!("5 megs"), None),
            (json!("inf"), None),
            (json!(""), None),
            (json!(true), None),
        ] {
            assert_eq!(ByteSize::deserialize(&written).ok(), bytes.map(ByteSize), "{written}");
        }
    }
}
