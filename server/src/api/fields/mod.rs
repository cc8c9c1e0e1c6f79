//! The request fields that several routes and dialects share.

pub mod checks;
pub mod choice;
pub mod conversation;
pub mod embedded;
pub mod foreign;
pub mod format;
pub mod parameters;
pub mod prompts;
pub mod reasoning;
pub mod text_or_list;
pub mod tools;
pub mod unsupported;
