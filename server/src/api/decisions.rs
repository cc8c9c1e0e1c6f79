//! POST /v1/decisions: closed questions about an input, answered with probabilities.

use std::collections::HashSet;
use std::sync::Arc;

use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::conversation::Content;
use super::extract::{Json, missing_field};
use super::responses::{ResponseInput, ResponseUsage};
use crate::app::App;
use crate::context::RequestContext;
use crate::decision::{self, Label, Options};
use crate::error::ApiError;
use crate::generation::Timings;
use crate::limits;

const MAX_QUESTIONS: usize = 400;
const MAX_OPTIONS: usize = 255;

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
    choices: Option<Vec<Choice>>,
    /// For a `score`, lowest first.
    #[schema(min_items = 2, max_items = 255)]
    levels: Option<Vec<Level>>,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = DecisionQuestionType)]
enum Kind {
    Predicate,
    Choice,
    Score,
}

#[derive(Deserialize, ToSchema)]
#[schema(as = DecisionChoice)]
struct Choice {
    value: ChoiceValue,
    description: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Hash, Deserialize, Serialize, ToSchema)]
#[serde(untagged, expecting = "expected a string or a boolean")]
#[schema(as = DecisionValue)]
enum ChoiceValue {
    Text(String),
    Boolean(bool),
}

#[derive(Deserialize, ToSchema)]
#[schema(as = DecisionLevel)]
struct Level {
    label: String,
    description: Option<String>,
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
) -> Result<axum::Json<Decision>, ApiError> {
    let DecisionRequest { model, input, questions, cache_salt, prompt_cache_key } = request;
    count("questions", questions.len(), 1, MAX_QUESTIONS)?;
    for (param, salt) in [("cache_salt", &cache_salt), ("prompt_cache_key", &prompt_cache_key)] {
        limits::check(param, salt.as_ref().map_or(0, String::len), limits::CACHE_SALT_BYTES, "bytes")?;
    }
    let input = input.into_messages()?;
    if input.is_empty() {
        return Err(ApiError::invalid("input", "`input` must hold at least one item."));
    }
    let parsed = questions.into_iter().enumerate().map(|(index, question)| question.parse(index));
    let (asked, forms): (Vec<_>, Vec<_>) = parsed.collect::<Result<_, _>>()?;

    let lease = app.lease(&cx, model.as_deref()).await?;
    let model = lease.model.name.clone();
    let decided = decision::decide(lease, &cx, input, asked, cache_salt.or(prompt_cache_key)).await?;
    let answers = forms.into_iter().zip(decided.probabilities).map(|(form, odds)| form.fill(odds)).collect();
    Ok(axum::Json(Decision { model, answers, usage: decided.usage.into(), timings: decided.timings }))
}

fn count(param: &str, count: usize, least: usize, most: usize) -> Result<(), ApiError> {
    if (least..=most).contains(&count) {
        return Ok(());
    }
    Err(ApiError::invalid(param, format!("`{param}` has {count} entries, and must have {least} to {most}.")))
}

/// What an answer repeats of its question.
struct Form {
    kind: Kind,
    name: Option<String>,
    choices: Vec<Choice>,
    levels: Vec<Level>,
}

impl Question {
    fn parse(self, index: usize) -> Result<(decision::Question, Form), ApiError> {
        let param = |field: &str| format!("questions[{index}].{field}");
        let instructions = self.instructions.into_text(|| param("instructions"))?;
        let mut form = Form { kind: self.r#type, name: self.name, choices: Vec::new(), levels: Vec::new() };
        let options = match self.r#type {
            Kind::Predicate => Options::YesOrNo { yes_first: true },
            Kind::Choice => {
                form.choices = self.choices.ok_or_else(|| missing_field(&param("choices")))?;
                check_options(&param("choices"), form.choices.iter().map(|choice| &choice.value))?;
                match Vec::from_iter(form.choices.iter().map(Choice::bare_boolean))[..] {
                    [Some(yes_first), Some(_)] => Options::YesOrNo { yes_first },
                    _ => Options::Labelled(
                        form.choices.iter().map(|choice| choice.label(&form.choices)).collect(),
                    ),
                }
            }
            Kind::Score => {
                form.levels = self.levels.ok_or_else(|| missing_field(&param("levels")))?;
                check_options(&param("levels"), form.levels.iter().map(|level| &level.label))?;
                let label = |level: &Level| Label {
                    text: level.label.clone(),
                    description: level.description.clone(),
                };
                Options::Labelled(form.levels.iter().map(label).collect())
            }
        };
        Ok((decision::Question { instructions, options }, form))
    }
}

fn check_options<T: Eq + std::hash::Hash>(
    param: &str,
    mut options: impl ExactSizeIterator<Item = T>,
) -> Result<(), ApiError> {
    count(param, options.len(), 2, MAX_OPTIONS)?;
    let mut seen = HashSet::new();
    match options.position(|option| !seen.insert(option)) {
        Some(index) => Err(ApiError::invalid(param, format!("`{param}[{index}]` repeats an earlier entry."))),
        None => Ok(()),
    }
}

impl Choice {
    fn bare_boolean(&self) -> Option<bool> {
        match (&self.value, &self.description) {
            (ChoiceValue::Boolean(value), None) => Some(*value),
            _ => None,
        }
    }

    /// How the model sees the value. A boolean and a string with the same text must look different.
    fn label(&self, all: &[Choice]) -> Label {
        let text = match &self.value {
            ChoiceValue::Boolean(value) => value.to_string(),
            ChoiceValue::Text(text) => {
                let twin = text.parse().map(ChoiceValue::Boolean);
                let has_twin = twin.is_ok_and(|twin| all.iter().any(|other| other.value == twin));
                if has_twin || text.trim().is_empty() { format!("the text '{text}'") } else { text.clone() }
            }
        };
        Label { text, description: self.description.clone() }
    }
}

impl Form {
    fn fill(self, odds: Vec<f64>) -> Answer {
        let (name, confidence) = (self.name, odds.iter().copied().fold(0.0, f64::max));
        match self.kind {
            Kind::Predicate => Answer::Predicate { name, probability: odds[0] },
            Kind::Choice => {
                let best = odds.iter().position(|odds| *odds == confidence).unwrap_or(0);
                let choice = self.choices[best].value.clone();
                let entry = |(Choice { value, .. }, probability)| ChoiceProbability { value, probability };
                let probabilities = self.choices.into_iter().zip(odds).map(entry).collect();
                Answer::Choice { name, choice, confidence, probabilities }
            }
            Kind::Score => {
                let score = odds.iter().enumerate().map(|(value, odds)| value as f64 * odds).sum();
                let entry = |(value, (Level { label, .. }, probability))| LevelProbability {
                    value,
                    label,
                    probability,
                };
                let probabilities = self.levels.into_iter().zip(odds).enumerate().map(entry).collect();
                Answer::Score { name, score, confidence, probabilities }
            }
        }
    }
}
