//! The data sets that are made from the vocabulary: random, random-rerank and prefix_repetition.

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
    let mut around = length_drawer(sampler);
    let prompts = writer.prompts(&prefix, (0..sampler.count).map(|_| (around(input), around(output))))?;
    Ok(prompts.chunks(sampler.batch_size).map(|batch| joined(&batch[0], &batch[1..])).collect())
}

/// One query, with other documents in each request. A reranker reads the query, a separator and a document
/// as one input. An embedding model reads each text alone, so there the query counts as a prompt.
pub fn random_rerank(sampler: &Sampler) -> Result<Vec<Prompt>> {
    let (Some(input), _) = sampler.data.lengths() else { unreachable!("random-rerank has an input length") };
    let mut writer = Writer::new(sampler)?;
    let (special, apart) = (writer.special_tokens, sampler.data.no_reranker);
    let mut around = length_drawer(sampler);
    let query_share = if apart { input } else { (input / 2).saturating_sub(1) };
    let query_len = around(query_share.saturating_sub(special));
    let mut query = writer.prompts(&[], std::iter::once((query_len, 0)))?.remove(0);

    let repeated = if apart { 0 } else { query_len + 1 };
    let documents_among = |prompts: usize| prompts.saturating_sub(usize::from(apart)).max(1);
    let document_len = input.saturating_sub(repeated + special);
    let lengths = (0..documents_among(sampler.count)).map(|_| (around(document_len), 0));
    let mut documents = writer.prompts(&[], lengths)?;
    if !apart {
        query.input_tokens = 0;
        documents.iter_mut().for_each(|document| document.input_tokens += repeated);
    }
    Ok(documents.chunks(documents_among(sampler.batch_size)).map(|batch| joined(&query, batch)).collect())
}

fn joined(first: &Prompt, rest: &[Prompt]) -> Prompt {
    Prompt {
        more: rest.iter().map(|prompt| prompt.text.clone()).collect(),
        input_tokens: first.input_tokens + rest.iter().map(|prompt| prompt.input_tokens).sum::<usize>(),
        ..first.clone()
    }
}

/// Draws a length within the range ratio of the one that it is given.
fn length_drawer(sampler: &Sampler) -> impl FnMut(usize) -> usize {
    let mut lengths = sampler.shared_rng();
    // Before April 2025 the ratio ran the other way, and files said 1 for a fixed length.
    let ratio = sampler.data.random_range_ratio % 1.0;
    move |length: usize| {
        let (least, most) = ((length as f64 * (1.0 - ratio)).floor(), (length as f64 * (1.0 + ratio)).ceil());
        lengths.random_range(least as usize..=most as usize).max(1)
    }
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
            Ok(Prompt {
                text,
                more: Vec::new(),
                input_tokens: ids.len() + self.special_tokens,
                output_tokens,
            })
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
