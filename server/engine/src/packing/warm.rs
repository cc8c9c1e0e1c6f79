//! Computes the keys and values of the prompts that a pack is to start with.

use std::io::Write;

use tealight_kernels::{Cpu, InstructionSet, PAGE_TOKENS};

use crate::cache::warm;
use crate::forward::{Decoder, Scratch};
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

    let pages: Vec<u32> = (0..=(longest / PAGE_TOKENS) as u32).collect();
    let mut cpu = Cpu::new(InstructionSet::fastest(), threads)?;
    let (mut cache, mut scratch) = (model.kv_cache(pages.len())?, Scratch::default());
    for tokens in &prefixes {
        Decoder::new(&model, &mut cpu, &mut cache, &mut scratch).prefill(tokens, 0, &pages)?;
        pages[..tokens.len() / PAGE_TOKENS].iter().try_for_each(|&page| out.write_all(cache.page(page)))?;
    }
    Ok(out.flush()?)
}
