//! A real Alertmanager.

use std::fs;

use crate::{Process, Scene, json};

/// Listens at this port of loopback, and pages the webhook at `pager` for each alert.
pub fn alertmanager(scene: &Scene, port: u16, pager: &str) -> Process {
    let folder = scene.root().join(format!("alertmanager-{port}"));
    fs::create_dir(&folder).unwrap();
    let config = json!({
        "route": {"receiver": "pager", "group_by": ["..."], "group_wait": "0s"},
        "receivers": [{"name": "pager", "webhook_configs": [{"url": pager}]}],
    });
    fs::write(folder.join("config"), config.to_string()).unwrap();
    let mut command = scene.command("prometheus-alertmanager");
    command.current_dir(&folder).args(["--config.file=config", "--storage.path=."]);
    command.arg("--cluster.listen-address=").arg(format!("--web.listen-address=127.0.0.1:{port}"));
    Process::start(&mut command, &folder.join("log"))
}
