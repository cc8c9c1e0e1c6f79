//! The two things that need AWS credentials: signed requests, and forced cold starts.

mod function;
mod signer;

pub use function::Function;
pub use signer::Signer;
