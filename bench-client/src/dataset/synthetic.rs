//! The data sets that are made from the vocabulary: random and prefix_repetition.

use anyhow::{Result, ensure};
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::{Prompt, Sampler, Tokenizer};

/// Text seldom needs more than two tries to come out at the length asked for.
const MAX_TRIES: usize = 32;

pub fn random(sampler: &Sampler) -> Result<Vec<Prompt>> {
    let data = sampler.data;
    let (Some(input), Some(output)) = data.lengths() else { unreachable!("random has both lengths") };
    let mut writer = Writer::new(sampler)?;
    let input = input.saturating_sub(writer.special_tokens);
    let prefix = writer.prefix(data.random_prefix_len)?;
    let mut lengths = sampler.shared_rng();
    // Before April 2025 the ratio ran the other way, and files said 1 for a fixed length.
    let ratio = data.random_range_ratio % 1.0;
    let mut around = |length: usize| {
        let (least, most) = ((length as f64 * (1.0 - ratio)).floor(), (length as f64 * (1.0 + ratio)).ceil());
        lengths.random_range(least as usize..=most as usize).max(1)
    };
    writer.prompts(&prefix, (0..sampler.count).map(|_| (around(input), around(output))))
}

pub fn prefix_repetition(sampler: &Sampler) -> Result<Vec<Prompt>> {
    let data = sampler.data;
    let output = data.output_len.unwrap_or(data.prefix_repetition_output_len);
    let prefixes = data.prefix_repetition_num_prefixes.min(sampler.count);
    let mut writer = Writer::new(sampler)?;
    let mut prompts = Vec::new();
    for _ in 0..prefixes {
        let prefix = writer.prefix(data.prefix_repetition_prefix_len)?;
        let lengths =
            std::iter::repeat_n((data.prefix_repetition_suffix_len, output), sampler.count / prefixes);
        prompts.extend(writer.prompts(&prefix, lengths)?);
    }
    prompts.shuffle(&mut sampler.shared_rng());
    Ok(prompts)
}

/// Writes text of an exact number of tokens.
struct Writer<'a> {
    tokenizer: &'a Tokenizer,
    /// How many a server adds to each prompt.
    special_tokens: usize,
    rng: ChaCha8Rng,
}

impl<'a> Writer<'a> {
    fn new(sampler: &Sampler<'a>) -> Result<Self> {
        let tokenizer = sampler.tokenizer;
        ensure!(!tokenizer.plain_ids().is_empty(), "the tokenizer has no ordinary tokens");
        Ok(Self {
            tokenizer,
            special_tokens: tokenizer.prompt_len("")?,
            rng: sampler.variant.rng(sampler.data.seed),
        })
    }

    fn prefix(&mut self, length: usize) -> Result<Vec<u32>> {
        Ok(self.extend(&[], length)?.1)
    }

    /// A prompt for each pair of tokens after the prefix and output tokens. Each has its own random numbers,
    /// so the number of cores changes nothing.
    fn prompts(
        &mut self,
        prefix: &[u32],
        lengths: impl Iterator<Item = (usize, usize)>,
    ) -> Result<Vec<Prompt>> {
        let orders: Vec<_> = lengths.map(|lengths| (lengths, self.rng.random())).collect();
        let write = |((more, output_tokens), seed)| {
            let (text, ids) = Self { rng: ChaCha8Rng::seed_from_u64(seed), ..*self }.extend(prefix, more)?;
            Ok(Prompt { text, input_tokens: ids.len() + self.special_tokens, output_tokens })
        };
        orders.into_par_iter().map(write).collect()
    }

    /// The text, and its tokens. Drawn tokens merge and split when their text is read again, but what was read
    /// once nearly always reads the same again. So each try draws too many, for the next to cut off.
    fn extend(&mut self, prefix: &[u32], more: usize) -> Result<(String, Vec<u32>)> {
        let length = prefix.len() + more;
        let (mut text, mut ids) = (String::new(), prefix.to_vec());
        for _ in 0..MAX_TRIES {
            ids.truncate(length);
            let missing = length - ids.len();
            ids.extend(self.draw().take(missing + missing / 8));
            text = self.tokenizer.decode(&ids)?;
            ids = self.tokenizer.encode(&text)?;
            if ids.len() == length {
                break;
            }
        }
        Ok((text, ids))
    }

    /// Consecutive tokens from a random offset, as in vLLM. One unrelated token leads, since a
    /// sweep has too many prompts for each to get an offset of its own.
    fn draw(&mut self) -> impl Iterator<Item = u32> + use<'a> {
        let ids = self.tokenizer.plain_ids();
        let [lead, offset] = [(); 2].map(|()| self.rng.random_range(0..ids.len()));
        std::iter::once(ids[lead]).chain(ids[offset..].iter().chain(ids.iter().cycle()).copied())
    }
}
