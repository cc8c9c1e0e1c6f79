//! A schema as logic: rules about a value, each of which can be claimed or denied.

use std::collections::HashSet;
use std::ops::{Index, Not};

use serde_json::{Map, Value};

use super::super::pattern::Pattern;
pub(super) use crate::chat::kinds::{
    ANY_KIND, ARRAY, BOOLEAN, FRACTION, INTEGER, Kinds, NULL, NUMBER, OBJECT, STRING, kind_of, kinds_of,
};

/// The largest integer that every JSON reader keeps exact.
pub(super) const MAX_EXACT: f64 = ((1u64 << 53) - 1) as f64;

/// That a rule holds. `!claim` says that it does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Claim(u32);

impl Claim {
    pub const ALWAYS: Self = Self(0);
    pub const NEVER: Self = Self(1);

    pub fn is_denial(self) -> bool {
        self.0 & 1 == 1
    }

    fn rule(self) -> usize {
        self.0 as usize / 2
    }
}

impl Not for Claim {
    type Output = Self;

    fn not(self) -> Self {
        Self(self.0 ^ 1)
    }
}

/// A rule about one kind of value holds for every other kind.
pub(super) enum Rule<'a> {
    All(Vec<Claim>),
    Any(Vec<Claim>),
    One(Vec<Claim>),
    /// Some validators check this and some do not, so an answer obeys it and never relies on breaking it.
    Disputed(Claim),
    Types(Kinds),
    Values(Box<Values<'a>>),
    /// Of a number, or of the length of anything else.
    AtLeast(Kinds, f64),
    AtMost(Kinds, f64),
    MultipleOf(f64),
    Matches(Pattern),
    /// That a string is a key of these `properties`.
    Declared(&'a Map<String, Value>),
    Has(&'a str),
    Property(&'a str, Claim),
    /// About the value of each key that fits a claim.
    Keys {
        keys: Claim,
        value: Claim,
    },
    /// About the value of each key that `owner` says nothing of.
    Unevaluated {
        owner: Claim,
        value: Claim,
    },
    Item(usize, Claim),
    ItemsFrom(usize, Claim),
    Contains {
        item: Claim,
        min: usize,
        max: usize,
    },
    Unique,
}

impl Rule<'_> {
    pub fn subject(&self) -> Kinds {
        match self {
            Self::All(_)
            | Self::Any(_)
            | Self::One(_)
            | Self::Disputed(_)
            | Self::Types(_)
            | Self::Values(_) => ANY_KIND,
            Self::AtLeast(kinds, _) | Self::AtMost(kinds, _) => *kinds,
            Self::MultipleOf(_) => NUMBER,
            Self::Matches(_) | Self::Declared(_) => STRING,
            Self::Has(_) | Self::Property(..) | Self::Keys { .. } | Self::Unevaluated { .. } => OBJECT,
            Self::Item(..) | Self::ItemsFrom(..) | Self::Contains { .. } | Self::Unique => ARRAY,
        }
    }
}

/// Different values, in the order given.
#[derive(Default)]
pub(super) struct Values<'a> {
    pub list: Vec<&'a Value>,
    identities: HashSet<Box<str>>,
}

impl<'a> Values<'a> {
    pub fn insert(&mut self, value: &'a Value) -> bool {
        let is_new = self.identities.insert(identity(value).into());
        self.list.extend(is_new.then_some(value));
        is_new
    }

    pub fn contains(&self, value: &Value) -> bool {
        self.identities.contains(identity(value).as_str())
    }

    pub fn bytes(&self) -> usize {
        self.identities.iter().map(|identity| 96 + identity.len()).sum()
    }
}

impl<'a> FromIterator<&'a Value> for Values<'a> {
    fn from_iter<I: IntoIterator<Item = &'a Value>>(values: I) -> Self {
        let mut all = Self::default();
        for value in values {
            all.insert(value);
        }
        all
    }
}

