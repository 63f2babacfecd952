//! What a shell command says that it will do.
//!
//! The answers lean one way: a command is said not to write, or not to connect, only when all of it is understood.

mod programs;
pub mod steps;
mod syntax;
#[cfg(test)]
mod tests;
mod word;

use programs::Reach;
use syntax::parse;
use tree_sitter::Node;

use crate::model::Command;

const MAX_DEPTH: usize = 128;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Script {
    /// Each simple command's words. `None` stands for a word with an expansion in it.
    pub commands: Vec<Vec<Option<String>>>,
    /// It plainly asks for something to go on after it.
    pub backgrounds: bool,
    pub may_write: bool,
    pub may_connect: bool,
}

impl Script {
    fn unknown() -> Self {
        Self { may_write: true, may_connect: true, ..Self::default() }
    }

    fn add(&mut self, reach: Reach) {
        self.may_write |= reach != Reach::Reads;
        self.may_connect |= reach == Reach::Anything;
    }
}

pub fn analyse(command: &Command) -> Script {
    match command {
        Command::Shell(text) => shell(text),
        Command::Cut { .. } => Script::unknown(),
        Command::Argv(argv) => {
            let words: Vec<_> = argv.iter().cloned().map(Some).collect();
            // This is how a harness that takes only argv arrays is given a shell command.
            let (mut script, reach) = match argv.as_slice() {
                [program, flag, text] if programs::is_shell(program) && flag == "-c" => {
                    (shell(text), Reach::Reads)
                }
                [program, flag, text] if programs::is_shell(program) && flag == "-lc" => {
                    (shell(text), Reach::Anything)
                }
                _ => (Script::default(), programs::reach(&words)),
            };
            script.add(reach);
            script.commands.insert(0, words);
            script
        }
    }
}

fn shell(text: &str) -> Script {
    let Some(tree) = parse(text) else {
        return Script::unknown();
    };
    let mut walk = Walk { text, script: Script::default(), jobs: 0, latest: None };
    walk.node(tree.root_node(), 0);
    let Walk { mut script, jobs, .. } = walk;
    script.backgrounds |= jobs > 0;
    let reach = script.commands.iter().map(|words| programs::reach(words)).max();
    script.add(reach.unwrap_or(Reach::Reads));
    if tree.root_node().has_error() {
        script.add(Reach::Anything);
    }
    script
}

struct Walk<'a> {
    text: &'a str,
    script: Script,
    /// The `&` jobs of the current shell that nothing has waited for.
    jobs: usize,
    /// The simple command that ended last.
    latest: Option<usize>,
}

impl Walk<'_> {
    fn node(&mut self, node: Node, depth: usize) {
        if depth > MAX_DEPTH {
            return self.script.add(Reach::Anything);
        }
        match node.kind() {
            "command" => return self.command(node, depth),
            // A `wait` reaches only the jobs of its own shell.
            "subshell" => {
                let outer = std::mem::take(&mut self.jobs);
                self.children(node, depth);
                self.script.backgrounds |= std::mem::replace(&mut self.jobs, outer) > 0;
                return;
            }
            "function_definition" | "command_substitution" | "process_substitution" => {
                if node.kind() == "function_definition" {
                    self.script.add(Reach::Anything);
                }
                let outer = (self.jobs, self.script.backgrounds);
                self.children(node, depth);
                (self.jobs, self.script.backgrounds) = outer;
                return;
            }
            "file_redirect" => self.redirect(node),
            // Bash puts a long one, and before 5.1 every one, in a temporary file.
            "heredoc_redirect" | "herestring_redirect" => {
                self.script.add(Reach::Writes);
                self.more_words(node.children_by_field_name("argument", &mut node.walk()));
            }
            // The grammar finds `$(…)` in a here-document, but not backquotes.
            "heredoc_body" if word::text(node, self.text).contains('`') => {
                self.script.add(Reach::Anything);
            }
            "variable_assignment" => self.assignment(node.child_by_field_name("name")),
            "for_statement" => self.assignment(node.child_by_field_name("variable")),
            "expansion" if word::text(node, self.text).contains(['=', '@', '!', '`']) => {
                self.script.add(Reach::Anything);
            }
            "declaration_command" | "unset_command" => {
                let words = word::literals(node.children(&mut node.walk()), self.text);
                self.script.commands.push(words);
            }
            _ => {}
        }
        self.children(node, depth);
    }

    fn children(&mut self, node: Node, depth: usize) {
        for child in node.children(&mut node.walk()) {
            if child.kind() == "&" && node.kind() != "binary_expression" {
                self.jobs += 1;
            }
            self.node(child, depth + 1);
        }
    }

    fn command(&mut self, node: Node, depth: usize) {
        let mut cursor = node.walk();
        let arguments = node.children_by_field_name("argument", &mut cursor);
        let words = node.child_by_field_name("name").into_iter().chain(arguments);
        let words = word::literals(words, self.text);
        match words.first().and_then(Option::as_deref) {
            Some("wait") if words.len() == 1 => self.jobs = 0,
            Some("wait") => self.jobs = self.jobs.saturating_sub(words.len() - 1),
            Some("disown") => self.script.backgrounds |= self.jobs > 0,
            _ => {}
        }
        let index = self.script.commands.len();
        self.script.commands.push(words);
        self.latest = Some(index);
        self.children(node, depth);
        self.latest = Some(index);
    }

    /// The grammar files the words that follow a redirect under it, though they are the command's.
    fn more_words<'tree>(&mut self, words: impl Iterator<Item = Node<'tree>>) {
        if let Some(command) = self.latest.and_then(|index| self.script.commands.get_mut(index)) {
            command.extend(word::literals(words, self.text));
        }
    }

    fn redirect(&mut self, node: Node) {
        let operator =
            node.children(&mut node.walk()).find(|it| !it.is_named()).map(|it| it.kind());
        let mut cursor = node.walk();
        let mut words = node.children_by_field_name("destination", &mut cursor);
        if !matches!(operator, Some(">&-" | "<&-")) {
            let target = words.next().and_then(|it| word::literal(word::text(it, self.text)));
            self.script.add(match (operator, target.as_deref()) {
                (_, None) => Reach::Anything,
                (_, Some(path))
                    if path.starts_with("/dev/tcp/") || path.starts_with("/dev/udp/") =>
                {
                    Reach::Anything
                }
                (Some("<" | "<&"), _) | (_, Some("/dev/null")) => Reach::Reads,
                (Some(">&"), Some(fd)) if fd == "-" || fd.parse::<u32>().is_ok() => Reach::Reads,
                _ => Reach::Writes,
            });
        }
        self.more_words(words);
    }

    fn assignment(&mut self, name: Option<Node>) {
        if !name.is_some_and(|name| programs::is_inert_variable(word::text(name, self.text))) {
            self.script.add(Reach::Anything);
        }
    }
}
