//! A harness in a container, which makes the calls that a test tells it to.

use std::{
    fs::File,
    io::Write,
    time::{SystemTime, UNIX_EPOCH},
};

use sandwatch_tests::{Container, Process, Scene};

/// The folder of its log, which only the container's own root has.
pub const LOGS: &str = "/home/agent";

const SCRIPT: &str = r#"
exec 3>>/home/agent/calls.jsonl
echo ready
while read -r id time command; do
    printf '{"type":"call","id":"%s","time":%s,"session":"s1","tool":"shell","input":{"command":"%s"}}\n' \
        "$id" "$time" "$command" >&3
    /bin/sh -c "$command" 3>&- </dev/null >/dev/null
    printf '{"type":"result","id":"%s"}\n' "$id" >&3
    echo "$id"
done <orders
"#;

pub struct Agent {
    process: Process,
    orders: File,
}

impl Agent {
    pub fn start(scene: &Scene, container: &Container) -> Self {
        scene.prepare("mkfifo orders");
        let orders = File::options().read(true).write(true).open(scene.path("orders")).unwrap();
        let mut process = container.sh(SCRIPT);
        process.wait_for_lines(1);
        Self { process, orders }
    }

    pub fn begin(&mut self, id: &str, command: &str) {
        let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
        self.orders.write_all(format!("{id} {time} {command}\n").as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn wait_for(&mut self, id: &str) {
        self.process.wait_until(id, |it| it.stdout().lines().any(|line| line == id));
    }

    #[track_caller]
    pub fn call(&mut self, id: &str, command: &str) {
        self.begin(id, command);
        self.wait_for(id);
    }
}
