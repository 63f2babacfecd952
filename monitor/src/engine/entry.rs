//! How a process that came from outside gets to its first program.

use super::command::{file_name, is_launcher};

/// Whether this exec is still the runtime's own code. It is asked only of the very process that entered.
pub fn is_runtime(exe: &str, argv: &[String]) -> bool {
    // runc runs a sealed copy of itself: a memfd, or a mount that is attached nowhere and so has no folder.
    let is_sealed = exe.trim_start_matches('/').starts_with("memfd:") || exe.rfind('/') <= Some(0);
    let is_named = |path: &str| {
        let name = file_name(path);
        ["runc", "crun", "youki"].iter().any(|runtime| name.starts_with(runtime))
    };
    match argv {
        [_, flag, ..] if flag.starts_with("--deserialize") => exe.ends_with("/systemd-executor"),
        [_, verb] if verb == "init" => is_sealed || is_named(exe),
        [program, ..] => is_sealed && is_named(program),
        [] => false,
    }
}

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
