//! `tealight serve`: joins the layers, and runs them.

use std::sync::Arc;

use anyhow::ensure;

use super::options::ServeOptions;
use crate::api::{self, App};
use crate::http::{self, Gate};
use crate::lambda::Function;
use crate::models::Registry;
use crate::request::RequestContext;
use crate::tasks::batch::BatchStore;

pub async fn serve(options: ServeOptions) -> anyhow::Result<()> {
    let (app, gate) = assemble(options);
    ensure!(app.batches.is_some() || !app.takes_batch_steps, "--batch-worker needs --batch-store");
    // SeBS events bring their own model, so such a server may have none.
    app.models.check(!app.takes_events).await?;
    let beside = async {
        if app.preloads {
            app.models.preload().await?;
        }
        if let Some(store) = &app.batches {
            store.run_queue(|| RequestContext::unhurried(&gate.budget), || api::batch_worker(&app)).await;
        }
        Ok(())
    };
    http::serve(&gate, api::router(&app, &gate), || api::busy_router(&app, &gate), beside).await
}

/// Does no I/O and builds nothing large: this runs before the port opens.
pub fn assemble(options: ServeOptions) -> (Arc<App>, Arc<Gate>) {
    let function = Function::from_env();
    let app = App {
        batches: BatchStore::new(&options.batches, function.is_some()),
        preloads: options.preload,
        takes_events: options.sebs,
        takes_batch_steps: options.batches.batch_worker,
        ..App::new(Registry::new(options.models, function.as_ref()))
    };
    let gate = Gate {
        options: options.http,
        is_on_lambda: function.is_some(),
        budget: app.models.budget().clone(),
        observer: app.telemetry.observer(),
    };
    (Arc::new(app), Arc::new(gate))
}
