//! A JSON file of settings, with its keys in the order that the user gave them.

use std::fmt;

use anyhow::Result;
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{MapAccess, Visitor},
};
use serde_json::{Value, ser::PrettyFormatter};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Node {
    Object(Fields),
    List(Vec<Node>),
    Plain(Value),
}

#[derive(Clone, Default, PartialEq)]
pub struct Fields(pub Vec<(String, Node)>);

impl Node {
    pub fn object<const N: usize>(fields: [(&str, Self); N]) -> Self {
        Self::Object(Fields(fields.map(|(key, node)| (key.to_owned(), node)).into()))
    }

    pub fn plain(value: impl Into<Value>) -> Self {
        Self::Plain(value.into())
    }

    pub fn fields(&mut self) -> Option<&mut Fields> {
        if let Self::Object(fields) = self { Some(fields) } else { None }
    }

    pub fn items(&mut self) -> Option<&mut Vec<Self>> {
        if let Self::List(items) = self { Some(items) } else { None }
    }

    pub fn get(&mut self, key: &str) -> Option<&mut Self> {
        self.fields()?.get(key)
    }
}

impl Fields {
    pub fn parse(text: &str) -> serde_json::Result<Self> {
        if text.trim().is_empty() { Ok(Self::default()) } else { serde_json::from_str(text) }
    }

    /// The settings as JSON, with the indentation of `old`.
    pub fn text(&self, old: &str) -> Result<String> {
        let indent = old.lines().find_map(|line| {
            let (before, _) = line.split_once('"')?;
            (!before.is_empty() && before.trim().is_empty()).then_some(before)
        });
        let formatter = PrettyFormatter::with_indent(indent.unwrap_or("  ").as_bytes());
        let mut text = Vec::new();
        self.serialize(&mut serde_json::Serializer::with_formatter(&mut text, formatter))?;
        Ok(String::from_utf8(text)? + "\n")
    }

    /// Of a repeated key, the last counts.
    fn position(&self, key: &str) -> Option<usize> {
        self.0.iter().rposition(|(name, _)| name == key)
    }

    pub fn get(&mut self, key: &str) -> Option<&mut Node> {
        self.position(key).map(|at| &mut self.0[at].1)
    }

    pub fn get_or(&mut self, key: &str, default: Node) -> &mut Node {
        let at = self.position(key).unwrap_or_else(|| {
            self.0.push((key.to_owned(), default));
            self.0.len() - 1
        });
        &mut self.0[at].1
    }

    pub fn remove(&mut self, key: &str) {
        self.0.retain(|(name, _)| name != key);
    }
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, node)| (key, node)))
    }
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(field) = map.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}
