//! What a pack promises: old ones open, damaged ones are refused.

use std::path::PathBuf;

use tealight_engine::*;

use crate::{
    oracle::{ERROR_LIMITS, oracle_logprobs},
    support::*,
};

/// The format versions, and the model whose packs each one wrote on x64. Never make them again.
const RELEASES: [(&str, Sizes); 3] = [("v1", TINY), ("v2", SPLIT), ("v3", WIDE)];

fn released(version: &str, name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests", "packs", version, name].iter().collect()
}

#[test]
fn packs_of_every_format_version_still_open() {
    assert_eq!(RELEASES.len(), PACK_VERSION as usize);
    let prompt = tokens(1, 40);
    for (version, sizes) in RELEASES {
        let expected = oracle_logprobs(&sizes, &prompt).unwrap();
        for (precision, limit) in
            ERROR_LIMITS.into_iter().filter(|(precision, _)| *precision != Q6 || version >= "v3")
        {
            let model = Model::open(&released(version, &format!("{precision}.pack"))).unwrap();
            assert_eq!(model.weight_precision(), precision);
            let found = logprobs(&Engine::start(model, EngineOptions::default()).unwrap(), &prompt);
            // The limits are the tiny model's. The others have larger logits, and less padding to spread errors over.
            let (error, limit) =
                (mean_error(&found, &expected), if version == "v1" { limit } else { 2.0 * limit });
            assert!(error < limit, "{version} {precision} is off by {error}");
        }
    }
}

/// Later versions split this model's head.
#[test]
fn a_head_that_version_1_stored_whole_is_read_whole() {
    let (model, prompt) = (Model::open(&released("v1", "whole-head.pack")).unwrap(), tokens(1, 40));
    let found = logprobs(&Engine::start(model, EngineOptions::default()).unwrap(), &prompt);
    let error = mean_error(&found, &oracle_logprobs(&SPLIT, &prompt).unwrap());
    assert!(error < 0.06, "off by {error}");
}

#[test]
fn a_pack_of_version_3_with_finer_ends_still_opens() {
    let (model, prompt) = (Model::open(&released("v3", "deep-q4.pack")).unwrap(), tokens(1, 40));
    let found = logprobs(&Engine::start(model, EngineOptions::default()).unwrap(), &prompt);
    let error = mean_error(&found, &oracle_logprobs(&DEEP, &prompt).unwrap());
    assert!(error < 0.4, "off by {error}");
}

/// An earlier build may have rounded its keys and values differently, so the scores are only close.
#[test]
fn prefixes_of_every_format_version_are_still_used() {
    for (version, _) in RELEASES {
        let [cold, warm] = [None, Some(released(version, "warm.pack"))].map(|warm_prefixes| {
            let options = EngineOptions { warm_prefixes, ..EngineOptions::default() };
            let engine = Engine::start(Model::open(&released(version, "q8.pack")).unwrap(), options).unwrap();
            let score_prompt = Some(PromptScoring { from: 33, top_logprobs: 0 });
            let scored =
                answer(&engine, Request { prompt: tokens(1, 60), score_prompt, ..Request::default() });
            (
                scored.cached_tokens,
                scored.prompt_scores.iter().map(|scores| scores.logprob).collect::<Vec<_>>(),
            )
        });
        assert_eq!((cold.0, warm.0), (0, 32));
        assert!(mean_error(&warm.1, &cold.1) < 0.02, "{version}");
    }
}

#[test]
fn the_size_and_parameters_are_known_beforehand() {
    for precision in PRECISIONS {
        assert_eq!(
            Design::Language(DEEP.config()).packed_size(precision),
            DEEP.packed(precision).len() as u64
        );
    }
    assert_eq!(
        TINY.config().parameters(),
        TINY.tensors().0.values().map(|(_, values)| values.len()).sum::<usize>()
    );
}

#[test]
fn damage_is_refused_with_its_cause() {
    let good = TINY.packed(Q8);
    let refusal = |bytes: &[u8]| open(bytes).err().expect("a damaged pack opened").to_string();
    assert!(refusal(b"").contains("not a file of this kind"));
    assert!(refusal(&good[..100]).contains("cut short"));
    assert!(refusal(&good[..good.len() - 1]).contains("cut short"));
    assert!(refusal(&[&good[..], &[0]].concat()).contains("too long"));
    assert!(refusal(&[&good[..8], &[99], &good[9..]].concat()).contains("format version 99"));

    let header_end = 56 + usize::from(u16::from_le_bytes([good[12], good[13]]));
    for at in 0..header_end {
        let mut altered = good.clone();
        altered[at] ^= 1;
        assert!(refusal(&altered).contains("cannot be used"));
    }
}

#[test]
fn a_checkpoint_that_does_not_fit_is_refused_by_tensor() {
    const NAME: &str = "model.layers.1.mlp.up_proj.weight";
    let refusal = |damage: fn(&mut Tensors)| {
        let mut tensors = TINY.tensors();
        damage(&mut tensors);
        let message = packed(&TINY.config(), &tensors, Q8).unwrap_err().to_string();
        assert!(message.contains(NAME), "{message}");
        message
    };
    assert!(refusal(|tensors| drop(tensors.0.remove(NAME))).contains("is missing"));
    assert!(refusal(|tensors| tensors.0.get_mut(NAME).unwrap().0.reverse()).contains("shape [40, 70]"));
    assert!(refusal(|tensors| tensors.0.get_mut(NAME).unwrap().1[9] = f32::NAN).contains("not finite"));
}
