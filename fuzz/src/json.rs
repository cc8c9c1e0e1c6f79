//! Changes the JSON in an input and keeps it valid. Most changes to its bytes would end at the first parser.

use std::ops::Range;

use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Deserializer, Value};

const EDGE_VALUES: &str = r#"[
    null, true, false, [], {}, [[]], [null], [0], [""], "", " ", "a", "é", "\u0000", "\ufdd0", "<s>",
    0, 1, 2, 3, -1, 0.5, -0.0, 1e-45, 1e38, 1e308, 255, 1024, 65536, 4294967295, 4294967296,
    9223372036854775807, -9223372036854775808, 18446744073709551615
]"#;

/// `None` if the attempt found nothing to change.
pub fn mutate(input: &[u8], seed: u32) -> Option<Vec<u8>> {
    let rng = &mut StdRng::seed_from_u64(seed.into());
    let (span, mut container) = any_container(input, rng)?;
    let (_, donor) = any_container(input, rng)?;
    let edges: Vec<Value> = serde_json::from_str(EDGE_VALUES).ok()?;
    let value = match donor {
        Value::Array(items) if rng.random_bool(0.3) => items.into_iter().choose(rng)?,
        Value::Object(entries) if rng.random_bool(0.3) => entries.into_values().choose(rng)?,
        _ => edges.into_iter().choose(rng)?,
    };
    match (&mut container, rng.random_range(0..5)) {
        (Value::Array(items), 0) => drop(items.pop()?),
        (Value::Array(items), 1) => items.push(items.first().cloned().unwrap_or(value)),
        (Value::Array(items), _) => *items.iter_mut().choose(rng)? = value,
        (Value::Object(entries), 0) => drop(entries.shift_remove(&entries.keys().choose(rng)?.clone())),
        (Value::Object(entries), _) => *entries.values_mut().choose(rng)? = value,
        _ => return None,
    }
    Some([&input[..span.start], container.to_string().as_bytes(), &input[span.end..]].concat())
}

/// An array or an object at any depth, whatever lies around it.
fn any_container(input: &[u8], rng: &mut StdRng) -> Option<(Range<usize>, Value)> {
    let starts: Vec<_> = (0..input.len()).filter(|at| matches!(input[*at], b'[' | b'{')).collect();
    let start = starts.into_iter().choose(rng)?;
    let mut values = Deserializer::from_slice(&input[start..]).into_iter();
    let value = values.next()?.ok()?;
    Some((start..start + values.byte_offset(), value))
}
