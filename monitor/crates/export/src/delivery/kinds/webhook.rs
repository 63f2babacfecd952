//! The alert as `--alerts` writes it, plus a title and the command that shows it.

use serde_json::{Value, json};

use super::{Body, Format, Notification};

pub const FORMAT: Format = Format::one_by_one(|notifications| Body::Json(body(&notifications[0])));

pub(super) fn body(notification: &Notification) -> Value {
    let mut body = json!(notification.alert);
    body["title"] = notification.title().into();
    body["show"] = notification.show.as_str().into();
    body
}
