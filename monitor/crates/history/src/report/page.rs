//! Puts the page together, so that it can run and load nothing but its own script and style.

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Serialize;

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

pub fn render(data: &impl Serialize) -> Result<String> {
    // Trusted Types forbid making markup from a string, so a sandbox's text can't become HTML.
    let policy = format!(
        "default-src 'none'; script-src {}; style-src {}; base-uri 'none'; form-action 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
        source(SCRIPT),
        source(STYLE)
    );
    // With no `<`, nothing in the data can end its element or open a comment.
    let data = serde_json::to_string(data)?.replace('<', "\\u003c");
    // One pass, so that a slot's name in the data stays text.
    let (mut page, mut rest) = (String::new(), TEMPLATE);
    for (slot, text) in
        [("@POLICY@", &*policy), ("@STYLE@", STYLE), ("@DATA@", &*data), ("@SCRIPT@", SCRIPT)]
    {
        let (before, after) = rest.split_once(slot).context("the page's template lacks a slot")?;
        page.extend([before, text]);
        rest = after;
    }
    Ok(page + rest)
}
