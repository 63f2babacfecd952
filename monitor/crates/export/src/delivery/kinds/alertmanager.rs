//! Prometheus Alertmanager's API, version 2.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Body, Format, Notification};

const FIRES_FOR: Duration = Duration::from_hours(1);

pub const FORMAT: Format = Format {
    body: |notifications| Body::Json(notifications.iter().map(alert).collect()),
    batch: 64,
    path: "/api/v2/alerts",
    spacing: Duration::ZERO,
    fires_for: Some(FIRES_FOR),
};

fn alert(notification: &Notification) -> Value {
    let alert = &notification.alert;
    // Labels route and silence an alert, so they hold no text that the sandbox chose.
    let mut labels = json!({
        "alertname": alert.rule,
        "service": "sandwatch",
        "severity": alert.severity,
        "alert_id": alert.id,
        "blocked": alert.blocked.to_string(),
    });
    for (key, name) in notification.place() {
        labels[key] = name.into();
    }
    json!({
        "labels": labels,
        "annotations": {
            "summary": notification.title(),
            "description": notification.summary(),
            "call": notification.call(),
            "count": alert.count.to_string(),
            "show": notification.show,
        },
        "startsAt": alert.time.min(notification.sent),
        // Counted from the delivery, or a delayed alert would arrive already resolved and notify nobody.
        "endsAt": notification.fires_until.unwrap_or(notification.sent + FIRES_FOR),
    })
}
