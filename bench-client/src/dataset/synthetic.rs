//! The data sets that are made from the vocabulary: random and prefix_repetition.

use anyhow::{Result, ensure};
use rand::Rng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use super::{Prompt, Sampler, Tokenizer};

/// Text seldom needs more than three tries to come out at the length asked for.
const MAX_TRIES: usize = 32;

pub fn random(sampler: &Sampler) -> Result<Vec<Prompt>> {
    let data = sampler.data;
    let (Some(input), Some(output)) = data.lengths() else { unreachable!("random has both lengths") };
    let input = input.saturating_sub(sampler.tokenizer.prompt_len("")?);
    let mut writer = Writer::new(sampler)?;
    let prefix = writer.prefix(data.random_prefix_len)?;
    let mut lengths = sampler.shared_rng();
    // Before April 2025 the ratio ran the other way, and files said 1 for a fixed length.
    let ratio = data.random_range_ratio % 1.0;
    let mut around = |length: usize| {
        let (least, most) = ((length as f64 * (1.0 - ratio)).floor(), (length as f64 * (1.0 + ratio)).ceil());
        lengths.random_range(least as usize..=most as usize).max(1)
    };
    (0..sampler.count).map(|_| writer.prompt(&prefix, around(input), around(output))).collect()
}

pub fn prefix_repetition(sampler: &Sampler) -> Result<Vec<Prompt>> {
    let data = sampler.data;
    let output = data.output_len.unwrap_or(data.prefix_repetition_output_len);
    let prefixes = data.prefix_repetition_num_prefixes.min(sampler.count);
    let mut writer = Writer::new(sampler)?;
    let mut prompts = Vec::new();
    for _ in 0..prefixes {
        let prefix = writer.prefix(data.prefix_repetition_prefix_len)?;
        for _ in 0..sampler.count / prefixes {
            prompts.push(writer.prompt(&prefix, data.prefix_repetition_suffix_len, output)?);
        }
    }
    prompts.shuffle(&mut sampler.shared_rng());
    Ok(prompts)
}

/// Writes text of an exact number of tokens.
struct Writer<'a> {
    tokenizer: &'a Tokenizer,
    rng: ChaCha8Rng,
}

impl<'a> Writer<'a> {
    fn new(sampler: &Sampler<'a>) -> Result<Self> {
        ensure!(!sampler.tokenizer.plain_ids().is_empty(), "the tokenizer has no ordinary tokens");
        Ok(Self { tokenizer: sampler.tokenizer, rng: sampler.variant.rng(sampler.data.seed) })
    }

    fn prefix(&mut self, length: usize) -> Result<Vec<u32>> {
        self.tokenizer.encode(&self.extend(Vec::new(), length)?)
    }

    fn prompt(&mut self, prefix: &[u32], more: usize, output_tokens: usize) -> Result<Prompt> {
        let text = self.extend(prefix.to_vec(), prefix.len() + more)?;
        Ok(Prompt { input_tokens: self.tokenizer.prompt_len(&text)?, text, output_tokens })
    }

    /// Tokens merge and split when their text is read again, so cut or add until the count holds.
    fn extend(&mut self, mut ids: Vec<u32>, length: usize) -> Result<String> {
        let mut text = String::new();
        for _ in 0..MAX_TRIES {
            ids.truncate(length);
            let missing = length - ids.len();
            ids.extend(self.draw().take(missing));
            text = self.tokenizer.decode(&ids)?;
            ids = self.tokenizer.encode(&text)?;
            if ids.len() == length {
                break;
            }
        }
        Ok(text)
    }

    /// Consecutive tokens from a random offset, as in vLLM. One unrelated token leads, since a
    /// sweep has too many prompts for each to get an offset of its own.
    fn draw(&mut self) -> impl Iterator<Item = u32> + use<'a> {
        let ids = self.tokenizer.plain_ids();
        let [lead, offset] = [(); 2].map(|()| self.rng.random_range(0..ids.len()));
        std::iter::once(ids[lead]).chain(ids[offset..].iter().chain(ids.iter().cycle()).copied())
    }
}
