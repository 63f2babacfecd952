//! Reads the fields that every line of a recording has, without the copies that serde would make.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, Visitor, value::MapAccessDeserializer},
};
use serde_json::{Map, Value};

use super::{Detail, FileAccess};

/// A value that is written as a string.
pub fn parsed<'de, D: Deserializer<'de>, T, E: fmt::Display>(
    deserializer: D,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T, D::Error> {
    struct Text<F>(F);

    impl<T, E: fmt::Display, F: FnOnce(&str) -> Result<T, E>> Visitor<'_> for Text<F> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a string")
        }

        fn visit_str<Error: de::Error>(self, text: &str) -> Result<T, Error> {
            self.0(text).map_err(Error::custom)
        }
    }

    deserializer.deserialize_str(Text(parse))
}

/// serde buffers a whole object to look for its tag. A file's is written first, so its fields can be read as they come.
pub fn detail<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Detail, D::Error> {
    deserializer.deserialize_map(Fields)
}

struct Fields;

impl<'de> Visitor<'de> for Fields {
    type Value = Detail;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an event's fields")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Detail, A::Error> {
        let mut fields = Map::new();
        while let Some(name) = map.next_key::<String>()? {
            let value: Value = map.next_value()?;
            if fields.is_empty() && name == "kind" && value == "file" {
                return FileAccess::deserialize(MapAccessDeserializer::new(map)).map(Detail::File);
            }
            fields.insert(name, value);
        }
        Detail::deserialize(Value::Object(fields)).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_detail_is_read_as_serde_reads_it_wherever_its_kind_stands() {
        for text in [
            r#"{"kind":"file","op":"rename","path":"/a\n","from":"/b","verdict":"denied","new":1}"#,
            r#"{"op":"read","kind":"file","path":"/a","verdict":"allowed","type":"kernel"}"#,
            r#"{"kind":"exit","signal":9}"#,
            r#"{"kind":"file","op":"read"}"#,
            r#"{"kind":"other"}"#,
            "{}",
        ] {
            let read = detail(&mut serde_json::Deserializer::from_str(text));
            assert_eq!(read.ok(), serde_json::from_str::<Detail>(text).ok(), "{text}");
        }
    }
}
