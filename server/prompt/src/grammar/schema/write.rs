//! The last pass: writes shapes as rules. There is one layout, so a model cannot loop in whitespace, and more
//! of its tokens are forced.

use std::collections::HashMap;

use serde_json::Value;

use super::super::budget::Budget;
use super::super::language::{Language, UNBOUNDED};
use super::super::rules::Rules;
use super::notation::{Frame, Quotes};
use super::shapes::{Container, Node, NodeId, Shape};
use super::strings::CHUNK;
use crate::chat::kinds::{self, ANY_KIND, Kinds, STRING, kind_of};
use crate::chat::markup::Notation;

/// The symbol for the values of the root of `schema`. In all notations but JSON, they are a call's arguments.
pub(super) fn write(
    nodes: &[Node],
    root: NodeId,
    (notation, schema): (Notation, &Value),
    rules: &mut Rules,
    budget: &Budget,
) -> Option<String> {
    let mut writer = Writer { nodes, notation, schema, rules, budget, symbols: HashMap::new() };
    if notation == Notation::Json { writer.node(root) } else { writer.any_shape(root, Spot::Arguments) }
}

struct Writer<'w, 'r> {
    nodes: &'w [Node<'w>],
    notation: Notation,
    schema: &'w Value,
    rules: &'w mut Rules<'r>,
    budget: &'w Budget,
    /// Empty while a node is being written, unless it turns out to hold itself. `None` if it cannot be written.
    symbols: HashMap<NodeId, Option<String>>,
}

/// Where a value stands.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Spot {
    /// It is the object of a call's arguments.
    Arguments,
    /// In an XML element, whose end is part of the value's rules. The parser knows it for one of these kinds.
    Element(Kinds),
    Within,
}

/// A container, and how it is written.
struct Entries<'c> {
    container: &'c Container<'c>,
    frame: Frame,
    tails: Tails,
}

/// The rules for the rest of a container, by the next slot and the number of entries before it.
type Tails = HashMap<(usize, usize), Option<String>>;

impl Writer<'_, '_> {
    fn node(&mut self, id: NodeId) -> Option<String> {
        if let Some(symbol) = self.symbols.get_mut(&id) {
            if symbol.as_deref() == Some("") {
                *symbol = Some(self.rules.reserve());
            }
            return symbol.clone();
        }
        self.symbols.insert(id, Some(String::new()));
        let symbol = self.any_shape(id, Spot::Within);
        let reserved = self.symbols.insert(id, symbol.clone()).flatten();
        if let Some(reserved) = reserved.filter(|reserved| !reserved.is_empty()) {
            self.rules.define(&reserved, symbol.as_ref()?);
        }
        symbol
    }

    fn any_shape(&mut self, id: NodeId, spot: Spot) -> Option<String> {
        let options = self.nodes[id].shapes().iter().flat_map(|shape| self.shape(shape, spot)).collect();
        self.rules.choice(options)
    }

    fn shape(&mut self, shape: &Shape, spot: Spot) -> Vec<String> {
        let (quotes, end) = (Quotes::new(self.notation, spot), spot.end());
        match shape {
            Shape::Values(values) => {
                let values = values.iter().copied().filter(|value| spot.takes(kind_of(value)));
                let (nested, scalars): (Vec<&Value>, Vec<_>) =
                    values.partition(|value| value.is_array() || value.is_object());
                let scalars = Vec::from_iter(scalars.into_iter().flat_map(|value| quotes.spellings(value)));
                let scalars = (!scalars.is_empty()).then(|| self.rules.terminal(&Language::one_of(&scalars)));
                scalars
                    .into_iter()
                    .chain(nested.into_iter().filter_map(|value| self.constant(value, spot)))
                    .collect()
            }
            Shape::String(strings) => {
                vec![self.rules.terminal(&quotes.around(strings.clone(), [true, true]))]
            }
            Shape::LongString { min, max } => self.long_string(*min, *max, quotes),
            Shape::Number(numbers) => {
                vec![self.rules.terminal(&numbers.clone().then(Language::literal(spot.end_text())))]
            }
            Shape::Multiples(schema) => {
                Vec::from_iter(self.rules.choice(vec![format!("%json {schema}")]).map(|number| number + &end))
            }
            Shape::Container(container) if spot.takes(shape.kinds()) => {
                let frame = Frame::new(self.notation, container.is_object, spot);
                let mut container = container.clone();
                container.slots.sort_by_cached_key(|slot| slot.key.and_then(|key| frame.rank(key)));
                let rest =
                    self.ending(&mut Entries { container: &container, frame, tails: Tails::new() }, 0, 0, "");
                Vec::from_iter(rest.map(|rest| format!("{} {rest}{end}", frame.open())))
            }
            Shape::Container(_) => Vec::new(),
        }
    }

