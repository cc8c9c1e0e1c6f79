//! What is particular to Lambda: signed requests, forced cold starts and prices.

mod cost;
mod function;
mod signer;

pub use cost::{Architecture, Sandbox, Work};
pub use function::Function;
pub use signer::Signer;
