//! A GGUF file as each kind of source.

use std::fs::{self, File};
use std::io::BufWriter;

use candle_core::quantized::gguf_file::{self, Value::*};
use candle_core::quantized::{GgmlDType, QTensor};

use super::origin::{HUB_ID, S3_URL};
use super::{CHAT, Scene, assert_says, edit, question, tiny};

const FILE: &str = "tiny.gguf";
const NAMES: [(&str, &str); 13] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("model.layers", "blk"),
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("self_attn.q", "attn_q"),
    ("self_attn.k", "attn_k"),
    ("self_attn.v", "attn_v"),
    ("self_attn.o", "attn_output"),
    ("mlp.gate", "ffn_gate"),
    ("mlp.up", "ffn_up"),
    ("mlp.down", "ffn_down"),
    ("_proj", ""),
];

/// Converts the scene's model, and puts the file beside it.
fn convert(scene: &Scene, file: &str, architecture: &str, matrix_type: GgmlDType) {
    let (config, tokenizer) = (tiny::config(), scene.read_json("model/tokenizer.json"));
    let (size, text) =
        (|key: &str| U32(config[key].as_u64().unwrap() as u32), |text: &str| String(text.into()));
    let letters = tokenizer["model"]["vocab"].as_object().unwrap().keys();
    let metadata = [
        ("general.architecture", text(architecture)),
        // Makes the header as long as a large vocabulary would.
        ("general.description", text(&"x".repeat(3 << 20))),
        ("llama.context_length", size("max_position_embeddings")),
        ("llama.embedding_length", size("hidden_size")),
        ("llama.feed_forward_length", size("intermediate_size")),
        ("llama.block_count", size("num_hidden_layers")),
        ("llama.attention.head_count", size("num_attention_heads")),
        ("llama.attention.layer_norm_rms_epsilon", F32(1e-5)),
        ("tokenizer.ggml.model", text("gpt2")),
        ("tokenizer.ggml.pre", text("gpt-2")),
        (
            "tokenizer.ggml.tokens",
            Array(letters.map(|letter| text(letter)).chain([text("<|end|>")]).collect()),
        ),
        ("tokenizer.ggml.merges", Array(Vec::new())),
        ("tokenizer.ggml.eos_token_id", size("eos_token_id")),
        (
            "tokenizer.chat_template",
            text(scene.read_json("model/tokenizer_config.json")["chat_template"].as_str().unwrap()),
        ),
    ];
    let tensors = Vec::from_iter(tiny::tensors(1).into_iter().map(|(name, mut tensor)| {
        if name.contains("q_proj") || name.contains("k_proj") {
            let halves = tensor.reshape((4, 2, (), tensor.dims()[1])).unwrap();
            tensor = halves.transpose(1, 2).unwrap().reshape(tensor.shape()).unwrap();
        }
        let stored =
            QTensor::quantize(&tensor, if tensor.rank() == 2 { matrix_type } else { GgmlDType::F32 });
        (NAMES.iter().fold(name, |name, (from, to)| name.replace(from, to)), stored.unwrap())
    }));
    gguf_file::write(
        &mut BufWriter::new(File::create(scene.path("model").join(file)).unwrap()),
        &Vec::from_iter(metadata.iter().map(|(key, value)| (*key, value))),
        &Vec::from_iter(tensors.iter().map(|(name, tensor)| (name.as_str(), tensor))),
    )
    .unwrap();
}

#[tokio::test]
async fn a_gguf_file_gives_its_originals_weights_from_every_place() {
    let scene = Scene::new().await;
    convert(&scene, FILE, "llama", GgmlDType::F32);
    let original = scene.clean_pack().await;
    let pinned = scene.succeeds(&format!("manifest {HUB_ID}:{FILE}")).await;
    fs::write(scene.path("pinned.json"), &pinned).unwrap();
    fs::write(scene.path("model/manifest.json"), &pinned).unwrap();
    for source in ["model/tiny.gguf", &format!("{HUB_ID}:{FILE}"), "pinned.json", S3_URL] {
        fs::remove_dir_all(scene.path("cache")).unwrap();
        let weights = scene.pull_and_pack(source).await[1].take();
        assert_eq!((&weights["path"], &weights), (&"weights.pack".into(), &original[1]), "{source}");
    }
}

#[tokio::test]
async fn a_gguf_file_answers_as_its_original_under_its_own_name() {
    let scene = Scene::new().await;
    convert(&scene, FILE, "llama", GgmlDType::F32);
    let original = scene.serve("--model model").post(CHAT, question()).await;
    let converted = scene.serve("--model model/tiny.gguf").post(CHAT, question()).await;
    assert_eq!(converted["model"], FILE);
    assert_eq!((&converted["choices"], &converted["usage"]), (&original["choices"], &original["usage"]));
}

#[tokio::test]
async fn files_side_by_side_are_cached_apart() {
    let scene = Scene::new().await;
    convert(&scene, "q4.gguf", "llama", GgmlDType::Q4K);
    convert(&scene, "q6.gguf", "llama", GgmlDType::Q6K);
    for place in ["model/", "tests/tiny:"] {
        assert_ne!(
            scene.pull_and_pack(&format!("{place}q4.gguf")).await,
            scene.pull_and_pack(&format!("{place}q6.gguf")).await
        );
    }
    assert_eq!(scene.cached("weights.pack").len(), 4);
    let refusal = scene.fails("pack --model tests/tiny:q5.gguf --out out").await;
    assert_says(&refusal, &["q5.gguf", "not found", "q4.gguf, q6.gguf"]);
}

#[tokio::test]
async fn the_header_alone_is_fetched_to_inspect_or_to_refuse() {
    let scene = Scene::new().await;
    convert(&scene, FILE, "llama", GgmlDType::F32);
    convert(&scene, "other.gguf", "mamba", GgmlDType::F32);
    let without_name = |report: std::string::String| report.split_once('\n').unwrap().1.to_owned();
    let expected = without_name(scene.succeeds("inspect model").await);
    for source in ["model/tiny.gguf", "tests/tiny:tiny.gguf"] {
        assert_eq!(without_name(scene.succeeds(&format!("inspect {source}")).await), expected);
    }
    let refusal = scene.fails("pack --model tests/tiny:other.gguf --out out").await;
    assert_says(&refusal, &["`mamba`", "llama, qwen2, qwen3, smollm3, gemma3"]);
    let ranges =
        Vec::from_iter(scene.origin.requests(".gguf").iter().map(|headers| headers["range"].clone()));
    assert_eq!(ranges, ["bytes=0-2097151", "bytes=2097152-8388607"].repeat(2));
}

#[tokio::test]
async fn a_cut_gguf_file_is_refused() {
    let scene = Scene::new().await;
    convert(&scene, FILE, "llama", GgmlDType::Q8_0);
    edit(&scene.path("model/tiny.gguf"), |bytes| bytes.truncate(bytes.len() - 100));
    assert_says(&scene.fails("pack --model model/tiny.gguf --out out").await, &[FILE, "cut short"]);
}

#[tokio::test]
async fn what_a_gguf_files_header_shows_stops_the_start() {
    let scene = Scene::new().await;
    convert(&scene, "other.GGUF", "mamba", GgmlDType::F32);
    assert_says(&scene.refuses_to_start("--model model/other.GGUF").await, &["`mamba`"]);
    convert(&scene, FILE, "llama", GgmlDType::F32);
    let refusal = scene.refuses_to_start("--model model --embedding-model model/tiny.gguf").await;
    assert_says(&refusal, &["--embedding-model", "name it with --model"]);
}
