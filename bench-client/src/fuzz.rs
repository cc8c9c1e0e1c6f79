//! Entry points for the fuzz targets in `fuzz/`. Each must return, whatever the bytes.

use std::time::Duration;

use crate::backend::ReplyReader;
use crate::engine::Engine;
use crate::plan::{Plan, Selection};
use crate::protocol::Protocol;
use crate::text;
use crate::workload::Workload;

const PROTOCOLS: [Protocol; 4] = [Protocol::Completions, Protocol::Chat, Protocol::Tgi, Protocol::Triton];

/// The first byte picks the protocol and the size of the network's chunks, which must not matter.
pub fn stream(data: &[u8]) {
    let Some((&choice, body)) = data.split_first() else { return };
    let (chunk_bytes, protocol) = (usize::from(choice / 4) + 1, PROTOCOLS[usize::from(choice % 4)]);
    let read = |chunk_bytes: usize| {
        let mut reader = ReplyReader::new(protocol);
        body.chunks(chunk_bytes).try_for_each(|chunk| reader.feed(chunk, Duration::ZERO)).ok()?;
        reader.finish(Duration::ZERO).ok().map(|reply| (reply.text, reply.token_times.len()))
    };
    assert_eq!(read(chunk_bytes), read(usize::MAX));
}

/// Reads a workload file and plans its runs.
pub fn workload(data: &[u8]) {
    if let Ok(workload) = text::decode(data).and_then(|text| Workload::parse(&text)) {
        drop(Plan::for_workload(&workload, &Engine::default(), &Selection::default()));
    }
}
