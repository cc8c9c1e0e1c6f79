//! GET /v1/models. It loads nothing.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use serde::Serialize;
use utoipa::ToSchema;

use crate::api::App;
use crate::models::Served;
use crate::request::{Error, RequestContext};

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

/// The language model, and then the encoders.
async fn cards(app: &App, cx: &RequestContext) -> Result<Vec<ModelCard>, Error> {
    let card = |Served { name, context }| ModelCard {
        id: name,
        object: "model",
        created: app.started.as_second(),
        owned_by: "tealight",
        max_model_len: context,
    };
    Ok(app.models.served(cx).await?.into_iter().map(card).collect())
}

/// List the served models
#[utoipa::path(get, path = "/v1/models", responses((status = 200, description = "The models", body = ModelList)))]
pub async fn list_models(State(app): State<Arc<App>>, cx: RequestContext) -> Result<Json<ModelList>, Error> {
    Ok(Json(ModelList { object: "list", data: cards(&app, &cx).await? }))
}

/// Describe the served model
#[utoipa::path(get, path = "/v1/models/{*id}", params(("id" = String, Path, description = "The served name")),
    responses((status = 200, description = "The model", body = ModelCard)))]
pub async fn get_model(
    State(app): State<Arc<App>>,
    cx: RequestContext,
    id: Result<Path<String>, PathRejection>,
) -> Result<Json<ModelCard>, Error> {
    let Path(id) = id.map_err(|rejection| Error::invalid("model", rejection.body_text()))?;
    let cards = cards(&app, &cx).await?;
    let not_found = Error::model_not_found(&id, cards.first().map_or("none", |card| &card.id));
    cards.into_iter().find(|card| card.id == id).map(Json).ok_or(not_found)
}
