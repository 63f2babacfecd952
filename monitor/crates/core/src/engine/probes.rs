//! How a process that came from outside gets to its first program.

use super::command::{file_name, is_launcher};
use crate::policy::wildcard;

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
        spellings.iter().any(|text| wildcard::matches(probe.trim(), text))
            || unquoted.is_some_and(|words| wildcard::matches(&words, &spellings[0]))
    })
}
