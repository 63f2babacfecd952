//! Lists, pipelines, and compound and simple commands.

use super::{
    ANY, Dialect, Result, SYNTAX, Scan, Word,
    builtins::Scope,
    redirect::HereDocument,
    word::{ends_word, name_length},
};
use crate::policy::shell::programs::Reach;

const CLOSERS: [&str; 8] = ["then", "elif", "else", "fi", "do", "done", "esac", "}"];
/// Keywords that are out of place at the start of a simple command, or not followed here.
const STRAY: [&str; 5] = ["coproc", "select", "in", "]]", "!"];
const NUMERIC_TESTS: [&str; 6] = ["-eq", "-ne", "-lt", "-le", "-gt", "-ge"];

pub(super) struct Parser<'a> {
    pub scan: &'a mut Scan,
    text: &'a [u8],
    pub at: usize,
    pub dialect: Dialect,
    /// The here-documents that start on the next line.
    pub pending: Vec<HereDocument>,
    /// How many `$(` are open.
    pub substitutions: usize,
}

impl<'a> Parser<'a> {
    pub fn new(scan: &'a mut Scan, text: &'a [u8], dialect: Dialect) -> Result<Self> {
        // A shell removes line continuations before it looks for `$(`, `((` or `<<-`.
        let splits_operator = |three: &[u8]| matches!(three, [b'$' | b'(' | b'<', b'\\', b'\n']);
        if text.contains(&ANY) || text.windows(3).any(splits_operator) {
            return Err(SYNTAX);
        }
        scan.pay(text.len())?;
        Ok(Self { scan, text, at: 0, dialect, pending: Vec::new(), substitutions: 0 })
    }

