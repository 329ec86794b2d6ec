//! Compares the shapes of the stored types with those that are pinned for the current format.
//!
//! A shape is a JSON Schema in short form, without the names, comments and order of the Rust source. `"key?"` is an
//! optional key, `"*"` stands for all other keys, and `"<plan>"` is the listed type with that label.

use std::{collections::BTreeMap, env, fs, path::Path};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::store::db::{schema, stored_types};

/// These keywords have no bearing on whether a stored value can be read.
const ANNOTATIONS: [&str; 5] = ["title", "description", "default", "examples", "deprecated"];

#[test]
fn the_stored_types_are_those_of_the_current_format() {
    let format = schema::migrations().len();
    let name = format!("tests/data/format-{format}.types.json");
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(&name);
    let current = shapes(stored_types::schemas);
    if env::var_os("TEND_PIN_FORMAT").is_some() {
        fs::write(&path, serde_json::to_string_pretty(&current).unwrap() + "\n").unwrap();
    }
    let pinned: BTreeMap<String, Value> =
        fs::read_to_string(&path).map(|text| serde_json::from_str(&text).unwrap()).unwrap_or_default();
    let mut changed: Vec<_> = pinned.keys().chain(current.keys().filter(|key| !pinned.contains_key(*key))).collect();
    changed.retain(|label| pinned.get(*label) != current.get(*label));
    assert!(
        changed.is_empty(),
        "These stored types differ from {name}: {changed:?}\n\
         If format {format} is released, add a migration, so that an older gateway refuses what it cannot read.\n\
         Otherwise, or after that, rewrite the file with `TEND_PIN_FORMAT=1 cargo test --lib format`."
    );
}

#[test]
#[expect(dead_code, reason = "only the schemas of these types are used")]
fn a_shape_changes_with_keys_and_variants_but_not_with_names_comments_or_order() {
    #[derive(JsonSchema)]
    enum Original {
        Empty,
        Note { title: String, replies: Vec<Original> },
        Done,
    }
    /// This type has comments.
    #[derive(JsonSchema)]
    enum Renamed {
        /// This variant has a comment too.
        Done,
        Empty,
        Note {
            replies: Vec<Renamed>,
            title: String,
        },
    }
    #[derive(JsonSchema)]
    enum WithoutAKey {
        Empty,
        Note { replies: Vec<WithoutAKey> },
        Done,
    }
    #[derive(JsonSchema)]
    enum WithoutAVariant {
        Empty,
        Note { title: String, replies: Vec<WithoutAVariant> },
    }
    fn shape<T: JsonSchema>() -> BTreeMap<String, Value> {
        shapes(|generator| vec![("list", generator.subschema_for::<Vec<T>>())])
    }
    assert_eq!(shape::<Original>(), shape::<Renamed>());
    assert_ne!(shape::<Original>(), shape::<WithoutAKey>());
    assert_ne!(shape::<Original>(), shape::<WithoutAVariant>());
}

fn shapes(list: fn(&mut SchemaGenerator) -> Vec<(&'static str, Schema)>) -> BTreeMap<String, Value> {
    let mut generator = SchemaGenerator::default();
    let listed = list(&mut generator);
    let labels = listed.iter().filter_map(|(label, schema)| Some((referenced_name(schema.as_value())?, *label)));
    let mut shaper = Shaper { definitions: generator.definitions(), labels: labels.collect(), parents: Vec::new() };
    let mut shapes = BTreeMap::new();
    for (label, schema) in &listed {
        let definition = referenced_name(schema.as_value()).map_or(schema.as_value(), |name| &shaper.definitions[name]);
        assert!(shapes.insert((*label).to_owned(), shaper.shape(definition)).is_none(), "{label:?} is listed twice");
    }
    shapes
}

fn referenced_name(schema: &Value) -> Option<&str> {
    schema["$ref"].as_str()?.strip_prefix("#/$defs/")
}

struct Shaper<'a> {
    definitions: &'a Map<String, Value>,
    /// The label of each listed type, by the name of its definition.
    labels: BTreeMap<&'a str, &'a str>,
    /// The definitions that are currently being expanded, which are used to detect a recursive type.
    parents: Vec<String>,
}

