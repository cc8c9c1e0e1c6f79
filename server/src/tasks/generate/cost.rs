//! The memory that answers take, from their sequences to the bytes of the reply.

use tealight_prompt::{Piece, Tokenizer};

use super::output::Delta;
use super::plan::Plan;
use super::request::Options;
use crate::memory::Need;
use crate::models::LanguageModel;
use crate::request::{Error, RequestContext};

/// A stream writes once it has gathered this much.
pub const BURST_BYTES: usize = 64 << 10;
/// A sequence's channel, sampler, decoder and place in the reply.
const SEQUENCE_BYTES: usize = 8 << 10;
/// A token's id in the sequence, the drafter and the penalties, and its part of the page hashes.
const TOKEN_BYTES: usize = 32;
const BIAS_BYTES: usize = 32;
/// A token that waits for its reader, and each score that comes with it.
const EVENT_BYTES: usize = 48;
const SCORE_BYTES: usize = 16;
/// An update, and the frame around it in a stream.
const UPDATE_BYTES: usize = 640;
/// A log-probability as a value and as JSON. Each byte of its token is there as text and as a number.
const ENTRY_BYTES: usize = 200;
const ENTRY_BYTES_PER_BYTE: usize = 12;
/// Set aside in advance for each token. Longer ones are paid for as they come.
const USUAL_TOKEN_TEXT: &str = " answer";

/// What is set aside for a reply. It grows if the answers turn out larger than usual.
#[derive(Default)]
pub struct Allowance {
    reserved: usize,
    /// What the answers so far take in the reply's final form.
    kept: usize,
    /// How many times the final form holds the answers: never, if a stream sends them once and forgets them.
    copies: usize,
    streams: bool,
}

/// All that the plans need, and the part of it that is for the reply.
pub fn of_plans(
    plans: &[Plan],
    grammar_token_bytes: usize,
    options: &Options,
    model: &LanguageModel,
) -> (Need, Allowance) {
    let (choices, entries) = (options.choices(), options.top_logprobs.map_or(0, |top| top + 1));
    let scores = |tokens: usize| tokens * entries * entry_bytes(USUAL_TOKEN_TEXT.len());
    let echoes: usize = plans.iter().flat_map(|plan| &plan.echo).map(|text| text.len()).sum();
    let (mut sequences, mut answers, mut largest_echo, mut longest) = (0, 0, 0, 0);
    for Plan { request, echo, .. } in plans {
        let length = request.prompt.len() + request.max_tokens;
        let scored_prompt = if request.score_prompt.is_some() { request.prompt.len() } else { 0 };
        let echoed = echo.as_deref().map_or(0, text_bytes) + scores(scored_prompt);
        sequences += sequence_bytes(length + request.prediction.len())
            + grammar_token_bytes * request.max_tokens
            + BIAS_BYTES * request.sampling.logit_bias.len()
            + (EVENT_BYTES + SCORE_BYTES * entries) * (request.max_tokens + 2 * scored_prompt);
        answers += echoed + request.max_tokens * text_bytes(USUAL_TOKEN_TEXT) + scores(request.max_tokens);
        (largest_echo, longest) = (largest_echo.max(echoed), longest.max(length));
    }
    let copies = usize::from(!options.streams) + options.repeats;
    let reserved =
        choices * answers * copies + 2 * BURST_BYTES + if options.streams { largest_echo } else { 0 };
    let longest_sequence = model.engine.sequence_bytes(longest) as u64;
    (
        Need { longest_sequence, ..Need::work(echoes + choices * sequences + reserved) },
        Allowance { reserved, kept: 0, copies, streams: options.streams },
    )
}

/// The size of some updates.
#[derive(Default)]
pub struct Weight {
    updates: usize,
    answer_bytes: usize,
}

impl Weight {
    pub fn add(&mut self, delta: &Delta, tokenizer: &Tokenizer) {
        let texts = delta.pieces.iter().map(|piece| match piece {
            Piece::Content(text) | Piece::Reasoning(text) | Piece::Arguments { text, .. } => text_bytes(text),
            Piece::Call { name, .. } => text_bytes(name) + UPDATE_BYTES,
        });
        let alternatives = delta.tokens.iter().flat_map(|token| &token.scores).flat_map(|scores| &scores.top);
        let scored = delta.tokens.iter().map(|token| token.id).chain(alternatives.map(|&(id, _)| id));
        let entries = scored.map(|id| entry_bytes(tokenizer.token_bytes(id).len()));
        self.answer_bytes += texts.chain(entries).sum::<usize>();
        self.updates += 1;
    }

    pub fn bytes(&self) -> usize {
        self.updates * UPDATE_BYTES + self.answer_bytes
    }
}

impl Allowance {
    /// Fails if the burst outgrows what was set aside, and there is no more.
    pub async fn cover(&mut self, burst: &Weight, cx: &RequestContext) -> Result<(), Error> {
        self.kept += burst.answer_bytes * self.copies;
        let needed = self.kept + if self.streams { burst.bytes() } else { 0 };
        if needed > self.reserved {
            cx.memory().grow(Need::work(needed + BURST_BYTES - self.reserved)).await?;
            self.reserved = needed + BURST_BYTES;
        }
        Ok(())
    }
}

/// Without its keys and values.
pub fn sequence_bytes(tokens: usize) -> usize {
    SEQUENCE_BYTES + TOKEN_BYTES * tokens
}

fn entry_bytes(token_bytes: usize) -> usize {
    ENTRY_BYTES + ENTRY_BYTES_PER_BYTE * token_bytes
}

/// A text in a string that has room to grow, and as JSON.
pub fn text_bytes(text: &str) -> usize {
    let escaped = |byte| match byte {
        b'\n' | b'\r' | b'\t' | b'"' | b'\\' => 2,
        ..b' ' => 6,
        _ => 1,
    };
    2 * text.len() + text.bytes().map(escaped).sum::<usize>()
}