    pub fn rest(&self) -> &'a [u8] {
        self.text.get(self.at..).unwrap_or_default()
    }

    pub fn since(&self, start: usize) -> &'a [u8] {
        self.text.get(start..self.at).unwrap_or_default()
    }

    pub fn peek(&self) -> Option<u8> {
        self.rest().first().copied()
    }

    pub fn next(&mut self) -> Result<u8> {
        let byte = self.peek().ok_or(SYNTAX)?;
        self.at += 1;
        Ok(byte)
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let is_next = self.rest().starts_with(text.as_bytes());
        self.at += if is_next { text.len() } else { 0 };
        is_next
    }

    pub fn expect(&mut self, text: &str) -> Result {
        if self.eat(text) { Ok(()) } else { Err(SYNTAX) }
    }

    /// Gives the text before `closer`, and moves past both.
    pub fn until(&mut self, closer: u8) -> Result<&'a [u8]> {
        let rest = self.rest();
        let length = memchr::memchr(closer, rest).ok_or(SYNTAX)?;
        self.at += length + 1;
        Ok(&rest[..length])
    }

    /// Skips blanks and a comment, so call it only where a word could start.
    pub fn blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") || self.eat("\\\n") {}
        if self.peek() == Some(b'#') {
            self.at += self.rest().iter().take_while(|byte| **byte != b'\n').count();
        }
    }

    fn lines(&mut self) -> Result {
        self.blanks();
        while self.eat("\n") {
            self.here_documents()?;
            self.blanks();
        }
        Ok(())
    }

    fn at_keyword(&self, keyword: &str) -> bool {
        let after = self.rest().strip_prefix(keyword.as_bytes());
        after.is_some_and(|after| match after {
            [b'<' | b'>', b'(', ..] => false,
            [] | [b'\\', b'\n', b' ' | b'\t' | b'\n', ..] => true,
            [next, ..] => ends_word(*next),
        })
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        self.blanks();
        self.at_keyword(keyword) && self.eat(keyword)
    }

    fn list_until(&mut self, keyword: &str) -> Result {
        self.list()?;
        if self.keyword(keyword) { Ok(()) } else { Err(SYNTAX) }
    }

    pub fn script(&mut self) -> Result {
        self.list()?;
        if self.peek().is_none() && self.pending.is_empty() { Ok(()) } else { Err(SYNTAX) }
    }

    /// What follows `$(`, `<(` or `>(`.
    pub fn substitution(&mut self) -> Result {
        let (outer, start) = (std::mem::take(&mut self.pending), self.at);
        self.substitutions += 1;
        self.ignoring_jobs(Self::list)?;
        self.substitutions -= 1;
        // Versions of bash differ on where such a here-document starts.
        if !self.pending.is_empty() || (!outer.is_empty() && self.since(start).contains(&b'\n')) {
            return Err(SYNTAX);
        }
        self.pending = outer;
        self.expect(")")
    }

    fn list(&mut self) -> Result {
        self.scan.descend()?;
        loop {
            self.lines()?;
            let at_case_end = |it: &Self| matches!(it.rest(), [b';', b';' | b'&', ..]);
            if matches!(self.peek(), None | Some(b')'))
                || at_case_end(self)
                || CLOSERS.iter().any(|it| self.at_keyword(it))
            {
                break;
            }
            self.pipelines()?;
            if self.eat("&") {
                self.scan.outline.jobs += 1;
            } else if at_case_end(self) || !(self.eat(";") || self.peek() == Some(b'\n')) {
                break;
            }
        }
        self.scan.depth -= 1;
        Ok(())
    }

    fn pipelines(&mut self) -> Result {
        loop {
            while self.keyword("!") || self.time() {}
            self.command()?;
            self.blanks();
            if !["&&", "||", "|&", "|"].iter().any(|it| self.eat(it)) {
                return Ok(());
            }
            self.lines()?;
        }
    }

    /// Skips the `time` keyword. With options other than `-p`, it is read as the program of that name.
    fn time(&mut self) -> bool {
        let start = self.at;
        if self.keyword("time") {
            self.keyword("-p");
            self.blanks();
            if !matches!(self.peek(), Some(b'-' | b'\'' | b'"' | b'\\')) {
                return true;
            }
        }
        self.at = start;
        false
    }

    fn command(&mut self) -> Result {
        if self.keyword("function") {
            self.bash_only()?;
            self.blanks();
            self.word()?;
            self.blanks();
            self.eat("()");
            return self.function();
        }
        if self.compound()? { Ok(()) } else { self.simple() }
    }

    fn function(&mut self) -> Result {
        self.scan.doubt("defines a function, which can stand in for a program");
        self.scan.outline.script.add(Reach::Anything);
        self.lines()?;
        self.ignoring_jobs(|it| if it.compound()? { Ok(()) } else { Err(SYNTAX) })
    }

    fn compound(&mut self) -> Result<bool> {
        if self.eat("((") {
            self.bash_only()?;
            self.arithmetic()?;
        } else if self.eat("(") {
            self.with_own_jobs(Self::list)?;
            self.expect(")")?;
        } else if self.keyword("{") {
            self.list_until("}")?;
        } else if self.keyword("if") {
            self.branches()?;
        } else if self.keyword("while") || self.keyword("until") {
            self.list_until("do")?;
            self.list_until("done")?;
        } else if self.keyword("for") {
            self.for_loop()?;
        } else if self.keyword("case") {
            self.case()?;
        } else if self.keyword("[[") {
            self.bash_only()?;
            self.condition()?;
        } else {
            return Ok(false);
        }
        self.blanks();
        while self.redirect()? {
            self.blanks();
        }
        Ok(true)
    }

    fn branches(&mut self) -> Result {
        loop {
            self.list_until("then")?;
            self.list()?;
            if !self.keyword("elif") {
                self.keyword("else");
                return self.list_until("fi");
            }
        }
    }

    fn for_loop(&mut self) -> Result {
        self.blanks();
        if self.eat("((") {
            self.arithmetic()?;
        } else {
            let name = &self.rest()[..name_length(self.rest())];
            self.at += name.len();
            if name.is_empty() || self.at_word() {
                return Err(SYNTAX);
            }
            self.scan.set(name, &Word::plain(&[ANY]), Scope::Shell)?;
            self.lines()?;
            if self.keyword("in") {
                self.blanks();
                while self.at_word() {
                    self.word()?;
                    self.blanks();
                }
            }
        }
        self.blanks();
        self.eat(";");
        self.lines()?;
        if self.keyword("do") { self.list_until("done") } else { Err(SYNTAX) }
    }

    fn case(&mut self) -> Result {
        self.blanks();
        self.word()?;
        self.lines()?;
        if !self.keyword("in") {
            return Err(SYNTAX);
        }
        loop {
            self.lines()?;
            if self.keyword("esac") {
                return Ok(());
            }
            self.eat("(");
            loop {
                self.blanks();
                self.word()?;
                self.blanks();
                if !self.eat("|") {
                    break;
                }
            }
            self.expect(")")?;
            self.list()?;
            if ![";;&", ";;", ";&"].iter().any(|it| self.eat(it)) && !self.at_keyword("esac") {
                return Err(SYNTAX);
            }
        }
    }

    /// What follows `[[`.
    fn condition(&mut self) -> Result {
        let (mut open, mut words) = (0_usize, Vec::new());
        loop {
            let start = self.at;
            while self.eat(" ") || self.eat("\t") || self.eat("\\\n") {}
            if self.at_keyword("]]") {
                // In parentheses or with no space before it, `]]` may be part of a regular expression.
                if open > 0 || !self.since(start).contains(&b' ') {
                    return Err(SYNTAX);
                }
                self.at += 2;
                break;
            }
            let start = self.at;
            match self.peek() {
                Some(b'#') => return Err(SYNTAX),
                _ if self.at_word() => {
                    let word = self.word()?.swap_remove(0);
                    words.push((word, self.since(start)));
                }
                _ if self.eat("&&") || self.eat("|") || self.eat("<") || self.eat(">") => {}
                _ if self.eat("(") => open += 1,
                _ if self.eat(")") => open = open.checked_sub(1).ok_or(SYNTAX)?,
                _ if self.pending.is_empty() && self.eat("\n") => {}
                _ => return Err(SYNTAX),
            }
        }
        let is_number =
            |raw: &[u8]| matches!(raw, b"$?" | b"$#") || raw.iter().all(u8::is_ascii_digit);
        let compares_text = words.windows(3).any(|three| {
            NUMERIC_TESTS.iter().any(|it| three[1].0.is(it))
                && !(is_number(three[0].1) && is_number(three[2].1))
        });
        if compares_text || words.iter().any(|(word, _)| word.is("-v")) {
            self.scan.evaluate();
        }
        Ok(())
    }

    fn simple(&mut self) -> Result {
        if STRAY.iter().chain(&CLOSERS).any(|it| self.at_keyword(it)) {
            return Err(SYNTAX);
        }
        let (start, index) = (self.at, self.scan.outline.script.commands.len());
        let (mut words, mut assignments) = (Vec::<Word>::new(), Vec::new());
        loop {
            self.blanks();
            if self.redirect()? {
                continue;
            }
            if !self.at_word() {
                break;
            }
            if words.is_empty() {
                if let Some(assignment) = self.assignment()? {
                    assignments.push(assignment);
                    continue;
                }
            } else if words[0].literal().is_some_and(super::builtins::declares)
                && matches!(self.rest().get(name_length(self.rest())), Some(b'='))
                && let Some((name, value)) = self.assignment()?
            {
                words.push(Word { shape: [name, b"=", &value.shape].concat(), ..value });
                continue;
            }
            let word_start = self.at;
            words.extend(self.word()?);
            // `{name}>file` sets a variable.
            if matches!(
                (self.since(word_start), self.peek()),
                ([b'{', _, .., b'}'], Some(b'<' | b'>'))
            ) {
                return Err(SYNTAX);
            }
        }
        if words.len() == 1 && assignments.is_empty() && self.eat("(") {
            self.blanks();
            self.expect(")")?;
            return self.function();
        }
        if self.at == start {
            return Err(SYNTAX);
        }
        let scope = if words.is_empty() { Scope::Shell } else { Scope::Exported };
        assignments.iter().try_for_each(|(name, value)| self.scan.set(name, value, scope))?;
        if self.scan.only_outlines {
            self.scan.outline.command(index, &words);
            return Ok(());
        }
        self.scan.run(&words, self.dialect)
    }

    fn assignment(&mut self) -> Result<Option<(&'a [u8], Word)>> {
        let (name, after) = self.rest().split_at(name_length(self.rest()));
        if name.is_empty() || !matches!(after, [b'=' | b'[', ..] | [b'+', b'=', ..]) {
            return Ok(None);
        }
        self.at += name.len();
        let is_element = self.eat("[");
        if is_element {
            self.subscript(false)?;
        }
        let is_part = self.eat("+") || is_element;
        self.expect("=")?;
        let unknown = Word::plain(&[ANY]);
        if !self.eat("(") {
            let mut value = self.draft()?.finish().swap_remove(0);
            value.repeats = false;
            return Ok(Some((name, if is_part { unknown } else { value })));
        }
        loop {
            self.lines()?;
            if self.eat(")") {
                return if self.at_word() { Err(SYNTAX) } else { Ok(Some((name, unknown))) };
            }
            if self.eat("[") {
                self.subscript(false)?;
            }
            self.word()?;
        }
    }
}
