//! An answer does not depend on how it was computed. Keys and values are in 8 bits, but with f32 weights.

use tealight_engine::*;

use crate::support::*;

fn requests() -> Vec<Request> {
    let shapes = [(1, 40), (15, 20), (16, 1), (17, 33), (130, 30), (260, 5), (47, 0)];
    let requests = shapes.iter().zip(0..).map(|(&(prompt_len, max_tokens), seed)| Request {
        sampling: Sampling { seed, temperature: (seed % 3) as f32 / 2.0, ..Sampling::default() },
        score_prompt: (seed % 2 == 0).then_some(PromptScoring { from: prompt_len / 2, top_logprobs: 1 }),
        ..request(tokens(seed, prompt_len), max_tokens)
    });
    requests.collect()
}

/// One at a time, on one thread, with no cache and no guesses.
fn plain_answers(precision: WeightPrecision, requests: &[Request]) -> Vec<Answer> {
    let options = EngineOptions { threads: 1, speculate: false, ..EngineOptions::default() };
    let pack = WIDE.packed(precision);
    let fresh = || Engine::start(open(&pack).unwrap(), options.clone()).unwrap();
    requests.iter().map(|request| answer(&fresh(), request.clone())).collect()
}

#[track_caller]
pub fn assert_same(found: &[Answer], expected: &[Answer]) {
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        assert_eq!((found.content(), &found.end), (expected.content(), &expected.end));
    }
}

#[test]
fn in_a_batch_on_any_threads_and_instructions() {
    for precision in PRECISIONS {
        let expected = plain_answers(precision, &requests());
        for (instruction_set, threads) in InstructionSet::available().zip([3, 2, 4]) {
            let engine = WIDE
                .engine(precision, EngineOptions { threads, instruction_set, ..EngineOptions::default() });
            assert_same(&answer_all(&engine, requests()), &expected);
        }
    }
}

#[test]
fn from_the_prefix_cache() {
    let engine = WIDE.engine(Q8, EngineOptions::default());
    let (first, second) = (answer_all(&engine, requests()), answer_all(&engine, requests()));
    assert_same(&second, &first);
    let cached: Vec<usize> = second.iter().map(|answer| answer.cached_tokens).collect();
    assert_eq!(cached, [0, 0, 0, 16, 64, 256, 16]);
}

#[test]
fn as_lines_of_a_batch_that_part_within_a_page() {
    let line = |seed| request([tokens(1, 43), tokens(seed, 9)].concat(), 12);
    let (engine, lines) = (WIDE.engine(Q8, EngineOptions::default()), [2, 3, 4].map(line));
    let behind =
        |line: &Request| Answer::read(engine.submit_with(vec![line.clone()], &[], true).unwrap().remove(0));
    assert_same(&lines.each_ref().map(behind), &plain_answers(Q8, &lines));
}

#[test]
fn as_a_prompt_and_as_generated_tokens() {
    let engine = WIDE.engine(Q8, EngineOptions::default());
    let generated = answer(&engine, request(tokens(1, 20), 150));
    let rescored = logprobs(&engine, &[tokens(1, 20), generated.tokens].concat());
    assert!(generated.scores.iter().map(|scores| scores.logprob).eq(rescored[19..].iter().copied()));
}

#[test]
fn after_being_pre_empted() {
    let kv_budget_bytes = 192 * WIDE.config().kv_bytes_per_token_at(KvPrecision::Q8);
    let requests: Vec<Request> = (0..6).map(|seed| request(tokens(seed, 10), 90)).collect();
    let engine = WIDE.engine(Q8, EngineOptions { kv_budget_bytes, ..EngineOptions::default() });
    assert_same(&answer_all(&engine, requests.clone()), &plain_answers(Q8, &requests));
    assert!(engine.stats().preemptions > 0);
    assert_eq!(engine.stats().kv_pages_used, 0);
}

#[test]
fn with_a_prediction_that_is_partly_right() {
    for temperature in [0.0, 1.0] {
        let plain = Request {
            sampling: Sampling { temperature, ..Sampling::default() },
            ..request(tokens(1, 9), 120)
        };
        let expected = &plain_answers(Q8, std::slice::from_ref(&plain))[0];
        let mut prediction = expected.tokens.clone();
        prediction.splice(40..43, tokens(2, 7));
        prediction[90] = (prediction[90] + 1) % VOCAB as u32;

        let engine = WIDE.engine(Q8, EngineOptions::default());
        let found = answer(&engine, Request { prediction, ..plain });
        assert_eq!(found.content(), expected.content());
        let (stats, finish) = (engine.stats(), found.end.unwrap());
        assert!(
            stats.accepted_draft_tokens > 60 && stats.drafted_tokens > stats.accepted_draft_tokens,
            "{stats:?}"
        );
        assert_eq!(finish.accepted_prediction_tokens + finish.rejected_prediction_tokens, 124);
        assert!(finish.accepted_prediction_tokens > 30, "{finish:?}");
    }
}

#[test]
fn from_prefixes_baked_at_pack_time() {
    let prefixes = [tokens(1, 200), [tokens(1, 40), tokens(2, 30)].concat(), tokens(3, 5)];
    let mut baked = Vec::new();
    bake_prefixes(open(&WIDE.packed(Q8)).unwrap(), &prefixes, 2, &mut baked).unwrap();
    let requests = prefixes.map(|prefix| request([prefix, tokens(4, 3)].concat(), 8));
    let found = with_file(&baked, |path| {
        let options = EngineOptions { warm_prefixes: Some(path.into()), ..EngineOptions::default() };
        let mut fine_tune = WIDE.tensors();
        fine_tune.0.get_mut("model.layers.1.self_attn.q_proj.weight").unwrap().1[0] += 0.1;
        let other = packed(&WIDE.config(), &fine_tune, Q8).unwrap();
        let refusal = Engine::start(open(&other).unwrap(), options.clone()).err().unwrap();
        assert!(refusal.to_string().contains("another model or precision"), "{refusal}");
        answer_all(&WIDE.engine(Q8, options), requests.to_vec())
    });
    assert_same(&found, &plain_answers(Q8, &requests));
    assert_eq!(found.iter().map(|answer| answer.cached_tokens).collect::<Vec<_>>(), [192, 64, 0]);
}
