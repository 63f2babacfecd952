//! Redirections and here-documents.

use super::{
    Kind, Result, SYNTAX, Scan, Word,
    grammar::Parser,
    word::{Draft, ends_word},
};
use crate::{model::text, policy::shell::programs::Reach};

/// Longest first.
const OPERATORS: [&str; 12] =
    ["<<<", "<<-", "&>>", "<<", "<&", "<>", ">>", ">&", ">|", "&>", "<", ">"];
const NO_FILES: [&str; 4] = ["/dev/null", "/dev/stdout", "/dev/stderr", "/dev/tty"];

pub(super) struct HereDocument {
    delimiter: Vec<u8>,
    is_quoted: bool,
    strips_tabs: bool,
}

impl Parser<'_> {
    /// Reads a redirection, if one comes next.
    pub fn redirect(&mut self) -> Result<bool> {
        let digits = self.rest().iter().take_while(|it| it.is_ascii_digit()).count();
        let rest = &self.rest()[digits..];
        let operator = OPERATORS.into_iter().find(|it| rest.starts_with(it.as_bytes()));
        let Some(operator) = operator else { return Ok(false) };
        if matches!(rest, [b'<' | b'>', b'(', ..]) || (digits > 0 && operator.starts_with('&')) {
            return Ok(false);
        }
        // Shells differ on whether a longer number is a descriptor or a word.
        if digits > 3 || (digits > 1 && self.bash_only().is_err()) {
            return Err(SYNTAX);
        }
        self.at += digits + operator.len();
        self.blanks();
        if matches!(operator, "<<" | "<<-") {
            let document = self.delimiter(operator == "<<-")?;
            self.pending.push(document);
            // Bash puts a long here-document, and before 5.1 every one, in a temporary file.
            self.scan.outline.script.add(Reach::Writes);
            return Ok(true);
        }
        // Bash ends the word after this dash, whatever follows.
        if matches!(operator, ">&" | "<&") && self.eat("-") {
            return if self.at_word() { Err(SYNTAX) } else { Ok(true) };
        }
        let is_pipe = matches!(self.rest(), [b'<' | b'>', b'(', ..]);
        let target = self.word()?.swap_remove(0);
        self.scan.outline.redirect(operator, &target);
        match operator {
            ">" if is_pipe && target.shape == b"/dev/fd/\0" && self.since(0).ends_with(b")") => {}
            "<<<" => {}
            "<" => self.scan.open(&target),
            ">&" | "<&" => match target.literal() {
                Some([b'0'..=b'9'] | [b'0'..=b'9', b'0'..=b'9' | b'-']) => {}
                // Bash expands this word twice.
                Some(path)
                    if path.iter().all(|it| it.is_ascii_alphanumeric() || b"/._-".contains(it)) =>
                {
                    self.scan.write(target)?;
                }
                _ => return Err(SYNTAX),
            },
            _ => self.scan.write(target)?,
        }
        self.blanks();
        // To dash, what follows is another command.
        if operator.starts_with('&') && self.at_word() {
            self.bash_only()?;
        }
        Ok(true)
    }

    fn delimiter(&mut self, strips_tabs: bool) -> Result<HereDocument> {
        let (delimiter, is_quoted) = if let Some(quote @ (b'\'' | b'"')) = self.peek() {
            self.at += 1;
            (self.until(quote)?, true)
        } else {
            let is_quoted = self.eat("\\");
            let start = self.at;
            self.at += self.rest().iter().take_while(|it| !ends_word(**it)).count();
            (self.since(start), is_quoted)
        };
        let is_plain = |it: &u8| it.is_ascii_alphanumeric() || b"_-.!@%+=: ".contains(it);
        if delimiter.is_empty() || !delimiter.iter().all(is_plain) || self.at_word() {
            return Err(SYNTAX);
        }
        Ok(HereDocument { delimiter: delimiter.to_vec(), is_quoted, strips_tabs })
    }

    /// Reads the here-documents that the line which just ended has asked for.
    pub fn here_documents(&mut self) -> Result {
        for document in std::mem::take(&mut self.pending) {
            let body = self.body(&document)?;
            let mut draft = Draft::default();
            if document.is_quoted {
                draft.push(&body);
            } else {
                Parser::new(self.scan, &body, self.dialect)?.quoted(&mut draft, None)?;
            }
            self.scan.note_text(&draft.word.shape);
        }
        Ok(())
    }

    fn body(&mut self, document: &HereDocument) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while self.peek().is_some() {
            let (mut line, mut is_joined) = (Vec::new(), false);
            while let Some(byte) = self.next().ok().filter(|byte| *byte != b'\n') {
                match byte {
                    b'\\' if !document.is_quoted => match self.next()? {
                        b'\n' => is_joined = true,
                        byte => line.extend([b'\\', byte]),
                    },
                    b'\t' if document.strips_tabs && line.is_empty() => {}
                    byte => line.push(byte),
                }
            }
            match line.strip_prefix(document.delimiter.as_slice()) {
                Some([]) if !is_joined => return Ok(body),
                // Bash takes these for the end, and dash does not.
                Some([]) => break,
                Some(rest) if self.substitutions > 0 && rest.contains(&b')') => break,
                _ => body.extend(line.into_iter().chain(*b"\n")),
            }
        }
        Err(SYNTAX)
    }

    /// Reads `(cat <<'EOF' … EOF)`, which is how models write a long argument, if that comes next.
    pub fn cat_of_text(&mut self) -> Result<Option<Vec<u8>>> {
        let start = self.at;
        if self.scan.trusts_cat && self.pending.is_empty() && self.eat("(cat <<") {
            self.blanks();
            self.substitutions += 1;
            let document = self.delimiter(false).ok().filter(|_| self.eat("\n"));
            let body = document.and_then(|it| Some((self.body(&it).ok()?, it.is_quoted)));
            self.substitutions -= 1;
            self.blanks();
            self.scan.pay(self.at - start)?;
            if let Some((mut body, is_quoted)) = body
                && (is_quoted || !body.iter().any(|it| b"$`\\".contains(it)))
                && self.eat(")")
            {
                while body.pop_if(|last| *last == b'\n').is_some() {}
                self.scan.took_cat = true;
                self.scan.add(Kind::Run, &[Word::plain(b"cat")], false)?;
                return Ok(Some(body));
            }
        }
        self.at = start;
        Ok(None)
    }
}

impl Scan {
    fn open(&mut self, target: &Word) {
        if target.could_be_socket() {
            self.doubt("has a redirection that could open a connection");
        }
    }

    fn write(&mut self, mut target: Word) -> Result {
        self.open(&target);
        if NO_FILES.iter().any(|it| target.is(it)) {
            return Ok(());
        }
        let cwd = text::to_bytes(&format!("{}/", self.place.cwd.trim_end_matches('/')));
        let folders: [&[u8]; 3] = [&cwd, b"/tmp/", b"./"];
        let is_ordinary = target.literal().is_some_and(|path| {
            let below =
                folders.iter().filter(|it| it.len() > 1).find_map(|it| path.strip_prefix(*it));
            let mut parts = below.unwrap_or(path).split(|byte| *byte == b'/');
            parts.all(|part| !part.is_empty() && !part.starts_with(b"."))
        });
        // More than one word is an error to the shell.
        target.repeats = false;
        self.add(Kind::Write, &[target], !is_ordinary)
    }
}
