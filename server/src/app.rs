//! The state that all routes share.

use tokio::sync::Semaphore;

use crate::cli::ServeOptions;
use crate::context::{RequestContext, unix_time};
use crate::embedding::Embedder;
use crate::error::ApiError;
use crate::lambda::Function;
use crate::limits;
use crate::loader::{Lease, ModelLoader};
use crate::telemetry::Telemetry;

pub struct App {
    pub options: ServeOptions,
    pub model: ModelLoader,
    pub embedder: Option<Embedder>,
    pub function: Option<Function>,
    pub telemetry: Telemetry,
    /// In seconds since 1970.
    pub started: u64,
    /// One permit for each byte that large requests may still take.
    pub shared_memory: Semaphore,
}

impl App {
    /// Does no I/O and builds nothing large: this runs before the port opens.
    pub fn new(options: ServeOptions) -> Self {
        Self {
            model: ModelLoader::new(options.model.clone().unwrap_or_default(), &options),
            embedder: Embedder::from_options(&options),
            function: Function::from_env(),
            telemetry: Telemetry::default(),
            started: unix_time(),
            shared_memory: Semaphore::new(limits::SHARED_MEMORY_BYTES),
            options,
        }
    }

    /// The served model, loaded if need be, for a request that names it or names none.
    pub async fn lease(&self, cx: &RequestContext, asked: Option<&str>) -> Result<Lease, ApiError> {
        cx.before_deadline(async {
            if let Some(asked) = asked.filter(|asked| !asked.is_empty()) {
                self.check_name(asked).await?;
            }
            self.model.get().await
        })
        .await
    }

    pub async fn check_name(&self, asked: &str) -> Result<(), ApiError> {
        let served = self.model.name().await?;
        if asked == served { Ok(()) } else { Err(ApiError::model_not_found(asked, served)) }
    }
}

/// Runs CPU-bound work away from the thread that carries the streams, a few jobs at a time.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, ApiError> {
    static TURNS: Semaphore = Semaphore::const_new(3);
    in_turn(&TURNS, work).await
}

/// For work that is sure to take only milliseconds. It never waits behind a large body or a schema.
pub async fn briefly_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ApiError> {
    static TURNS: Semaphore = Semaphore::const_new(2);
    in_turn(&TURNS, work).await
}

async fn in_turn<T: Send + 'static>(
    turns: &'static Semaphore,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ApiError> {
    let turn = turns.acquire().await;
    let job = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        work()
    });
    job.await.map_err(|_| ApiError::unexpected())
}
