//! Secrets that are known by their place among a command's arguments.

use std::ops::Range;

use super::{names, random};

/// Programs whose short options take a secret. The same letters mean other things elsewhere.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Program {
    Curl,
    Mysql,
    Redis,
    Sshpass,
    /// The `login` subcommand of docker, podman, helm, az and others.
    Login,
    /// Takes a name and then a value, as in `aws configure set`.
    Set,
    #[default]
    Other,
}

/// What the words so far say about the next one.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Next {
    Secret,
    UserAndPassword,
    Header,
    Assignment,
    Script,
    #[default]
    Unknown,
}

#[derive(Default)]
pub struct Arguments {
    program: Program,
    next: Next,
    /// A word so far says that the command deals in secrets, as in `gh secret` or `vault`.
    names_secret: bool,
    /// A word so far says that it stores something, as `set` does.
    stores: bool,
    /// It takes a secret on its standard input.
    reads_secret: bool,
}

const SECRET_STORES: &[&str] = &["put-parameter", "secret", "secrets", "secretsmanager", "vault"];
const STORING: &[&str] = &["add", "create", "login", "patch", "put", "set", "update", "write"];
const STDIN_OPTIONS: &[&str] = &["--password-stdin", "--with-token", "--with-api-key"];
/// The options by which a command that stores a secret takes it.
const VALUE_OPTIONS: &[&str] = &["--body", "-b", "--secret-string", "--value"];

fn is_among(word: &[u8], words: &[&str]) -> bool {
    words.iter().any(|it| it.as_bytes() == word)
}

impl Arguments {
    /// Whether the command so far stores a secret, as `gh secret set` does.
    fn is_storing(&self) -> bool {
        self.names_secret && self.stores
    }

    /// Whether a random value on the command's standard input is a secret.
    pub fn takes_secret_input(&self) -> bool {
        self.reads_secret || self.is_storing()
    }

    /// In a command that stores a secret: an option's value, or any word or assigned value that is random.
    fn stored(&self, word: &[u8]) -> Option<usize> {
        let after_equals = |start: usize| {
            Some(start + 1 + word.get(start..)?.iter().position(|byte| *byte == b'=')?)
        };
        match word {
            _ if !self.is_storing() => None,
            [b'-', b'b', _, ..] => Some(2),
            _ if word.starts_with(b"--from-literal=") => after_equals(after_equals(0)?),
            _ => {
                let assigned = after_equals(0).filter(|start| {
                    is_among(&word[..start - 1], VALUE_OPTIONS)
                        || random::is_random(&word[*start..])
                });
                assigned.or_else(|| random::is_random(word).then_some(0))
            }
        }
    }

    /// Takes the command's next word, of which `unquoted` bytes came before any quote, and gives its secret part.
    pub fn next(&mut self, word: &[u8], unquoted: usize) -> Option<Range<usize>> {
        let expected = std::mem::take(&mut self.next);
        let start = match expected {
            Next::Script => return None,
            Next::Secret if !word.starts_with(b"--") && !is_short_option(word) => Some(0),
            Next::UserAndPassword => password(word, 0),
            _ => {
                let stored = self.stored(word);
                self.expect(word, expected);
                self.attached(word)
                    .or_else(|| assignment(word, unquoted, expected))
                    .or_else(|| header(word, expected))
                    .or(stored)
            }
        }?;
        let start = start + names::scheme_len(&word[start..]);
        names::may_be_secret(&word[start..]).then_some(start..word.len())
    }