impl Shaper<'_> {
    fn shape(&mut self, schema: &Value) -> Value {
        let Some(mut keywords) = schema.as_object().cloned() else {
            return json!(if schema == true { "any" } else { "none" });
        };
        keywords.retain(|keyword, _| !ANNOTATIONS.contains(&keyword.as_str()) && keyword != "$ref");
        let mut parts: Vec<_> = referenced_name(schema).map(|name| self.reference(name)).into_iter().collect();
        for keyword in ["oneOf", "anyOf"] {
            if let Some(Value::Array(variants)) = keywords.remove(keyword) {
                parts.push(one_of(variants.iter().map(|variant| self.shape(variant)).collect()));
            }
        }
        let types = keywords.remove("type").map(into_list);
        if let Some(words) = keywords.remove("enum").or_else(|| keywords.remove("const")).map(into_list) {
            parts.push(one_of(words.iter().map(|word| word.to_string().replace('"', "'").into()).collect()));
        } else if let Some(types) = types {
            parts.push(one_of(types.iter().map(|name| self.of_type(name.as_str().unwrap(), &mut keywords)).collect()));
        }
        // Keywords that have no short form are pinned as they are.
        if !keywords.is_empty() {
            keywords.sort_keys();
            parts.push(keywords.into());
        }
        if parts.len() > 1 { json!({"all of": parts}) } else { parts.pop().unwrap_or(json!("any")) }
    }

    fn reference(&mut self, name: &str) -> Value {
        if let Some(label) = self.labels.get(name) {
            return json!(format!("<{label}>"));
        }
        if let Some(levels) = self.parents.iter().rev().position(|parent| parent == name) {
            return json!(format!("<parent {levels}>"));
        }
        self.parents.push(name.to_owned());
        let shape = self.shape(&self.definitions[name]);
        self.parents.pop();
        shape
    }

    /// Removes the keywords that the shape accounts for.
    fn of_type(&mut self, name: &str, keywords: &mut Map<String, Value>) -> Value {
        match name {
            "null" => json!(name),
            "object" => self.object(keywords),
            "array" => match keywords.remove("prefixItems").map(into_list) {
                Some(items) => {
                    keywords.retain(|keyword, _| keyword != "minItems" && keyword != "maxItems");
                    json!({"tuple": items.iter().map(|item| self.shape(item)).collect::<Vec<_>>()})
                }
                None => json!([self.shape(&keywords.remove("items").unwrap_or(json!(true)))]),
            },
            _ => {
                // A format such as `uint32` implies this bound.
                keywords.retain(|keyword, value| keyword != "minimum" || value != 0);
                keywords.remove("format").unwrap_or(json!(name))
            }
        }
    }

    fn object(&mut self, keywords: &mut Map<String, Value>) -> Value {
        let required = keywords.remove("required").map(into_list).unwrap_or_default();
        let properties = keywords.remove("properties").unwrap_or_default();
        let mut shape = Map::new();
        for (key, schema) in properties.as_object().into_iter().flatten() {
            let mark = if required.contains(&json!(key)) { "" } else { "?" };
            shape.insert(format!("{key}{mark}"), self.shape(schema));
        }
        if let Some(others) = keywords.remove("additionalProperties") {
            shape.insert("*".to_owned(), self.shape(&others));
        }
        shape.sort_keys();
        shape.into()
    }
}

/// Sorts the variants, and joins those that are plain text into one line.
fn one_of(variants: Vec<Value>) -> Value {
    let (plain, mut nested): (Vec<_>, Vec<_>) = variants.into_iter().partition(Value::is_string);
    let mut words: Vec<_> = plain.iter().filter_map(Value::as_str).flat_map(|line| line.split(" | ")).collect();
    words.sort_unstable();
    nested.sort_by_key(Value::to_string);
    if !words.is_empty() {
        nested.insert(0, words.join(" | ").into());
    }
    if nested.len() == 1 { nested.remove(0) } else { json!({"one of": nested}) }
}

fn into_list(value: Value) -> Vec<Value> {
    if let Value::Array(items) = value { items } else { vec![value] }
}
