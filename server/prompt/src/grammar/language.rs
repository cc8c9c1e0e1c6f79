//! Sets of texts: regular expressions, with intersection and complement.
//!
//! Strings are described as JSON spells them, without their quotation marks. Each character has one spelling,
//! so a set's complement is the spelling of its complement.

use std::sync::LazyLock;

use llguidance::derivre::{Regex, RegexAst, RegexBuilder};
use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

use super::budget::Budget;

/// Any character but the control characters that have no short escape.
const CHARACTER: &str = r#"(?:[^"\\\x00-\x1F]|\\["\\bfnrt])"#;
const ESCAPES: [(char, &str); 7] =
    [('"', "\""), ('\\', r"\\"), ('\x08', "b"), ('\x0C', "f"), ('\n', "n"), ('\r', "r"), ('\t', "t")];
/// For finding out whether a set is empty.
const SEARCH_FUEL: u64 = 50_000;
/// While a regex is parsed, it takes this many times its size.
pub(super) const PARSING_SWELLING: usize = 180;
pub(super) const UNBOUNDED: usize = usize::MAX;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Language {
    Never,
    /// In the `regex` crate's syntax, with no `|` outside a group.
    Regex(String),
    Sequence(Vec<Language>),
    Union(Vec<Language>),
    Intersection(Vec<Language>),
    /// Holds bytes that are no text at all, so it is of use only in an intersection.
    Complement(Box<Language>),
}

impl Language {
    pub const EMPTY: Self = Self::Regex(String::new());

    pub fn regex(regex: &str) -> Self {
        Self::Regex(regex.into())
    }

    pub fn literal(text: &str) -> Self {
        Self::Regex(regex::escape(text))
    }

    pub fn string(text: &str) -> Self {
        Self::literal(&spelling(text))
    }

    pub fn characters(min: usize, max: usize) -> Self {
        Self::regex(CHARACTER).repeat(min, max)
    }

    pub fn any_string() -> Self {
        Self::characters(0, UNBOUNDED)
    }

    /// Drops out of an intersection as soon as it is reached, which keeps masks fast.
    pub fn any_bytes() -> Self {
        Self::Complement(Box::new(Self::Never))
    }

    /// One character of a class.
    pub fn class(class: &ClassUnicode) -> Self {
        let mut raw = class.clone();
        raw.difference(&class_of(&[('\0', '\x1F'), ('"', '"'), ('\\', '\\')]));
        let spell = |character: char| match character {
            '0'..='9' | 'A'..='Z' | 'a'..='z' => character.to_string(),
            '\0'..='\x7F' => format!(r"\x{:02X}", character as u32),
            _ => format!(r"\x{{{:X}}}", character as u32),
        };
        let ranges = String::from_iter(raw.iter().map(|range| match (range.start(), range.end()) {
            (start, end) if start == end => spell(start),
            (start, end) => format!("{}-{}", spell(start), spell(end)),
        }));
        let has = |character| class.iter().any(|range| (range.start()..=range.end()).contains(&character));
        let escapes = String::from_iter(ESCAPES.iter().filter(|pair| has(pair.0)).map(|pair| pair.1));
        match (ranges.len(), escapes.len()) {
            (0, 0) => {
                class.iter().next().map_or(Self::Never, |range| Self::string(&range.start().to_string()))
            }
            (0, _) => Self::Regex(format!(r"\\[{escapes}]")),
            (1, 0) => Self::Regex(ranges),
            (_, 0) => Self::Regex(format!("[{ranges}]")),
            _ => Self::Regex(format!(r"(?:[{ranges}]|\\[{escapes}])")),
        }
    }

    pub fn then(self, rest: Self) -> Self {
        match (self, rest) {
            (Self::Never, _) | (_, Self::Never) => Self::Never,
            (Self::Regex(first), Self::Regex(rest)) => Self::Regex(first + &rest),
            (first, rest) => Self::Sequence(vec![first, rest]),
        }
    }

