//! What the shell's own commands do to the commands around them.

use super::{ANY, COMPUTED, Dialect, Kind, Result, Scan, Word, word::name_length};

/// Whether programs see a variable that is set.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    Shell,
    Exported,
}

/// The shell runs the values of these variables as code.
const CODE_VARIABLES: [&str; 5] = ["PS0", "PS4", "PROMPT_COMMAND", "BASH_ALIASES", "BASH_CMDS"];
const HARMLESS_VARIABLES: [&str; 9] =
    ["CI", "COLUMNS", "FORCE_COLOR", "IFS", "LANG", "LC_ALL", "NO_COLOR", "TERM", "TZ"];
const HARMLESS_OPTIONS: [&str; 4] = ["errexit", "nounset", "pipefail", "xtrace"];
pub(super) const CHANGES_SHELL: &str = "changes how the shell reads commands";

pub(super) fn declares(name: &[u8]) -> bool {
    matches!(name, b"export" | b"declare" | b"typeset" | b"local" | b"readonly")
}

fn is_harmless(name: &[u8], scope: Scope) -> bool {
    // A lower-case name may be in the environment already, and zsh ties `path` and the like to their namesakes.
    let is_private = !name.iter().any(u8::is_ascii_uppercase)
        && !name.ends_with(b"path")
        && !name.ends_with(b"_proxy")
        && !name.starts_with(b"npm_");
    (is_private && scope == Scope::Shell)
        || HARMLESS_VARIABLES.iter().any(|it| it.as_bytes() == name)
}

fn is_harmless_option(word: &Word) -> bool {
    matches!(word.literal(), Some([b'-' | b'+', flags @ ..]) if flags.iter().all(|it| b"euxo".contains(it)))
        || HARMLESS_OPTIONS.iter().any(|it| word.is(it))
}

impl Scan {
    pub(super) fn set(&mut self, name: &[u8], value: &Word, scope: Scope) -> Result {
        let is_sourced = name == b"BASH_ENV" && !value.literal().is_some_and(is_script);
        if is_sourced
            || name.starts_with(b"BASH_FUNC_")
            || CODE_VARIABLES.iter().any(|it| it.as_bytes() == name)
        {
            return Err(COMPUTED);
        }
        // Bash takes what these are given as arithmetic.
        if matches!(name, b"RANDOM" | b"SRANDOM" | b"OPTIND" | b"HISTCMD") {
            self.evaluate();
        }
        let word = Word { shape: [name, b"=", &value.shape].concat(), ..*value };
        self.add(Kind::Set, &[word], !is_harmless(name, scope))
    }

    /// Takes `word` as `NAME=value` or `NAME`.
    fn declare(&mut self, word: &Word, scope: Scope) -> Result {
        match word.shape.split_at(name_length(&word.shape)) {
            (name @ [_, ..], []) => self.set(name, &Word::plain(&[ANY]), scope),
            (name @ [_, ..], [b'=', value @ ..]) => {
                // If the variable is an array, the value is a list of words to expand.
                if scope == Scope::Shell && matches!(value, [b'(' | ANY, ..]) {
                    self.evaluate();
                }
                self.set(name, &Word { shape: value.to_vec(), repeats: false, ..*word }, scope)
            }
            _ => {
                self.evaluate();
                Ok(())
            }
        }
    }

    /// Follows a builtin, and says whether it needs a rule. `None` for any other name.
    pub(super) fn builtin(
        &mut self,
        name: &[u8],
        args: &[Word],
        dialect: Dialect,
    ) -> Result<Option<bool>> {
        let has = |option: &str| args.iter().any(|it| it.could_be(option));
        let needs_rule = match name {
            b"cd" | b"pushd" | b"popd" | b"true" | b"false" | b":" | b"exit" | b"return"
            | b"break" | b"continue" | b"shift" => false,
            b"test" | b"[" => {
                let names = |two: &[Word]| {
                    two[0].could_be("-v") && two[1].shape.iter().any(|it| matches!(*it, ANY | b'['))
                };
                if args.windows(2).any(names)
                    || args.iter().any(|it| it.repeats && it.could_be("-v"))
                {
                    self.evaluate();
                }
                false
            }
            b"set" if !args.is_empty() && args.iter().all(is_harmless_option) => false,
            b"set" | b"shopt" => {
                self.doubt(CHANGES_SHELL);
                true
            }
            b"wait" | b"printf" => {
                let sets = if name == b"wait" {
                    has("-\0p\0")
                } else {
                    args.first().is_some_and(|it| it.could_be("-v\0"))
                };
                if sets {
                    self.evaluate();
                }
                name == b"printf"
            }
            _ if declares(name) || matches!(name, b"read" | b"unset") => {
                let scope = if name == b"export" { Scope::Exported } else { Scope::Shell };
                let names = args.iter().filter(|it| !it.is("-r"));
                names.clone().try_for_each(|word| self.declare(word, scope))?;
                // With no name, it prints the environment.
                names.count() == 0
            }
            b"mapfile" | b"readarray" if has("-\0C\0") => return Err(COMPUTED),
            b"let" | b"getopts" | b"mapfile" | b"readarray" => {
                self.evaluate();
                true
            }
            b"hash" if has("-\0p\0") => return Err(COMPUTED),
            b"jobs" if has("-\0x\0") => return Err(COMPUTED),
            b"compgen" if has("-\0C\0") || has("-\0F\0") || has("-\0W\0") => return Err(COMPUTED),
            b"enable" | b"fc" | b"bind" => return Err(COMPUTED),
            b"source" | b"." => {
                let file = args.iter().find(|it| !it.is("--"));
                if file.is_some_and(|it| !names_script(it)) {
                    return Err(COMPUTED);
                }
                true
            }
            b"eval" | b"trap" | b"alias" => return self.code(name, args, dialect).map(Some),
            _ => return Ok(None),
        };
        Ok(Some(needs_rule))
    }

    /// The builtins whose arguments are commands.
    fn code(&mut self, name: &[u8], args: &[Word], dialect: Dialect) -> Result<bool> {
        let args = args.iter().map(Word::literal).collect::<Option<Vec<_>>>().ok_or(COMPUTED)?;
        let args = args.strip_prefix(&[&b"--"[..]]).unwrap_or(&args);
        match (name, args) {
            (b"eval", _) => self.script(&args.join(&b' '), dialect)?,
            (b"trap", [action, _, ..]) if !matches!(*action, b"-" | b"-p") => {
                self.script(action, dialect)?;
            }
            (b"alias", _) => {
                self.doubt("defines an alias, which can stand in for a program");
                for value in args.iter().filter_map(|it| it.splitn(2, |byte| *byte == b'=').nth(1))
                {
                    // The alias could turn the text that follows its use into a comment, or out of one.
                    if value.iter().any(|it| b"#\\".contains(it)) {
                        return Err(COMPUTED);
                    }
                    self.script(&[value, b" \"$@\""].concat(), dialect)?;
                }
                return Ok(true);
            }
            _ => {}
        }
        Ok(false)
    }
}

fn is_script(path: &[u8]) -> bool {
    !path.iter().any(|it| b"$`".contains(it)) && names_script(&Word::plain(path))
}

/// Whether it is a file, and not a pipe that the command itself fills.
pub(super) fn names_script(word: &Word) -> bool {
    let name = word.file_name();
    let is_descriptor = name.iter().all(u8::is_ascii_digit) || matches!(name, b"stdin" | b"-");
    !(is_descriptor || word.repeats || name.contains(&ANY))
}
