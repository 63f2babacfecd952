//! How a process that came from outside gets to its first program.

use super::command::{file_name, is_launcher};

pub fn is_probe(probes: &[String], argv: &[String]) -> bool {
    let mut spellings = vec![argv.join(" ")];
    if let [program, rest @ ..] = argv
        && is_launcher(file_name(program))
    {
        match rest {
            [flag, script] if flag == "-c" => spellings.push(script.trim().to_owned()),
            // The kernel puts a script's interpreter first.
            [script, ..] if script.contains('/') => spellings.push(rest.join(" ")),
            _ => {}
        }
    }
    probes.iter().any(|probe| {
        let unquoted = shlex::split(probe).map(|words| words.join(" "));
        spellings.iter().any(|text| fits(probe.trim(), text))
            || unquoted.is_some_and(|words| fits(&words, &spellings[0]))
    })
}

/// `*` stands for any text.
fn fits(pattern: &str, text: &str) -> bool {
    let Some((first, pattern)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let between = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    between
        .and_then(|text| middle.split('*').try_fold(text, |rest, it| Some(rest.split_once(it)?.1)))
        .is_some()
}
