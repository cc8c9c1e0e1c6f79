//! Other servers' options that change the result there. Ignoring one would give a wrong answer in silence.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeSeed, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::checks::refuse;
use crate::request::Error;

/// Fields that are refused for one reason, each with the values at which it changes nothing.
pub struct Foreign {
    pub fields: &'static [(&'static str, Neutral)],
    pub remedy: &'static str,
}

/// Some clients send every option that they know, at its default. Null is always neutral.
#[derive(Clone, Copy)]
pub enum Neutral {
    /// An empty string, list or object.
    Empty,
    Is(bool),
    Equals(f64),
    AtMost(f64),
    /// An object with no other keys than these.
    Only(&'static [&'static str]),
}

impl Neutral {
    fn admits(self, value: &Value) -> bool {
        match (self, value) {
            (_, Value::Null) => true,
            (Self::Empty, Value::String(text)) => text.is_empty(),
            (Self::Empty, Value::Array(items)) => items.is_empty(),
            (Self::Empty, Value::Object(entries)) => entries.is_empty(),
            (Self::Is(neutral), value) => *value == neutral,
            (Self::Equals(neutral), value) => value.as_f64() == Some(neutral),
            (Self::AtMost(most), value) => value.as_f64().is_some_and(|number| number <= most),
            (Self::Only(keys), Value::Object(entries)) => {
                entries.keys().all(|key| keys.contains(&key.as_str()))
            }
            _ => false,
        }
    }
}

pub trait HasForeign {
    const FOREIGN: &[Foreign];
}

/// A request's own fields, read in the same pass as the foreign ones are looked for.
pub struct Screened<T> {
    own: T,
    refusals: Vec<Error>,
}

impl<T> Screened<T> {
    pub fn accept(self) -> Result<T, Error> {
        self.accept_with(None)
    }

    /// For a dialect in which `field` is at home.
    pub fn accept_with(self, field: Option<&str>) -> Result<T, Error> {
        self.refusals.into_iter().find(|refusal| refusal.field() != field).map_or(Ok(self.own), Err)
    }
}

impl<'de, T: Deserialize<'de> + HasForeign> Deserialize<'de> for Screened<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Object(PhantomData))
    }
}

struct Object<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de> + HasForeign> Visitor<'de> for Object<T> {
    type Value = Screened<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Self::Value, A::Error> {
        let mut screen = Screen { entries, foreign: T::FOREIGN, refusals: Vec::new() };
        let own = T::deserialize(MapAccessDeserializer::new(&mut screen))?;
        Ok(Screened { own, refusals: screen.refusals })
    }
}

/// Passes on an object's entries, all but the foreign ones.
struct Screen<A> {
    entries: A,
    foreign: &'static [Foreign],
    refusals: Vec<Error>,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Screen<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        while let Some(key) = self.entries.next_key::<String>()? {
            let known = self.foreign.iter().find_map(|Foreign { fields, remedy }| {
                fields.iter().find(|(name, _)| *name == key).map(|(_, neutral)| (neutral, remedy))
            });
            let Some((neutral, remedy)) = known else {
                return seed.deserialize(key.into_deserializer()).map(Some);
            };
            let value = self.entries.next_value()?;
            if self.refusals.iter().all(|refusal| refusal.field() != Some(&key)) {
                self.refusals.extend(refuse(&key, !neutral.admits(&value), remedy).err());
            }
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.entries.next_value_seed(seed)
    }
}
