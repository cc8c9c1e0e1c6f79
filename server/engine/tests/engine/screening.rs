//! A request without scores samples from bounds on the logits. It must draw the same tokens.

use tealight_engine::*;

use crate::support::*;

fn split_engine(options: EngineOptions) -> Engine {
    Engine::start(open(&SPLIT.packed(Q8)).unwrap(), options).unwrap()
}

fn unscored(seed: u64, max_tokens: usize) -> Request {
    let sampling = Sampling { seed, temperature: (seed % 3) as f32 / 2.0, ..Sampling::default() };
    Request { prompt: tokens(seed, 9), max_tokens, sampling, ..Request::default() }
}

fn samplings() -> [Sampling; 7] {
    let plain = Sampling::default;
    let bias = (0..SPLIT.vocab as u32).step_by(3).map(|token| (token, token as f32 % 7.0 - 3.0));
    [
        plain(),
        Sampling { temperature: 0.0, ..plain() },
        Sampling { temperature: 0.02, ..plain() },
        Sampling { temperature: 2.0, seed: 5, ..plain() },
        Sampling { logit_bias: bias.collect(), ..plain() },
        Sampling { temperature: 0.0, repetition_penalty: 1.5, frequency_penalty: -0.2, ..plain() },
        Sampling { top_p: 0.8, ..plain() },
    ]
}

#[test]
fn scores_change_no_token_alone_or_in_a_mixed_batch() {
    for (sizes, precision) in [(SPLIT, Q8), (SPLIT, Q4), (UNTIED, Q8)] {
        let engine =
            Engine::start(open(&sizes.packed(precision)).unwrap(), EngineOptions::default()).unwrap();
        let pairs = samplings().into_iter().zip(0..).flat_map(|(sampling, seed)| {
            let scored = Request { sampling, ..request(tokens(seed, 20), 100) };
            [Request { top_logprobs: None, ..scored.clone() }, scored]
        });
        let requests: Vec<Request> = pairs.collect();
        let together = answer_all(&engine, requests.clone());
        for (pair, together) in requests.chunks(2).zip(together.chunks(2)) {
            let [screened, scored] = [0, 1].map(|index| answer(&engine, pair[index].clone()));
            assert_eq!(screened.tokens.len(), 100);
            assert_eq!(screened.tokens, scored.tokens, "{:?}", pair[0].sampling);
            assert_eq!(
                (together[0].content(), together[1].content()),
                (screened.content(), scored.content())
            );
        }
    }
}

#[test]
fn a_token_that_is_ruled_out_stays_so_when_its_panel_is_refined() {
    let engine = split_engine(EngineOptions::default());
    let allowing = |allowed: fn(u32) -> bool| {
        let stop_tokens = (0..SPLIT.vocab as u32).filter(|&token| !allowed(token)).collect();
        answer(&engine, Request { min_tokens: 50, stop_tokens, ..unscored(2, 50) })
    };
    let drawn = allowing(|token| token % 8 == 0).tokens;
    assert!(drawn.len() == 50 && drawn.iter().all(|token| token % 8 == 0), "{drawn:?}");
    assert_eq!(allowing(|token| token == 649).tokens, [649; 50]);
    assert_eq!(allowing(|_| false).end, Err(GenerationError::NoTokenAllowed));
}

/// There are more rows than the head takes at once.
#[test]
fn a_crowd_draws_the_same_on_any_threads_and_instructions() {
    let requests: Vec<Request> = (0..30).map(|seed| unscored(seed, 12)).collect();
    let plain = split_engine(EngineOptions { threads: 1, speculate: false, ..EngineOptions::default() });
    let scored = |request: &Request| Request { top_logprobs: Some(0), ..request.clone() };
    let expected: Vec<_> = requests.iter().map(|request| answer(&plain, scored(request)).tokens).collect();
    for (instruction_set, threads) in InstructionSet::available().zip([3, 2, 4]) {
        let engine = split_engine(EngineOptions { threads, instruction_set, ..EngineOptions::default() });
        let found = answer_all(&engine, requests.clone()).into_iter().map(|answer| answer.tokens);
        assert_eq!(found.collect::<Vec<_>>(), expected);
    }
}

#[test]
fn bounds_that_are_not_numbers_give_an_error() {
    let mut bytes = SPLIT.packed(Q8);
    let middle = bytes.len() / 2;
    bytes[middle..].fill(0xff);
    let found =
        answer(&Engine::start(open(&bytes).unwrap(), EngineOptions::default()).unwrap(), unscored(2, 5));
    assert_eq!((found.tokens, found.end), (vec![], Err(GenerationError::NotANumber)));
}
