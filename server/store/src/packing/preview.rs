//! A remote model's configuration, read without its weights.

use std::sync::Arc;

use futures_util::TryFutureExt;
use futures_util::future::try_join_all;
use tealight_engine::{Design, GgufError, GgufHeader, ModelConfig};

use crate::disk::task::blocking;
use crate::error::{Result, StoreError};
use crate::manifest::layout;
use crate::manifest::{Entry, Manifest};
use crate::packing::design;
use crate::remote::Remote;
use tealight_prompt::Sources;

/// A GGUF header does not give its length. It is mostly the vocabulary: 2 MB for SmolLM2 and 8 for Llama 3.
const HEADER_ENDS: [u64; 4] = [2 << 20, 8 << 20, 16 << 20, 64 << 20];
const MAX_CONFIG_BYTES: u64 = 16 << 20;

pub async fn design(remote: &Arc<Remote>, manifest: &Manifest) -> Result<Design> {
    let model = &manifest.model;
    match manifest.entries() {
        [entry] if layout::is_gguf(&entry.path) => {
            gguf_outline(remote, model, entry).await.map(Design::Language)
        }
        entries => {
            let files =
                entries.iter().filter(|entry| design::is_read(&entry.path) && entry.size <= MAX_CONFIG_BYTES);
            let read = files
                .map(|entry| remote.bytes(entry, 0..entry.size).map_ok(|bytes| (entry.path.clone(), bytes)));
            design::parse(model, try_join_all(read).await?)
        }
    }
}

/// Refuses what the header alone shows cannot be served, its tokenizer included.
async fn gguf_outline(remote: &Arc<Remote>, model: &str, entry: &Entry) -> Result<ModelConfig> {
    let (mut start, mut header) = (Vec::new(), Err(GgufError::Foreign));
    for end in HEADER_ENDS {
        start.extend(remote.bytes(entry, start.len() as u64..end.min(entry.size)).await?);
        (header, start) = blocking(move || (GgufHeader::parse(&start), start)).await;
        if !matches!(header, Err(GgufError::Unreadable(_))) || end >= entry.size {
            break;
        }
    }
    let unusable =
        |error: &dyn std::fmt::Display| StoreError::unusable(model, format!("{}: {error}", entry.path));
    let header = header.map_err(|error| unusable(&error))?;
    let config = header.outline().map_err(|error| unusable(&error))?;
    let sources = blocking(move || Sources::from_gguf(&header.metadata).map(drop)).await;
    sources.map(|()| config).map_err(|error| unusable(&error))
}
