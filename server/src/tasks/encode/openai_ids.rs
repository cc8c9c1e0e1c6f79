//! LangChain sends text as the ids of OpenAI's embedding models, whatever model it is asking.

use std::sync::LazyLock;

/// The last id of `cl100k_base`, which is `<|endofprompt|>`.
const LAST_ID: u32 = 100_276;

/// Every token's bytes in id order, and where each starts. It takes a twentieth of the tokenizer that it is read from.
struct Vocabulary {
    bytes: Vec<u8>,
    starts: Vec<u32>,
}

static VOCABULARY: LazyLock<Vocabulary> = LazyLock::new(|| {
    let tokenizer = tiktoken_rs::cl100k_base().expect("it is built in");
    let (mut bytes, mut starts) = (Vec::new(), vec![0]);
    for id in 0..=LAST_ID {
        bytes.extend(tokenizer.decode_bytes(&[id]).unwrap_or_default());
        starts.push(bytes.len() as u32);
    }
    drop(tokenizer);
    tealight_kernels::return_free_memory();
    Vocabulary { bytes, starts }
});

fn token(id: u32) -> Option<&'static [u8]> {
    let &[start, end] = VOCABULARY.starts.get(id as usize..)?.first_chunk()?;
    Some(&VOCABULARY.bytes[start as usize..end as usize]).filter(|bytes| !bytes.is_empty())
}

/// The first `limit` bytes of the text, or `None` if an id is not OpenAI's.
pub fn text(ids: &[u32], limit: usize) -> Option<String> {
    let mut bytes = Vec::new();
    for &id in ids {
        bytes.extend(token(id)?.iter().take(limit - bytes.len()));
    }
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_decoded_up_to_the_limit_and_checked_past_it() {
        assert_eq!(text(&[15339, 1917, LAST_ID], 99).unwrap(), "hello world<|endofprompt|>");
        assert_eq!(text(&[15339; 499_000], 7).unwrap(), "hellohe");
        assert_eq!([100_256, LAST_ID + 1, u32::MAX].map(|id| text(&[15339, id], 1)), [None, None, None]);
    }
}
