//! A request without scores samples from bounds on the logits. It must draw the same tokens.

use tealight_engine::*;

use crate::support::*;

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
    for precision in [Precision::Q8, Precision::Q4] {
        let engine =
            Engine::start(open(&SPLIT.packed(precision)).unwrap(), EngineOptions::default()).unwrap();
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
    let engine =
        Engine::start(open(&SPLIT.packed(Precision::Q8)).unwrap(), EngineOptions::default()).unwrap();
    let stop_tokens: Vec<u32> = (0..SPLIT.vocab as u32).filter(|token| token % 8 != 0).collect();
    let request =
        Request { prompt: tokens(1, 9), max_tokens: 50, min_tokens: 50, stop_tokens, ..Request::default() };
    let drawn = answer(&engine, request).tokens;
    assert!(drawn.len() == 50 && drawn.iter().all(|token| token % 8 == 0), "{drawn:?}");
}
