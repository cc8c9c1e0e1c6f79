//! Narrows claims to shapes: plain descriptions of values, with no negation and no intersection.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::super::language::Language;
use super::case::Case;
use super::claims::{ANY_KIND, ARRAY, BOOLEAN, Claim, Kinds, NULL, NUMBER, OBJECT, STRING, Values};
use super::judge::Judge;
use super::{numbers, strings};

static WORDS: [Value; 3] = [Value::Null, Value::Bool(true), Value::Bool(false)];
/// A node, its goal, and the frames of the stack that it is narrowed in.
const NODE_BYTES: usize = 512;

#[derive(Clone)]
pub(super) enum Shape<'a> {
    Values(Vec<&'a Value>),
    String(Language),
    /// Any string of a length that is too great to count in the lexer.
    LongString {
        min: usize,
        max: usize,
    },
    Number(Language),
    /// A schema for the multiples of an integer, which only llguidance can match.
    Multiples(String),
    Container(Container<'a>),
}

impl Shape<'_> {
    /// None, for a list of values.
    pub fn kinds(&self) -> Kinds {
        match self {
            Self::Values(_) => 0,
            Self::String(_) | Self::LongString { .. } => STRING,
            Self::Number(_) | Self::Multiples(_) => NUMBER,
            Self::Container(container) if container.is_object => OBJECT,
            Self::Container(_) => ARRAY,
        }
    }
}

/// An object or an array: its slots in order, and then any number of other entries.
#[derive(Clone)]
pub(super) struct Container<'a> {
    pub is_object: bool,
    pub slots: Vec<Slot<'a>>,
    pub others: Vec<Entry>,
    /// Whether each of `others` may be used only once.
    pub others_are_distinct: bool,
    pub min: usize,
    pub max: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Slot<'a> {
    pub key: Option<&'a str>,
    pub value: NodeId,
    pub is_required: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub key: Option<NodeId>,
    pub value: NodeId,
}

pub(super) type NodeId = usize;
/// Why no value was found, in the caller's terms.
pub(super) type Why = String;

/// The values that may stand in one place.
pub(super) enum Node<'a> {
    Waiting(Vec<Claim>),
    /// Taken to have values until that is known.
    Started,
    Shapes(Vec<Shape<'a>>),
    Empty(Why),
}

impl<'a> Node<'a> {
    pub fn shapes(&self) -> &[Shape<'a>] {
        if let Self::Shapes(shapes) = self { shapes } else { &[] }
    }
}

pub(super) struct Narrower<'a> {
    pub judge: &'a Judge<'a>,
    /// About how many cases combined unions may make of one value.
    pub width: usize,
    pub nodes: Vec<Node<'a>>,
    pub partitions: HashMap<(NodeId, usize), Vec<NodeId>>,
    goals: HashMap<Vec<Claim>, NodeId>,
}

impl<'a> Narrower<'a> {
    pub fn new(judge: &'a Judge<'a>, width: usize) -> Self {
        Self { judge, width, nodes: Vec::new(), partitions: HashMap::new(), goals: HashMap::new() }
    }

    /// Narrows a goal, and everything that its values may hold.
    pub fn narrow_all(&mut self, goal: &[Claim]) -> NodeId {
        let root = self.node(goal);
        let (mut open, mut seen) = (vec![root], HashSet::from([root]));
        while let Some(id) = open.pop() {
            let _ = self.narrow(id);
            for shape in self.nodes[id].shapes() {
                let Shape::Container(Container { slots, others, .. }) = shape else { continue };
                let inner = slots.iter().map(|slot| slot.value).chain(others.iter().map(|entry| entry.value));
                open.extend(inner.filter(|inner| seen.insert(*inner)));
            }
        }
        root
    }

    /// The node of the values that fit all these claims. It is narrowed only if it turns out to be needed.
    pub fn node(&mut self, claims: &[Claim]) -> NodeId {
        self.judge.budget.spend(4 * claims.len());
        let mut seen = HashSet::from([Claim::ALWAYS]);
        let goal = Vec::from_iter(
            claims
                .iter()
                .map(|claim| self.judge.claims.unwrapped(*claim))
                .filter(|claim| seen.insert(*claim)),
        );
        *self.goals.entry(goal).or_insert_with_key(|goal| {
            self.judge.budget.hold(NODE_BYTES + 2 * size_of_val(&goal[..]));
            self.nodes.push(Node::Waiting(goal.clone()));
            self.nodes.len() - 1
        })
    }

