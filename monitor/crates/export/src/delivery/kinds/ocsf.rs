//! An OCSF Detection Finding.

use sandwatch_core::model::Severity;
use serde_json::{Value, json};

use super::{Body, Format, Notification};

pub const FORMAT: Format =
    Format::one_by_one(|notifications| Body::Json(finding(&notifications[0])));

fn finding(notification: &Notification) -> Value {
    let alert = &notification.alert;
    let millis = alert.time.0 / 1000;
    let (severity_id, severity) = match alert.severity {
        Severity::Info => (1, "Informational"),
        Severity::Warning => (3, "Medium"),
        Severity::Critical => (5, "Critical"),
    };
    let ((action_id, action), (disposition_id, disposition)) = if alert.blocked {
        ((2, "Denied"), (2, "Blocked"))
    } else {
        ((1, "Allowed"), (15, "Detected"))
    };
    let resources: Vec<_> = notification
        .place()
        .iter()
        .map(|(kind, name)| json!({"type": kind, "name": name}))
        .collect();
    let attack = |id: &String| match id.split_once('.') {
        Some((technique, _)) => {
            json!({"technique": {"uid": technique}, "sub_technique": {"uid": id}})
        }
        None => json!({"technique": {"uid": id}}),
    };
    let attacks: Vec<_> = alert.attack.iter().map(attack).collect();
    json!({
        "category_uid": 2, "category_name": "Findings",
        "class_uid": 2004, "class_name": "Detection Finding",
        "activity_id": 1, "activity_name": "Create",
        "type_uid": 200_401, "type_name": "Detection Finding: Create",
        "severity_id": severity_id, "severity": severity,
        "status_id": 1, "status": "New",
        "action_id": action_id, "action": action,
        "disposition_id": disposition_id, "disposition": disposition,
        "time": millis,
        "count": alert.count,
        "message": notification.summary(),
        "metadata": {
            "version": "1.3.0",
            "profiles": ["host", "security_control"],
            "product": {
                "name": "sandwatch",
                "vendor_name": "sandwatch",
                "version": env!("CARGO_PKG_VERSION"),
            },
        },
        "finding_info": {
            "uid": alert.id,
            "title": notification.title(),
            "desc": notification.text(),
            "first_seen_time": millis,
            "attacks": attacks,
            "analytic": {"name": alert.rule, "type_id": 1, "type": "Rule"},
        },
        "device": {"hostname": alert.node, "type_id": 0, "type": "Unknown"},
        "resources": resources,
        "unmapped": {"show": notification.show, "alert": alert},
    })
}
