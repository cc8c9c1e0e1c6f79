//! What a pack promises: old ones open, damaged ones are refused.

use std::path::PathBuf;

use tealight_engine::*;

use crate::{
    oracle::{ERROR_LIMITS, oracle_logprobs},
    support::*,
};

fn released(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests", "packs", "v1", name].iter().collect()
}

/// The files were written on x64, by format version 1, from the tiny model. Never make them again.
#[test]
fn packs_of_format_version_1_still_open() {
    let prompt = tokens(1, 40);
    let expected = oracle_logprobs(&prompt).unwrap();
    for (precision, limit) in ERROR_LIMITS {
        let model = Model::open(&released(&format!("{precision}.pack"))).unwrap();
        assert_eq!(model.precision(), precision);
        let found = logprobs(&Engine::start(model, EngineOptions::default()).unwrap(), &prompt);
        assert!(mean_error(&found, &expected) < limit, "{precision}");
    }
}

#[test]
fn prefixes_of_format_version_1_are_still_used() {
    let [cold, warm] = [None, Some(released("warm.pack"))].map(|warm_prefixes| {
        let options = EngineOptions { warm_prefixes, ..EngineOptions::default() };
        answer(
            &Engine::start(Model::open(&released("q8.pack")).unwrap(), options).unwrap(),
            request(tokens(1, 40), 8),
        )
    });
    assert_eq!((warm.cached_tokens, warm.content()), (32, cold.content()));
}

#[test]
fn the_size_and_parameters_are_known_beforehand() {
    for precision in PRECISIONS {
        assert_eq!(packed_size(&config(), precision), packed(precision).len() as u64);
    }
    assert_eq!(
        config().parameters(),
        Tensors::tiny().0.values().map(|(_, values)| values.len()).sum::<usize>()
    );
}

#[test]
fn damage_is_refused_with_its_cause() {
    let good = packed(Precision::Q8);
    let refusal = |bytes: &[u8]| open(bytes).err().expect("a damaged pack opened").to_string();
    assert!(refusal(b"").contains("not a file of this kind"));
    assert!(refusal(&good[..100]).contains("cut short"));
    assert!(refusal(&good[..good.len() - 1]).contains("cut short"));
    assert!(refusal(&[&good[..], &[0]].concat()).contains("too long"));
    assert!(refusal(&[&good[..8], &[2], &good[9..]].concat()).contains("format version 2"));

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
        let mut tensors = Tensors::tiny();
        damage(&mut tensors);
        let message = pack(&config(), &tensors, Precision::Q8, &mut Vec::new()).unwrap_err().to_string();
        assert!(message.contains(NAME), "{message}");
        message
    };
    assert!(refusal(|tensors| drop(tensors.0.remove(NAME))).contains("is missing"));
    assert!(refusal(|tensors| tensors.0.get_mut(NAME).unwrap().0.reverse()).contains("shape [40, 70]"));
    assert!(refusal(|tensors| tensors.0.get_mut(NAME).unwrap().1[9] = f32::NAN).contains("not finite"));
}
