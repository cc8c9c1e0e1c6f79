//! Tests on small tokenizers and templates that are made here.
