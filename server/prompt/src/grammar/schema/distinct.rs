//! Makes entries differ. A grammar cannot compare them, but it can cut their values into parts that share
//! none, and take each part once.

use serde_json::Value;

use super::super::language::{Language, class_of, negated};
use super::claims::{ARRAY, BOOLEAN, Kinds, NULL, NUMBER, OBJECT, STRING, Values, kind_of, kinds_of};
use super::shapes::{Container, Narrower, NodeId, Shape};

/// llguidance remembers the parts that were taken in one 64-bit word.
pub(super) const MAX_PARTS: usize = 64;
const ALPHANUMERIC: [(char, char); 3] = [('a', 'z'), ('A', 'Z'), ('0', '9')];

impl<'a> Narrower<'a> {
    /// At most [`MAX_PARTS`] nodes, or `needed` if that is more. There may be fewer than are needed.
    pub fn partition(&mut self, id: NodeId, needed: usize) -> Vec<NodeId> {
        if let Some(parts) = self.partitions.get(&(id, needed)) {
            return parts.clone();
        }
        // A node that holds itself is one part.
        self.partitions.insert((id, needed), vec![id]);
        let is_empty = self.narrow(id).is_err();
        if !is_empty
            && (self.nodes[id].shapes().is_empty() || self.width == 1 && needed <= 1 && !self.is_listed(id))
        {
            return vec![id];
        }
        let mut pieces = Vec::new();
        for kinds in [OBJECT, ARRAY, STRING, NUMBER, BOOLEAN, NULL] {
            pieces.append(&mut self.pieces(id, kinds, needed));
        }
        let mut parts = vec![Vec::new(); pieces.len().min(MAX_PARTS.max(needed))];
        for (index, piece) in (0..parts.len()).cycle().zip(pieces) {
            for shape in piece {
                match (parts[index].last_mut(), shape) {
                    (Some(Shape::Values(values)), Shape::Values(more)) => values.extend(more),
                    (_, shape) => parts[index].push(shape),
                }
            }
        }
        let parts = Vec::from_iter(parts.into_iter().map(|shapes| self.add(shapes)));
        self.partitions.insert((id, needed), parts.clone());
        parts
    }

    /// For a tuple: up to `count` items that differ. The last of `items` repeats.
    pub fn unlike(&mut self, items: &[NodeId], count: usize) -> Vec<NodeId> {
        let (mut taken, mut closed_kinds, mut unlike) = (Values::default(), 0, Vec::new());
        for &item in items.iter().chain(items.last().into_iter().cycle()).take(count) {
            let _ = self.narrow(item);
            let taken_kinds = kinds_of(taken.list.iter().copied());
            let fresh = self.nodes[item].shapes().iter().find_map(|shape| match shape {
                Shape::Values(values) => {
                    let is_fresh =
                        |value: &&&Value| kind_of(value) & closed_kinds == 0 && !taken.contains(value);
                    values.iter().find(is_fresh).map(|value| Shape::Values(vec![value]))
                }
                _ => (shape.kinds() & (closed_kinds | taken_kinds) == 0).then(|| shape.clone()),
            });
            let Some(shape) = fresh.filter(|_| self.judge.budget.spend(8 * unlike.len())) else { break };
            match &shape {
                Shape::Values(values) => _ = taken.insert(values[0]),
                _ => closed_kinds |= shape.kinds(),
            }
            unlike.push(self.add(vec![shape]));
        }
        unlike
    }

    fn is_listed(&self, id: NodeId) -> bool {
        matches!(self.nodes[id].shapes(), [Shape::Values(_)])
    }

    /// Cuts up a node's values of one type.
    fn pieces(&mut self, id: NodeId, kinds: Kinds, needed: usize) -> Vec<Vec<Shape<'a>>> {
        let all = self.nodes[id].shapes();
        let shapes = Vec::from_iter(all.iter().filter(|shape| shape.kinds() == kinds).cloned());
        match (Language::union(shapes.iter().filter_map(Shape::language)), &shapes[..]) {
            (_, []) => {
                let values = all
                    .iter()
                    .flat_map(|shape| if let Shape::Values(values) = shape { &values[..] } else { &[] });
                values
                    .filter(|value| kind_of(value) & kinds != 0)
                    .map(|value| vec![Shape::Values(vec![value])])
                    .collect()
            }
            (_, [Shape::Container(container)]) => {
                self.by_member(container, needed).unwrap_or_else(|| vec![shapes.clone()])
            }
            (Language::Never, _) => vec![shapes],
            (strings, _) if kinds == STRING => self
                .by_character(&strings, needed)
                .into_iter()
                .map(|part| vec![Shape::String(part)])
                .collect(),
            (numbers, _) => self
                .inhabited(&numbers, by_last_digits())
                .into_iter()
                .map(|part| vec![Shape::Number(part)])
                .collect(),
        }
    }

    /// Objects differ if one of their members does.
    fn by_member(&mut self, container: &Container<'a>, needed: usize) -> Option<Vec<Vec<Shape<'a>>>> {
        let scalars = container.slots.iter().enumerate().filter(|(_, slot)| {
            slot.is_required
                && self.nodes[slot.value].shapes().iter().all(|shape| !matches!(shape, Shape::Container(_)))
        });
        // A list of values is more often a category, which items may well share.
        let (index, slot) = scalars.min_by_key(|(_, slot)| self.is_listed(slot.value))?;
        let parts = self.partition(slot.value, needed).into_iter().map(|part| {
            let mut container = container.clone();
            container.slots[index].value = part;
            vec![Shape::Container(container)]
        });
        Some(parts.collect())
    }

    /// By the first character, or by the last where the first can hardly vary.
    fn by_character(&self, strings: &Language, needed: usize) -> Vec<Language> {
        let characters = || ALPHANUMERIC.into_iter().flat_map(|(first, last)| first..=last);
        let (one, other) = (
            |character: char| Language::Regex(character.into()),
            Language::class(&negated(class_of(&ALPHANUMERIC))),
        );
        let Some(mut matcher) = strings.matcher(self.judge.budget) else { return vec![strings.clone()] };
        let start = matcher.initial_state();
        let firsts = characters().filter(|first| !matcher.transition(start, *first as u8).is_dead());
        let mut parts =
            Vec::from_iter(firsts.map(|first| strings.clone().and(one(first).then(Language::any_bytes()))));
        parts.append(&mut self.inhabited(
            strings,
            vec![Language::union([Language::EMPTY, other.clone().then(Language::any_bytes())])],
        ));
        if parts.len() >= needed.max(2) {
            return parts;
        }
        let lasts = characters().map(one).chain([other]).map(|last| Language::any_string().then(last));
        let by_last = self.inhabited(strings, lasts.collect());
        if by_last.len() > parts.len() { by_last } else { parts }
    }

    fn inhabited(&self, whole: &Language, parts: Vec<Language>) -> Vec<Language> {
        parts
            .into_iter()
            .map(|part| whole.clone().and(part))
            .filter(|part| part.is_inhabited(self.judge.budget))
            .collect()
    }
}

/// By the whole part's remainder of 50. Few digits, so that no reader rounds one number to another.
fn by_last_digits() -> Vec<Language> {
    let part = |remainder: u32| {
        let (tens, units) = (remainder / 10, remainder % 10);
        let optional = if tens == 0 { "?" } else { "" };
        Language::Regex(format!(
            r"-?(?:[0-9]{{0,13}}[{tens}{}]){optional}{units}(?:\.[0-9]{{1,6}})?",
            tens + 5
        ))
    };
    (0..50).map(part).collect()
}
