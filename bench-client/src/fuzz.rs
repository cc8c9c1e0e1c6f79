//! Entry points for fuzz targets. Each must return, whatever the bytes.

use std::time::Duration;

use crate::backend::{Protocol, ReplyReader};
use crate::engine::Engine;
use crate::workload::{Plan, Selection, Workload};

/// Reads a streamed reply. The first byte picks the protocol and the size of the network chunks.
pub fn stream(data: &[u8]) {
    let Some((&choice, body)) = data.split_first() else { return };
    let protocols = [Protocol::Completions, Protocol::Chat, Protocol::Tgi, Protocol::Triton];
    let mut reader = ReplyReader::new(protocols[usize::from(choice % 4)]);
    if body.chunks(usize::from(choice / 4) + 1).all(|chunk| reader.feed(chunk, Duration::ZERO).is_ok()) {
        drop(reader.finish(Duration::ZERO));
    }
}

/// Reads a workload file and plans its runs.
pub fn workload(data: &[u8]) {
    if let Ok(workload) = crate::text::decode(data).and_then(|text| Workload::parse(&text)) {
        drop(Plan::for_workload(&workload, &Engine::default(), &Selection::default()));
    }
}
