//! Families with a state, shared keys or a RoPE that changes: every way of computing an answer gives the same bits,
//! and prefixes are found again.

use serde_json::json;
use tealight_engine::*;

use crate::families::{checkpoint, config_of};
use crate::same_bits::assert_same;
use crate::support::*;

const CASES: [&str; 4] = ["lfm2", "qwen3.5", "gemma4", "phi4-long"];
const WITH_STATE: [&str; 2] = ["lfm2", "qwen3.5"];
const END_OF_TURN: u32 = 66;

struct Subject(Vec<u8>);

impl Subject {
    fn new(case: &str, precision: WeightPrecision) -> Self {
        Self(packed(&config_of(case, json!({})).unwrap(), &checkpoint(case), precision).unwrap())
    }

    fn engine(&self, options: EngineOptions) -> Engine {
        Engine::start(open(&self.0).unwrap(), options).unwrap()
    }

    /// One at a time, on one thread, with no cache and no guesses.
    fn plain_answers(&self, requests: &[Request]) -> Vec<Answer> {
        let options = EngineOptions { threads: 1, speculate: false, ..EngineOptions::default() };
        requests.iter().map(|request| answer(&self.engine(options.clone()), request.clone())).collect()
    }
}

fn words(seed: u64, len: usize) -> Vec<u32> {
    tokens(seed, len).iter().map(|token| token % END_OF_TURN).collect()
}

fn requests() -> Vec<Request> {
    let shapes = [(1, 60), (16, 1), (17, 33), (39, 4), (130, 30), (260, 5), (47, 0)];
    let requests = shapes.iter().zip(0..).map(|(&(prompt_len, max_tokens), seed)| Request {
        sampling: Sampling { seed, temperature: (seed % 3) as f32 / 2.0, ..Sampling::default() },
        score_prompt: (seed % 2 == 0).then_some(PromptScoring { from: prompt_len / 2, top_logprobs: 1 }),
        ..request(words(seed, prompt_len), max_tokens)
    });
    requests.collect()
}

#[test]
fn in_a_batch_on_any_threads_and_instructions_and_from_the_cache() {
    for (case, precision) in CASES.iter().flat_map(|case| [Q8, Q4, F32].map(|precision| (case, precision))) {
        let subject = Subject::new(case, precision);
        let expected = subject.plain_answers(&requests());
        for (instruction_set, threads) in InstructionSet::available().zip([3, 2, 4]) {
            let engine =
                subject.engine(EngineOptions { threads, instruction_set, ..EngineOptions::default() });
            assert_same(&answer_all(&engine, requests()), &expected);
            let again = answer_all(&engine, requests());
            assert_same(&again, &expected);
            assert_eq!(again[5].cached_tokens, 256, "{case}");
        }
    }
}

#[test]
fn a_generated_token_scores_as_the_last_of_a_prompt() {
    for case in CASES {
        let subject = Subject::new(case, Q8);
        let generated = answer(&subject.engine(EngineOptions::default()), request(words(1, 20), 150));
        for count in [1, 19, 20, 21, 149] {
            let prompt = [&words(1, 20), &generated.tokens[..count]].concat();
            assert_eq!(
                subject.plain_answers(&[request(prompt, 1)])[0].scores,
                generated.scores[count..=count],
                "{case}"
            );
        }
    }
}

#[test]
fn with_only_bounds_on_capped_logits() {
    let subject = Subject::new("gemma4", Q8);
    let unscored = |request: &Request| Request { top_logprobs: None, score_prompt: None, ..request.clone() };
    let screened = subject.plain_answers(&Vec::from_iter(requests().iter().map(unscored)));
    assert!(
        screened
            .iter()
            .zip(subject.plain_answers(&requests()))
            .all(|(found, whole)| found.tokens == whole.tokens)
    );
}

#[test]
fn after_being_pre_empted_within_the_budget() {
    for case in CASES {
        let subject = Subject::new(case, Q8);
        let kv_budget_bytes = 3 * subject.engine(EngineOptions::default()).sequence_bytes(64);
        let requests: Vec<Request> = (0..6).map(|seed| request(words(seed, 10), 90)).collect();
        let engine = subject.engine(EngineOptions { kv_budget_bytes, ..EngineOptions::default() });
        assert_same(&answer_all(&engine, requests.clone()), &subject.plain_answers(&requests));
        let Stats { preemptions, kv_pages_used, kv_pages_total, .. } = engine.stats();
        assert!(preemptions > 0 && kv_pages_used == 0, "{case}");
        assert_eq!(kv_pages_total * 16 * engine.kv_bytes_per_token(), kv_budget_bytes);
    }
}

#[test]
fn a_budget_must_hold_the_state() {
    let subject = Subject::new("qwen3.5", Q8);
    let needed = subject.engine(EngineOptions::default()).sequence_bytes(100);
    let options = |kv_budget_bytes| EngineOptions {
        kv_budget_bytes,
        max_model_len: Some(100),
        ..EngineOptions::default()
    };
    let refusal = Engine::start(open(&subject.0).unwrap(), options(needed - 1)).err();
    assert!(
        matches!(refusal, Some(StartError::BudgetTooSmall { needed_bytes, .. }) if needed_bytes == needed)
    );
    let (engine, requests) = (subject.engine(options(needed)), vec![request(words(1, 60), 40); 2]);
    assert_same(&answer_all(&engine, requests.clone()), &subject.plain_answers(&requests));
}

