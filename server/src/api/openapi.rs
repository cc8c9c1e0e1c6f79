//! GET /openapi.json, generated from the wire types.

use axum::Json;
use utoipa::openapi::schema::AnyOf;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{AllOfBuilder, Content, OneOf, Ref, RefOr, ResponseBuilder, Schema};
use utoipa::{Modify, OpenApi};

use super::parameters::Parameters;
use super::{chat, completions, decisions, embeddings, page, responses, status, tokenize};
use crate::error::ErrorEnvelope;

#[derive(OpenApi)]
#[openapi(
    info(title = "Tealight"),
    paths(
        chat::create,
        completions::create,
        responses::create,
        decisions::create,
        embeddings::create,
        page::chat_page,
        status::list_models,
        status::get_model,
        status::health,
        status::metrics,
        tokenize::tokenize,
        tokenize::detokenize,
        tokenize::tokenizer_info,
    ),
    components(schemas(Parameters, ErrorEnvelope)),
    modifiers(&SharedParts),
    security((), ("api_key" = []))
)]
struct Document;

pub async fn document() -> Json<utoipa::openapi::OpenApi> {
    Json(Document::openapi())
}

/// What routes have in common: the key, the error envelope and the generation parameters.
struct SharedParts;

impl Modify for SharedParts {
    fn modify(&self, document: &mut utoipa::openapi::OpenApi) {
        let components = document.components.get_or_insert_default();
        components.add_security_scheme("api_key", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
        for name in ["ChatRequest", "CompletionRequest", "ResponseRequest"] {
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
        let envelope = Content::new(Some(Ref::from_schema_name("ErrorEnvelope")));
        let error =
            ResponseBuilder::new().description("An error").content("application/json", envelope).build();
        for path in document.paths.paths.values_mut() {
            for operation in [&mut path.get, &mut path.post].into_iter().flatten() {
                operation.responses.responses.insert("default".into(), error.clone().into());
                // utoipa tags each operation with its Rust module.
                operation.tags = None;
            }
        }
    }
}
