//! The request format of each kind of sink.

mod alertmanager;
mod ocsf;
pub mod otlp;
mod slack;
mod webhook;

use std::time::Duration;

use sandwatch_core::config::sink::Kind;
use serde_json::Value;

use super::notification::Notification;

pub enum Body {
    Json(Value),
    /// An `ExportLogsServiceRequest`.
    Otlp(Vec<u8>),
}

pub struct Format {
    /// Builds a request's body from one to `batch` notifications.
    pub body: fn(&[Notification]) -> Body,
    pub batch: usize,
    /// Added to the URL.
    pub path: &'static str,
    /// The least time between two requests.
    pub spacing: Duration,
    /// For a receiver that keeps alerts: how long one fires after its delivery or its last repeat.
    pub fires_for: Option<Duration>,
}

impl Format {
    const fn one_by_one(body: fn(&[Notification]) -> Body) -> Self {
        Self { body, batch: 1, path: "", spacing: Duration::ZERO, fires_for: None }
    }
}

pub fn format(kind: Kind) -> &'static Format {
    match kind {
        Kind::Alertmanager => &alertmanager::FORMAT,
        Kind::Webhook => &webhook::FORMAT,
        Kind::Slack => &slack::FORMAT,
        Kind::Ocsf => &ocsf::FORMAT,
        Kind::Otlp => &otlp::FORMAT,
    }
}
