//! The HTTP server around the routes: start-up, guards, connections and shutdown.

mod connections;
mod routers;
mod track;

use std::sync::Arc;

use anyhow::{Context, bail};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

pub use self::routers::router;
use crate::app::App;
use crate::error::ApiError;
use crate::options::ServeOptions;

/// Serves until a signal has been heard and the requests in progress have ended.
pub async fn serve(options: ServeOptions) -> anyhow::Result<()> {
    let app = Arc::new(App::new(options));
    app.check()?;
    let listener = connections::listen(&app.options.host, app.options.port)?;
    let stopping = CancellationToken::new();
    let signals = stop_on_signals(stopping.clone())?;

    let address = listener.local_addr()?;
    tracing::info!("listening on http://{address}");
    if !address.ip().is_loopback() && app.options.api_key.is_none() {
        tracing::warn!("anyone who can reach this address can use the model; set --api-key to require a key");
    }
    tokio::select! {
        () = connections::serve(listener, &app, stopping) => Ok(()),
        result = signals => result,
        Err(error) = preload(&app) => Err(error.into()),
    }
}

async fn preload(app: &App) -> Result<(), ApiError> {
    if app.options.preload {
        // First, so that /health, which waits for the language model, covers it too.
        if let Some(embedder) = &app.embedder {
            embedder.get().await?;
        }
        app.model.get().await?;
    }
    Ok(())
}

/// The first signal drains. The future ends at the second.
fn stop_on_signals(stopping: CancellationToken) -> anyhow::Result<impl Future<Output = anyhow::Result<()>>> {
    let listen = |kind| signal(kind).context("cannot listen for signals");
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    Ok(async move {
        let mut next_signal =
            async || tokio::select! { _ = terminate.recv() => (), _ = interrupt.recv() => () };
        next_signal().await;
        tracing::info!("finishing the requests in progress; signal again to stop at once");
        stopping.cancel();
        next_signal().await;
        bail!("stopped before the requests in progress had ended")
    })
}
