//! The engine's readers of files. Whatever one accepts is then put to use.

use std::io::{self, Write};
use std::path::Path;
use std::sync::LazyLock;

use sha2::{Digest, Sha256};
use tealight_engine::{
    Engine, EngineOptions, Gguf, Model, ModelConfig, Precision, Request, pack, packed_size,
};
use tempfile::NamedTempFile;

use crate::PACK;

/// What comes before a pack's header, and the multiple at which the header ends.
const PREAMBLE_BYTES: usize = 56;
const ALIGNMENT: usize = 64;
/// More than any seed's tensors take.
const GGUF_DATA_BYTES: usize = 128 << 10;

static WEIGHTS: LazyLock<Vec<u8>> =
    LazyLock::new(|| std::fs::read(Path::new(PACK).join("weights.pack")).unwrap());

pub fn config(data: &[u8]) {
    if let Ok(config) = ModelConfig::from_json(&String::from_utf8_lossy(data)) {
        assert!(packed_size(&config, Precision::F32) / 4 >= config.parameters() as u64);
        assert!(config.kv_bytes_per_token() > 0);
    }
}

/// The input is a file's start. Its tensors are filler.
pub fn gguf(data: &[u8]) {
    if let Ok((_, gguf)) = Gguf::open(file(&[data, &[0x3c; GGUF_DATA_BYTES]]).path()) {
        drop(pack(gguf.config(), &gguf, Precision::F32, &mut io::sink()));
    }
}

/// The input is tried as a whole file, and as the header of a pack whose checksum is right.
pub fn weights_pack(data: &[u8]) {
    drop(Model::open(file(&[data]).path()));

    let Ok(model) = Model::open(pack_with_header(data).path()) else { return };
    let options = EngineOptions { threads: 1, kv_budget_bytes: 1 << 16, ..EngineOptions::default() };
    let Ok(engine) = Engine::start(model, options) else { return };
    let request = Request { prompt: vec![0, 1], max_tokens: 1, ..Request::default() };
    for mut events in engine.submit(vec![request]).unwrap_or_default() {
        while events.blocking_recv().is_some() {}
    }
}

fn pack_with_header(json: &[u8]) -> NamedTempFile {
    let mut header = json.to_vec();
    header.resize((PREAMBLE_BYTES + json.len()).next_multiple_of(ALIGNMENT) - PREAMBLE_BYTES, b' ');
    let (kind_and_version, data_len) = (&WEIGHTS[..12], &WEIGHTS[16..24]);
    let fields = [kind_and_version, &(header.len() as u32).to_le_bytes(), data_len].concat();
    let checksum = Sha256::new().chain_update(&fields).chain_update(&header).finalize();
    let data_start = WEIGHTS.len() - u64::from_le_bytes(data_len.try_into().unwrap()) as usize;
    file(&[&fields, &checksum, &header, &WEIGHTS[data_start..]])
}

fn file(parts: &[&[u8]]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(&parts.concat()).unwrap();
    file
}
