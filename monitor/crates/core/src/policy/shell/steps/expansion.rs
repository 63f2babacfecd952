//! Double quotes, and all that starts with `$` or a backquote.

use super::{
    COMPUTED, Dialect, Result, SYNTAX, Word,
    builtins::Scope,
    grammar::Parser,
    word::{ANY, Draft, name_length},
};

impl Parser<'_> {
    /// The inside of double quotes, or with no `closer` a here-document.
    pub fn quoted(&mut self, draft: &mut Draft, closer: Option<u8>) -> Result {
        while self.peek() != closer {
            match self.next()? {
                b'\\' => match self.next()? {
                    b'\n' => {}
                    byte @ (b'$' | b'`' | b'"' | b'\\') => draft.push(&[byte]),
                    byte => draft.push(&[b'\\', byte]),
                },
                b'$' => self.dollar(draft, true)?,
                b'`' => self.backquotes(draft, true)?,
                byte => draft.push(&[byte]),
            }
        }
        self.at += usize::from(closer.is_some());
        Ok(())
    }

    /// What follows a `$`.
    pub fn dollar(&mut self, draft: &mut Draft, is_quoted: bool) -> Result {
        self.scan.descend()?;
        let start = self.at;
        if self.eat("((") {
            self.arithmetic()?;
            draft.unknown(false);
        } else if is_quoted && let Some(text) = self.cat_of_text()? {
            draft.push(&text);
        } else if self.eat("(") {
            self.substitution()?;
            draft.unknown(!is_quoted);
        } else if self.eat("{") {
            self.parameter(is_quoted)?;
            draft.unknown(!is_quoted || self.since(start).contains(&b'@'));
        } else if !is_quoted && self.eat("'") {
            self.bash_only()?;
            self.escapes(draft)?;
        } else if !is_quoted && self.eat("\"") {
            self.bash_only()?;
            self.quoted(draft, Some(b'"'))?;
        } else {
            let (length, splits) = match self.peek() {
                Some(b'[') => return Err(SYNTAX),
                Some(b'?' | b'$' | b'#') => (1, false),
                Some(b'@') => (1, true),
                Some(b'*' | b'-' | b'!' | b'0'..=b'9') => (1, !is_quoted),
                _ => (name_length(self.rest()), !is_quoted),
            };
            self.at += length;
            if length == 0 { draft.push(b"$") } else { draft.unknown(splits) }
        }
        self.scan.depth -= 1;
        Ok(())
    }

    /// The inside of `$'…'`.
    fn escapes(&mut self, draft: &mut Draft) -> Result {
        loop {
            let byte = match self.next()? {
                b'\'' => return Ok(()),
                b'\\' => match self.next()? {
                    b'a' => 7,
                    b'b' => 8,
                    b'e' | b'E' => 27,
                    b'f' => 12,
                    b'n' => b'\n',
                    b'r' => b'\r',
                    b't' => b'\t',
                    b'v' => 11,
                    byte @ (b'\\' | b'\'' | b'"' | b'?') => byte,
                    b'x' => self.number(16, 2)?,
                    b'0'..=b'7' => {
                        self.at -= 1;
                        self.number(8, 3)?
                    }
                    _ => return Err(SYNTAX),
                },
                byte => byte,
            };
            draft.push(&[byte]);
        }
    }

    /// Reads the digits of an escape. A zero byte is refused, since it would end the string.
    fn number(&mut self, radix: u32, max_digits: usize) -> Result<u8> {
        let digits =
            self.rest().iter().take(max_digits).map_while(|it| char::from(*it).to_digit(radix));
        let (count, value) = digits.fold((0, 0), |(count, sum), it| (count + 1, sum * radix + it));
        self.at += count;
        u8::try_from(value).ok().filter(|value| *value != ANY).ok_or(SYNTAX)
    }

    pub fn backquotes(&mut self, draft: &mut Draft, is_quoted: bool) -> Result {
        let mut script = Vec::new();
        loop {
            match self.next()? {
                b'`' => break,
                b'\\' => match self.next()? {
                    b'"' if is_quoted => return Err(SYNTAX),
                    b'\n' => {}
                    byte @ (b'$' | b'`' | b'\\') => script.push(byte),
                    byte => script.extend([b'\\', byte]),
                },
                byte => script.push(byte),
            }
        }
        draft.unknown(!is_quoted);
        self.ignoring_jobs(|it| it.scan.script(&script, it.dialect))
    }

    /// What follows `((`.
    pub fn arithmetic(&mut self) -> Result {
        let mut open = 0_usize;
        loop {
            match self.next()? {
                b'(' => open += 1,
                b')' if open > 0 => open -= 1,
                b')' => return self.expect(")"),
                b'\'' | b'"' | b'\\' | b'`' => return Err(SYNTAX),
                b'#' if !self.since(0).iter().nth_back(1).is_some_and(u8::is_ascii_digit) => {
                    return Err(SYNTAX);
                }
                b'$' => {
                    self.scan.evaluate();
                    self.dollar(&mut Draft::default(), true)?;
                }
                byte if byte.is_ascii_alphabetic() || byte == b'_' => self.scan.evaluate(),
                _ => {}
            }
        }
    }

    /// What follows the `[` after an array's name.
    pub fn subscript(&mut self) -> Result {
        let inside = self.until(b']')?;
        let is_plain = |it: &u8| it.is_ascii_alphanumeric() || b"_$@*+-".contains(it);
        let bare = inside.strip_prefix(b"\"").and_then(|it| it.strip_suffix(b"\""));
        if !bare.unwrap_or(inside).iter().all(is_plain) {
            return Err(SYNTAX);
        }
        if !matches!(inside, b"@" | b"*") && !inside.iter().all(u8::is_ascii_digit) {
            self.scan.evaluate();
        }
        Ok(())
    }

    /// What follows `${`.
    fn parameter(&mut self, is_quoted: bool) -> Result {
        if let [prefix @ (b'#' | b'!'), next, ..] = self.rest()
            && (next.is_ascii_alphanumeric() || b"_@*".contains(next))
        {
            self.at += 1;
            if *prefix == b'!' {
                self.scan.evaluate();
            }
        }
        let start = self.at;
        self.at += match self.peek() {
            Some(b'@' | b'*' | b'#' | b'?' | b'-' | b'$' | b'!') => 1,
            Some(b'0'..=b'9') => self.rest().iter().take_while(|it| it.is_ascii_digit()).count(),
            _ => name_length(self.rest()),
        };
        let name = self.since(start);
        if self.eat("[") {
            self.subscript()?;
        }
        match self.rest() {
            _ if name.is_empty() => return Err(SYNTAX),
            [b'@', b'P', ..] => return Err(COMPUTED),
            [b'=', ..] | [b':', b'=', ..] => {
                self.scan.set(name, &Word::plain(&[ANY]), Scope::Shell)?;
            }
            [b':', b'-' | b'+' | b'?', ..]
            | [b'}' | b'-' | b'+' | b'?' | b'#' | b'%' | b'/' | b'^' | b',' | b'@', ..] => {}
            [b':', range @ ..] => {
                let mut range = range.iter().take_while(|it| **it != b'}');
                if !range.all(|it| it.is_ascii_digit() || b": -".contains(it)) {
                    self.scan.evaluate();
                }
            }
            _ => return Err(SYNTAX),
        }
        self.operand(is_quoted)
    }

    fn operand(&mut self, is_quoted: bool) -> Result {
        let mut draft = Draft::default();
        loop {
            match self.next()? {
                b'}' => break,
                b'\\' => draft.push(&[self.next()?]),
                b'\'' => {
                    let inside = self.until(b'\'')?;
                    // In double quotes, whether these quote anything depends on the operator and on the shell.
                    if is_quoted && inside.iter().any(|it| b"$`\"\\}".contains(it)) {
                        return Err(SYNTAX);
                    }
                    draft.push(inside);
                }
                b'"' => self.quoted(&mut draft, Some(b'"'))?,
                b'$' if is_quoted && self.peek() == Some(b'\'') => {
                    self.at += 1;
                    if !matches!(self.until(b'\'')?, br"\n" | br"\t" | br"\r") {
                        return Err(SYNTAX);
                    }
                }
                b'$' => self.dollar(&mut draft, is_quoted)?,
                b'`' => self.backquotes(&mut draft, true)?,
                b'<' | b'>' if self.peek() == Some(b'(') => return Err(SYNTAX),
                b'{' => return Err(SYNTAX),
                byte => draft.push(&[byte]),
            }
        }
        self.scan.note_text(&draft.word.shape);
        Ok(())
    }

    pub fn bash_only(&self) -> Result {
        if self.dialect == Dialect::Bash { Ok(()) } else { Err(SYNTAX) }
    }
}
