//! POST /v1/decisions: closed questions about an input, answered with probabilities.

mod options;

use std::collections::HashSet;
use std::hash::Hash;
use std::ops::RangeInclusive;
use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use self::options::{Choice, ChoiceEntry, ChoiceValue, Level, LevelEntry};
use super::responses::{ResponseInput, ResponseUsage};
use crate::api::App;
use crate::api::fields::checks;
use crate::api::fields::conversation::Content;
use crate::http::body::Json;
use crate::request::Error;
use crate::request::RequestContext;
use crate::request::Timings;
use crate::request::lanes::SLOW;
use crate::request::limits;
use crate::tasks::decide::{self, Decided, Options};

#[derive(Deserialize, ToSchema)]
pub struct DecisionRequest {
    model: Option<String>,
    input: ResponseInput,
    #[schema(min_items = 1, max_items = 400)]
    questions: Vec<Question>,
    /// Requests share cached prompts only when their salts are equal.
    cache_salt: Option<String>,
    /// Stands in for `cache_salt`.
    prompt_cache_key: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[schema(as = DecisionQuestion)]
struct Question {
    r#type: Kind,
    instructions: Content,
    /// Returned with the answer. The model does not see it.
    name: Option<String>,
    /// For a `choice`.
    #[schema(min_items = 2, max_items = 255)]
    choices: Option<Vec<ChoiceEntry>>,
    /// For a `score`, lowest first.
    #[schema(min_items = 2, max_items = 255)]
    levels: Option<Vec<LevelEntry>>,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = DecisionQuestionType)]
enum Kind {
    Predicate,
    Choice,
    Score,
}

#[derive(Serialize, ToSchema)]
pub struct Decision {
    model: String,
    /// In the order of the questions.
    answers: Vec<Answer>,
    usage: ResponseUsage,
    timings: Timings,
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schema(as = DecisionAnswer)]
enum Answer {
    Predicate {
        name: Option<String>,
        probability: f64,
    },
    Choice {
        name: Option<String>,
        choice: ChoiceValue,
        confidence: f64,
        probabilities: Vec<ChoiceProbability>,
    },
    Score {
        name: Option<String>,
        score: f64,
        confidence: f64,
        probabilities: Vec<LevelProbability>,
    },
}

#[derive(Serialize, ToSchema)]
struct ChoiceProbability {
    value: ChoiceValue,
    probability: f64,
}

#[derive(Serialize, ToSchema)]
struct LevelProbability {
    /// The level's place, from zero.
    value: usize,
    label: String,
    probability: f64,
}

/// Answer predicate, choice and score questions about an input
#[utoipa::path(post, path = "/v1/decisions", operation_id = "create_decision", request_body = DecisionRequest,
    responses((status = 200, description = "The answers", body = Decision)))]
pub async fn create(
    State(app): State<Arc<App>>,
    cx: RequestContext,
    Json(request): Json<DecisionRequest>,
) -> Result<Response, Error> {
    let DecisionRequest { model, input, questions, cache_salt, prompt_cache_key } = request;
    check_count("questions", questions.len(), 1..=limits::QUESTIONS)?;
    let cache_key = checks::cache_salt("prompt_cache_key", prompt_cache_key)?;
    let cache_salt = checks::cache_salt("cache_salt", cache_salt)?.or(cache_key);
    let mut images = Vec::new();
    let input = input.into_messages(&mut images)?;
    limits::check_filled("input", input.len())?;
    let parsed = questions.into_iter().enumerate().map(|(index, question)| question.parse(index));
    let (asked, forms): (Vec<_>, Vec<_>) = parsed.collect::<Result<_, _>>()?;

    let lease = app.models.language(&cx, model.as_deref()).await?;
    let Decided { model, probabilities, usage, timings } =
        decide::decide(lease, &cx, decide::DecisionRequest { input, images, questions: asked, cache_salt })
            .await?;
    SLOW.run_if(cx.is_large(), move || {
        let answers = forms.into_iter().zip(probabilities).map(|(form, odds)| form.fill(odds)).collect();
        axum::Json(Decision { model, answers, usage: usage.into(), timings }).into_response()
    })
    .await
}

