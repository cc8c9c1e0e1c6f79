//! The forward pass against candle-transformers' Llama.

use candle_core::{D, DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::llama::{Cache, Llama, LlamaConfig};
use tealight_engine::{EngineOptions, WeightPrecision};

use crate::support::*;

/// The most that each precision's log-probabilities may be off on average, for the tiny model.
pub const ERROR_LIMITS: [(WeightPrecision, f32); 4] = [(F32, 5e-4), (Q8, 0.03), (Q6, 0.1), (Q4, 0.4)];

pub fn oracle_logprobs(model: &Sizes, tokens: &[u32]) -> candle_core::Result<Vec<f32>> {
    let tensor = |(name, (shape, values))| Ok((name, Tensor::from_vec(values, shape, &Device::Cpu)?));
    let tensors = model.tensors().0.into_iter().map(tensor).collect::<candle_core::Result<_>>()?;
    let config = serde_json::from_str::<LlamaConfig>(&model.config_json()).unwrap().into_config(false);
    let llama = Llama::load(VarBuilder::from_tensors(tensors, DType::F32, &Device::Cpu), &config)?;
    let mut cache = Cache::new(true, DType::F32, &config, &Device::Cpu)?;
    let step = |(position, pair): (usize, &[u32])| {
        let logits = llama.forward(&Tensor::new(&[[pair[0]]], &Device::Cpu)?, position, &mut cache)?;
        candle_nn::ops::log_softmax(&logits, D::Minus1)?.get(0)?.get(pair[1] as usize)?.to_scalar()
    };
    tokens.windows(2).enumerate().map(step).collect()
}

#[test]
fn every_precision_follows_candle_transformers() {
    let prompt = tokens(1, 300);
    let expected = oracle_logprobs(&TINY, &prompt).unwrap();
    for (precision, limit) in ERROR_LIMITS {
        let error = mean_error(&logprobs(&engine(precision, EngineOptions::default()), &prompt), &expected);
        assert!(error < limit, "{precision} is off by {error}");
    }
}
