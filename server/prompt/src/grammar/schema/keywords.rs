//! What each keyword claims. One that JSON Schema does not define claims nothing.

use serde_json::{Map, Value};

use super::super::language::UNBOUNDED;
use super::super::limits::MAX_PROPERTIES;
use super::claims::{ARRAY, Claim, NUMBER, OBJECT, Rule, STRING};
use super::formats;
use super::read::Reader;
use crate::chat::kinds;

type Node = Map<String, Value>;

impl<'a> Reader<'a> {
    /// `node` holds the keyword, and `owner` will be its claim.
    pub fn keyword(
        &mut self,
        keyword: &str,
        value: &'a Value,
        node: &'a Node,
        owner: Claim,
    ) -> Result<Vec<Claim>, String> {
        let expected = |what| format!("`{keyword}` must be {what}");
        let list = || value.as_array().ok_or_else(|| expected("an array"));
        let map = || value.as_object().ok_or_else(|| expected("an object"));
        let text = || value.as_str().ok_or_else(|| expected("a string"));
        let number = || value.as_f64().ok_or_else(|| expected("a number"));
        let count = || {
            number()
                .ok()
                .filter(|count| *count >= 0.0 && count.fract() == 0.0)
                .ok_or_else(|| expected("a count"))
        };
        let is_set = |flag| node.get(flag) == Some(&Value::Bool(true));
        let rule = match keyword {
            "type" => Rule::Types(
                kinds::named(value).ok_or_else(|| expected("one of JSON's types, or a list of them"))?,
            ),
            "const" => Rule::Values(Box::new([value].into_iter().collect())),
            "enum" => Rule::Values(Box::new(list()?.iter().collect())),

            "allOf" => return list()?.iter().map(|part| self.here(part)).collect(),
            "anyOf" | "oneOf" => {
                let branches = list()?.iter().map(|branch| self.here(branch)).collect::<Result<_, _>>()?;
                return Ok(vec![self.union(branches, keyword == "oneOf")]);
            }
            "not" => return Ok(vec![!self.here(value)?]),
            "if" => self.condition(value, node)?,
            "discriminator" => match value["propertyName"].as_str() {
                Some(tag) => Rule::Disputed(self.add(Rule::Has(tag))),
                None => return Ok(Vec::new()),
            },
            "$dynamicRef" | "$recursiveRef" => {
                return Err(format!("`{keyword}` cannot be enforced: use `$ref`"));
            }

            // Draft 4 has a flag beside the bound.
            "exclusiveMinimum" | "exclusiveMaximum" if value.is_boolean() => return Ok(Vec::new()),
            "minimum" if !is_set("exclusiveMinimum") => Rule::AtLeast(NUMBER, number()?),
            "maximum" if !is_set("exclusiveMaximum") => Rule::AtMost(NUMBER, number()?),
            "minimum" | "exclusiveMinimum" => Rule::AtLeast(NUMBER, number()?.next_up()),
            "maximum" | "exclusiveMaximum" => Rule::AtMost(NUMBER, number()?.next_down()),
            "multipleOf" if number()? > 0.0 => Rule::MultipleOf(number()?),
            "multipleOf" => return Err(expected("more than 0")),

            "minLength" => Rule::AtLeast(STRING, count()?),
            "maxLength" => Rule::AtMost(STRING, count()?),
            "pattern" => return Ok(vec![self.pattern(text()?)?]),
            "format" => match value.as_str().and_then(formats::pattern) {
                Some(pattern) => Rule::Disputed(self.pattern(&pattern)?),
                None => return Ok(Vec::new()),
            },

            "minItems" => Rule::AtLeast(ARRAY, count()?),
            "maxItems" => Rule::AtMost(ARRAY, count()?),
            "uniqueItems" if *value == true => Rule::Unique,
            "items" if value.is_array() => return Ok(self.tuple(list()?, node.get("additionalItems"))),
            "prefixItems" => return Ok(self.tuple(list()?, None)),
            "items" => Rule::ItemsFrom(length(node, "prefixItems"), self.inside(value)),
            "unevaluatedItems" if node.get("items").is_none_or(Value::is_array) => {
                let rest = Rule::ItemsFrom(
                    length(node, "prefixItems").max(length(node, "items")),
                    self.inside(value),
                );
                Rule::Disputed(self.add(rest))
            }
            "contains" => {
                let count = |keyword| node.get(keyword).and_then(Value::as_f64).map(|count| count as usize);
                let (min, max) =
                    (count("minContains").unwrap_or(1), count("maxContains").unwrap_or(UNBOUNDED));
                Rule::Contains { item: self.inside(value), min: min.max(usize::from(self.draft <= 7)), max }
            }

            "minProperties" => Rule::AtLeast(OBJECT, count()?),
            "maxProperties" => Rule::AtMost(OBJECT, count()?),
            "required" => return self.required(value).ok_or_else(|| expected("an array of strings")),
            "properties" => return self.properties(map()?),
            "patternProperties" => {
                return map()?.iter().map(|(keys, value)| self.matching(keys, value)).collect();
            }
            "additionalProperties" => Rule::Keys { keys: self.other_keys(node)?, value: self.inside(value) },
            "unevaluatedProperties" => Rule::Unevaluated { owner, value: self.inside(value) },
            "propertyNames" => Rule::Keys { keys: !self.inside(value), value: Claim::NEVER },
            "dependencies" | "dependentRequired" | "dependentSchemas" => {
                return map()?.iter().map(|(key, needs)| self.dependency(key, needs)).collect();
            }
            _ => return Ok(Vec::new()),
        };
        Ok(vec![self.add(rule)])
    }

