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
            self.scan.note_text(&text);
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
        } else if self.eat("[") {
            // The old form of arithmetic.
            self.bash_only()?;
            self.subscript(true)?;
            draft.unknown(!is_quoted);
        } else {
            let (length, splits) = match self.peek() {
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
        // Bash drops all from the first zero byte on.
        let mut has_ended = false;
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
                    letter @ (b'u' | b'U') => {
                        let code = self.digits(16, if letter == b'u' { 4 } else { 8 })?;
                        let Some(byte) = u8::try_from(code).ok().filter(u8::is_ascii) else {
                            // Its bytes depend on the locale.
                            if !has_ended {
                                draft.unknown(false);
                            }
                            continue;
                        };
                        byte
                    }
                    b'c' | b'\n' => return Err(SYNTAX),
                    // Any other escape stays as it is written.
                    _ => {
                        self.at -= 1;
                        b'\\'
                    }
                },
                byte => byte,
            };
            has_ended |= byte == 0;
            if !has_ended {
                draft.push(&[byte]);
            }
        }
    }

    /// Reads the digits of an escape that stands for one byte.
    fn number(&mut self, radix: u32, max_digits: usize) -> Result<u8> {
        u8::try_from(self.digits(radix, max_digits)?).map_err(|_| SYNTAX)
    }

    fn digits(&mut self, radix: u32, max_digits: usize) -> Result<u32> {
        let digits =
            self.rest().iter().take(max_digits).map_while(|it| char::from(*it).to_digit(radix));
        let (count, value) = digits.fold((0, 0), |(count, sum), it| (count + 1, sum * radix + it));
        self.at += count;
        if count == 0 { Err(SYNTAX) } else { Ok(value) }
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
                b'"' => {
                    self.bash_only()?;
                    self.scan.evaluate();
                    let mut draft = Draft::default();
                    self.quoted(&mut draft, Some(b'"'))?;
                    // Bash evaluates this text after it has removed the quotes.
                    if draft.word.shape.iter().any(|it| b"$`\\()".contains(it)) {
                        return Err(SYNTAX);
                    }
                }
                b'\'' | b'\\' | b'`' => return Err(SYNTAX),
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

    /// What follows the `[` after an array's name. Outside an expansion, a blank could end the word.
    pub fn subscript(&mut self, is_in_expansion: bool) -> Result {
        let is_plain = |it: u8| {
            it.is_ascii_alphanumeric()
                || !it.is_ascii()
                || b"_@*+-/%.,:".contains(&it)
                || is_in_expansion && b" #?!=".contains(&it)
        };
        let (start, mut open, mut quote) = (self.at, 0_usize, None);
        let inside = loop {
            let before = self.since(start);
            match (self.next()?, quote) {
                (b']', None) if open == 0 => break before,
                (b']', None) => open -= 1,
                (b'[', None) => open += 1,
                (byte @ (b'\'' | b'"'), None) => quote = Some(byte),
                (byte, Some(opener)) if byte == opener => quote = None,
                (b'\\', None) if self.eat("\"") => {}
                (b'$', None | Some(b'"')) if matches!(self.peek(), Some(b'(' | b'{')) => {
                    self.dollar(&mut Draft::default(), true)?;
                }
                (b'$', _) if self.peek().is_some_and(is_plain) => {}
                (byte, _) if is_plain(byte) => {}
                _ => return Err(SYNTAX),
            }
        };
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
            self.subscript(true)?;
        }
        match self.rest() {
            // Other languages' templates, such as `${:.2f}`, `${{ a }}` and `${a.b}`, are errors only when they are
            // expanded. `${ ` and `${|` run a command in bash 5.3, and stay unreadable.
            [b':' | b'}' | b'{', ..] if name.is_empty() => self.scan.evaluate(),
            _ if name.is_empty() => return Err(SYNTAX),
            [b'.' | b' ' | b'(' | b'[' | b'*' | b'|' | b'~', ..] => self.scan.evaluate(),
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
                b'{' if !is_quoted => return Err(SYNTAX),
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