    pub fn add(&mut self, shapes: Vec<Shape<'a>>) -> NodeId {
        self.judge.budget.hold(NODE_BYTES / 4 + shapes.iter().map(Shape::bytes).sum::<usize>());
        self.nodes.push(Node::Shapes(shapes));
        self.nodes.len() - 1
    }

    /// Fails if the node has no values.
    pub fn narrow(&mut self, id: NodeId) -> Result<(), Why> {
        if let Node::Waiting(goal) = &self.nodes[id] {
            let goal = goal.clone();
            self.nodes[id] = Node::Started;
            self.nodes[id] = self.shapes(&goal).map_or_else(Node::Empty, Node::Shapes);
        }
        if let Node::Empty(why) = &self.nodes[id] { Err(why.clone()) } else { Ok(()) }
    }

    fn shapes(&mut self, goal: &[Claim]) -> Result<Vec<Shape<'a>>, Why> {
        let judge = self.judge;
        let possible = goal.iter().fold(ANY_KIND, |kinds, claim| kinds & judge.claims.possible(*claim));
        let (mut cases, mut held) = (Vec::new(), 0);
        for kinds in [OBJECT, ARRAY, STRING, NUMBER, BOOLEAN, NULL].map(|kinds| kinds & possible) {
            if kinds != 0 {
                cases.append(&mut self.cases(goal, kinds, &mut held));
            }
        }
        let (accidental, meant): (Vec<_>, Vec<_>) = cases.into_iter().partition(Case::is_accidental);
        let shapes = self.shapes_of(goal, meant).or_else(|why| self.shapes_of(goal, accidental).or(Err(why)));
        judge.budget.release(held);
        shapes
    }

    fn shapes_of(&mut self, goal: &[Claim], cases: Vec<Case<'a>>) -> Result<Vec<Shape<'a>>, Why> {
        let judge = self.judge;
        let (mut shapes, mut values, mut lists) = (Vec::new(), Values::default(), HashSet::new());
        let mut why = Why::from(
            "its keywords conflict, as a `minimum` above the `maximum` does, or each branch of a `oneOf` fits another",
        );
        for case in cases {
            let candidates = match case.list {
                Some(list) if lists.insert(list) => judge.claims.list(list).unwrap_or_default().to_vec(),
                Some(_) => continue,
                None if case.kinds == NULL => vec![&WORDS[0]],
                None if case.kinds == BOOLEAN => vec![&WORDS[1], &WORDS[2]],
                None => {
                    match self.shape(&case) {
                        Ok(shape) => shapes.extend(judge.budget.hold(shape.bytes()).then_some(shape)),
                        Err(reason) => why = reason,
                    }
                    continue;
                }
            };
            for value in candidates.into_iter().filter(|value| judge.fits_all(value, goal) == Some(true)) {
                values.insert(value);
            }
        }
        if !values.list.is_empty() && judge.budget.hold(16 * values.list.len()) {
            shapes.push(Shape::Values(values.list));
        }
        if shapes.is_empty() { Err(why) } else { Ok(shapes) }
    }

    pub fn is_viable(&mut self, case: &Case<'a>) -> bool {
        case.list.is_some() || case.kinds & (NULL | BOOLEAN) != 0 || self.shape(case).is_ok()
    }

    fn shape(&mut self, case: &Case<'a>) -> Result<Shape<'a>, Why> {
        self.judge.budget.spend(case.bytes() / 16).then_some(()).ok_or("")?;
        match case.kinds {
            OBJECT => self.object(case).map(Shape::Container),
            ARRAY => self.array(case).map(Shape::Container),
            STRING => strings::shape(case, self.judge),
            _ => numbers::shape(case, self.judge),
        }
    }
}

impl Shape<'_> {
    pub fn language(&self) -> Option<Language> {
        match self {
            Self::String(language) | Self::Number(language) => Some(language.clone()),
            Self::LongString { min, max } => Some(Language::characters(*min, *max)),
            _ => None,
        }
    }

    fn bytes(&self) -> usize {
        2 * size_of::<Self>()
            + match self {
                Self::Values(values) => size_of_val(&values[..]),
                Self::String(language) | Self::Number(language) => language.bytes(),
                Self::LongString { .. } => 0,
                Self::Multiples(schema) => schema.len(),
                Self::Container(container) => 64 * (container.slots.len() + container.others.len()),
            }
    }
}
