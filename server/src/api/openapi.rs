//! GET /openapi.json, generated from the wire types.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use utoipa::OpenApi;
use utoipa::openapi::schema::AnyOf;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{AllOfBuilder, Content, OneOf, Ref, RefOr, ResponseBuilder, Schema};

use super::fields::parameters::Parameters;
use super::openai::ErrorEnvelope;
use super::{App, anthropic, routes};

#[derive(OpenApi)]
#[openapi(
    info(title = "Tealight"),
    components(schemas(Parameters, ErrorEnvelope, anthropic::ErrorEnvelope)),
    security((), ("api_key" = []))
)]
struct Document;

/// Read this document
#[utoipa::path(get, path = "/openapi.json", responses((status = 200, description = "OpenAPI 3.1", body = Object)))]
pub async fn document(State(app): State<Arc<App>>) -> Json<utoipa::openapi::OpenApi> {
    let mut document = Document::openapi();
    routes::all(&app).into_iter().for_each(|route| document.merge((route.document)()));
    // The router marks a parameter that may hold slashes, and OpenAPI has no such mark.
    let paths = std::mem::take(&mut document.paths.paths).into_iter();
    document.paths.paths = paths.map(|(path, item)| (path.replace("{*", "{"), item)).collect();
    add_shared_parts(&mut document);
    Json(document)
}

/// What routes have in common: the key, the error envelope and the generation parameters.
fn add_shared_parts(document: &mut utoipa::openapi::OpenApi) {
    let components = document.components.get_or_insert_default();
    components.add_security_scheme("api_key", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    for name in ["ChatRequest", "CompletionRequest", "ResponseRequest", "MessagesRequest"] {
        if let Some(own) = components.schemas.remove(name) {
            let both = AllOfBuilder::new().item(own).item(Ref::from_schema_name("Parameters"));
            components.schemas.insert(name.into(), both.into());
        }
    }
    // The forms of an untagged enum may overlap, and the first that fits is taken.
    for schema in components.schemas.values_mut() {
        if let RefOr::T(Schema::OneOf(OneOf { items, description, .. })) = schema {
            let (items, description) = (std::mem::take(items), description.take());
            *schema = Schema::AnyOf(AnyOf { items, description, ..AnyOf::default() }).into();
        }
    }
    for (name, path) in &mut document.paths.paths {
        let schema = if anthropic::owns(name) { "MessagesErrorEnvelope" } else { "ErrorEnvelope" };
        let envelope = Content::new(Some(Ref::from_schema_name(schema)));
        let error =
            ResponseBuilder::new().description("An error").content("application/json", envelope).build();
        for operation in [&mut path.get, &mut path.post, &mut path.delete].into_iter().flatten() {
            operation.responses.responses.insert("default".into(), error.clone().into());
            // utoipa tags each operation with its Rust module.
            operation.tags = None;
        }
    }
}
