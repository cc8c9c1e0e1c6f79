//! What one request may hold. docs/security.md states the same figures.

use crate::request::Error;

/// Lambda's own payload limit.
pub const BODY_BYTES: usize = 6 << 20;
pub const HEADER_BYTES: usize = 64 << 10;
pub const JSON_DEPTH: usize = 64;
pub const JSON_VALUES: usize = 500_000;
pub const JSON_CONTAINERS: usize = 50_000;
pub const MESSAGES: usize = 4096;
/// Over all the images of a request.
pub const IMAGE_TILES: usize = 128;
/// Of a file that a batch's line names. Any other is within the body.
pub const IMAGE_FILE_BYTES: usize = 64 << 20;
pub const CHOICES: usize = 128;
pub const PROMPTS: usize = 256;
pub const STOPS: usize = 64;
pub const STOP_BYTES: usize = 1024;
pub const LOGIT_BIASES: usize = 1024;
/// Schemas, choices and patterns, times the answers that follow them.
pub const COPIED_GRAMMAR_BYTES: usize = 2 << 20;
pub const CACHE_SALT_BYTES: usize = 1024;
pub const TOP_LOGPROBS: usize = 20;
/// Tokens times alternatives, over all the choices of a request.
pub const LOGPROBS: usize = 500_000;
pub const QUESTIONS: usize = 400;
pub const QUESTION_OPTIONS: usize = 255;
/// Texts or documents. It is OpenAI's own limit for embeddings.
pub const ENCODER_INPUTS: usize = 2048;
/// For /tokenize and /detokenize, which also serve texts that are longer than the context.
pub const TOKENIZED: usize = 131_072;
/// OpenAI's own limit. A larger file goes straight to the batch store.
pub const UPLOAD_BYTES: usize = 200 << 20;
pub const FILENAME_BYTES: usize = 1024;
pub const LISTED_FILES: usize = 1000;
pub const LISTED_BATCHES: usize = 100;
pub const METADATA_PAIRS: usize = 16;
pub const METADATA_CHARS: usize = 512;
pub const BATCH_REQUESTS: u64 = 100_000_000;
/// A range lists its repeated ids, and must fit a state machine's 256 KiB.
pub const BATCH_RANGE_LINES: u64 = 10_000;

/// Refuses `count` of `what` past `limit`.
pub fn check(param: &str, count: usize, limit: usize, what: &str) -> Result<(), Error> {
    if count <= limit {
        return Ok(());
    }
    Err(Error::invalid(param, format!("`{param}` has {count} {what}, and the limit is {limit}.")))
}

pub fn check_filled(param: &str, count: usize) -> Result<(), Error> {
    if count == 0 { Err(Error::invalid(param, format!("`{param}` is empty."))) } else { Ok(()) }
}

/// Refuses a list that is empty, or has more than `limit` entries.
pub fn check_list(param: &str, count: usize, limit: usize) -> Result<(), Error> {
    check_filled(param, count).and_then(|()| check(param, count, limit, "entries"))
}
