//! Entry points for fuzz targets. Each must return, whatever the bytes.

use std::time::Duration;

use crate::backend::{Protocol, ReplyReader};
use crate::engine::Engine;
use crate::workload::{Plan, Selection, Workload};

/// Reads a streamed reply. The first byte picks the protocol and the size of the network chunks.
pub fn stream(data: &[u8]) {
    let Some((&choice, body)) = data.split_first() else { return };
    let protocols = [Protocol::Completions, Protocol::Chat, Protocol::Tgi, Protocol::Triton];
    let mut reader = ReplyReader::new(protocols[usize::from(choice % 4)]);
    if body.chunks(usize::from(choice / 4) + 1).all(|chunk| reader.feed(chunk, Duration::ZERO).is_ok()) {
        drop(reader.finish(Duration::ZERO));
    }
}

/// Reads a workload file and plans its runs.
pub fn workload(data: &[u8]) {
    if let Ok(workload) = crate::text::decode(data).and_then(|text| Workload::parse(&text)) {
        drop(Plan::for_workload(&workload, &Engine::default(), &Selection::default()));
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::{Index, select};

    const STREAM: &str = concat!(
        "0data: {\"choices\":[{\"text\":\"a\",\"delta\":{\"content\":\"b\"},\"finish_reason\":\"stop\"}],",
        "\"token\":{\"text\":\"c\"},\"text_output\":\"d\",\"usage\":{\"completion_tokens\":1}}\n\ndata: [DONE]\n\n",
    );

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn damaged_input_causes_no_panic(edits in vec((any::<Index>(), select(&b"09-e._ a\"\n\xff"[..])), 1..4)) {
            let damaged = |text: &str| {
                let mut bytes = text.as_bytes().to_vec();
                edits.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
                bytes
            };
            super::stream(&damaged(STREAM));
            super::workload(&damaged(include_str!("../workloads/cpu/serving-tests.json")));
        }
    }
}
