//! Builds the OpenAPI document. It is derived from the handlers' signatures, so it cannot drift from them.

use axum::{
    Json,
    extract::OriginalUri,
    http::{HeaderMap, Method, StatusCode},
};
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use super::{
    State,
    extract::{Body, Path, Query},
    routes,
};
use crate::domain::base::problem::Problem;

const JSON: &str = "application/json";

/// One route, with the function that describes its handler.
pub struct Operation {
    pub method: Method,
    pub path: String,
    pub summary: &'static str,
    pub describe: fn(&mut OperationBuilder),
}

/// The OpenAPI entry of one operation, which the handler's argument types and return type fill in.
pub struct OperationBuilder<'a> {
    entry: Value,
    parameters: Vec<Value>,
    answers: &'a mut SchemaGenerator,
}

/// A handler's argument type or return type, which can add itself to an operation's entry.
pub trait DescribeOperation {
    fn describe(_: &mut OperationBuilder) {}
}

/// A handler whose argument types and return type are all `DescribeOperation`.
pub trait DescribeHandler<Arguments> {
    fn describe(draft: &mut OperationBuilder);
}

macro_rules! signatures {
    ($(($($argument:ident),*))+) => {$(
        impl<Handler, Later, $($argument: DescribeOperation),*> DescribeHandler<($($argument,)*)> for Handler
        where
            Handler: Fn($($argument),*) -> Later,
            Later: Future<Output: DescribeOperation>,
        {
            fn describe(draft: &mut OperationBuilder) {
                $($argument::describe(draft);)*
                Later::Output::describe(draft);
            }
        }
    )+};
}

signatures!(()(A)(A, B)(A, B, C)(A, B, C, D)(A, B, C, D, E));

impl OperationBuilder<'_> {
    pub fn answers<T: JsonSchema>(&mut self, status: StatusCode, kind: &str) {
        self.entry["responses"][status.as_str()] =
            self.response::<T>(status.canonical_reason().unwrap_or_default(), kind);
    }

    fn response<T: JsonSchema>(&mut self, description: &str, kind: &str) -> Value {
        json!({"description": description, "content": {kind: {"schema": self.answers.subschema_for::<T>()}}})
    }
}

impl DescribeOperation for State {}

impl DescribeOperation for HeaderMap {}

impl DescribeOperation for Method {}

impl DescribeOperation for OriginalUri {}

/// A path parameter adds nothing here, because its name is taken from the route's path.
impl<T> DescribeOperation for Path<T> {}

impl<T: JsonSchema> DescribeOperation for Query<T> {
    fn describe(draft: &mut OperationBuilder) {
        for (name, schema) in request_schema::<T>()["properties"].as_object().into_iter().flatten() {
            draft.parameters.push(json!({"name": name, "in": "query", "schema": schema}));
        }
    }
}

impl<T: JsonSchema> DescribeOperation for Body<T> {
    fn describe(draft: &mut OperationBuilder) {
        let schema = request_schema::<T>();
        draft.entry["requestBody"] =
            json!({"required": schema["required"].is_array(), "content": {JSON: {"schema": schema}}});
    }
}

/// A hook's body is raw bytes, which are verified before they are interpreted.
impl DescribeOperation for axum::body::Body {
    fn describe(draft: &mut OperationBuilder) {
        draft.entry["requestBody"] = json!({"content": {"*/*": {}}});
    }
}

impl<T: JsonSchema> DescribeOperation for Json<T> {
    fn describe(draft: &mut OperationBuilder) {
        draft.answers::<T>(StatusCode::OK, JSON);
    }
}

impl<T: JsonSchema> DescribeOperation for (StatusCode, Json<T>) {
    fn describe(draft: &mut OperationBuilder) {
        draft.entry["responses"]["2XX"] = draft.response::<T>("Accepted", JSON);
    }
}

impl<T: DescribeOperation> DescribeOperation for Result<T, Problem> {
    fn describe(draft: &mut OperationBuilder) {
        T::describe(draft);
        draft.entry["responses"]["default"] = draft.response::<Problem>("What is wrong, and what to do next", JSON);
    }
}

/// Returns the schema of a request type. The schema is inlined, because a type may have fewer required keys in a
/// request than in a response.
fn request_schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().for_deserialize().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().subschema_for::<T>().into()
}

pub(super) async fn serve() -> Result<Json<Map<String, Value>>, Problem> {
    Ok(Json(document()))
}

pub fn document() -> Map<String, Value> {
    let settings = SchemaSettings::draft2020_12().for_serialize();
    let mut answers =
        settings.with(|settings| settings.definitions_path = "/components/schemas".into()).into_generator();
    let (mut paths, table) = (json!({}), routes::RouteTable::new());
    let with_token = [table.new_work, table.always].map(|routes| (routes, json!([{"token": []}])));
    let metrics = (table.metrics, json!([{"metrics": []}, {"token": []}]));
    // A hook also accepts a signature instead of its secret, which is what the empty requirement allows for.
    let without_token =
        [(table.sign_in, json!([{"code": []}])), (table.hooks, json!([{"secret": []}, {}])), (table.health, json!([]))];
    for (routes, security) in with_token.into_iter().chain([metrics]).chain(without_token) {
        for operation in routes.operations {
            let method = operation.method.as_str().to_lowercase();
            paths[&operation.path][&method] = entry(&operation, &method, &security, &mut answers);
        }
    }
    let bearer = |description| json!({"type": "http", "scheme": "bearer", "description": description});
    let schemes = json!({
        "token": bearer("What control.token holds"),
        "metrics": bearer("What metrics.token holds"),
        "code": bearer("The end of a sign-in link"),
        "secret": bearer("The hook's own secret"),
    });
    let components = json!({"schemas": answers.take_definitions(true), "securitySchemes": schemes});
    let info =
        json!({"title": "Tend", "version": env!("CARGO_PKG_VERSION"), "description": env!("CARGO_PKG_DESCRIPTION")});
    let parts = [("openapi", json!("3.1.0")), ("info", info), ("paths", paths), ("components", components)];
    parts.into_iter().map(|(name, part)| (name.to_owned(), part)).collect()
}

fn entry(operation: &Operation, method: &str, security: &Value, answers: &mut SchemaGenerator) -> Value {
    let Operation { path, summary, describe, .. } = operation;
    let names = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let parameters =
        names.map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}));
    let words = path.trim_start_matches(routes::PREFIX).split(|letter: char| !letter.is_alphanumeric());
    let id: Vec<_> = [method].into_iter().chain(words.filter(|word| !word.is_empty())).collect();
    let entry = json!({"operationId": id.join("_"), "summary": summary, "security": security});
    let mut draft = OperationBuilder { entry, parameters: parameters.collect(), answers };
    describe(&mut draft);
    draft.entry["parameters"] = draft.parameters.into();
    draft.entry
}
