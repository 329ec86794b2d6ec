//! Rewrites a tool's JSON schema into a form that providers accept.

use serde_json::{Map, Value, json};

use crate::domain::base::text::digest;

/// Limits how many subschemas are visited, because references can form a cycle or multiply at each level.
const MAX_BRANCHES: usize = 256;
const MAX_NAME_BYTES: usize = 64;

/// Returns `name` if providers accept it for a tool or an argument. Otherwise returns a similar name, with a digest
/// appended to keep it unique.
pub fn sanitize_name(name: &str) -> String {
    let plain = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-', "_");
    if plain == name && (1..=MAX_NAME_BYTES).contains(&name.len()) {
        return plain;
    }
    let mark = &digest(name)[..8];
    format!("{}_{mark}", &plain[..plain.len().min(MAX_NAME_BYTES - mark.len() - 1)])
}

/// Returns the name under which an MCP server's tool is offered. No provider allows a dot, and Gemini does not allow a
/// leading digit.
pub fn name_for_models(server: &str, tool: &str) -> String {
    let prefix = if server.starts_with(|c: char| c.is_ascii_alphabetic()) { "" } else { "mcp_" };
    sanitize_name(&format!("{prefix}{server}__{tool}"))
}

/// Maps the sanitised names of a call's arguments back to the names that they have in `schema`.
pub fn restore_names(schema: &Map<String, Value>, arguments: Map<String, Value>) -> Map<String, Value> {
    let Fields { properties, .. } = Fields::of_root(schema);
    let restore = |given: String| properties.keys().find(|name| argument_name(name) == given).cloned().unwrap_or(given);
    arguments.into_iter().map(|(name, value)| (restore(name), value)).collect()
}

/// Sanitises an argument's name. Unlike a tool's name, it may contain a dot.
fn argument_name(name: &str) -> String {
    let dotless = name.replace('.', "_");
    if sanitize_name(&dotless) == dotless { name.to_owned() } else { sanitize_name(name) }
}

/// Rewrites what some providers cannot read: `true` as a schema, an array without `items`, and the forms from older
/// drafts that JSON Schema 2020-12 has dropped.
fn make_compatible(schema: &mut Value) {
    let Value::Object(fields) = schema else { return *schema = json!({}) };
    let is_list =
        |kind: &Value| kind == "array" || kind.as_array().is_some_and(|kinds| kinds.contains(&json!("array")));
    if fields.get("type").is_some_and(is_list) {
        fields.entry("items").or_insert(json!({}));
    }
    // A tuple becomes a list of any of its members.
    if let Some(members) = fields.get_mut("items").filter(|items| items.get(0).is_some()) {
        *members = json!({"anyOf": members});
    }
    fields.retain(|key, value| match key.as_str() {
        "required" => value.is_array(),
        "exclusiveMinimum" | "exclusiveMaximum" => value.is_number(),
        "additionalItems" => false,
        _ => true,
    });
    for (key, value) in fields {
        match (key.as_str(), value) {
            ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(make_compatible)
            }
            ("anyOf" | "oneOf" | "allOf" | "prefixItems", Value::Array(choices)) => {
                choices.iter_mut().for_each(make_compatible)
            }
            ("items", part) | ("additionalProperties" | "not", part @ Value::Object(_)) => make_compatible(part),
            _ => {}
        }
    }
}

/// Removes each `$ref` whose target disappeared when the branches were merged. Any value is then allowed in its place.
fn drop_dangling_references(part: &mut Value, whole: &Value) {
    match part {
        Value::Array(items) => items.iter_mut().for_each(|item| drop_dangling_references(item, whole)),
        Value::Object(fields) => {
            let dangles = |path: &str| path.strip_prefix('#').is_some_and(|path| whole.pointer(path).is_none());
            fields.retain(|key, value| key != "$ref" || !value.as_str().is_some_and(dangles));
            fields.values_mut().for_each(|field| drop_dangling_references(field, whole));
        }
        _ => {}
    }
}

/// Flattens the root of a schema into a plain object, as providers require. MCP also allows `anyOf`, `oneOf`, `allOf`
/// and `$ref` there. The result has the properties of every branch. It may allow more than the original did, but the
/// MCP server still validates against the original.
pub fn flatten_root(schema: &Map<String, Value>) -> Value {
    let Fields { properties, required } = Fields::of_root(schema);
    let properties: Map<_, _> = properties.into_iter().map(|(name, schema)| (argument_name(&name), schema)).collect();
    let required: Vec<_> = required.iter().filter_map(Value::as_str).map(argument_name).collect();
    let mut root = schema.clone();
    root.retain(|key, _| {
        !["anyOf", "oneOf", "allOf", "$ref", "not", "enum", "const", "required"].contains(&key.as_str())
    });
    root.insert("type".to_owned(), json!("object"));
    root.insert("properties".to_owned(), properties.into());
    root.extend((!required.is_empty()).then(|| ("required".to_owned(), required.into())));
    let mut root = root.into();
    make_compatible(&mut root);
    let whole = root.clone();
    drop_dangling_references(&mut root, &whole);
    root
}

/// The properties and the required names of a schema, merged across its branches.
#[derive(Default)]
struct Fields {
    properties: Map<String, Value>,
    required: Vec<Value>,
}

