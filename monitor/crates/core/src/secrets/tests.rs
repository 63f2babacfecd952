use serde_json::{Value, json};

use super::*;
use crate::{
    harness::tests::SPECS,
    model::{SandboxInfo, file_view::tests::FakeFiles},
};

const FILES: [(&str, u64); 4] =
    [("/h/.ssh/id_ed25519", 1), ("/w/.env", 2), ("/w/notes", 3), ("/w/link", 1)];

struct Scene {
    tracker: SecretTracker,
    engine: Engine,
    files: FakeFiles,
}

impl Scene {
    fn new() -> Self {
        let (mut tracker, files) = (SecretTracker::default(), FakeFiles::of(&FILES));
        let engine = Engine::new(SandboxInfo::default(), SPECS);
        tracker.survey("/w".into(), vec!["/h".into()], &engine, &files, Time(1));
        Self { tracker, engine, files }
    }

    fn mark(&mut self, mut reading: Reading) -> Option<String> {
        let actor = Actor {
            process: ProcessId(5),
            parent: ProcessId(4),
            pid: 50,
            time: Time(2),
            is_truncated: false,
        };
        let (policy, redactor) = (self.engine.policy(), &mut Redactor::new([0; 32]));
        self.tracker
            .mark(&actor, &mut reading, policy, &self.files, redactor, |_| Some(vec![50, 7]));
        let Reading::Opened { access, .. } = reading else { return None };
        Some(access.secret?.name)
    }

    fn open(&mut self, mut access: Value, inode: u64, size: u64) -> Option<String> {
        access["op"] = "read".into();
        self.mark(Reading::Opened {
            access: allowed(access),
            file: FileId { device: 1, inode },
            size,
        })
    }
}

fn allowed(mut access: Value) -> FileAccess {
    access["verdict"] = "allowed".into();
    serde_json::from_value(access).unwrap()
}

#[test]
fn a_secret_is_known_by_its_place_and_under_another_hard_link() {
    let mut scene = Scene::new();
    let names = FILES.map(|(path, inode)| scene.open(json!({"path": path}), inode, 9));
    let key = Some("~/.ssh/id_ed25519".to_owned());
    assert_eq!(names, [key.clone(), Some("./.env".into()), None, key]);
    assert_eq!(scene.open(json!({"path": "/w/.env"}), 2, 0), None, "an empty file holds no secret");
}

#[test]
fn a_secret_keeps_its_name_when_its_folder_is_renamed() {
    let mut scene = Scene::new();
    let rename = allowed(json!({"op": "rename", "from": "/h/.aws", "path": "/w/docs"}));
    scene.mark(Reading::Act(Detail::File(rename)));
    let name = scene.open(json!({"path": "/w/docs/credentials"}), 8, 9);
    assert_eq!(name.as_deref(), Some("~/.aws/credentials"));
}

#[test]
fn an_environment_is_a_secret_unless_it_is_the_readers_own() {
    let mut scene = Scene::new();
    for (pid, is_secret) in [(50, false), (7, false), (8, true)] {
        let mut access = allowed(json!({"op": "read", "path": format!("/proc/{pid}/environ")}));
        access.kind = Some(FileKind::Kernel);
        let reading = Reading::Opened { access, file: FileId { device: 9, inode: 9 }, size: 0 };
        assert_eq!(scene.mark(reading).is_some(), is_secret, "{pid}");
    }
}
