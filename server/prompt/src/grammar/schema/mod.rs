//! Rewrites a JSON Schema as rules that llguidance takes. Where a schema is too rich to enforce exactly, the
//! rules are narrower: whatever they allow is valid.
//!
//! | pass | makes |
//! |---|---|
//! | [`read`], [`keywords`] | claims about a value |
//! | [`unions`], [`denials`] | cases, each with one type and no choices left |
//! | [`objects`], [`arrays`], [`strings`], [`numbers`] | a shape for each case |
//! | [`tags`], [`prune`] | shapes that name their branch and can be finished |
//! | [`mod@write`] | rules |

mod arrays;
mod case;
mod claims;
mod denials;
mod distinct;
mod formats;
mod judge;
mod keywords;
mod notation;
mod numbers;
mod objects;
mod prune;
mod read;
mod references;
mod shapes;
mod strings;
mod tags;
mod unions;
mod write;

use serde_json::{Value, json};

use self::claims::{OBJECT, Rule};
use self::judge::Judge;
use self::shapes::Narrower;
pub(super) use self::strings::CHUNK;
use super::budget::Budget;
use super::complaint::Failure;
use super::rules::Rules;
use crate::chat::markup::Notation;

/// How many cases combined unions may make of one value. The narrower ones are for schemas that prove too costly.
pub(super) const WIDTHS: [usize; 3] = [64, 8, 1];

/// Writes rules for a schema's values, and returns their symbol.
pub(super) fn value(
    schema: &Value,
    width: usize,
    rules: &mut Rules,
    budget: &Budget,
) -> Result<String, Failure> {
    rewrite(schema, Vec::new(), Notation::Json, width, rules, budget)
}

/// A tool's arguments are always an object, and an empty one if the tool declares none.
pub(super) fn arguments(
    parameters: Option<&Value>,
    notation: Notation,
    width: usize,
    rules: &mut Rules,
    budget: &Budget,
) -> Result<String, Failure> {
    let nothing = json!({});
    let schema = parameters.unwrap_or(&nothing);
    let says_nothing = |(keyword, value): (&String, &Value)| match keyword.as_str() {
        "properties" => *value == nothing,
        "required" => *value == json!([]),
        other => ["type", "title", "description", "$schema"].contains(&other),
    };
    let is_empty = *schema == nothing
        || schema.get("properties").is_some() && schema.as_object().into_iter().flatten().all(says_nothing);
    let also = [Rule::Types(OBJECT)].into_iter().chain(is_empty.then_some(Rule::AtMost(OBJECT, 0.0)));
    rewrite(schema, also.collect(), notation, width, rules, budget)
}

fn rewrite<'a>(
    schema: &'a Value,
    also: Vec<Rule<'a>>,
    notation: Notation,
    width: usize,
    rules: &mut Rules,
    budget: &'a Budget,
) -> Result<String, Failure> {
    let read = read::read(schema, budget);
    budget.check()?;
    let (mut claims, root) = read?;
    let goal = Vec::from_iter([root].into_iter().chain(also.into_iter().map(|rule| claims.add(rule))));
    let judge = Judge::new(claims, budget);

    let mut narrower = Narrower::new(&judge, width);
    let root = narrower.narrow_all(&goal);
    let why = narrower.narrow(root).err().unwrap_or("every value would have to hold another".into());
    let mut nodes = narrower.nodes;
    tags::require(&mut nodes, budget);
    prune::prune(&mut nodes, budget);
    budget.check()?;
    if nodes[root].shapes().is_empty() {
        return Err(format!("no answer can match it: {why}").into());
    }
    let symbol = write::write(&nodes, root, (notation, schema), rules, budget);
    budget.check()?;
    symbol
        .ok_or_else(|| Failure::Fault("no answer can match it in the notation of this model's calls".into()))
}
