//! How requests are accepted, ended and refused.

use std::time::Instant;

use tealight_engine::*;

use crate::support::*;

fn q8() -> Engine {
    engine(Q8, EngineOptions::default())
}

fn favouring(token: u32, request: Request) -> Request {
    Request { sampling: Sampling { logit_bias: vec![(token, 100.0)], ..Sampling::default() }, ..request }
}

#[test]
fn a_stop_token_ends_the_answer_once_min_tokens_exist() {
    let stopping = Request { stop_tokens: vec![7], min_tokens: 3, ..favouring(7, request(tokens(1, 5), 10)) };
    let found = answer(&q8(), stopping);
    assert_eq!(
        (found.reason(), found.tokens.iter().position(|&token| token == 7)),
        (FinishReason::Stop, Some(3))
    );
    assert_eq!(found.tokens.len(), 4);
}

#[test]
fn an_answer_can_fill_the_context_exactly() {
    let found = answer(&engine(Q8, with_budget(64)), favouring(7, request(tokens(1, 5), 59)));
    assert_eq!((found.reason(), found.tokens), (FinishReason::Length, vec![7; 59]));
}

#[test]
fn scores_ignore_the_bias() {
    let engine = q8();
    let found = answer(&engine, favouring(7, request(tokens(1, 5), 1)));
    assert_eq!(found.scores[0].logprob, logprobs(&engine, &[tokens(1, 5), vec![7]].concat())[4]);
}

#[test]
fn a_deadline_ends_the_answer_cleanly() {
    let found = answer(&q8(), Request { deadline: Some(Instant::now()), ..request(tokens(1, 5), 400) });
    assert!(found.reason() == FinishReason::Deadline && found.tokens.len() <= 1);
}

#[test]
fn choices_share_their_prompt_and_differ() {
    let choice = |choice| Request {
        sampling: Sampling { choice, ..Sampling::default() },
        ..request(tokens(1, 250), 12)
    };
    let answers = answer_all(&q8(), (0..3).map(choice).collect());
    assert_eq!(answers.iter().map(|answer| answer.cached_tokens).collect::<Vec<_>>(), [0, 240, 240]);
    assert!(answers[0].tokens != answers[1].tokens && answers[1].tokens != answers[2].tokens);
}

#[test]
fn salts_keep_prefixes_apart() {
    let engine = q8();
    let cached = [None, Some(""), Some("a"), Some("a"), None].map(|salt| {
        answer(&engine, Request { cache_salt: salt.map(str::to_owned), ..request(tokens(1, 40), 1) })
            .cached_tokens
    });
    assert_eq!(cached, [0, 0, 0, 32, 32]);
}

#[test]
fn bad_requests_are_refused_whole() {
    let engine =
        engine(Q8, EngineOptions { max_queue: 2, max_model_len: Some(20), ..EngineOptions::default() });
    let refusal = |bad| engine.submit(vec![request(vec![1], 1), bad]).err();
    let unknown = Some(SubmitError::UnknownToken { id: 101, vocab_size: VOCAB });
    assert_eq!(refusal(request(vec![], 1)), Some(SubmitError::EmptyPrompt));
    assert_eq!(refusal(request(vec![101], 1)), unknown);
    assert_eq!(refusal(favouring(101, request(vec![1], 1))), unknown);
    let overflow = SubmitError::ContextOverflow { limit: 20, prompt_tokens: 1, max_tokens: usize::MAX };
    assert_eq!(refusal(request(vec![1], usize::MAX)), Some(overflow));
    assert_eq!(engine.submit(vec![request(vec![1], 1); 3]).err(), Some(SubmitError::QueueFull));
    assert_eq!(answer_all(&engine, vec![request(vec![1], 19); 2]).len(), 2);
}

#[test]
fn sampling_that_means_nothing_is_refused_by_name() {
    let (engine, plain) = (q8(), Sampling::default);
    for (setting, sampling) in [
        ("temperature", Sampling { temperature: f32::INFINITY, ..plain() }),
        ("temperature", Sampling { temperature: -1.0, ..plain() }),
        ("top_p", Sampling { top_p: f32::NAN, ..plain() }),
        ("min_p", Sampling { min_p: 1.5, ..plain() }),
        ("presence_penalty", Sampling { presence_penalty: f32::NEG_INFINITY, ..plain() }),
        ("frequency_penalty", Sampling { frequency_penalty: f32::NAN, ..plain() }),
        ("repetition_penalty", Sampling { repetition_penalty: 0.0, ..plain() }),
        ("logit_bias", Sampling { logit_bias: vec![(1, f32::INFINITY)], ..plain() }),
    ] {
        let refusal = engine.submit(vec![Request { sampling, ..request(vec![1], 1) }]).err();
        assert_eq!(refusal, Some(SubmitError::OutOfRange(setting)));
    }
}

#[test]
fn the_context_follows_the_budget_unless_it_was_asked_for() {
    assert_eq!(engine(Q8, with_budget(100)).max_model_len(), 96);
    let start = |options| Engine::start(open(&TINY.packed(Q8)).unwrap(), options).err().unwrap();
    let asking = |tokens| EngineOptions { max_model_len: Some(tokens), ..with_budget(100) };
    assert!(matches!(start(asking(97)), StartError::BudgetTooSmall { tokens: 97, .. }));
    assert!(matches!(start(asking(513)), StartError::ContextTooLong { asked: 513, limit: 512 }));
    assert!(matches!(start(with_budget(0)), StartError::BudgetTooSmall { .. }));
}

#[test]
fn weights_that_give_nan_give_an_error() {
    for precision in PRECISIONS {
        let mut bytes = TINY.packed(precision);
        let middle = bytes.len() / 2;
        bytes[middle..].fill(0xff);
        let engine = Engine::start(open(&bytes).unwrap(), EngineOptions::default()).unwrap();
        let found = answer(&engine, request(tokens(1, 5), 5));
        assert_eq!((found.tokens, found.end), (vec![], Err(GenerationError::NotANumber)));
    }
}

#[test]
fn a_crowd_with_too_few_pages_and_readers_that_leave_frees_everything() {
    let engine = engine(Q8, EngineOptions { max_queue: 500, ..with_budget(128) });
    let crowd: Vec<Request> =
        (0..500).map(|index| request(tokens(index % 20, 5 + index as usize % 20), 20)).collect();
    let staying: Vec<_> =
        engine.submit(crowd).unwrap().into_iter().enumerate().filter(|(index, _)| index % 3 == 1).collect();
    let roomy = q8();
    let expected: Vec<Answer> =
        (0..20).map(|seed| answer(&roomy, request(tokens(seed, 5 + seed as usize), 20))).collect();
    for (index, events) in staying {
        assert_eq!(Answer::read(events).content(), expected[index % 20].content());
    }
    let Stats { waiting, running, kv_pages_used, .. } = engine.stats();
    assert_eq!((waiting, running, kv_pages_used), (0, 0, 0));
}
