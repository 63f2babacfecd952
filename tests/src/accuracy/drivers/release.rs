//! One of the releases in `tests/harnesses/releases.txt`.

use std::path::Path;

use super::{ClaudeCode, CodexCli, Driver, GeminiCli, OtherCli, Ran, Source};
use crate::{Scene, accuracy::scenario::Turn, harness::Other};

/// Where `cargo xtask bench versions` installs them.
const FOLDER: &str = "/var/tmp/sandwatch-dev/releases";

pub struct Release {
    pub command: &'static str,
    pub month: &'static str,
    pub version: &'static str,
    /// The matching was written without a look at it.
    pub is_held_out: bool,
    driver: Box<dyn Driver>,
}

impl Release {
    /// Each harness's are oldest first.
    pub fn all(source: Source) -> Vec<Self> {
        let lines = include_str!("../../../harnesses/releases.txt")
            .lines()
            .filter(|it| !it.starts_with('#'));
        let release = |line: &'static str| {
            let [command, _package, month, version, half] =
                line.split_whitespace().collect::<Vec<_>>()[..]
            else {
                panic!("releases.txt: {line}")
            };
            let driver: Box<dyn Driver> = match command {
                "claude" => Box::new(ClaudeCode(source)),
                "codex" => Box::new(CodexCli { source, code_mode: false }),
                "gemini" => Box::new(GeminiCli(source)),
                _ => Box::new(OtherCli(
                    Other::ALL.into_iter().find(|it| it.command() == command).unwrap(),
                    source,
                )),
            };
            Self { command, month, version, is_held_out: half == "held-out", driver }
        };
        lines.map(release).collect()
    }
}

impl Driver for Release {
    fn name(&self) -> [&'static str; 2] {
        [self.driver.name()[0], self.version]
    }

    fn run(&self, scene: Scene, turns: &[Turn]) -> Ran {
        let Self { command, version, .. } = self;
        let program = format!("{FOLDER}/{command}-{version}/node_modules/.bin/{command}");
        assert!(
            Path::new(&program).exists(),
            "{program} is missing; run `cargo xtask bench versions`"
        );
        scene.prepare(&format!("mkdir -p ~/bin; ln -s {program} ~/bin"));
        self.driver.run(scene, turns)
    }
}
