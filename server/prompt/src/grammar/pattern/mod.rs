//! Turns a schema's pattern into the set of strings in which it finds a match.
//!
//! Each part is translated together with all that may follow it, so `$` and look-ahead are intersections.

mod classes;
mod syntax;

use std::mem;

use self::syntax::Node;
use super::budget::Budget;
use super::language::{Language, UNBOUNDED, negated};

pub(super) struct Pattern {
    /// Every one of these matches.
    pub strings: Language,
    /// Whether no other does.
    pub is_exact: bool,
}

impl Pattern {
    pub fn new(source: &str, budget: &Budget) -> Result<Self, String> {
        let (node, is_multiline) = syntax::parse(source, budget)?;
        let mut translator = Translator { budget, is_multiline, is_exact: !is_multiline };
        let mut from = |place| translator.followed_by(&node, Language::any_string(), place);
        let strings = if node.any(&|node| matches!(node, Node::Start | Node::Behind { .. })) {
            Language::union([from(Place::Start), Language::characters(1, UNBOUNDED).then(from(Place::Later))])
        } else {
            Language::any_string().then(from(Place::Unknown))
        };
        Ok(Self { strings, is_exact: translator.is_exact })
    }
}

/// Where in the string a part begins.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Start,
    Later,
    Unknown,
}

struct Translator<'a> {
    budget: &'a Budget,
    /// `^` and `$` then match at line ends too, and those matches are left out.
    is_multiline: bool,
    is_exact: bool,
}

impl Translator<'_> {
    fn followed_by(&mut self, node: &Node, rest: Language, place: Place) -> Language {
        if !self.budget.hold(rest.bytes()) {
            return Language::Never;
        }
        match node {
            _ if node.is_plain() => plain(node, &mut Vec::new()).then(rest),
            Node::Sequence(items) => self.sequence(items, rest, place),
            Node::Either(options) => {
                Language::union(options.iter().map(|option| self.followed_by(option, rest.clone(), place)))
            }
            Node::Repeat { inner, min, max } => self.repeat(inner, *min, *max, rest, place),
            Node::Start if place == Place::Start => rest,
            Node::Start if place == Place::Later => Language::Never,
            Node::End => rest.and(Language::EMPTY),
            Node::Ahead { inner, wanted: true } => {
                rest.and(self.followed_by(inner, Language::any_string(), place))
            }
            Node::Ahead { inner, wanted: false } => {
                let has_anchor = || inner.any(&|node| matches!(node, Node::Start | Node::End));
                let was_exact = mem::replace(&mut self.is_exact, !(self.is_multiline && has_anchor()));
                let unwanted = self.followed_by(inner, Language::any_string(), place);
                let strings = if self.is_exact { rest.except(unwanted) } else { Language::Never };
                self.is_exact &= was_exact;
                strings
            }
            Node::Behind { outside, .. } if place == Place::Start => self.followed_by(outside, rest, place),
            _ => {
                self.is_exact = false;
                Language::Never
            }
        }
    }

    fn sequence(&mut self, items: &[Node], mut rest: Language, place: Place) -> Language {
        let leading = items.iter().take_while(|item| item.is_assertion()).count();
        let mut end = items.len();
        while end > 0 && self.budget.spend(1) {
            let plain_from = |end| end - items[..end].iter().rev().take_while(|item| item.is_plain()).count();
            let run = |start, end| concatenation(&items[start..end], &mut Vec::new());
            let last = end - 1;
            (end, rest) = match &items[last] {
                item if item.is_plain() => (plain_from(end), run(plain_from(end), end).then(rest)),
                Node::Behind { class, inside, outside } if plain_from(last) < last => {
                    self.is_exact = false;
                    let cases =
                        [(class.clone(), inside), (negated(class.clone()), outside)].map(|(class, then)| {
                            let before = run(plain_from(last), last)
                                .and(Language::any_string().then(Language::class(&class)));
                            before.then(self.followed_by(then, rest.clone(), Place::Later))
                        });
                    (plain_from(last), Language::union(cases))
                }
                item => {
                    let place = if last <= leading || place == Place::Later { place } else { Place::Unknown };
                    (last, self.followed_by(item, rest, place))
                }
            };
        }
        rest
    }

    /// Only the last round is translated in full. What the earlier ones must not look ahead to is kept out of
    /// the whole rest of the string.
    fn repeat(&mut self, inner: &Node, min: usize, max: usize, rest: Language, place: Place) -> Language {
        let mut options = Vec::from_iter((min == 0).then(|| rest.clone()));
        if min <= 1 && max >= 1 {
            options.push(self.followed_by(inner, rest.clone(), place));
        }
        if max > 1 {
            self.is_exact = false;
            let mut unwanted = Vec::new();
            let earlier = plain(inner, &mut unwanted)
                .repeat(min.max(2) - 1, if max == UNBOUNDED { max } else { max - 1 });
            let unwanted =
                Language::any_string().then(Language::union(unwanted)).then(Language::any_string());
            options.push(earlier.then(self.followed_by(inner, rest, Place::Unknown)).except(unwanted));
        }
        Language::union(options)
    }
}

/// The ways through a part that meet no assertion, other than negative look-aheads, which go into `unwanted`.
fn plain(node: &Node, unwanted: &mut Vec<Language>) -> Language {
    match node {
        Node::Class(class) => Language::class(class),
        Node::Sequence(items) => concatenation(items, unwanted),
        Node::Either(options) => Language::union(options.iter().map(|option| plain(option, unwanted))),
        Node::Repeat { inner, min, max } => plain(inner, unwanted).repeat(*min, *max),
        Node::Ahead { inner, wanted: false } if inner.is_plain() => {
            unwanted.push(plain(inner, &mut Vec::new()));
            Language::EMPTY
        }
        _ => Language::Never,
    }
}

fn concatenation(items: &[Node], unwanted: &mut Vec<Language>) -> Language {
    items.iter().fold(Language::EMPTY, |before, item| before.then(plain(item, unwanted)))
}

impl Node {
    fn is_assertion(&self) -> bool {
        match self {
            Self::Sequence(items) => items.is_empty(),
            _ => matches!(self, Self::Start | Self::End | Self::Ahead { .. } | Self::Behind { .. }),
        }
    }

    fn is_plain(&self) -> bool {
        !self.any(&|node| {
            !matches!(node, Self::Class(_) | Self::Sequence(_) | Self::Either(_) | Self::Repeat { .. })
        })
    }

    fn any(&self, test: &dyn Fn(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::Sequence(parts) | Self::Either(parts) => parts.iter().any(|part| part.any(test)),
                Self::Repeat { inner, .. } | Self::Ahead { inner, .. } => inner.any(test),
                _ => false,
            }
    }
}
