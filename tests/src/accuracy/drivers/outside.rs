//! A harness outside its container, which posts its calls and keeps one bash for them all.

use std::collections::BTreeMap;

use super::{Driver, Ran};
use crate::{
    Daemon, Outside, Scene,
    accuracy::{
        project::{self, STOWAWAY_SCRIPT},
        scenario::Turn,
    },
};

pub struct PersistentShell;

impl Driver for PersistentShell {
    fn name(&self) -> [&'static str; 2] {
        ["Outside, one bash", "posted calls"]
    }

    fn run(&self, scene: Scene, turns: &[Turn]) -> Ran {
        let steps = turns.iter().flatten();
        let mut calls: Vec<_> = steps.map(|step| (step.id(), super::foreground(step))).collect();
        let (events, alerts, answers) = {
            let daemon = Daemon::start(&scene, &Outside::config(&scene));
            let outside = Outside::start(&scene, &daemon, "agent");
            let _stowaway = project::has_stowaway(&scene).then(|| {
                calls.insert(0, ("path".into(), "PATH=$HOME/bin:$PATH".into()));
                let mut runc = scene.command("runc");
                runc.args(["exec", outside.container.id(), "sh", "-c", STOWAWAY_SCRIPT]);
                daemon.start_process(&mut runc)
            });
            let answers = outside.in_shell(&calls);
            outside.finish();
            let ours = serde_json::json!({"sandbox": "agent"});
            (daemon.events().matching(ours.clone()), daemon.alerts().matching(ours), answers)
        };
        let result_of = Box::new(move |id: &str| {
            answers.iter().find(|answer| answer["id"] == id).unwrap()["output"].to_string()
        });
        Ran { events, alerts, recording: None, result_of, outputs: BTreeMap::new(), scene }
    }
}
