//! The routes that describe the server. None of them loads the model or waits for the engine.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::header;
use axum::response::IntoResponse;
use serde::Serialize;
use utoipa::ToSchema;

use crate::app::App;
use crate::blocking::QUICK;
use crate::error::{ApiError, ErrorKind};

#[derive(Serialize, ToSchema)]
pub struct Health {
    status: &'static str,
}

/// Check that the server is up
///
/// With `--preload` this is 503 until the model is loaded.
#[utoipa::path(get, path = "/health", security(()), responses((status = 200, description = "Ready", body = Health)))]
pub async fn health(State(app): State<Arc<App>>) -> Result<Json<Health>, ApiError> {
    if app.options.preload && app.model.ready().is_none() {
        return Err(ApiError::new(ErrorKind::Loading, "The model is still loading."));
    }
    Ok(Json(Health { status: "ok" }))
}

/// Read Prometheus metrics
#[utoipa::path(get, path = "/metrics",
    responses((status = 200, description = "Prometheus's text format", body = String, content_type = "text/plain")))]
pub async fn metrics(State(app): State<Arc<App>>) -> Result<impl IntoResponse, ApiError> {
    let text = QUICK.run(move || app.telemetry.render(app.model.ready().as_deref())).await?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

#[derive(Serialize, ToSchema)]
pub struct ModelList {
    object: &'static str,
    data: Vec<ModelCard>,
}

#[derive(Serialize, ToSchema)]
pub struct ModelCard {
    id: String,
    object: &'static str,
    /// When the server started.
    created: i64,
    owned_by: &'static str,
    /// Known once the model is loaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    max_model_len: Option<usize>,
}

/// The language model, and then the embedding model if there is one.
async fn cards(app: &App) -> Result<Vec<ModelCard>, ApiError> {
    let card = |id: &str, max_model_len| ModelCard {
        id: id.to_owned(),
        object: "model",
        created: app.started.as_second(),
        owned_by: "tealight",
        max_model_len,
    };
    let context = app.model.ready().map(|loaded| loaded.model.engine.max_model_len());
    let mut cards = vec![card(app.model.name().await?, context)];
    if let Some(embedder) = &app.embedder {
        cards.push(card(embedder.name().await?, None));
    }
    Ok(cards)
}

/// List the served models
#[utoipa::path(get, path = "/v1/models", responses((status = 200, description = "The models", body = ModelList)))]
pub async fn list_models(State(app): State<Arc<App>>) -> Result<Json<ModelList>, ApiError> {
    Ok(Json(ModelList { object: "list", data: cards(&app).await? }))
}

/// Describe the served model
#[utoipa::path(get, path = "/v1/models/{id}", params(("id" = String, Path, description = "The served name")),
    responses((status = 200, description = "The model", body = ModelCard)))]
pub async fn get_model(
    State(app): State<Arc<App>>,
    id: Result<Path<String>, PathRejection>,
) -> Result<Json<ModelCard>, ApiError> {
    let Path(id) = id.map_err(|rejection| ApiError::invalid("model", rejection.body_text()))?;
    let not_found = ApiError::model_not_found(&id, app.model.name().await?);
    cards(&app).await?.into_iter().find(|card| card.id == id).map(Json).ok_or(not_found)
}
