//! Puts the page together, so that it can run and load nothing but its own script and style.

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, engine::general_purpose::STANDARD};

use super::data::Report;

const TEMPLATE: &str = include_str!("page/index.html");
const STYLE: &str = include_str!("page/style.css");
const SCRIPT: &str = concat!(
    "'use strict';\n",
    include_str!("page/text.js"),
    include_str!("page/model.js"),
    include_str!("page/overview.js"),
    include_str!("page/alerts.js"),
    include_str!("page/files.js"),
    include_str!("page/entry.js"),
    include_str!("page/timeline.js"),
    include_str!("page/main.js"),
);

/// The hash by which the Content Security Policy allows an inline script or style.
fn source(text: &str) -> String {
    format!("'sha256-{}'", STANDARD.encode(digest(&SHA256, text.as_bytes())))
}

/// Escapes each `<` of the JSON that is written to it. Nothing in that can then end its element or open a comment.
struct Escaped<W>(W);

impl<W: Write> Write for Escaped<W> {
    fn write(&mut self, json: &[u8]) -> io::Result<usize> {
        for (index, part) in json.split(|byte| *byte == b'<').enumerate() {
            self.0.write_all(if index == 0 { b"" } else { br"\u003c" })?;
            self.0.write_all(part)?;
        }
        Ok(json.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Gives how many records there was no room for.
pub fn write(report: Report, to: impl Write) -> Result<u64> {
    // Trusted Types forbid making markup from a string, so a sandbox's text can't become HTML.
    let policy = format!(
        "default-src 'none'; script-src {}; style-src {}; base-uri 'none'; form-action 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
        source(SCRIPT),
        source(STYLE)
    );
    let (head, tail) = TEMPLATE.split_once("@DATA@").context("the page's template lacks a slot")?;
    let mut to = BufWriter::new(to);
    to.write_all(head.replace("@POLICY@", &policy).replace("@STYLE@", STYLE).as_bytes())?;
    let left_out = report.write(&mut Escaped(&mut to))?;
    to.write_all(tail.replace("@SCRIPT@", SCRIPT).as_bytes())?;
    to.flush()?;
    Ok(left_out)
}
