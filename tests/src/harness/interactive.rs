//! The harnesses as a person uses them: on a terminal.

use serde_json::json;

use super::{Claude, Codex, DUMMY_KEY, Gemini, Harness, gemini};
use crate::{Finished, Scene, Terminal};

const SHELL_MODE: &str = "shell mode enabled";

pub trait Interactive: Harness {
    /// Starts a configured harness, past its first-run questions, and waits for its input box. It
    /// runs commands without asking. Go on with [`Self::say`].
    fn open(&self, scene: &Scene) -> Terminal;

    /// Sends a line from its input box.
    #[track_caller]
    fn say(&self, terminal: &mut Terminal, line: &str) {
        terminal.enter(line);
    }

    /// Has it run a command for the person, not for the model.
    #[track_caller]
    fn type_command(&self, terminal: &mut Terminal, command: &str) {
        terminal.press("!");
        terminal.wait_until("shell mode", |it| it.screen().to_lowercase().contains("shell mode"));
        self.say(terminal, command);
    }

    /// Leaves it, once it is idle.
    #[track_caller]
    fn quit(&self, mut terminal: Terminal) -> Finished {
        self.say(&mut terminal, "/exit");
        terminal.wait()
    }
}

impl Interactive for Claude {
    fn open(&self, scene: &Scene) -> Terminal {
        let state = json!({
            "hasCompletedOnboarding": true,
            "customApiKeyResponses": {"approved": [DUMMY_KEY[DUMMY_KEY.len() - 20..]]},
            "projects": {scene.work().to_str().unwrap(): {"hasTrustDialogAccepted": true}},
        });
        let folder = scene.home().join(self.config_dir.unwrap_or_default());
        scene.write(folder.join(".claude.json"), state.to_string());
        let mut argv = self.argv("");
        argv.drain(1..3);
        let mut terminal = scene.spawn_on_terminal(&argv);
        // It offers a new renderer if it can't choose one in its settings.
        let offers = |it: &Terminal| it.screen().contains("Not now");
        terminal.wait_until("its input box", |it| {
            offers(it) || it.screen().contains("accept edits on")
        });
        if offers(&terminal) {
            terminal.press("2");
        }
        terminal.expect("accept edits on");
        terminal
    }
}

impl Interactive for Codex {
    fn open(&self, scene: &Scene) -> Terminal {
        let config = scene.home().join(self.config_dir.unwrap_or(".codex")).join("config.toml");
        let (before, work) = (scene.read(&config), scene.work());
        if !before.contains("trust_level") {
            let trust = format!("[projects.\"{}\"]\ntrust_level = \"trusted\"\n", work.display());
            scene.write(config, format!("{before}\n{trust}"));
        }
        let sandbox = if self.sandboxed { "workspace-write" } else { "danger-full-access" };
        let mut terminal = scene.spawn_on_terminal(&["codex", "-a", "never", "-s", sandbox]);
        terminal.expect(" default · ");
        terminal
    }
}

impl Interactive for Gemini {
    fn open(&self, scene: &Scene) -> Terminal {
        let is_on_path = !scene.prepare("command -v gemini || :").is_empty();
        let program = if is_on_path { "gemini" } else { gemini::PROGRAM };
        let argv = [program, "-m", "gemini-2.5-pro", "--approval-mode", "yolo"];
        let mut terminal = scene.spawn_on_terminal(&argv);
        terminal.expect("Type your message");
        terminal
    }

    fn say(&self, terminal: &mut Terminal, line: &str) {
        if terminal.screen().contains(SHELL_MODE) {
            terminal.press("\x1b");
            terminal.expect("Type your message");
        }
        insist_on(terminal, line);
    }

    /// It stays in shell mode until it is told to leave.
    fn type_command(&self, terminal: &mut Terminal, command: &str) {
        if !terminal.screen().contains(SHELL_MODE) {
            terminal.press("!");
        }
        terminal.expect("Type your shell command");
        insist_on(terminal, command);
    }

    /// With two Ctrl-D. Each further one makes it quit once more, which can leave it spinning for minutes.
    fn quit(&self, mut terminal: Terminal) -> Finished {
        let (mut polls, mut was_asking) = (0, false);
        terminal.wait_until("its farewell", |it| {
            let screen = it.screen();
            let (is_over, is_asking) =
                (screen.contains("Goodbye"), screen.contains("Ctrl+D again"));
            // It forgets the first after 3 s.
            if !is_over && (polls % 400 == 0 || (is_asking && !was_asking)) {
                it.press("\x04");
            }
            (polls, was_asking) = (polls + 1, is_asking);
            is_over
        });
        terminal.wait()
    }
}

/// Gemini CLI takes an Enter that comes soon after a paste for a part of it.
fn insist_on(terminal: &mut Terminal, line: &str) {
    terminal.enter(line);
    let mut polls = 0;
    terminal.wait_until("an empty input box", |it| {
        let is_waiting = it.screen().lines().any(|row| {
            row.strip_suffix(line).is_some_and(|before| matches!(before.trim(), "*" | "!" | ">"))
        });
        polls += 1;
        if is_waiting && polls % 30 == 0 {
            it.press("\r");
        }
        !is_waiting
    });
}
