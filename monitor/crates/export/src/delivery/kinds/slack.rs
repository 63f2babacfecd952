//! A Slack incoming webhook.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Body, Format, Notification};

/// Slack refuses a section of over 3000 characters.
const MAX_BYTES: usize = 2900;

pub const FORMAT: Format = Format {
    spacing: Duration::from_secs(1),
    ..Format::one_by_one(|notifications| Body::Json(body(&notifications[0])))
};

fn body(notification: &Notification) -> Value {
    let section = |text: &str| json!({"type": "section", "text": {"type": "plain_text", "text": escape(text), "emoji": false}});
    let parts = [
        notification.title(),
        notification.summary(),
        notification.details(),
        notification.show.clone(),
    ];
    let blocks: Vec<_> =
        parts.iter().filter(|text| !text.is_empty()).map(|text| section(text)).collect();
    json!({
        "text": escape(&notification.title()),
        "mrkdwn": false,
        // Slack would otherwise fetch a URL that the sandbox was denied.
        "unfurl_links": false,
        "unfurl_media": false,
        "blocks": blocks,
    })
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        match c {
            _ if escaped.len() >= MAX_BYTES => return escaped + "…",
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            _ => escaped.push(c),
        }
    }
    escaped
}
