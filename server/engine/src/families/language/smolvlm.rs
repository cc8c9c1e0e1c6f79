//! SmolVLM and SmolVLM2: a Llama with a tower for images.

use super::llama::LLAMA;
use super::{Family, Wrapper};
use crate::families::{ConfigError, EncoderConfig, shown};

pub(super) const SMOLVLM: Family = Family {
    model_type: "idefics3",
    class: "Idefics3ForConditionalGeneration",
    gguf_architecture: "",
    restate: |text| match text.get("model_type").map(shown).filter(|name| name != LLAMA.model_type) {
        Some(name) => Err(ConfigError::unsupported("text model", name, [LLAMA.model_type])),
        None => Ok(()),
    },
    modules: &[("model.text_model.", &["model."])],
    wrappers: &[Wrapper { model_type: "smolvlm", class: "SmolVLMForConditionalGeneration" }],
    unused: &["model.vision_model.", "model.connector."],
    tower: Some(EncoderConfig::of_smolvlm),
    ..LLAMA
};
