//! A host with an optional port, as a client spells it.

const MAX_NAME: u8 = 254;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum HostKind {
    #[default]
    Name,
    Address,
    /// Neither a plain name nor an address, so servers may differ on what it means.
    Odd,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u8)]
enum Part {
    #[default]
    Name,
    InBrackets,
    AfterBrackets,
    Port,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Host {
    /// The first `len` bytes are the name, in lower case.
    pub text: [u8; 256],
    /// An IPv6 address's groups before its `::`, each in its place.
    head: [u64; 2],
    /// The rest of the address so far, shifted in from the right.
    tail: [u64; 2],
    /// The number that is being read, and its digits.
    number: u32,
    digits: u8,
    /// How many numbers of an address have been read.
    groups: u8,
    has_gap: bool,
    /// The name is not four decimal numbers.
    is_word: bool,
    last: u8,
    part: Part,
    pub kind: HostKind,
    pub len: u8,
    /// 0 if none is written.
    pub port: u16,
}

impl Default for Host {
    fn default() -> Self {
        Self {
            text: [0; 256],
            head: [0; 2],
            tail: [0; 2],
            number: 0,
            digits: 0,
            groups: 0,
            has_gap: false,
            is_word: false,
            last: 0,
            part: Part::Name,
            kind: HostKind::Name,
            len: 0,
            port: 0,
        }
    }
}

#[inline(always)]
pub(super) fn hex_digit(byte: u8) -> Option<u8> {
    match byte {
        b'0'..=b'9' => Some(byte - b'0'),
        b'a'..=b'f' | b'A'..=b'F' => Some((byte | 0x20) - b'a' + 10),
        _ => None,
    }
}

impl Host {
    #[inline(always)]
    pub(super) fn clear(&mut self) {
        (self.head, self.tail) = ([0; 2], [0; 2]);
        (self.number, self.digits, self.groups, self.last, self.len, self.port) =
            (0, 0, 0, 0, 0, 0);
        (self.has_gap, self.is_word) = (false, false);
        (self.part, self.kind) = (Part::Name, HostKind::Name);
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.last == 0
    }

    /// Takes the next byte of `HOST[:PORT]`.
    #[inline(always)]
    pub(super) fn push(&mut self, byte: u8) {
        let is_fine = match (self.part, byte) {
            (Part::Name, b'[') if self.is_empty() => {
                self.part = Part::InBrackets;
                true
            }
            (Part::Name | Part::AfterBrackets, b':') => {
                self.end_name();
                (self.part, self.number) = (Part::Port, 0);
                true
            }
            (Part::Name, _) => self.push_name(byte.to_ascii_lowercase()),
            (Part::InBrackets, _) => self.push_ipv6(byte),
            (Part::Port, b'0'..=b'9') => {
                self.number = self.number.min(1 << 16) * 10 + u32::from(byte - b'0');
                u16::try_from(self.number).map(|port| self.port = port).is_ok()
            }
            _ => false,
        };
        self.last = byte | u8::from(byte == 0);
        if !is_fine {
            self.kind = HostKind::Odd;
        }
    }

    #[inline(always)]
    fn push_name(&mut self, byte: u8) -> bool {
        if self.len >= MAX_NAME {
            return false;
        }
        self.text[usize::from(self.len)] = byte;
        self.len += 1;
        match byte {
            b'0'..=b'9' => {
                // Resolvers read a number with a leading zero as octal.
                self.is_word |= self.digits > 0 && self.number == 0;
                self.number = self.number.min(256) * 10 + u32::from(byte - b'0');
                self.digits = 1;
            }
            b'.' => self.end_octet(),
            b'a'..=b'z' | b'-' | b'_' => self.is_word = true,
            _ => return false,
        }
        byte != b'.' || !matches!(self.last, 0 | b'.')
    }

    #[inline(always)]
    fn end_octet(&mut self) {
        self.is_word |= self.digits == 0 || self.number > 255;
        self.shift_in::<8>(self.number);
        (self.number, self.digits, self.groups) = (0, 0, self.groups + 1);
    }

    #[inline(always)]
    fn shift_in<const BITS: u32>(&mut self, value: u32) {
        let [high, low] = self.tail;
        self.tail = [high << BITS | low >> (64 - BITS), low << BITS | u64::from(value)];
    }

    #[inline(always)]
    fn push_ipv6(&mut self, byte: u8) -> bool {
        if let Some(digit) = hex_digit(byte) {
            self.number = (self.number << 4 | u32::from(digit)) & 0xffff;
            self.digits = self.digits.saturating_add(1);
            let follows_lone_colon = self.last == b':' && self.groups == 0 && !self.has_gap;
            return self.digits <= 4 && !follows_lone_colon;
        }
        let is_empty = self.digits == 0;
        if !is_empty {
            let placed = u64::from(self.number) << (48 - 16 * (self.groups & 3));
            match self.groups {
                _ if self.has_gap => self.shift_in::<16>(self.number),
                0..4 => self.head[0] |= placed,
                _ => self.head[1] |= placed,
            }
            (self.number, self.digits, self.groups) = (0, 0, self.groups.saturating_add(1));
        }
        match byte {
            b':' if self.last == b':' => !core::mem::replace(&mut self.has_gap, true),
            b':' => true,
            b']' => {
                self.part = Part::AfterBrackets;
                self.set_address();
                let is_whole = if self.has_gap { self.groups < 8 } else { self.groups == 8 };
                is_whole && (!is_empty || self.has_gap && self.tail[1] == 0)
            }
            _ => false,
        }
    }

    /// Takes the next byte of an address in binary.
    #[inline(always)]
    pub(super) fn push_octet(&mut self, byte: u8) {
        self.shift_in::<8>(byte.into());
        self.kind = HostKind::Address;
    }

    /// Maps the four bytes so far into IPv6.
    #[inline(always)]
    pub(super) fn map_ipv4(&mut self) {
        self.tail[1] |= 0xffff << 32;
    }

    #[inline(always)]
    fn set_address(&mut self) {
        if self.kind == HostKind::Name {
            self.kind = HostKind::Address;
        }
    }

    #[inline(always)]
    fn end_name(&mut self) {
        if self.part != Part::Name {
            return;
        }
        self.end_octet();
        if self.len == 0 {
            self.kind = HostKind::Odd;
        } else if !self.is_word && self.groups == 4 {
            self.map_ipv4();
            self.set_address();
        } else if self.last == b'.' {
            self.len -= 1;
        }
    }

    /// Ends `HOST[:PORT]`.
    #[inline(always)]
    pub(super) fn end(&mut self, usual_port: u16) {
        self.end_name();
        if self.part == Part::InBrackets
            || self.part == Part::Port && self.last != b':' && self.port == 0
        {
            self.kind = HostKind::Odd;
        }
        if self.port == 0 {
            self.port = usual_port;
        }
    }

    /// Ends a host that may have no port.
    #[inline(always)]
    pub(super) fn end_bare(&mut self) {
        if self.part == Part::Port {
            self.kind = HostKind::Odd;
        }
        self.end(0);
    }

    /// Words in network byte order; IPv4 is mapped into IPv6.
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "each half is split into two words")]
    pub fn address(&self) -> [u32; 4] {
        let [high, low] = [self.head[0] | self.tail[0], self.head[1] | self.tail[1]];
        let word = |bits: u64| (bits as u32).to_be();
        [word(high >> 32), word(high), word(low >> 32), word(low)]
    }
}
