//! The engine's readers of files. Whatever one accepts is then put to use.

use std::io::{self, Write};

use sha2::{Digest, Sha256};
use tealight_engine::{
    Engine, EngineOptions, Gguf, Model, ModelConfig, PACK_VERSION, Precision, Request, pack, packed_size,
};
use tempfile::NamedTempFile;

/// What comes before a pack's header, and the multiple at which the header ends.
const PREAMBLE_BYTES: usize = 56;
const ALIGNMENT: usize = 64;
/// More than any seed's tensors take.
const GGUF_DATA_BYTES: usize = 128 << 10;

/// One for each format version.
const PACKS: [&[u8]; PACK_VERSION as usize] = [
    include_bytes!("../../server/engine/tests/packs/v1/q8.pack"),
    include_bytes!("../../server/engine/tests/packs/v2/q8.pack"),
    include_bytes!("../../server/engine/tests/packs/v3/q8.pack"),
];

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

/// The input is tried as a whole file, and as the header of packs whose checksum is right.
pub fn weights_pack(data: &[u8]) {
    drop(Model::open(file(&[data]).path()));
    PACKS.iter().filter_map(|pack| Model::open(with_header(pack, data).path()).ok()).for_each(generate);
}

fn generate(model: Model) {
    let options = EngineOptions { threads: 1, kv_budget_bytes: 1 << 16, ..EngineOptions::default() };
    let Ok(engine) = Engine::start(model, options) else { return };
    let request = Request { prompt: vec![0, 1], max_tokens: 1, ..Request::default() };
    for mut events in engine.submit(vec![request]).unwrap_or_default() {
        while events.blocking_recv().is_some() {}
    }
}

fn with_header(pack: &[u8], json: &[u8]) -> NamedTempFile {
    let mut header = json.to_vec();
    header.resize((PREAMBLE_BYTES + json.len()).next_multiple_of(ALIGNMENT) - PREAMBLE_BYTES, b' ');
    let (kind_and_version, data_len) = (&pack[..12], &pack[16..24]);
    let fields = [kind_and_version, &(header.len() as u32).to_le_bytes(), data_len].concat();
    let checksum = Sha256::new().chain_update(&fields).chain_update(&header).finalize();
    let data_start = pack.len() - u64::from_le_bytes(data_len.try_into().unwrap()) as usize;
    file(&[&fields, &checksum, &header, &pack[data_start..]])
}

fn file(parts: &[&[u8]]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(&parts.concat()).unwrap();
    file
}
