//! Prometheus Alertmanager's API, version 2.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Format, Page};

const FIRES_FOR: Duration = Duration::from_hours(1);

pub const FORMAT: Format = Format {
    body: |pages| pages.iter().map(alert).collect(),
    batch: 64,
    path: "/api/v2/alerts",
    spacing: Duration::ZERO,
    fires_for: Some(FIRES_FOR),
};

fn alert(page: &Page) -> Value {
    let alert = &page.alert;
    // Labels route and silence an alert, so the sandbox has no say in them.
    let mut labels = json!({
        "alertname": alert.rule,
        "service": "sandwatch",
        "severity": alert.severity,
        "alert_id": alert.id,
        "blocked": alert.blocked.to_string(),
    });
    for (key, name) in page.place() {
        labels[key] = name.into();
    }
    json!({
        "labels": labels,
        "annotations": {
            "summary": page.title(),
            "description": page.summary(),
            "call": page.call(),
            "count": alert.count.to_string(),
            "show": page.show,
        },
        "startsAt": alert.time.min(page.sent),
        // From the delivery, or an alert that had to wait would arrive resolved and page nobody.
        "endsAt": page.fires_until.unwrap_or(page.sent + FIRES_FOR),
    })
}
