//! JSON as Python writes it, which is how a model's configuration files are saved.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Past this, a float no longer stands for one integer.
const LARGEST_EXACT: f64 = (1u64 << 53) as f64;

/// Puts `null` in place of `Infinity` and `NaN`, which stand for a limit or a setting that is absent, and writes a
/// whole number such as `64.0`, which a division leaves, as an integer.
pub fn standardize(json: &str) -> Cow<'_, str> {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:[^"\\]|\\.)*"|(-?Infinity|NaN)|-?[0-9]+[.eE][-+.eE0-9]+"#).expect("a valid pattern")
    });
    PATTERN.replace_all(json, |found: &Captures| match found[0].parse::<f64>() {
        _ if found.get(1).is_some() => "null".into(),
        Ok(number) if number.fract() == 0.0 && number.abs() <= LARGEST_EXACT => (number as i64).to_string(),
        _ => found[0].to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constants_become_null_and_strings_stay() {
        assert_eq!(
            standardize(r#"{"NaN": [Infinity, -Infinity, NaN], "a\\": NaN, "b": "\" Infinity"}"#),
            r#"{"NaN": [null, null, null], "a\\": null, "b": "\" Infinity"}"#
        );
    }

    #[test]
    fn only_whole_floats_become_integers() {
        assert_eq!(standardize("[64.0,6.4e1,1E+3,-2.00,0.0]"), "[64,64,1000,-2,0]");
        let others = r#"[64, 0.5, 10.05, 1e-05, 1.0e-12, 1e+30, 1000000000000000019884624838656, "4.0"]"#;
        assert_eq!(standardize(others), others);
    }
}
