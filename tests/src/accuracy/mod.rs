//! Measures attribution on generated sessions. docs/reference/measurements.md gives the method.

pub mod drivers;
mod project;
mod scenario;
mod score;
mod truth;
mod window;

use std::{fs, path::Path};

use drivers::Driver;
pub use scenario::Setting;
pub use score::{Score, Tally};
use truth::Truth;

use crate::Scene;

pub struct Session {
    pub seed: u64,
    pub setting: Setting,
    /// The fewest calls that it makes.
    pub calls: u16,
}

impl Session {
    /// Runs it under sandwatch. If anything is not right, its recording is copied to `keep`.
    pub fn measure(&self, driver: &dyn Driver, keep: &Path) -> Score {
        let turns = scenario::generate(self.seed, self.setting, driver.has_mcp(), self.calls);
        let steps = turns.concat();
        let scene = Scene::new();
        let _servers = project::lay_out(&scene, &steps, self.setting);
        let ran = driver.run(scene, &turns);
        let truth = Truth::gather(&ran, &steps);
        let score = Score::of(&truth, self.setting, &ran.events, &ran.alerts);
        if !score.faults.is_empty() {
            fs::create_dir_all(keep).unwrap();
            for (name, records) in [("events", &ran.events), ("alerts", &ran.alerts)] {
                let lines: Vec<_> = records.iter().map(ToString::to_string).collect();
                fs::write(keep.join(name), lines.join("\n") + "\n").unwrap();
            }
            if let Some(recording) = &ran.recording {
                fs::copy(recording, keep.join("record")).unwrap();
            }
            fs::write(keep.join("truth"), format!("{:#?}\n", truth.steps)).unwrap();
        }
        score
    }
}
