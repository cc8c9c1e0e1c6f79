//! The CPU kernels. All of the project's `unsafe` code lives here.

mod mapped;

pub use mapped::MappedFile;