    fn expect(&mut self, word: &[u8], expected: Next) {
        let short = |letter| is_short_option(word) && word.last() == Some(&letter);
        self.next = match (self.program, word) {
            (Program::Curl, b"--user" | b"--proxy-user") => Next::UserAndPassword,
            (Program::Curl, _) if short(b'u') || short(b'U') => Next::UserAndPassword,
            (Program::Curl, b"-b" | b"--oauth2-bearer")
            | (Program::Redis, b"-a")
            | (Program::Login, b"-p") => Next::Secret,
            (Program::Sshpass, b"-p") => {
                // Any later `-p` is ssh's port.
                self.program = Program::Other;
                Next::Secret
            }
            _ if self.is_storing() && is_among(word, VALUE_OPTIONS) => Next::Secret,
            (_, b"-H" | b"--header") => Next::Header,
            (_, b"-e" | b"--env" | b"--build-arg" | b"env" | b"export") => Next::Assignment,
            _ if word == b"eval" || short(b'c') => Next::Script,
            (Program::Set, _) | (_, [b'-', ..]) if names::is_secret(last_piece(word, b':')) => {
                Next::Secret
            }
            _ if expected == Next::Assignment && word.contains(&b'=') => Next::Assignment,
            _ => Next::Unknown,
        };
        let is_variable =
            self.stores && !word.iter().any(u8::is_ascii_lowercase) && names::is_secret(word);
        self.names_secret |= is_among(last_piece(word, b'/'), SECRET_STORES) || is_variable;
        // As in `create-secret`.
        self.stores |= is_among(word.split(|byte| *byte == b'-').next().unwrap_or(word), STORING);
        self.reads_secret |= is_among(word, STDIN_OPTIONS);
        self.program = match (self.program, last_piece(word, b'/')) {
            (_, b"curl") => Program::Curl,
            (_, b"mysql" | b"mysqldump" | b"mysqladmin" | b"mariadb") => Program::Mysql,
            (_, b"redis-cli") => Program::Redis,
            (_, b"sshpass") => Program::Sshpass,
            (Program::Other, b"login") => Program::Login,
            (Program::Other, b"set") => Program::Set,
            (program, _) => program,
        };
    }

    /// A value in the same word as its option.
    fn attached(&self, word: &[u8]) -> Option<usize> {
        match (self.program, word) {
            (Program::Mysql | Program::Sshpass, [b'-', b'p', ..]) => Some(2),
            (Program::Curl, [b'-', b'u' | b'U', ..]) => password(word, 2),
            (Program::Curl, _) if word.starts_with(b"--user=") => password(word, 7),
            // OpenSSL's way.
            _ => word.starts_with(b"pass:").then_some(5),
        }
    }
}

fn is_short_option(word: &[u8]) -> bool {
    matches!(word, [b'-', letters @ ..] if letters.len() <= 5 && letters.iter().all(u8::is_ascii_alphabetic))
}

fn last_piece(word: &[u8], separator: u8) -> &[u8] {
    word.rsplit(|byte| *byte == separator).next().unwrap_or(word)
}

/// In `user:password`. With no password, the user is an API key.
fn password(word: &[u8], start: usize) -> Option<usize> {
    let colon = word.iter().position(|byte| *byte == b':')?;
    Some(if colon + 1 == word.len() { start } else { colon + 1 })
}

fn assignment(word: &[u8], unquoted: usize, expected: Next) -> Option<usize> {
    let equals = word.iter().position(|byte| *byte == b'=')?;
    let (name, value) = (&word[..equals], &word[equals + 1..]);
    // `'TOKEN=a make'` may be a script, and `'token=a&b=c'` a form. Their values are found in the next layer.
    let whole = equals < unquoted
        || name.starts_with(b"-")
        || expected == Next::Assignment
        || !value.iter().any(|byte| byte.is_ascii_whitespace() || *byte == b'&');
    (whole && !value.starts_with(b"=") && names::is_secret(name)).then_some(equals + 1)
}

fn header(word: &[u8], expected: Next) -> Option<usize> {
    let colon = word.iter().position(|byte| *byte == b':')?;
    let name = last_piece(&word[..colon], b'=');
    let name = name.strip_prefix(b"-H").unwrap_or(name);
    let is_header = expected == Next::Header
        || name.contains(&b'-') && word[colon..].starts_with(b": ")
        || ["authorization", "cookie"].iter().any(|it| name.eq_ignore_ascii_case(it.as_bytes()));
    (is_header && names::is_secret(name) && !word.contains(&b'\n'))
        .then(|| word.len() - word[colon + 1..].trim_ascii_start().len())
}
