//! Every fuzz target in one program, since each link takes long. `FUZZ_TARGET` chooses; see `fuzz/run`.

#![no_main]

mod engine;
mod json;

use std::path::Path;
use std::sync::LazyLock;
use std::{env, panic};

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use tealight::fuzz::{Replies, Server};

/// A tiny model that lets a request go all the way.
const PACK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../server/tests/fixtures/packs/v1");

/// Libraries whose panics on a bad file are caught and made errors. One that escapes still ends the run.
const GUARDED: [&str; 3] = ["/tokenizers-", "/spm_precompiled-", "/gguf_file.rs"];

static SERVER: LazyLock<Server> = LazyLock::new(|| Server::new(Path::new(PACK)));
static REPLIES: LazyLock<Replies> = LazyLock::new(|| Replies::new(&Path::new(PACK).join("prompt.pack")));

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match &*env::var("FUZZ_TARGET").unwrap_or_default() {
    "request" => |data| SERVER.request(data),
    "reply" => |data| REPLIES.reply(data),
    "manifest" => tealight::fuzz::manifest,
    "tokenizer" => tealight::fuzz::tokenizer,
    "gguf-tokenizer" => tealight::fuzz::gguf_tokenizer,
    "prompt-pack" => tealight::fuzz::prompt_pack,
    "config" => engine::config,
    "gguf" => engine::gguf,
    "weights-pack" => engine::weights_pack,
    "stream" => bench_client::fuzz::stream,
    "workload" => bench_client::fuzz::workload,
    other => panic!("FUZZ_TARGET is {other:?}, which names no target"),
});

fuzz_target!(init: allow_guarded_panics(), |data: &[u8]| TARGET(data));

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    // One change in four is left to libFuzzer, as are inputs with no JSON.
    let changed = (!seed.is_multiple_of(4)).then(|| json::mutate(&data[..size], seed)).flatten();
    match changed.filter(|changed| changed.len() <= max_size) {
        Some(changed) => {
            data[..changed.len()].copy_from_slice(&changed);
            changed.len()
        }
        None => fuzzer_mutate(data, size, max_size),
    }
});

/// libFuzzer's hook aborts on any panic, caught or not.
fn allow_guarded_panics() {
    let abort = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        let file = info.location().map_or("", |location| location.file());
        if !GUARDED.iter().any(|library| file.contains(library)) {
            abort(info);
        }
    }));
}
