//! The shape of an object. One that declares keys gets no others unless its schema asks for them: left open,
//! a small model invents keys until it runs out of tokens.

use serde_json::Value;

use super::super::language::{Language, UNBOUNDED, spelling};
use super::super::limits::{MAX_ENTRIES, MAX_PROPERTIES};
use super::case::Case;
use super::claims::{Claim, Rule};
use super::distinct::MAX_PARTS;
use super::shapes::{Container, Entry, Narrower, NodeId, Shape, Slot, Why};

const MAX_REGIONS: usize = 32;

/// Keys to which the same rules apply.
#[derive(Clone)]
struct Region {
    keys: Vec<Claim>,
    value: Vec<Claim>,
    is_asked_for: bool,
}

impl<'a> Narrower<'a> {
    pub fn object(&mut self, case: &Case<'a>) -> Result<Container<'a>, Why> {
        let (min, max) = case.counts();
        let mut slots = Vec::new();
        for (name, key) in case.ordered_keys().into_iter().filter(|(_, key)| !key.is_forbidden) {
            let value = self.member(case, name, &key.claims);
            if key.is_required {
                self.narrow(value)
                    .map_err(|why| format!("{:.60}: {why:.300}", Value::from(name).to_string()))?;
            }
            slots.push(Slot { key: Some(name), value, is_required: key.is_required });
        }
        let required = slots.iter().filter(|slot| slot.is_required).count();
        if required.max(min) > max.min(MAX_ENTRIES) {
            return Err(format!(
                "it needs more keys than `maxProperties`, or than the limit of {MAX_ENTRIES}"
            ));
        }

        let may_invent = min > slots.len() || case.keys.values().all(|key| key.declared_at.is_none());
        let mut others = Vec::new();
        for region in self.regions(case, may_invent) {
            let (keys, value) = (self.node(&region.keys), self.node(&region.value));
            let (names, strings) = self.names(case, keys);
            for name in names {
                slots.push(Slot { key: Some(name), value: self.member(case, name, &[]), is_required: false });
            }
            if strings.is_inhabited(self.judge.budget) {
                others.push(Entry { key: Some(self.add(vec![Shape::String(strings)])), value });
            }
        }
        if self.width == 1 {
            self.settle_count(&mut slots, min.saturating_sub(required), max - required);
        }
        // A key that is written twice counts once.
        let others_are_distinct = min > required + 1;
        if others_are_distinct {
            let needed = (min - required).min(MAX_PARTS);
            let split = |Entry { key, value }| {
                let keys = key.map(|key| self.partition(key, needed)).unwrap_or_default();
                keys.into_iter().map(move |key| Entry { key: Some(key), value })
            };
            others = others.into_iter().flat_map(split).take(MAX_PARTS).collect();
        }
        if min > slots.len() + others.len() {
            return Err("too few different keys were found for `minProperties`".into());
        }
        let max = if max == UNBOUNDED { max } else { max.min(MAX_ENTRIES) };
        Ok(Container { is_object: true, slots, others, others_are_distinct, min, max })
    }

    /// Counting optional keys takes a rule for each key and each count. This requires the first that are
    /// `needed` instead, and drops those for which there is no `room`.
    fn settle_count(&mut self, slots: &mut Vec<Slot<'a>>, needed: usize, room: usize) {
        let mut kept = 0;
        slots.retain_mut(|slot| {
            if slot.is_required || kept == room || kept < needed && self.narrow(slot.value).is_err() {
                return slot.is_required;
            }
            slot.is_required = kept < needed;
            kept += 1;
            true
        });
    }

    /// The values of one key.
    fn member(&mut self, case: &Case<'a>, name: &str, own: &[Claim]) -> NodeId {
        let (judge, key) = (self.judge, Value::from(name));
        let general = case.facts.iter().filter_map(|fact| match judge.claims[*fact] {
            Rule::Keys { keys, value } if judge.fits(&key, keys) != Some(false) => Some(value),
            Rule::Unevaluated { owner, value } if !self.evaluates(case, owner, &key) => Some(value),
            _ => None,
        });
        let claims = Vec::from_iter(own.iter().copied().chain(general));
        self.node(&claims)
    }

    /// Whether a schema, with the branches that this case took, has a rule for a key.
    fn evaluates(&self, case: &Case<'a>, claim: Claim, key: &Value) -> bool {
        match &self.judge.claims[claim] {
            _ if claim.is_denial() || !self.judge.budget.spend(1) => false,
            Rule::All(parts) | Rule::Any(parts) | Rule::One(parts) => {
                case.assumed.contains(&claim) && parts.iter().any(|part| self.evaluates(case, *part, key))
            }
            Rule::Property(name, _) => key == name,
            // `propertyNames` is a denial, and says nothing of values.
            Rule::Keys { keys, .. } => !keys.is_denial() && self.judge.fits(key, *keys) == Some(true),
            _ => false,
        }
    }

    /// Sorts the keys that the case does not name by the rules that apply to them.
    fn regions(&mut self, case: &Case<'a>, may_invent: bool) -> Vec<Region> {
        let judge = self.judge;
        let is_open = |fact: &Claim| match judge.claims[*fact] {
            Rule::Keys { value, .. } | Rule::Unevaluated { value, .. } => value != Claim::NEVER,
            _ => false,
        };
        if !may_invent && !case.facts.iter().any(is_open) {
            return Vec::new();
        }
        let mut regions =
            vec![Region { keys: vec![judge.any_string], value: Vec::new(), is_asked_for: false }];
        for fact in &case.facts {
            let (keys, value) = match judge.claims[*fact] {
                Rule::Keys { keys, value } => (keys, value),
                Rule::Unevaluated { value, .. } => (Claim::ALWAYS, value),
                _ => continue,
            };
            let halves = regions.into_iter().flat_map(|mut outside| {
                let mut inside = Region { is_asked_for: true, ..outside.clone() };
                inside.keys.push(keys);
                inside.value.push(value);
                outside.keys.push(!keys);
                [inside, outside]
            });
            let mut has_keys = |region: &Region| {
                let keys = self.node(&region.keys);
                self.narrow(keys).is_ok()
            };
            regions = halves
                .filter(|region| judge.may_hold(&region.value) && has_keys(region))
                .take(MAX_REGIONS)
                .collect();
        }
        if !may_invent || regions.iter().any(|region| region.is_asked_for) {
            regions.retain(|region| region.is_asked_for);
        }
        regions
    }

    /// The keys of a node that the case does not name: those that it lists, and the rest.
    fn names(&mut self, case: &Case<'a>, keys: NodeId) -> (Vec<&'a str>, Language) {
        let _ = self.narrow(keys);
        let (mut names, mut strings) = (Vec::new(), Vec::new());
        for shape in self.nodes[keys].shapes() {
            match shape {
                Shape::Values(values) => names.extend(values.iter().filter_map(|value| value.as_str())),
                other => strings.extend(other.language()),
            }
        }
        names.retain(|name| !case.keys.contains_key(name));
        names.truncate(MAX_PROPERTIES);
        let taken = case.ordered_keys().into_iter().map(|(name, _)| name).chain(names.iter().copied());
        let taken = Language::one_of(&Vec::from_iter(taken.map(spelling)));
        (names, Language::union(strings).except(taken))
    }
}
