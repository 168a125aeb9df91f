//! The OpenAPI document of a table of routes.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tindra_protocol::api::Problem;
use utoipa::{
    ToSchema,
    openapi::{RefOr, Schema},
};

use super::{Access, Routes, route::Route};

/// What a request or a response carries.
pub(crate) enum Content {
    None,
    Bytes,
    Json { schema: Value, uses: Vec<(String, RefOr<Schema>)> },
}

impl Content {
    pub(super) fn one<T: ToSchema>() -> Self {
        Self::json::<T>(|schema| schema)
    }

    pub(super) fn list<T: ToSchema>() -> Self {
        Self::json::<T>(|items| json!({ "type": "array", "items": items }))
    }

    fn json<T: ToSchema>(wrap: fn(Value) -> Value) -> Self {
        let mut uses = vec![(T::name().into_owned(), T::schema())];
        T::schemas(&mut uses);
        Self::Json {
            schema: wrap(json!({ "$ref": format!("#/components/schemas/{}", T::name()) })),
            uses,
        }
    }

    fn describe(&self) -> Option<Value> {
        match self {
            Self::None => None,
            Self::Bytes => Some(json!({ "*/*": {} })),
            Self::Json { schema, .. } => Some(json!({ "application/json": { "schema": schema } })),
        }
    }
}

pub(crate) fn document(routes: &Routes) -> Value {
    let problem = Content::one::<Problem>();
    let mut paths: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
    let mut schemas = BTreeMap::new();
    for route in &routes.0 {
        let method = route.method.as_str().to_lowercase();
        paths.entry(&route.path).or_default().insert(method, operation(route));
        for content in [&route.input, &route.output, &problem] {
            if let Content::Json { uses, .. } = content {
                schemas.extend(uses.iter().cloned());
            }
        }
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Tindra", "version": "1" },
        "paths": paths,
        "components": {
            "schemas": schemas,
            "responses": { "Problem": { "description": "A refusal", "content": problem.describe() } },
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
        },
    })
}

fn operation(route: &Route) -> Value {
    let text = json!({ "type": "string" });
    let in_path =
        route.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let in_path =
        in_path.map(|name| json!({ "name": name, "in": "path", "required": true, "schema": text }));
    let in_query = route.query.iter().map(|(name, meaning)| {
        json!({ "name": name, "in": "query", "description": meaning, "schema": text })
    });
    let mut operation = json!({
        "summary": route.summary,
        "description": match route.access {
            Access::Anyone => "Needs no token.",
            Access::AnyToken => "Needs an admin's token or any site's.",
            Access::Site => "Needs an admin's token or this site's.",
            Access::Admin => "Needs an admin's token.",
            Access::Roles(_) => "Needs a certificate.",
        },
        "parameters": in_path.chain(in_query).collect::<Vec<_>>(),
        "responses": { "default": { "$ref": "#/components/responses/Problem" } },
    });
    if route.access != Access::Anyone {
        operation["security"] = json!([{ "token": [] }]);
    }
    if let Some(content) = route.input.describe() {
        operation["requestBody"] = json!({ "content": content });
    }
    let responses = &mut operation["responses"];
    match route.output.describe() {
        Some(content) => responses["200"] = json!({ "description": "Done", "content": content }),
        None => responses["204"] = json!({ "description": "Done" }),
    }
    operation
}