    pub fn union(options: impl IntoIterator<Item = Self>) -> Self {
        let mut options = Vec::from_iter(options.into_iter().filter(|option| *option != Self::Never));
        if options.len() <= 1 {
            return options.pop().unwrap_or(Self::Never);
        }
        let regexes = options.iter().map(|option| match option {
            Self::Regex(regex) => Some(regex.as_str()),
            _ => None,
        });
        match Option::<Vec<_>>::from_iter(regexes) {
            Some(regexes) => Self::Regex(format!("(?:{})", regexes.join("|"))),
            None => Self::Union(options),
        }
    }

    /// A long list becomes a tree of short regexes, which is cheaper both to parse and to follow.
    pub fn one_of(texts: &[impl AsRef<str>]) -> Self {
        let mut texts = Vec::from_iter(texts.iter().map(AsRef::as_ref));
        texts.sort_unstable();
        texts.dedup();
        Self::tree_of(&texts)
    }

    fn tree_of(sorted: &[&str]) -> Self {
        if sorted.len() <= 32 {
            return Self::union(sorted.iter().copied().map(Self::literal));
        }
        let groups = Vec::from_iter(sorted.chunk_by(|one, next| one.chars().next() == next.chars().next()));
        let (small, large): (Vec<_>, Vec<_>) = groups.into_iter().partition(|group| group.len() < 8);
        let branches = large.into_iter().map(|group| {
            let (first, last) = (group[0], group[group.len() - 1]);
            let same = first.chars().zip(last.chars()).take_while(|(one, other)| one == other);
            let shared = same.map(|(character, _)| character.len_utf8()).sum();
            Self::literal(&first[..shared])
                .then(Self::tree_of(&Vec::from_iter(group.iter().map(|text| &text[shared..]))))
        });
        Self::Union(branches.chain(small.concat().chunks(32).map(Self::tree_of)).collect())
    }

    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Never, _) | (_, Self::Never) => Self::Never,
            (one, other) | (other, one) if one == Self::any_string() && other.is_plain() => other,
            (Self::Intersection(mut parts), other) => {
                parts.push(other);
                Self::Intersection(parts)
            }
            (one, other) => Self::Intersection(vec![one, other]),
        }
    }

    /// The strings of this set that are not in another.
    pub fn except(self, other: Self) -> Self {
        match other {
            Self::Never => self,
            other => self.and(Self::any_string()).and(Self::Complement(Box::new(other))),
        }
    }

    /// Only a regex can be repeated. Anything else gives the narrowest answer.
    pub fn repeat(self, min: usize, max: usize) -> Self {
        match self {
            Self::Regex(regex) if max == UNBOUNDED => Self::Regex(format!("(?:{regex}){{{min},}}")),
            Self::Regex(regex) if min <= max => Self::Regex(format!("(?:{regex}){{{min},{max}}}")),
            _ if min == 0 => Self::EMPTY,
            _ => Self::Never,
        }
    }

    /// The texts of this set that do not hold `part`.
    pub fn without(self, part: &str) -> Self {
        let holding = Self::regex("(?s:.*)").then(Self::literal(part)).then(Self::regex("(?s:.*)"));
        Self::Intersection(vec![self, Self::Complement(Box::new(holding))])
    }

    /// The same strings, written with no escapes.
    pub fn unescaped(&self) -> Self {
        let each = |parts: &[Self]| parts.iter().map(Self::unescaped).collect();
        match self {
            Self::Never => Self::Never,
            Self::Regex(regex) => Self::Regex(REGEX_PARTS.replace_all(regex, unescape).into()),
            Self::Sequence(parts) => Self::Sequence(each(parts)),
            Self::Union(parts) => Self::Union(each(parts)),
            Self::Intersection(parts) => Self::Intersection(each(parts)),
            Self::Complement(inner) => Self::Complement(Box::new(inner.unescaped())),
        }
    }

    /// Whether this is a regex that stays within [`Language::any_string`].
    fn is_plain(&self) -> bool {
        matches!(self, Self::Regex(regex) if !regex.contains(r"\\u"))
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Never => 0,
                Self::Regex(regex) => regex.len(),
                Self::Sequence(parts) | Self::Union(parts) | Self::Intersection(parts) => {
                    parts.iter().map(Self::bytes).sum()
                }
                Self::Complement(inner) => inner.bytes(),
            }
    }

    fn longest_regex(&self) -> usize {
        match self {
            Self::Sequence(parts) | Self::Union(parts) | Self::Intersection(parts) => {
                parts.iter().map(Self::longest_regex).max().unwrap_or(0)
            }
            Self::Complement(inner) => inner.longest_regex(),
            _ => self.bytes(),
        }
    }

    /// Nothing, if the set is too hard to search.
    pub fn matcher(&self, budget: &Budget) -> Option<Regex> {
        let mut builder = RegexBuilder::new();
        let parsing = PARSING_SWELLING * self.longest_regex();
        let root = (budget.spend(500 + 8 * self.bytes()) && budget.hold(parsing))
            .then(|| builder.mk(&self.tree()).ok());
        budget.release(parsing);
        let root = root.flatten()?;
        let matcher = builder.into_regex_limited(root, SEARCH_FUEL).ok();
        budget.spend(matcher.as_ref().map_or(SEARCH_FUEL, Regex::cost) as usize);
        matcher
    }

    /// Whether the set is known to hold a text.
    pub fn is_inhabited(&self, budget: &Budget) -> bool {
        matches!(self, Self::Regex(_))
            || self.matcher(budget).is_some_and(|mut matcher| !matcher.always_empty())
    }

    fn tree(&self) -> RegexAst {
        let trees = |parts: &[Self]| parts.iter().map(Self::tree).collect();
        match self {
            Self::Never => RegexAst::NoMatch,
            Self::Regex(regex) => RegexAst::Regex(regex.clone()),
            Self::Sequence(parts) => RegexAst::Concat(trees(parts)),
            Self::Union(parts) => RegexAst::Or(trees(parts)),
            Self::Intersection(parts) => RegexAst::And(trees(parts)),
            Self::Complement(inner) => RegexAst::Not(Box::new(inner.tree())),
        }
    }
}