impl Fields {
    fn of_root(schema: &Map<String, Value>) -> Self {
        let (whole, mut branches_left) = (Value::Object(schema.clone()), MAX_BRANCHES);
        Self::of(&whole, &whole, &mut branches_left)
    }

    fn of(schema: &Value, whole: &Value, branches_left: &mut usize) -> Self {
        let mut fields = Self::default();
        let Some(left) = branches_left.checked_sub(1) else { return fields };
        *branches_left = left;
        let list = |key: &str| schema[key].as_array().into_iter().flatten();
        fields.allow(schema["properties"].as_object().cloned().unwrap_or_default());
        fields.require(list("required").cloned());

        let referred = schema["$ref"].as_str().and_then(|path| whole.pointer(path.strip_prefix('#')?));
        for part in referred.into_iter().chain(list("allOf")) {
            let part = Self::of(part, whole, branches_left);
            fields.allow(part.properties);
            fields.require(part.required);
        }
        let choices: Vec<_> =
            list("anyOf").chain(list("oneOf")).map(|choice| Self::of(choice, whole, branches_left)).collect();
        let is_always_required = |name: &&Value| choices.iter().all(|choice| choice.required.contains(name));
        fields.require(choices.iter().take(1).flat_map(|first| &first.required).filter(is_always_required).cloned());
        choices.into_iter().for_each(|choice| fields.allow(choice.properties));
        fields
    }

    /// Adds `properties`. If two branches describe a property differently, either description is allowed.
    fn allow(&mut self, properties: Map<String, Value>) {
        for (name, schema) in properties {
            let known = self.properties.entry(name).or_insert_with(|| schema.clone());
            if *known != schema {
                let mut choices = known["anyOf"].as_array().cloned().unwrap_or_else(|| vec![known.clone()]);
                choices.extend((!choices.contains(&schema)).then_some(schema));
                *known = json!({"anyOf": choices});
            }
        }
    }

    fn require(&mut self, names: impl IntoIterator<Item = Value>) {
        for name in names {
            self.required.extend((!self.required.contains(&name)).then_some(name));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_argument_that_a_provider_would_refuse_is_renamed_and_spelled_out() {
        let schema = json!({"properties": {"$filter": true, "a.b": {"type": "array"}}, "required": ["$filter"]});
        let schema = schema.as_object().unwrap();
        let (plain, renamed) = (flatten_root(schema), sanitize_name("$filter"));
        assert!(renamed.starts_with("_filter_"));
        assert_eq!(plain["properties"], json!({&renamed: {}, "a.b": {"type": "array", "items": {}}}));
        assert_eq!(plain["required"], json!([renamed]));
        let arguments = Map::from_iter([(renamed, json!(1)), ("a.b".to_owned(), json!(2))]);
        assert_eq!(json!(restore_names(schema, arguments)), json!({"$filter": 1, "a.b": 2}));
    }

    #[test]
    fn the_forms_of_older_drafts_are_rewritten_wherever_they_are() {
        let (text, number) = (json!({"type": "string"}), json!({"type": "number"}));
        for (older, newer) in [
            (json!({"items": [text, number], "additionalItems": false}), json!({"items": {"anyOf": [text, number]}})),
            (json!({"type": ["array", "null"]}), json!({"type": ["array", "null"], "items": {}})),
            (json!({"items": []}), json!({"items": {}})),
            (json!({"minimum": 0, "exclusiveMinimum": true}), json!({"minimum": 0})),
            (json!({"exclusiveMinimum": 0}), json!({"exclusiveMinimum": 0})),
        ] {
            let placed = |part: &Value| {
                let properties = json!({"a": part, "b": {"additionalProperties": part}});
                json!({"type": "object", "properties": properties, "$defs": {"c": part}, "additionalProperties": false})
            };
            assert_eq!(flatten_root(placed(&older).as_object().unwrap()), placed(&newer));
        }
    }

    #[test]
    fn the_root_becomes_one_object_with_the_properties_of_every_branch() {
        let (text, number) = (json!({"type": "string"}), json!({"type": "number"}));
        let by_id = json!({"properties": {"id": number, "at": text}, "required": ["id", "at"]});
        let by_name = json!({"properties": {"id": text, "name": text}, "required": ["name", "id"]});
        let merged = json!({"id": {"anyOf": [number, text]}, "at": text, "name": text});
        for (schema, properties, required) in [
            (json!({}), json!({}), json!(null)),
            (by_id.clone(), by_id["properties"].clone(), json!(["id", "at"])),
            (json!({"oneOf": [by_id, by_name]}), merged.clone(), json!(["id"])),
            (
                json!({"allOf": [by_id, {"$ref": "#/$defs/b"}], "$defs": {"b": by_name}}),
                merged,
                json!(["id", "at", "name"]),
            ),
            (json!({"anyOf": [{"properties": {"to": {"$ref": "#/anyOf/0"}}}]}), json!({"to": {}}), json!(null)),
            (json!({"anyOf": [{"$ref": "#"}, {"$ref": "#"}]}), json!({}), json!(null)),
        ] {
            let plain = flatten_root(schema.as_object().unwrap());
            assert_eq!(
                [&plain["type"], &plain["properties"], &plain["required"]],
                [&json!("object"), &properties, &required]
            );
            assert!(["anyOf", "oneOf", "allOf"].iter().all(|key| plain.get(key).is_none()), "{plain}");
        }
    }
}