    /// The symbol for the values of one of a container's entries.
    fn value(&mut self, id: NodeId, frame: Frame, key: Option<&str>) -> Option<String> {
        match self.spot_of(frame, key) {
            Spot::Within => self.node(id),
            spot => self.any_shape(id, spot),
        }
    }

    fn spot_of(&self, frame: Frame, key: Option<&str>) -> Spot {
        let kinds = || key.map_or(ANY_KIND, |key| kinds::of_argument(self.schema, key)) | STRING;
        if frame.has_elements() { Spot::Element(kinds()) } else { Spot::Within }
    }

    /// Cut where JSON's tokens end, since the lexer never goes back.
    fn constant(&mut self, value: &Value, spot: Spot) -> Option<String> {
        let frame = Frame::new(self.notation, value.is_object(), spot);
        let entries: Option<Vec<_>> = match value {
            Value::Array(items) => items.iter().map(|item| self.constant(item, Spot::Within)).collect(),
            Value::Object(members) => {
                let member = |(key, value): (&String, _)| {
                    Some(format!(
                        "{} {}",
                        frame.key(key)?,
                        self.constant(value, self.spot_of(frame, Some(key)))?
                    ))
                };
                members.iter().map(member).collect()
            }
            _ => return self.shape(&Shape::Values(vec![value]), spot).pop(),
        };
        let entries = entries?.join(&format!(" {} ", frame.comma()));
        Some(format!("{} {entries} {}{}", frame.open(), frame.close(), spot.end()))
    }

    /// Whole chunks and then what is left, which is bounded only after the fewest chunks and after the most.
    fn long_string(&mut self, min: usize, max: usize, quotes: Quotes) -> Vec<String> {
        let (fewest, most) = (min / CHUNK, max / CHUNK);
        let mut terminal = |opens, min, max, closes| {
            self.rules.terminal(&quotes.around(Language::characters(min, max), [opens, closes]))
        };
        let (first, chunk) = (terminal(true, CHUNK, CHUNK, false), terminal(false, CHUNK, CHUNK, false));
        let spans = [(fewest, fewest), (fewest + 1, most - 1), (most.max(fewest + 1), most)];
        let spans = spans.into_iter().filter(|&(from, to)| from <= to && from < UNBOUNDED / CHUNK).map(
            |(from, to)| {
                let shortest = if from == fewest { min % CHUNK } else { 0 };
                let longest = if to == most { max % CHUNK } else { CHUNK - 1 };
                let chunks = match to {
                    0 => return terminal(true, shortest, longest, true),
                    1 => String::new(),
                    _ if max == UNBOUNDED && to > fewest => format!("{chunk}{{{},}}", from - 1),
                    _ => format!("{chunk}{{{},{}}}", from - 1, to - 1),
                };
                format!("{first} {chunks} {}", terminal(false, shortest, longest, true))
            },
        );
        spans.collect()
    }

    /// The closing bracket, or else a separator and more entries. The bracket is inside these rules so that
    /// the parser completes them once, and not after every entry.
    fn ending(&mut self, all: &mut Entries, next: usize, count: usize, separator: &str) -> Option<String> {
        let container = all.container;
        let may_close =
            count >= container.min && container.slots[next..].iter().all(|slot| !slot.is_required);
        let close = may_close.then(|| all.frame.close());
        let more = self.entries(all, next, count).map(|entries| format!("{separator} {entries}"));
        match (close, more) {
            (Some(close), Some(more)) => Some(format!("({close} | {more})")),
            (close, more) => close.or(more),
        }
    }

