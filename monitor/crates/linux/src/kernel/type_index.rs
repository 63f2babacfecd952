//! Finds the kernel's structs, enums and typedefs by name. `btf_rs` reads every type for each search, and having it
//! decode them all once takes a fifth of the start-up time.

const STRUCT: u32 = 4;
const ENUM: u32 = 6;
const TYPEDEF: u32 = 8;

/// The start of a name, padded with zeros.
type Prefix = u128;

/// Sorted.
pub struct TypeIndex(Vec<(Prefix, u32)>);

fn prefix(name: &[u8]) -> Prefix {
    let mut bytes = [0; size_of::<Prefix>()];
    let start = &name[..name.len().min(bytes.len())];
    let len = memchr::memchr(0, start).unwrap_or(start.len());
    bytes[..len].copy_from_slice(&start[..len]);
    Prefix::from_ne_bytes(bytes)
}

/// How many bytes follow the 12 that every type has.
fn trailer(kind: u32, members: usize) -> Option<usize> {
    Some(match kind {
        2 | 7..=12 | 16 | 18 => 0,
        1 | 14 | 17 => 4,
        3 => 12,
        6 | 13 => 8 * members,
        4 | 5 | 15 | 19 => 12 * members,
        _ => return None,
    })
}

impl TypeIndex {
    /// `btf` is in the format of the kernel's Documentation/bpf/btf.rst, and in this machine's byte order.
    pub fn of(btf: &[u8]) -> Option<Self> {
        let word = |at: usize| Some(u32::from_ne_bytes(*btf.get(at..)?.first_chunk()?));
        let size = |at: usize| word(at).map(|it| it as usize);
        let (mut at, names) = (size(4)? + size(8)?, size(4)? + size(16)?);
        let end = at + size(12)?;
        let (mut all, mut id) = (Vec::new(), 1);
        while at < end {
            let (name, info) = (size(at)?, word(at + 4)?);
            let kind = info >> 24 & 0x7f;
            if matches!(kind, STRUCT | ENUM | TYPEDEF) && name != 0 {
                all.push((prefix(btf.get(names + name..)?), id));
            }
            at += 12 + trailer(kind, info as usize & 0xff_ffff)?;
            id += 1;
        }
        all.sort_unstable();
        Some(Self(all))
    }

    /// The ids of the types with this name, and of some whose names only start alike.
    pub fn candidates(&self, name: &str) -> impl Iterator<Item = u32> {
        let wanted = prefix(name.as_bytes());
        let first = self.0.partition_point(|it| it.0 < wanted);
        self.0[first..].iter().take_while(move |it| it.0 == wanted).map(|it| it.1)
    }
}

#[cfg(test)]
mod tests {
    use btf_rs::{Btf, Type};

    use super::*;
    use crate::kernel::layout::VMLINUX;

    #[test]
    fn it_finds_each_type_that_the_library_does_and_refuses_a_cut_file() {
        let bytes = std::fs::read(VMLINUX).unwrap();
        let (index, library) = (TypeIndex::of(&bytes).unwrap(), Btf::from_bytes(&bytes).unwrap());
        let mut count = 0;
        for (id, kind) in (1..).map_while(|id| Some((id, library.resolve_type_by_id(id).ok()?))) {
            if matches!(kind, Type::Struct(_) | Type::Enum(_) | Type::Typedef(_))
                && let Ok(name) = library.resolve_name(kind.as_btf_type().unwrap())
                && !name.is_empty()
            {
                assert!(index.candidates(&name).any(|it| it == id), "{name}");
                count += 1;
            }
        }
        assert!(count > 1000 && count == index.0.len(), "{count}");
        assert!(TypeIndex::of(&bytes[..bytes.len() / 4]).is_none());
    }
}
