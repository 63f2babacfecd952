//! Interactive Codex, whose sessions share a background server unless they are told not to.

use std::{fs, os::unix::process::CommandExt, process::Child};

use sandwatch_tests::{
    Finished, Scene, UID,
    harness::{Codex, Conversation, Harness, Interactive, Model},
    json, mounts, wait_until,
};

const PROMPT: &str = "Tidy the folder";

/// A server outside any sandbox, as an earlier `codex` leaves one.
struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn scene(model: &Model) -> Scene {
    // The server's socket is in /tmp, whatever TMPDIR says.
    mounts::empty("/tmp");
    fs::set_permissions("/tmp", std::os::unix::fs::PermissionsExt::from_mode(0o1777)).unwrap();
    let scene = Codex::default().configure(Scene::under("/var/tmp"), model);
    let config = scene.home().join(".codex/config.toml");
    let settings = "approval_policy = 'never'\nsandbox_mode = 'danger-full-access'";
    let trust = format!("[projects.'{}']\ntrust_level = 'trusted'", scene.work().display());
    // With its default model it asks no question at the start.
    let text = scene.read(&config).replace("model = \"gpt-5.5\"", settings);
    scene.write(&config, format!("{text}{trust}\n"));
    scene
}

fn model() -> Model {
    let codex = Codex { code_mode: true, ..Codex::default() };
    Model::new(vec![Conversation::new(PROMPT, vec![codex.shell("call_1", "touch made")])])
}

fn has_server(scene: &Scene) -> bool {
    scene.home().join(".codex/app-server-control/app-server-control.sock").exists()
}

/// `meanwhile` is called after the command has run, while Codex is still open.
fn session(scene: &Scene, argv: &[&str], meanwhile: impl Fn()) -> Finished {
    let mut terminal = scene.spawn_on_terminal(argv);
    terminal.expect(" default ");
    Codex::default().say(&mut terminal, PROMPT);
    terminal.expect("Done.");
    meanwhile();
    fs::remove_file(scene.work().join("made")).unwrap();
    Codex::default().quit(terminal).succeeded()
}

fn runs_inside(scene: &Scene, argv: &[&str], meanwhile: impl Fn()) {
    let run = session(scene, argv, meanwhile);
    run.events.some(json!({"op": "write", "path": scene.path("made"), "origin": "call"}));
    run.alerts.above_info().filter(|it| it["rule"] != "egress_denied").none(json!({}));
}

#[test]
fn commands_stay_inside_although_a_server_runs_outside() {
    let model = model();
    let scene = scene(&model);
    let mut server = scene.command("codex");
    server.args(["app-server", "--listen", "unix://"]).uid(UID).gid(UID);
    let _server = Server(server.spawn().unwrap());
    wait_until("the server listens", || has_server(&scene));

    // Left to itself, Codex has that server run the command.
    let unseen = session(&scene, &["env", "-u", "CODEX_EXEC_SERVER_URL", "codex"], || ());
    unseen.events.none(json!({"op": "write", "path": scene.path("made")}));

    runs_inside(&scene, &["codex"], || ());
    scene.prepare("mkdir -p node_modules/.bin; ln -s \"$(command -v codex)\" node_modules/.bin");
    runs_inside(&scene, &["npx", "--offline", "codex"], || ());
    runs_inside(&scene, &["sh", "-c", "codex; true"], || ());
    let scene = scene.policy(&format!("[harness]\negress = ['{}']", model.addr));
    runs_inside(&scene, &["codex"], || ());
}

#[test]
fn no_server_is_started_for_outside_sessions_to_join() {
    let model = model();
    let scene = scene(&model);
    runs_inside(&scene, &["codex"], || assert!(!has_server(&scene)));
}