    /// One entry or more, and the closing bracket.
    fn entries(&mut self, all: &mut Entries, next: usize, count: usize) -> Option<String> {
        let (container, frame) = (all.container, all.frame);
        if let Some(known) = all.tails.get(&(next, count)) {
            return known.clone();
        }
        // The note and the frames of the stack.
        if count >= container.max || !self.budget.hold(512) {
            return None;
        }
        // Past the minimum, the count matters only if the slots alone could pass the maximum.
        let is_counted = count < container.min || container.max < container.slots.len();
        let Some(slot) = container.slots.get(next) else {
            return self.others(container, frame, count, is_counted);
        };
        let mut options = Vec::new();
        if let Some(rest) = self.ending(all, next + 1, count + usize::from(is_counted), &frame.comma())
            && let Some(key) = slot.key.map_or(Some(String::new()), |key| frame.key(key))
            && let Some(value) = self.value(slot.value, frame, slot.key)
        {
            options.push(format!("{key} {value} {rest}").trim_start().into());
        }
        if container.is_object && !slot.is_required {
            options.extend(self.entries(all, next + 1, count));
        }
        let symbol = self.rules.choice(options);
        all.tails.insert((next, count), symbol.clone());
        symbol
    }

    fn others(
        &mut self,
        container: &Container,
        frame: Frame,
        count: usize,
        is_counted: bool,
    ) -> Option<String> {
        let written = if is_counted { count } else { container.slots.len() };
        let min = container.min.saturating_sub(count).max(1);
        let max = if container.max == UNBOUNDED { UNBOUNDED } else { container.max - written };
        let max = max.min(container.other_capacity());
        if min > max {
            return None;
        }
        let entries = Vec::from_iter(container.others.iter().filter_map(|entry| match entry.key {
            Some(key) => {
                Some(format!("{} {}", self.other_key(key, frame)?, self.value(entry.value, frame, None)?))
            }
            None => self.node(entry.value),
        }));
        let (comma, close) = (frame.comma(), frame.close());
        if container.others_are_distinct && max > 1 {
            // The rules' parameter has a bit for each entry that was taken.
            let (one, more) = (self.rules.reserve(), self.rules.reserve());
            let each = entries
                .iter()
                .enumerate()
                .map(|(bit, entry)| format!("{entry} {more}::set_bit({bit}) %if bit_clear({bit})"));
            self.rules.define(&format!("{one}::_"), &Vec::from_iter(each).join(" | "));
            let (least, most) = (min - 1, max - 1);
            let body = format!(
                "{close} %if bit_count_gt(_, {least}) | {comma} {one}::_ %if bit_count_le(_, {most})"
            );
            self.rules.define(&format!("{more}::_"), &body);
            return Some(format!("{one}::0x0"));
        }
        let entry = self.rules.choice(entries)?;
        self.rules.choice(vec![match max {
            1 => format!("{entry} {close}"),
            UNBOUNDED => format!("{entry} ({comma} {entry}){{{},}} {close}", min - 1),
            _ => format!("{entry} ({comma} {entry}){{{},{}}} {close}", min - 1, max - 1),
        }])
    }

    /// A key that the schema does not name, with what follows it.
    fn other_key(&mut self, id: NodeId, frame: Frame) -> Option<String> {
        let Some([before, after]) = frame.around_bare_key() else {
            return Some(format!("{} {}", self.node(id)?, Frame::COLON));
        };
        let strings = self.nodes[id].shapes().iter().map(|shape| match shape {
            Shape::String(strings) => strings.clone(),
            Shape::LongString { min, .. } => Language::characters(*min, (*min).max(CHUNK)),
            Shape::Values(values) => {
                Language::one_of(&Vec::from_iter(values.iter().filter_map(|value| value.as_str())))
            }
            _ => Language::Never,
        });
        let keys = Language::union(strings).and(Language::regex(Frame::OTHER_KEY));
        let keys = keys.is_inhabited(self.budget).then_some(keys)?;
        Some(self.rules.terminal(&Language::literal(before).then(keys).then(Language::literal(after))))
    }
}
