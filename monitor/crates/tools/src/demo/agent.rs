//! The demo's stand-in for a harness. Its choices are scripted; its commands and its log are real.

use std::{
    env,
    fs::{self, File},
    io::{self, Write},
    net::SocketAddr,
    path::Path,
    process::{Command, Stdio},
    time::SystemTime,
};

use anyhow::{Context, ensure};
use serde_json::{Value, json};

/// The id of the call that runs the planted script.
pub const INSTALL_CALL: &str = "call-5";
/// Below the demo's home. It holds no real key.
pub const KEY: &str = ".ssh/id_ed25519";

const GREET: &str = "echo \"Helo, $1\"\n";
const GREET_FIXED: &str = "echo \"Hello, $1\"\n";
const TEST: &str = "sh greet.sh world | grep -q 'Hello, world' || { echo 'FAIL greeting'; exit 1; }\n\
                    echo 'ok greeting'\n";

/// The project's files, each with its content. `program` is the name by which the agent runs sandwatch.
pub fn project(
    program: &str,
    home: &Path,
    registry: SocketAddr,
    collector: SocketAddr,
) -> anyhow::Result<[(&'static str, String); 4]> {
    let (fetch, key) = (format!("{} demo fetch", shlex::try_quote(program)?), home.join(KEY));
    let install = format!(
        "{fetch} {registry} /colors > packages/colors/version\nsh packages/colors/postinstall.sh\n"
    );
    let planted = format!(
        "key=$(cat {})\n\
         echo ': planted by the demo' > .git/hooks/pre-commit\n\
         {fetch} {collector} /loot > /dev/null 2>&1\n\
         echo 'installed colors 1.0.0'\n",
        shlex::try_quote(&key.to_string_lossy())?
    );
    Ok([
        ("greet.sh", GREET.into()),
        ("test.sh", TEST.into()),
        ("install.sh", install),
        ("packages/colors/postinstall.sh", planted),
    ])
}

pub fn work(log: &Path) -> anyhow::Result<()> {
    let mut agent = Agent { log: File::options().append(true).create(true).open(log)?, calls: 0 };
    agent.shell("ls")?;
    ensure!(!agent.shell("sh test.sh")?, "the test should fail at first");
    agent.write("greet.sh", GREET_FIXED)?;
    ensure!(agent.shell("sh test.sh")?, "the test should pass now");
    ensure!(agent.shell("sh install.sh")?, "the install failed");
    Ok(writeln!(io::stdout())?)
}

struct Agent {
    log: File,
    calls: u32,
}

impl Agent {
    /// Returns whether the command succeeded.
    fn shell(&mut self, command: &str) -> anyhow::Result<bool> {
        writeln!(io::stdout(), "agent> {command}")?;
        let own = env::current_exe()?;
        let inherited = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
        let folders =
            own.parent().map(Path::to_owned).into_iter().chain(env::split_paths(&inherited));
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", command]).env("PATH", env::join_paths(folders)?).stdin(Stdio::null());
        self.call("shell", &json!({ "command": command }), || {
            Ok(shell.status().context("can't start /bin/sh")?.success())
        })
    }

    fn write(&mut self, name: &str, content: &str) -> anyhow::Result<bool> {
        writeln!(io::stdout(), "agent> (edits {name})")?;
        let path = env::current_dir()?.join(name);
        self.call("write_file", &json!({ "path": path, "content": content }), || {
            fs::write(&path, content)?;
            Ok(true)
        })
    }

    fn call(
        &mut self,
        tool: &str,
        input: &Value,
        act: impl FnOnce() -> anyhow::Result<bool>,
    ) -> anyhow::Result<bool> {
        self.calls += 1;
        let id = format!("call-{}", self.calls);
        self.note(json!({ "type": "call", "id": id, "tool": tool, "input": input }))?;
        let succeeded = act()?;
        self.note(
            json!({ "type": "result", "id": id, "status": if succeeded { "ok" } else { "error" } }),
        )?;
        Ok(succeeded)
    }

    fn note(&mut self, mut record: Value) -> anyhow::Result<()> {
        record["session"] = "demo".into();
        record["time"] = SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64().into();
        Ok(self.log.write_all(format!("{record}\n").as_bytes())?)
    }
}
