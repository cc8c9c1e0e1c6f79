//! POST /events, for SeBS's 421.llm-inference: an event names a model in S3 and asks it one question.

use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::extract::State;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::App;
use crate::http::body::Json;
use crate::request::{Error, FieldNames, RequestContext, random};
use crate::tasks::generate::{self, GenerationRequest, Input, Options, Outcome, SamplingOptions};
use tealight_prompt::{Chat, Message, Role};
use tealight_store::{Files, Manifest, S3Location, Source};

#[derive(Deserialize)]
pub struct Event {
    bucket: String,
    model_prefix: String,
    model_id: String,
    files: Files,
    prompt: String,
    max_tokens: NonZeroUsize,
}

/// Names this instance. It is drawn at the first answer, so that copies of one snapshot differ.
static INSTANCE: OnceLock<String> = OnceLock::new();

/// Answer a SeBS benchmark event
#[utoipa::path(post, path = "/events", operation_id = "answer_event", request_body = Object,
    responses((status = 200, description = "The answer and its measurements, as SeBS wraps them", body = Object)))]
pub async fn answer(
    State(app): State<Arc<App>>,
    cx: RequestContext,
    Json(event): Json<Event>,
) -> Result<axum::Json<Value>, Error> {
    let begin = epoch_seconds();
    let lease = app.models.guest(&cx, &event.model_id, event.source()?).await?;
    let outcome = generate::start(lease, &cx, event.request()).await?.collect().await?;
    let text = outcome.choices.first().map(|choice| &choice.text);
    let result = json!({"text": text, "model_id": event.model_id});
    let is_cold = INSTANCE.get().is_none();
    let body = json!({
        "begin": begin,
        "end": epoch_seconds(),
        "results_time": 0,
        "is_cold": is_cold,
        "result": {"result": result, "measurement": measurement(&outcome)},
        "request_id": cx.id,
        "cold_start_var": std::env::var("cold_start").unwrap_or_default(),
        "container_id": INSTANCE.get_or_init(|| format!("{:08x}", random::seed() as u32)),
    });
    Ok(axum::Json(json!({"statusCode": 200, "body": body.to_string()})))
}

impl Event {
    fn request(&self) -> GenerationRequest {
        let messages = vec![Message::new(Role::User, &self.prompt)];
        let options = Options {
            max_tokens: Some(self.max_tokens.get()),
            sampling: SamplingOptions { temperature: Some(0.0), ..SamplingOptions::default() },
            names: FieldNames { input: "prompt", ..FieldNames::default() },
            ..Options::default()
        };
        GenerationRequest { input: Input::Chat(Chat { messages, ..Chat::default() }.into()), options }
    }

    fn source(&self) -> Result<Source, Error> {
        let location = S3Location::new(&self.bucket, &self.model_prefix)
            .map_err(|_| Error::invalid("bucket", "`bucket` must be the name of an S3 bucket."))?;
        let manifest =
            Manifest { model: self.model_id.clone(), revision: String::new(), files: self.files.clone() };
        Ok(Source::S3 { location, manifest: Some(manifest) })
    }
}

fn measurement(Outcome { usage, timings, .. }: &Outcome) -> Value {
    let microseconds = |time: Duration| time.as_micros() as u64;
    let generation = timings.queue + timings.prefill + timings.generation;
    let seconds = generation.max(Duration::from_micros(1)).as_secs_f64();
    json!({
        "download_time": microseconds(timings.download),
        "compute_time": microseconds(timings.init) + microseconds(generation),
        "model_download_time": microseconds(timings.download),
        "model_init_time": microseconds(timings.init),
        "generation_time": microseconds(generation),
        "input_tokens": usage.prompt_tokens,
        "output_tokens": usage.completion_tokens,
        "tokens_per_second": usage.total_tokens() as f64 / seconds,
        "model_reused": timings.engine_reused,
    })
}

fn epoch_seconds() -> String {
    Timestamp::now().strftime("%s%.6f").to_string()
}
