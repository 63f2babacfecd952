//! The alert as `--alerts` writes it, with the page beside it.

use serde_json::{Value, json};

use super::{Format, Page};

pub const FORMAT: Format = Format::one_by_one(|pages| body(&pages[0]));

fn body(page: &Page) -> Value {
    let mut body = json!(page.alert);
    body["title"] = page.title().into();
    body["show"] = page.show.as_str().into();
    body
}
