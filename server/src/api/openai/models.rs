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

impl ModelCard {
    fn new(app: &App, Served { name, context, .. }: Served) -> Self {
        let created = app.started.as_second();
        Self { id: name, object: "model", created, owned_by: "tealight", max_model_len: context }
    }
}

/// List the served models
#[utoipa::path(get, path = "/v1/models", responses((status = 200, description = "The models", body = ModelList)))]
pub async fn list_models(State(app): State<Arc<App>>, cx: RequestContext) -> Result<Json<ModelList>, Error> {
    let data = app.models.served(&cx).await?.into_iter().map(|model| ModelCard::new(&app, model)).collect();
    Ok(Json(ModelList { object: "list", data }))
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
    Ok(Json(ModelCard::new(&app, app.models.find(&cx, &id).await?)))
}
