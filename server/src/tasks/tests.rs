//! The tasks with no server around them, on a tiny pack.

use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::{Args, FromArgMatches};
use tealight_prompt::{Chat, Message, Role};

use super::decide::{self, DecisionRequest, Question};
use super::generate::{self, Choice, Finish, GenerationRequest, Input, Options};
use super::tokenize::{self, Text};
use crate::models::{ModelOptions, Registry};
use crate::request::{Error, ErrorKind, RequestContext};

fn registry() -> Registry {
    let pack = concat!("--model=", env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/packs/v1");
    let flags =
        ModelOptions::augment_args(clap::Command::new("")).get_matches_from(["", pack, "--threads=1"]);
    Registry::new(ModelOptions::from_arg_matches(&flags).unwrap(), None)
}

fn context(models: &Registry) -> RequestContext {
    context_until(models, Instant::now() + Duration::from_secs(600))
}

fn context_until(models: &Registry, deadline: Instant) -> RequestContext {
    RequestContext::new("id".into(), "test".into(), deadline, models.budget(), Arc::new(drop))
}

fn question() -> Vec<Message> {
    vec![Message::new(Role::User, "Is the cafe open?")]
}

async fn answer(models: &Registry, options: Options) -> Result<Choice, Error> {
    let (cx, input) = (context(models), Input::Chat(Chat { messages: question(), ..Chat::default() }.into()));
    let generation =
        generate::start(models.language(&cx, None).await?, &cx, GenerationRequest { input, options });
    Ok(generation.await?.collect().await?.choices.remove(0))
}

#[tokio::test]
async fn a_finish_carries_the_stop_string_that_matched() {
    let (models, capped) =
        (registry(), || Options { max_tokens: Some(8), ignore_eos: true, ..Options::default() });
    let whole = answer(&models, capped()).await.unwrap();
    assert_eq!(whole.finish, Some(Finish::TokenCap));

    let stop: String = whole.text.chars().skip(2).take(2).collect();
    let cut =
        answer(&models, Options { stop: vec!["never".into(), stop.clone()], ..capped() }).await.unwrap();
    assert_eq!(Some(&*cut.text), whole.text.split(&stop).next());
    assert_eq!(cut.finish, Some(Finish::StopString(stop)));
}

#[tokio::test]
async fn an_error_has_a_kind_and_names_its_field() {
    let options = Options { max_tokens: Some(1 << 20), ..Options::default() };
    let error = answer(&registry(), options).await.err().unwrap();
    assert_eq!((error.kind(), error.field()), (ErrorKind::ContextOverflow, Some("messages")));
}

#[tokio::test]
async fn a_decision_is_a_distribution() {
    let models = registry();
    let (cx, options) = (context(&models), decide::Options::YesOrNo { yes_first: true });
    let questions = vec![Question { instructions: "Open?".into(), options }];
    let request = DecisionRequest { input: question(), images: Vec::new(), questions, cache_salt: None };
    let decided = decide::decide(models.language(&cx, None).await.unwrap(), &cx, request).await.unwrap();
    assert_eq!((&*decided.model, decided.probabilities[0].len()), ("tiny", 2));
    assert!((decided.probabilities[0].iter().sum::<f64>() - 1.0).abs() < 1e-9);
}

#[tokio::test]
async fn no_task_prepares_anything_once_its_time_is_up() {
    let models = registry();
    let lease = async || models.language(&context(&models), None).await.unwrap();
    let cx = context_until(&models, Instant::now());

    let input = Input::Chat(Chat { messages: question(), ..Chat::default() }.into());
    let request = GenerationRequest { input, options: Options { choices: Some(2), ..Options::default() } };
    let outcome = generate::start(lease().await, &cx, request).await.unwrap().collect().await.unwrap();
    let finishes: Vec<_> = outcome.choices.into_iter().flat_map(|choice| choice.finish).collect();
    assert_eq!((finishes, outcome.usage.total_tokens()), (vec![Finish::Deadline; 2], 0));

    let options = decide::Options::YesOrNo { yes_first: true };
    let questions = vec![Question { instructions: "Open?".into(), options }];
    let request = DecisionRequest { input: question(), images: Vec::new(), questions, cache_salt: None };
    let error = decide::decide(lease().await, &cx, request).await.err().unwrap();
    assert_eq!((error.kind(), error.field()), (ErrorKind::Invalid, Some("questions")));

    let text = Text::Plain { text: "Hi".into(), add_special_tokens: true };
    assert_eq!(
        tokenize::tokenize(lease().await.model, &cx, text).await.unwrap_err().kind(),
        ErrorKind::OutOfTime
    );
}
