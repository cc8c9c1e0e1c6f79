//! A model's text files: as they are published, and as the prompt pack that is made of them.

mod gguf;
pub mod pack;
pub mod python_json;
mod schemes;
pub mod settings;
pub mod sources;
pub mod text;
mod vocab_txt;
