//! Quote removal.

use std::ops::Range;

use tree_sitter::Node;

use crate::model::text::REDACTED;

pub fn text<'a>(node: Node, source: &'a str) -> &'a str {
    source.get(node.byte_range()).unwrap_or_default()
}

/// The [`literal`] of each word.
pub fn literals<'tree>(
    nodes: impl Iterator<Item = Node<'tree>>,
    source: &str,
) -> Vec<Option<String>> {
    let mut spans: Vec<Range<usize>> = Vec::new();
    for node in nodes {
        // The grammar ends a word at an escaped space or newline that follows a quote. A shell does not.
        let joined = |last: &Range<usize>| {
            let gap = source.as_bytes().get(last.end..node.start_byte()).unwrap_or_default();
            gap.chunks(2).all(|pair| matches!(pair, [b'\\', _]))
        };
        match spans.last_mut() {
            Some(last) if joined(last) => last.end = node.end_byte(),
            _ => spans.push(node.byte_range()),
        }
    }
    spans.into_iter().map(|span| literal(source.get(span)?)).collect()
}

/// The word as the program gets it, or `None` if that depends on an expansion.
pub fn literal(raw: &str) -> Option<String> {
    if raw == "{}" {
        return Some(raw.to_owned());
    }
    let mut word = String::with_capacity(raw.len());
    let mut chars = raw.chars();
    let mut quoted = false;
    while let Some(c) = chars.next() {
        match c {
            '"' => quoted = !quoted,
            '\'' if !quoted => word.extend(chars.by_ref().take_while(|c| *c != '\'')),
            '\\' => match chars.next()? {
                '\n' => {}
                c if quoted && !matches!(c, '$' | '`' | '"' | '\\') => word.extend(['\\', c]),
                c => word.push(c),
            },
            '$' if chars.clone().next().is_none_or(|next| quoted && matches!(next, '"' | ' ')) => {
                word.push(c);
            }
            '$' | '`' => return None,
            // What stands in for a secret was no pattern in the command that ran.
            '[' if chars.as_str().starts_with(&REDACTED[1..]) => word.push(c),
            '*' | '?' | '[' | '{' | '(' if !quoted => return None,
            '~' if !quoted && (word.is_empty() || word.ends_with(['=', ':'])) => return None,
            c => word.push(c),
        }
    }
    Some(word)
}
