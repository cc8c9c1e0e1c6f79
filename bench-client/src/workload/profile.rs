//! The cold-start workloads of the SeBS benchmark suite.

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Profile {
    /// At most 8 tokens
    Test,
    /// At most 32 tokens
    Small,
    /// At most 128 tokens
    Large,
}

impl Profile {
    /// SeBS's own model.
    pub const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
    pub const PROMPT: &str = "Explain what a serverless function is.";

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn max_tokens(self) -> u32 {
        match self {
            Self::Test => 8,
            Self::Small => 32,
            Self::Large => 128,
        }
    }
}
