//! Ends an answer at a stop string, however tokens cut it.

use std::sync::Arc;

/// Holds back text for as long as it could be the start of a stop string.
#[derive(Clone)]
pub struct StopStrings {
    stops: Arc<[String]>,
    keep_match: bool,
    held: String,
}

impl StopStrings {
    pub fn new(stops: &[String], keep_match: bool) -> Self {
        let stops = stops.iter().filter(|stop| !stop.is_empty()).cloned().collect();
        Self { stops, keep_match, held: String::new() }
    }

    /// The text that is now safe to send, and whether the answer ends with it.
    pub fn push(&mut self, text: String) -> (String, bool) {
        if self.stops.is_empty() {
            return (text, false);
        }
        let mut text = std::mem::take(&mut self.held) + &text;
        let matches =
            self.stops.iter().filter_map(|stop| text.find(stop).map(|start| (start + stop.len(), start)));
        // The first to be complete wins, as it would if the text came a character at a time.
        if let Some((end, start)) = matches.min() {
            text.truncate(if self.keep_match { end } else { start });
            return (text, true);
        }
        let could_stop = |&start: &usize| self.stops.iter().any(|stop| stop.starts_with(&text[start..]));
        if let Some(start) = text.char_indices().map(|(start, _)| start).find(could_stop) {
            self.held = text.split_off(start);
        }
        (text, false)
    }

    /// What was held back for a stop string that never came.
    pub fn finish(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn run(stops: &[String], keep_match: bool, pieces: &[String]) -> (String, bool) {
        let (mut filter, mut sent) = (StopStrings::new(stops, keep_match), String::new());
        for piece in pieces {
            let (text, stopped) = filter.push(piece.clone());
            sent += &text;
            if stopped {
                return (sent, true);
            }
        }
        (sent + &filter.finish(), false)
    }

    #[test]
    fn only_a_possible_start_is_held_back() {
        let mut filter = StopStrings::new(&["\n\nQ:".into(), String::new()], false);
        assert_eq!(filter.push("yes\n".into()), ("yes".into(), false));
        assert_eq!(filter.push("no\n\n".into()), ("\nno".into(), false));
        assert_eq!(filter.push("Q: why".into()), (String::new(), true));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_cut_is_the_same_however_the_text_arrives(
            stops in vec("[abé]{1,4}", 0..4),
            pieces in vec("[abé ]{0,4}", 0..12),
            keep_match: bool,
        ) {
            let whole = pieces.concat();
            let first_stop = whole.char_indices().find_map(|(at, letter)| {
                let seen = &whole[..at + letter.len_utf8()];
                let before = stops.iter().filter_map(|stop| seen.strip_suffix(stop.as_str())).min()?;
                Some(if keep_match { seen } else { before })
            });
            let expected = (first_stop.unwrap_or(&whole).to_owned(), first_stop.is_some());
            prop_assert_eq!(run(&stops, keep_match, &pieces), expected);
        }
    }
}
