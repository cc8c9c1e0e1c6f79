//! Compares a checkpoint's tensors with those that its configuration implies, before any is packed.

use std::collections::BTreeSet;

use crate::checkpoint::{EMBEDDING, HEAD, Weights};
use crate::families::Design;
use crate::pack::PackError;
use crate::pack::sections::Sections;

const COMPARED_ROWS: usize = 1024;

/// A tensor that nothing reads means that a language model's configuration describes another model. An encoder's
/// checkpoint often keeps the heads of its training.
pub(crate) fn check(design: &Design, sections: &Sections, weights: &dyn Weights) -> Result<(), PackError> {
    let mut unread = BTreeSet::from_iter(weights.names());
    // Older versions of transformers saved these, and all versions compute them afresh.
    unread.retain(|name| !name.ends_with("rotary_emb.inv_freq"));
    for name in sections.tensors() {
        if !unread.remove(name.as_str()) {
            let hint = if name == HEAD { ", and tie_word_embeddings is not set" } else { "" };
            return Err(PackError::tensor(&name, format!("is missing{hint}")));
        }
    }
    let Some(config) = design.language() else { return Ok(()) };
    if config.tied_head && unread.remove(HEAD) && !head_repeats_embedding(weights)? {
        let problem =
            "differs from the embedding that it is tied to; set tie_word_embeddings to false to use it";
        return Err(PackError::tensor(HEAD, problem));
    }
    unread.first().map_or(Ok(()), |name| {
        let problem =
            format!("has no place in the {} model that the configuration describes", config.architecture);
        Err(PackError::tensor(name, problem))
    })
}

fn head_repeats_embedding(weights: &dyn Weights) -> Result<bool, PackError> {
    let shape = weights.shape(HEAD).filter(|shape| weights.shape(EMBEDDING).as_ref() == Some(shape));
    let Some(&[rows, _]) = shape.as_deref() else { return Ok(false) };
    for start in (0..rows).step_by(COMPARED_ROWS) {
        let slice = start..rows.min(start + COMPARED_ROWS);
        if weights.rows(HEAD, slice.clone())? != weights.rows(EMBEDDING, slice)? {
            return Ok(false);
        }
    }
    Ok(true)
}