#[test]
fn with_guesses_that_are_partly_right() {
    for case in CASES {
        let subject = Subject::new(case, Q8);
        let plain = [1, 2].map(|seed| request(words(seed, 9), 120));
        let expected = subject.plain_answers(&plain);
        let predicted = plain.iter().zip(&expected).map(|(plain, expected)| {
            let mut prediction = expected.tokens.clone();
            prediction.splice(40..43, words(2, 7));
            prediction[90] = (prediction[90] + 1) % END_OF_TURN;
            Request { prediction, ..plain.clone() }
        });
        let engine = subject.engine(EngineOptions::default());
        let found = answer_all(&engine, predicted.collect());
        assert!(
            found.iter().zip(&expected).all(|(found, expected)| found.content() == expected.content()),
            "{case}"
        );
        let stats = engine.stats();
        assert!(
            stats.accepted_draft_tokens > 100 && stats.drafted_tokens > stats.accepted_draft_tokens,
            "{stats:?}"
        );

        // The last snapshot may lie among guesses.
        let sequel = [request([words(1, 9), expected[0].tokens.clone(), words(3, 5)].concat(), 5)];
        let found = answer_all(&engine, sequel.to_vec());
        assert_same(&found, &subject.plain_answers(&sequel));
        assert_eq!(found[0].cached_tokens, 128, "{case}");
    }
}

/// Dictates three tokens after every two free ones.
#[derive(Clone)]
struct Refrain(usize);

impl Steering for Refrain {
    fn dictated(&self) -> &[u32] {
        (self.0 % 5).checked_sub(2).map_or(&[], |done| &[5, 6, 7][done..])
    }

    fn accept(&mut self, _token: u32) {
        self.0 += 1;
    }

    fn duplicate(&self) -> Box<dyn Steering> {
        Box::new(self.clone())
    }
}

#[test]
fn with_forced_tokens_scored_or_not() {
    for case in CASES {
        let subject = Subject::new(case, Q8);
        let steered =
            Request { grammar: Some(Grammar::steered(None, Refrain(0))), ..request(words(1, 9), 61) };
        let [scored, unscored] = [Some(2), None].map(|top_logprobs| {
            answer(&subject.engine(EngineOptions::default()), Request { top_logprobs, ..steered.clone() })
        });
        assert_eq!((&scored.tokens, &scored.tokens[2..5]), (&unscored.tokens, &[5, 6, 7][..]));
        let last = request([&words(1, 9), &scored.tokens[..60]].concat(), 1);
        assert_eq!(subject.plain_answers(&[last])[0].scores, scored.scores[60..], "{case}");
    }
}

#[test]
fn choices_system_prompts_and_next_turns_start_from_a_snapshot() {
    let turn = |seed, len| [words(seed, len), vec![END_OF_TURN]].concat();
    let chat = |turns: &[Vec<u32>], choice| Request {
        stop_tokens: vec![END_OF_TURN],
        sampling: Sampling { choice, ..Sampling::default() },
        ..request([turns.concat(), words(9, 4)].concat(), 6)
    };
    for case in WITH_STATE {
        let subject = Subject::new(case, Q8);
        let engine = subject.engine(EngineOptions::default());
        for (requests, cached) in [
            (
                Vec::from_iter((0..3).map(|choice| chat(&[turn(1, 50), turn(2, 58)], choice))),
                &[0, 112, 112][..],
            ),
            (vec![chat(&[turn(1, 50), turn(3, 40)], 0)], &[48]),
            (vec![chat(&[turn(1, 50), turn(2, 58), turn(4, 9), turn(5, 30)], 0)], &[96]),
        ] {
            let found = answer_all(&engine, requests.clone());
            assert_same(&found, &subject.plain_answers(&requests));
            assert_eq!(Vec::from_iter(found.iter().map(|answer| answer.cached_tokens)), cached, "{case}");
        }
    }
}

#[test]
fn a_batchs_lines_compute_their_common_prefix_once() {
    let lines = Vec::from_iter((2..6).map(|seed| request([words(1, 70), words(seed, 9)].concat(), 12)));
    for case in WITH_STATE {
        let subject = Subject::new(case, Q8);
        let engine = subject.engine(EngineOptions::default());
        let found = Vec::from_iter(
            engine.submit_with(lines.clone(), &[], true).unwrap().into_iter().map(Answer::read),
        );
        assert_same(&found, &subject.plain_answers(&lines));
        assert_eq!(Vec::from_iter(found.iter().map(|answer| answer.cached_tokens)), [0, 64, 64, 64]);
    }
}

#[test]
fn from_prefixes_baked_at_either_precision() {
    let prefixes = [words(1, 200), [words(1, 40), words(2, 30)].concat(), words(3, 5)];
    let requests = prefixes.clone().map(|prefix| request([prefix, words(4, 3)].concat(), 8));
    let compute = Compute::new(InstructionSet::fastest(), 1).unwrap();
    for (case, baked_at) in
        CASES.iter().flat_map(|case| [KvPrecision::Q8, KvPrecision::F16].map(|at| (case, at)))
    {
        let (subject, mut baked) = (Subject::new(case, Q8), Vec::new());
        let model = open(&subject.0).unwrap().with_kv_precision(baked_at, &compute).unwrap();
        assert_eq!(model.kv_precision(), baked_at, "{case}");
        bake_prefixes(model, &prefixes, 2, &mut baked).unwrap();
        let found = with_file(&baked, |path| {
            let options = EngineOptions { warm_prefixes: Some(path.into()), ..EngineOptions::default() };
            answer_all(&subject.engine(options), requests.to_vec())
        });
        assert_same(&found, &subject.plain_answers(&requests));
        assert_eq!(Vec::from_iter(found.iter().map(|answer| answer.cached_tokens)), [192, 64, 0], "{case}");
    }
}
