//! The first pass: reads the parts of a schema that can be reached, of any draft, into claims.

use std::collections::{HashMap, HashSet};
use std::ptr;

use serde_json::Value;

use super::super::budget::Budget;
use super::super::pattern::Pattern;
use super::claims::{Claim, Claims, Rule, Values, kinds_of};
use super::references::References;

/// A rule, its place in a growing list, and the reader's notes on it.
const RULE_BYTES: usize = 192;

pub(super) struct Reader<'a> {
    pub claims: Claims<'a>,
    pub budget: &'a Budget,
    /// 4, 6 or 7, and 8 for any later one.
    pub draft: u8,
    pub properties: usize,
    references: References<'a>,
    known: HashMap<*const Value, Claim>,
    unread: Vec<&'a Value>,
    /// False while a schema is being read.
    is_finished: HashMap<Claim, bool>,
    patterns: HashMap<String, Claim>,
}

pub(super) fn read<'a>(root: &'a Value, budget: &'a Budget) -> Result<(Claims<'a>, Claim), String> {
    let dialect = root.get("$schema").and_then(Value::as_str).unwrap_or_default();
    let draft = (3..=7)
        .find(|draft| dialect.contains(&format!("draft-0{draft}")))
        .map_or(8, |draft: u8| draft.max(4));
    let mut reader = Reader {
        claims: Claims::new(),
        budget,
        draft,
        properties: 0,
        references: References::new(root, if draft == 4 { "id" } else { "$id" }, budget),
        known: HashMap::new(),
        unread: Vec::new(),
        is_finished: HashMap::new(),
        patterns: HashMap::new(),
    };
    let claim = reader.here(root)?;
    while let Some(schema) = reader.unread.pop() {
        reader.here(schema)?;
    }
    Ok((reader.claims, claim))
}

impl<'a> Reader<'a> {
    pub fn add(&mut self, rule: Rule<'a>) -> Claim {
        self.budget.hold(RULE_BYTES + if let Rule::Values(values) = &rule { values.bytes() } else { 0 });
        self.claims.add(rule)
    }

    /// A schema for a member or an item. It is read later, so that it may refer to what holds it.
    pub fn inside(&mut self, schema: &'a Value) -> Claim {
        match (schema, self.known.get(&ptr::from_ref(schema))) {
            (Value::Bool(true), _) => Claim::ALWAYS,
            (Value::Bool(false), _) => Claim::NEVER,
            (_, Some(claim)) => *claim,
            (_, None) => {
                let claim = self.add(Rule::Any(vec![Claim::ALWAYS]));
                self.known.insert(ptr::from_ref(schema), claim);
                self.unread.push(schema);
                claim
            }
        }
    }

    /// A schema for the same value as the one being read.
    pub fn here(&mut self, schema: &'a Value) -> Result<Claim, String> {
        let claim = self.inside(schema);
        match self.is_finished.get(&claim) {
            Some(false) => return Err("a `$ref` leads back to itself, so no answer can match it".into()),
            None if !schema.is_boolean() => {}
            _ => return Ok(claim),
        }
        let node = schema.as_object().ok_or("a schema must be an object or a boolean")?;
        // Each link in a chain of references takes a few frames of the stack.
        if !self.budget.hold(4 * RULE_BYTES) {
            return Err("it is too large".into());
        }
        self.is_finished.insert(claim, false);
        let mut parts = Vec::new();
        for (keyword, value) in node {
            let mut found = if keyword == "$ref" {
                vec![self.reference(schema, value)?]
            } else {
                self.keyword(keyword, value, node, claim)?
            };
            if self.draft < first_draft(keyword)
                || self.draft <= 7 && keyword != "$ref" && node.contains_key("$ref")
            {
                found.iter_mut().for_each(|part| *part = self.add(Rule::Disputed(*part)));
            }
            parts.append(&mut found);
        }
        self.simplify(&mut parts);
        self.claims.replace(claim, Rule::All(parts));
        self.is_finished.insert(claim, true);
        Ok(claim)
    }

    fn reference(&mut self, holder: &Value, reference: &Value) -> Result<Claim, String> {
        let target =
            reference.as_str().and_then(|reference| self.references.target(holder, reference, self.budget));
        let claim = self.here(target.ok_or_else(|| {
            format!("`$ref` is {:.200}, which is not in the schema", reference.to_string())
        })?)?;
        // A long chain would otherwise be followed link by link, each time.
        Ok(match &self.claims[claim] {
            Rule::All(parts) if parts.len() == 1 => parts[0],
            _ => claim,
        })
    }

    /// Drops a type that a list of values already implies, so that unions of such lists can be merged.
    fn simplify(&self, parts: &mut Vec<Claim>) {
        if let Some(values) = parts.iter().find_map(|part| self.claims.list(*part)) {
            self.budget.spend(values.len());
            let kinds = kinds_of(values.iter().copied());
            parts.retain(|part| !matches!(self.claims[*part], Rule::Types(types) if !part.is_denial() && kinds & !types == 0));
        }
    }

    /// An enum with a description for each value is written as a union of constants.
    pub fn union(&mut self, branches: Vec<Claim>, is_exclusive: bool) -> Claim {
        let lists = branches.iter().map(|branch| self.claims.unwrapped(*branch)).map(|branch| {
            match &self.claims[branch] {
                Rule::Values(values) if !branch.is_denial() && self.budget.spend(8 * values.list.len()) => {
                    Some(&values.list)
                }
                _ => None,
            }
        });
        let Some(lists) = Option::<Vec<_>>::from_iter(lists) else {
            return self.add(if is_exclusive { Rule::One(branches) } else { Rule::Any(branches) });
        };
        let (mut values, mut repeated) = (Values::default(), Values::default());
        for value in lists.into_iter().flatten() {
            if !values.insert(value) && is_exclusive {
                repeated.insert(value);
            }
        }
        let values = values.list.into_iter().filter(|value| !repeated.contains(value)).collect();
        self.add(Rule::Values(Box::new(values)))
    }

    pub fn pattern(&mut self, source: &str) -> Result<Claim, String> {
        if let Some(claim) = self.patterns.get(source) {
            return Ok(*claim);
        }
        let pattern = Pattern::new(source, self.budget)
            .map_err(|why| format!("the `pattern` /{source:.100}/ is not valid: {why}"))?;
        self.budget.hold(source.len() + pattern.strings.bytes());
        let claim = self.add(Rule::Matches(pattern));
        self.patterns.insert(source.into(), claim);
        Ok(claim)
    }

    /// The keys that a list names, each once.
    pub fn required(&mut self, keys: &'a Value) -> Option<Vec<Claim>> {
        let mut seen = HashSet::new();
        let keys = Option::<Vec<_>>::from_iter(keys.as_array()?.iter().map(Value::as_str))?;
        Some(keys.into_iter().filter(|key| seen.insert(*key)).map(|key| self.add(Rule::Has(key))).collect())
    }
}

/// Validators of earlier drafts ignore the keyword.
fn first_draft(keyword: &str) -> u8 {
    match keyword {
        "const" | "contains" | "propertyNames" => 6,
        "if" => 7,
        "prefixItems" | "dependentRequired" | "dependentSchemas" => 8,
        _ => 4,
    }
}
