//! HTTP itself, for any routes: connections, keys, body limits, stream framing and shutdown.

pub mod body;
mod connections;
mod failure;
mod keys;
mod layers;
mod local;
mod options;
mod signals;
pub mod sse;
mod track;

use std::sync::Arc;

use anyhow::bail;
use axum::Router;
use tokio_util::sync::CancellationToken;

pub use self::failure::with_errors_as;
pub use self::keys::{Access, guard};
pub use self::local::post as post_locally;
pub use self::options::HttpOptions;
pub use self::signals::Signals;
use crate::memory::Budget;
use crate::request::{Error, Observer};

/// What every request passes on its way in.
pub struct Gate {
    pub options: HttpOptions,
    pub is_on_lambda: bool,
    pub budget: Arc<Budget>,
    pub observer: Observer,
}

/// Serves until `beside` fails, or a signal has been heard and the requests in progress have ended.
/// `busy_router` is for connections past the limit.
pub async fn serve(
    gate: &Gate,
    router: Router,
    busy_router: impl FnOnce() -> Router,
    beside: impl Future<Output = Result<(), Error>>,
) -> anyhow::Result<()> {
    let listener = connections::listen(&gate.options.host, gate.options.port)?;
    let stopping = CancellationToken::new();
    let signals = stop_on_signals(stopping.clone())?;

    let address = listener.local_addr()?;
    tracing::info!("listening on http://{address}");
    if !address.ip().is_loopback() && gate.options.keys().next().is_none() {
        tracing::warn!("anyone who can reach this address can use the model; set --api-key to require a key");
    }
    tokio::select! {
        () = connections::serve(listener, gate, router, busy_router, stopping) => Ok(()),
        result = signals => result,
        Err(error) = beside => Err(error.into()),
    }
}

/// The first signal drains. The future ends at the second.
fn stop_on_signals(stopping: CancellationToken) -> anyhow::Result<impl Future<Output = anyhow::Result<()>>> {
    let mut signals = Signals::new()?;
    Ok(async move {
        signals.next().await;
        tracing::info!("finishing the requests in progress; signal again to stop at once");
        stopping.cancel();
        signals.next().await;
        bail!("stopped before the requests in progress had ended")
    })
}