    fn condition(&mut self, test: &'a Value, node: &'a Node) -> Result<Rule<'a>, String> {
        let test = self.here(test)?;
        let mut case = |test, keyword| {
            let outcome = node.get(keyword).map_or(Ok(Claim::ALWAYS), |outcome| self.here(outcome))?;
            Ok::<_, String>(self.add(Rule::All(vec![test, outcome])))
        };
        Ok(Rule::Any(vec![case(!test, "else")?, case(test, "then")?]))
    }

    fn dependency(&mut self, key: &'a str, needs: &'a Value) -> Result<Claim, String> {
        let has_key = self.add(Rule::Has(key));
        let mut present =
            self.required(needs).map_or_else(|| self.here(needs).map(|claim| vec![claim]), Ok)?;
        present.insert(0, has_key);
        let present = self.add(Rule::All(present));
        let is_object = self.add(Rule::Types(OBJECT));
        Ok(self.add(Rule::Any(vec![!is_object, !has_key, present])))
    }

    fn tuple(&mut self, items: &'a [Value], rest: Option<&'a Value>) -> Vec<Claim> {
        let mut rules = Vec::from_iter(
            items.iter().enumerate().map(|(index, item)| Rule::Item(index, self.inside(item))),
        );
        rules.extend(rest.map(|rest| Rule::ItemsFrom(items.len(), self.inside(rest))));
        rules.into_iter().map(|rule| self.add(rule)).collect()
    }

    fn properties(&mut self, properties: &'a Node) -> Result<Vec<Claim>, String> {
        self.properties += properties.len();
        if self.properties > MAX_PROPERTIES {
            return Err(format!("it has more `properties` than the limit of {MAX_PROPERTIES}"));
        }
        let rules =
            Vec::from_iter(properties.iter().map(|(key, value)| Rule::Property(key, self.inside(value))));
        Ok(rules.into_iter().map(|rule| self.add(rule)).collect())
    }

    fn matching(&mut self, pattern: &str, value: &'a Value) -> Result<Claim, String> {
        let rule = Rule::Keys { keys: self.pattern(pattern)?, value: self.inside(value) };
        Ok(self.add(rule))
    }

    fn other_keys(&mut self, node: &'a Node) -> Result<Claim, String> {
        let map = |keyword| node.get(keyword).and_then(Value::as_object);
        let mut parts =
            Vec::from_iter(map("properties").map(|properties| !self.add(Rule::Declared(properties))));
        for pattern in map("patternProperties").into_iter().flat_map(Map::keys) {
            parts.push(!self.pattern(pattern)?);
        }
        Ok(self.add(Rule::All(parts)))
    }
}

fn length(node: &Node, keyword: &str) -> usize {
    node.get(keyword).and_then(Value::as_array).map_or(0, Vec::len)
}