fn check_count(param: &str, count: usize, allowed: RangeInclusive<usize>) -> Result<(), Error> {
    if allowed.contains(&count) {
        return Ok(());
    }
    let (least, most) = allowed.into_inner();
    Err(Error::invalid(param, format!("`{param}` has {count} entries, and must have {least} to {most}.")))
}

/// What an answer repeats of its question.
enum Form {
    Predicate { name: Option<String> },
    Choice { name: Option<String>, choices: Vec<Choice> },
    Score { name: Option<String>, levels: Vec<Level> },
}

impl Question {
    fn parse(self, index: usize) -> Result<(decide::Question, Form), Error> {
        let Self { r#type, instructions, name, choices, levels } = self;
        let param = |field: &str| format!("questions[{index}].{field}");
        let instructions = instructions.into_text(|| param("instructions"))?;
        let form = match r#type {
            Kind::Predicate => Form::Predicate { name },
            Kind::Choice => Form::Choice {
                name,
                choices: distinct(&param("choices"), choices, |choice: &Choice| &choice.value)?,
            },
            Kind::Score => Form::Score {
                name,
                levels: distinct(&param("levels"), levels, |level: &Level| &level.label)?,
            },
        };
        Ok((decide::Question { instructions, options: form.options() }, form))
    }
}

/// A question's options, which must be there and differ in `key`.
fn distinct<T, K: Eq + Hash>(
    param: &str,
    entries: Option<Vec<impl Into<T>>>,
    key: fn(&T) -> &K,
) -> Result<Vec<T>, Error> {
    let options: Vec<T> = entries.ok_or_else(|| Error::missing(param))?.into_iter().map(Into::into).collect();
    check_count(param, options.len(), 2..=limits::QUESTION_OPTIONS)?;
    let mut seen = HashSet::new();
    match options.iter().position(|option| !seen.insert(key(option))) {
        Some(index) => Err(Error::invalid(param, format!("`{param}[{index}]` repeats an earlier entry."))),
        None => Ok(options),
    }
}

impl Form {
    fn options(&self) -> Options {
        match self {
            Self::Predicate { .. } => Options::YesOrNo { yes_first: true },
            Self::Choice { choices, .. } => {
                match Vec::from_iter(choices.iter().map(Choice::bare_boolean))[..] {
                    [Some(yes_first), Some(_)] => Options::YesOrNo { yes_first },
                    _ => Options::Labelled(choices.iter().map(|choice| choice.label(choices)).collect()),
                }
            }
            Self::Score { levels, .. } => Options::Labelled(levels.iter().map(Level::label).collect()),
        }
    }

    fn fill(self, odds: Vec<f64>) -> Answer {
        let confidence = odds.iter().copied().fold(0.0, f64::max);
        match self {
            Self::Predicate { name } => Answer::Predicate { name, probability: odds[0] },
            Self::Choice { name, choices } => {
                let best = odds.iter().position(|odds| *odds == confidence).unwrap_or(0);
                let choice = choices[best].value.clone();
                let entry = |(Choice { value, .. }, probability)| ChoiceProbability { value, probability };
                let probabilities = choices.into_iter().zip(odds).map(entry).collect();
                Answer::Choice { name, choice, confidence, probabilities }
            }
            Self::Score { name, levels } => {
                let score = odds.iter().enumerate().map(|(value, odds)| value as f64 * odds).sum();
                let labels = levels.into_iter().map(|level| level.label).enumerate();
                let entry = |((value, label), probability)| LevelProbability { value, label, probability };
                Answer::Score {
                    name,
                    score,
                    confidence,
                    probabilities: labels.zip(odds).map(entry).collect(),
                }
            }
        }
    }
}