/// A text that equal values share: 1.0 is 1, and the order of keys means nothing.
pub(super) fn identity(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(identity)).join(",")),
        Value::Object(members) => {
            let mut members =
                Vec::from_iter(members.iter().map(|(key, value)| format!("{key:?}:{}", identity(value))));
            members.sort();
            format!("{{{}}}", members.join(","))
        }
        _ => match value.as_f64() {
            Some(number) if number.fract() == 0.0 && number.abs() <= MAX_EXACT => (number as i64).to_string(),
            _ => value.to_string(),
        },
    }
}

struct Entry<'a> {
    rule: Rule<'a>,
    /// The kinds of value for which the rule may hold, and those for which it may fail.
    possible: [Kinds; 2],
    list: Option<Claim>,
}

pub(super) struct Claims<'a>(Vec<Entry<'a>>);

impl<'a> Claims<'a> {
    pub fn new() -> Self {
        Self(vec![Entry { rule: Rule::All(Vec::new()), possible: [ANY_KIND, 0], list: None }])
    }

    pub fn add(&mut self, rule: Rule<'a>) -> Claim {
        let claim = Claim(2 * self.0.len() as u32);
        self.0.push(self.entry(claim, rule));
        claim
    }

    pub fn replace(&mut self, claim: Claim, rule: Rule<'a>) {
        self.0[claim.rule()] = self.entry(claim, rule);
    }

    fn entry(&self, claim: Claim, rule: Rule<'a>) -> Entry<'a> {
        let all = |parts: &mut dyn Iterator<Item = Claim>| {
            parts.fold(ANY_KIND, |kinds, part| kinds & self.possible(part))
        };
        let any =
            |parts: &mut dyn Iterator<Item = Claim>| parts.fold(0, |kinds, part| kinds | self.possible(part));
        let possible = match &rule {
            Rule::All(parts) => [all(&mut parts.iter().copied()), any(&mut parts.iter().map(|part| !*part))],
            Rule::Any(parts) => [any(&mut parts.iter().copied()), all(&mut parts.iter().map(|part| !*part))],
            Rule::One(parts) => [any(&mut parts.iter().copied()), ANY_KIND],
            Rule::Disputed(inner) => [ANY_KIND, self.possible(!*inner)],
            Rule::Types(kinds) => [*kinds, ANY_KIND & !kinds],
            Rule::Values(values) => [kinds_of(values.list.iter().copied()), ANY_KIND],
            other => [ANY_KIND, other.subject()],
        };
        let list = match &rule {
            Rule::Values(_) => Some(claim),
            Rule::All(parts) => parts.iter().find_map(|part| self.list_claim(*part)),
            _ => None,
        };
        Entry { rule, possible, list }
    }

    /// No value of any other kind fits the claim.
    pub fn possible(&self, claim: Claim) -> Kinds {
        self.0[claim.rule()].possible[usize::from(claim.is_denial())]
    }

    /// No other value fits the claim.
    pub fn list(&self, claim: Claim) -> Option<&[&'a Value]> {
        match &self[self.list_claim(claim)?] {
            Rule::Values(values) => Some(&values.list),
            _ => None,
        }
    }

    fn list_claim(&self, claim: Claim) -> Option<Claim> {
        self.0[claim.rule()].list.filter(|_| !claim.is_denial())
    }

    /// The same claim without wrappers, such as a `$ref`.
    pub fn unwrapped(&self, mut claim: Claim) -> Claim {
        while let Rule::All(parts) = &self[claim] {
            let inner = match parts[..] {
                [] if claim.rule() > 0 => Claim::ALWAYS,
                [only] => only,
                _ => break,
            };
            claim = if claim.is_denial() { !inner } else { inner };
        }
        claim
    }
}

impl<'a> Index<Claim> for Claims<'a> {
    type Output = Rule<'a>;

    fn index(&self, claim: Claim) -> &Rule<'a> {
        &self.0[claim.rule()].rule
    }
}
