//! An export in protobuf, with the field numbers of opentelemetry-proto.
//!
//! It is walked in place. Decoded into structures, two bytes of a hostile body could each become a whole span.

use prost::encoding::{WireType, decode_key, decode_varint};
use serde_json::{Map, Value};

use super::{Item, MAX_DEPTH, MAX_VALUES, Signal, Take, is_read, malformed, time, too_much};
use crate::Refusal;

const STATUS_ERROR: u64 = 2;
const SPAN_ID_BYTES: usize = 8;

enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}
use Field::{Bytes, Number};

fn next<'a>(rest: &mut &'a [u8]) -> Option<(u32, Field<'a>)> {
    let (tag, kind) = decode_key(rest).ok()?;
    let field = match kind {
        WireType::Varint => Number(decode_varint(rest).ok()?),
        WireType::SixtyFourBit => Number(u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?)),
        WireType::ThirtyTwoBit => {
            Number(u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?).into())
        }
        WireType::LengthDelimited => {
            let length = usize::try_from(decode_varint(rest).ok()?).ok()?;
            Bytes(rest.split_off(..length)?)
        }
        WireType::StartGroup | WireType::EndGroup => return None,
    };
    Some((tag, field))
}

/// The caller stops at the first error.
fn fields(mut rest: &[u8]) -> impl Iterator<Item = Result<(u32, Field<'_>), Refusal>> {
    std::iter::from_fn(move || {
        (!rest.is_empty()).then(|| next(&mut rest).ok_or_else(|| malformed("protobuf")))
    })
}

fn repeated(message: &[u8], wanted: u32) -> impl Iterator<Item = Result<&[u8], Refusal>> {
    fields(message).filter_map(move |field| match field {
        Ok((tag, Bytes(bytes))) if tag == wanted => Some(Ok(bytes)),
        Ok(_) => None,
        Err(refusal) => Some(Err(refusal)),
    })
}

fn single(message: &[u8], tag: u32) -> Result<&[u8], Refusal> {
    repeated(message, tag).next().unwrap_or(Ok(&[]))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn read(body: &[u8], signal: Signal, take: Take) -> Result<(), Refusal> {
    let mut budget = Budget(MAX_VALUES);
    for resource in repeated(body, 1) {
        for scope in repeated(resource?, 2) {
            for message in repeated(scope?, 2) {
                take(budget.item(message?, signal)?)?;
            }
        }
    }
    Ok(())
}

/// How many more values may be made.
struct Budget(usize);

impl Budget {
    fn spend(&mut self) -> Result<(), Refusal> {
        self.0 = self.0.checked_sub(1).ok_or_else(too_much)?;
        Ok(())
    }

    fn item(&mut self, message: &[u8], signal: Signal) -> Result<Item, Refusal> {
        use Signal::{Logs, Traces};
        self.spend()?;
        let mut item = Item::default();
        for field in fields(message) {
            match (signal, field?) {
                (Traces, (2, Bytes(id))) => {
                    let id = <[u8; SPAN_ID_BYTES]>::try_from(id).unwrap_or_default();
                    item.span_id = format!("{:016x}", u64::from_be_bytes(id));
                }
                (Traces, (5, Bytes(name))) => item.name = text(name),
                (Logs, (5, Bytes(body))) => item.name = text(single(body, 1)?),
                (Traces, (7, Number(start))) => item.start = time(start),
                (Traces, (8, Number(end))) | (Logs, (1, Number(end))) => {
                    item.end = time(end).or(item.end);
                }
                (Logs, (11, Number(observed))) => item.end = item.end.or(time(observed)),
                (Traces, (9, Bytes(pair))) | (Logs, (6, Bytes(pair))) => {
                    let key = text(single(pair, 1)?);
                    if is_read(&key) {
                        item.attributes.insert(key, self.any(single(pair, 2)?, MAX_DEPTH)?);
                    }
                }
                (Traces, (15, Bytes(status))) => {
                    for field in fields(status) {
                        item.failed |= matches!(field?, (3, Number(STATUS_ERROR)));
                    }
                }
                _ => {}
            }
        }
        Ok(item)
    }

    fn any(&mut self, message: &[u8], depth: usize) -> Result<Value, Refusal> {
        self.spend()?;
        Ok(match fields(message).next().transpose()?.filter(|_| depth > 0) {
            Some((1, Bytes(string))) => text(string).into(),
            Some((2, Number(flag))) => (flag != 0).into(),
            Some((3, Number(integer))) => integer.cast_signed().into(),
            Some((4, Number(bits))) => f64::from_bits(bits).into(),
            Some((5, Bytes(array))) => {
                repeated(array, 1).map(|it| self.any(it?, depth - 1)).collect::<Result<_, _>>()?
            }
            Some((6, Bytes(pairs))) => {
                let mut object = Map::new();
                for pair in repeated(pairs, 1) {
                    let pair = pair?;
                    object.insert(text(single(pair, 1)?), self.any(single(pair, 2)?, depth - 1)?);
                }
                object.into()
            }
            _ => Value::Null,
        })
    }
}
