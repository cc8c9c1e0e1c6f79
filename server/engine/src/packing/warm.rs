//! Computes the keys and values of the prompts that a pack is to start with.

use std::io::Write;

use tealight_kernels::{Cpu, InstructionSet, PAGE_TOKENS};

use crate::cache::warm;
use crate::forward::{Decoder, Place, Room, Scratch};
use crate::pack::{Model, PackError};

/// Writes the file for [`crate::EngineOptions::warm_prefixes`]. Each prefix is kept up to its last
/// full page of 16 tokens.
pub fn bake_prefixes(
    model: Model,
    prefixes: &[Vec<u32>],
    threads: usize,
    out: &mut dyn Write,
) -> Result<(), PackError> {
    let config = model.config();
    let longest = prefixes.iter().map(Vec::len).max().unwrap_or(0);
    if longest >= config.context_length {
        let limit = config.context_length;
        return Err(PackError::Prefixes(format!(
            "one has {longest} tokens, and the model's context is {limit}"
        )));
    }
    if let Some(token) = prefixes.iter().flatten().find(|&&token| token as usize >= config.vocab_size) {
        return Err(PackError::Prefixes(format!("token {token} is outside the model's vocabulary")));
    }
    let prefixes: Vec<_> =
        prefixes.iter().map(|tokens| tokens.as_chunks::<PAGE_TOKENS>().0.concat()).collect();
    warm::write_head(&model, &prefixes, out)?;

    let mut cpu = Cpu::new(InstructionSet::fastest(), threads)?;
    let ((mut cache, rooms), mut scratch) = (Room::several(&model, 1, longest)?, Scratch::default());
    for tokens in prefixes.iter().filter(|tokens| !tokens.is_empty()) {
        let place = Place { is_long: tokens.len() > config.short_context(), ..rooms[0].place() };
        Decoder::new(&model, &mut cpu, &mut cache, &mut scratch).prefill(tokens, 0, place)?;
        let mut pages = place.pages[..tokens.len() / PAGE_TOKENS].iter().chain(place.state);
        pages.try_for_each(|&page| out.write_all(cache.page(page)))?;
    }
    Ok(out.flush()?)
}
