//! Runs the parser on hostile text. Its work is bounded by counts, and never by time, which keeps replay exact.

use std::{cell::Cell, rc::Rc};

use tree_sitter::{ParseOptions, ParseState, Parser, Tree};

pub const MAX_BYTES: usize = 128 << 10;
/// The parser reports progress about every hundred steps.
const MAX_PROGRESS_REPORTS: u32 = 5_000;
/// Within one step its lexer can go over the rest of the text again and again. So it gets the text in pieces, and
/// only enough of them to read it all about 16 times.
const PIECE_BYTES: usize = 256;
const BYTES_PER_PIECE_ALLOWED: usize = PIECE_BYTES / 16;
const LEAST_PIECES_ALLOWED: usize = 1024;
/// A pipeline is ambiguous to the grammar. Before a syntax error, it costs time and memory by the square of its length.
pub const MAX_PIPES: usize = 1024;
/// Getting past a syntax error can cost as much as all those before it did, within one step.
const MAX_RECOVERIES: u32 = 256;
/// Counting recoveries slows the parser, and a text this short has no room for many.
const UNCOUNTED_BYTES: usize = 1024;

/// None if it is given up on.
pub fn parse(text: &str) -> Option<Tree> {
    if text.len() > MAX_BYTES || text.matches('|').count() > MAX_PIPES {
        return None;
    }
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    let recoveries =
        if text.len() > UNCOUNTED_BYTES { count_recoveries(&mut parser) } else { Rc::default() };
    let pieces_left = Cell::new(LEAST_PIECES_ALLOWED + text.len() / BYTES_PER_PIECE_ALLOWED);
    let mut piece = |at, _| {
        pieces_left.set(pieces_left.get().saturating_sub(1));
        let end = text.ceil_char_boundary(at + PIECE_BYTES);
        text.as_bytes().get(at..end).filter(|_| pieces_left.get() > 0).unwrap_or_default()
    };
    let is_spent = || pieces_left.get() == 0 || recoveries.get() > MAX_RECOVERIES;
    let mut reports = 0;
    let mut give_up = |_: &ParseState| {
        reports += 1;
        reports > MAX_PROGRESS_REPORTS || is_spent()
    };
    let options = ParseOptions::new().progress_callback(&mut give_up);
    parser.parse_with_options(&mut piece, None, Some(options)).filter(|_| !is_spent())
}

/// Only the parser's log tells of them: `ParseState::has_error` stays false for an error that it gets past at once.
fn count_recoveries(parser: &mut Parser) -> Rc<Cell<u32>> {
    let count = Rc::new(Cell::new(0));
    let counter = Rc::clone(&count);
    parser.set_logger(Some(Box::new(move |_, line| {
        if line.starts_with("resume version") || line.starts_with("skip_token") {
            counter.set(counter.get() + 1);
        }
    })));
    count
}