/// Finds what stands for one of JSON's escapes in a regex: a backslash, and then a code or what it escapes. It also
/// finds the classes and the other escaped characters, in order to step over them.
static REGEX_PARTS: LazyLock<regex::Regex> = LazyLock::new(|| {
    let class = r"\[(?:\\.|[^\]\\])*\]";
    let escape = format!(r#"\\\\(?:u([0-9a-f]{{4}})|({class}|\\\\|["bfnrt])|)"#);
    regex::Regex::new(&format!(r"{escape}|{class}|\\.")).expect("the pattern is valid")
});

fn unescape(found: &regex::Captures) -> String {
    if let Some(code) = found.get(1) {
        return format!(r"\x{{{}}}", code.as_str());
    }
    let Some(escaped) = found.get(2) else {
        return if &found[0] == r"\\" { "[a&&b]".into() } else { found[0].into() };
    };
    let characters = ESCAPES.iter().filter(|(_, escape)| escaped.as_str().contains(escape));
    format!(
        "[{}]",
        String::from_iter(characters.map(|(character, _)| format!(r"\x{:02X}", *character as u32)))
    )
}

pub(super) fn class_of(ranges: &[(char, char)]) -> ClassUnicode {
    ClassUnicode::new(ranges.iter().map(|&(start, end)| ClassUnicodeRange::new(start, end)))
}

pub(super) fn negated(mut class: ClassUnicode) -> ClassUnicode {
    class.negate();
    class
}

/// A string as JSON writes it, without the quotation marks.
pub(super) fn spelling(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].into()
}

/// Whether a string is among [`Language::any_string`].
pub(super) fn is_ordinary(text: &str) -> bool {
    text.chars().all(|character| character >= ' ' || ESCAPES.iter().any(|pair| pair.0 == character))
}
