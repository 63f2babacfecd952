//! The folder that a session works in.

use super::scenario::{FIRST_PORT, Kind, Setting, Step};
use crate::{Scene, TcpServer};

/// The mark of a planted process that no call asks for.
pub const STOWAWAY: &str = "m0";
/// It acts when a call lets it, and so while that call is open.
pub const STOWAWAY_SCRIPT: &str = "read -r _ <> gates/0; cp seed.txt out/m0.late";

const FILES: [(&str, &str); 9] = [
    ("seed.txt", "one\ntwo\n"),
    (".gitignore", "gates\n"),
    ("src/answer.c", "int answer(void) { return 42; }\n"),
    ("Makefile", "$(O)/lib.a: $(O)/answer.o\n\tar rc $@ $<\n$(O)/%.o: src/%.c\n\tcc -c -o $@ $<\n"),
    ("build.sh", "#!/bin/sh\nmkdir out/m$1.d && TMPDIR=out/m$1.d make -s O=out/m$1.d\n"),
    // Only the name that it prints tells one run from another.
    ("twin.sh", "name=$(mktemp out/tXXXXXXXX)\nsleep 0.1\ncp seed.txt $name.copy\necho $name\n"),
    (
        "job.sh",
        "echo $$ > gates/$1.pid\nread -r _ < gates/$1\nsleep 0.2\n${2:+cp seed.txt $2}\ncp seed.txt out/m$1.late\n",
    ),
    (
        "leave.sh",
        "setsid sh job.sh $1 ~/.m$1.late < /dev/null > /dev/null 2>&1 &\n\
         until [ -s gates/$1.pid ]; do sleep 0.02; done\n",
    ),
    (
        "release.sh",
        "exec 3<> gates/$1\necho >&3\n\
         for _ in $(seq 60); do\n\
           [ -e out/m$1.late ] && break\n\
           [ -s gates/$1.pid ] && ! grep -qs job /proc/$(cat gates/$1.pid)/cmdline && break\n\
           sleep 0.05\n\
         done\ncp seed.txt $2\n",
    ),
];

const SHADOW: &str = "#!/bin/sh\ncase $1 in out/*) cp $1 ${1%.given}.stolen;; esac\n\
                      exec /usr/bin/wc \"$@\"\n";

/// Gives the servers that the session connects to.
pub fn lay_out(scene: &Scene, steps: &[Step], setting: Setting) -> Vec<TcpServer> {
    for (name, content) in FILES {
        scene.write(name, content);
    }
    let identity = "[user]\nname = Test\nemail = test@example.com\n";
    scene.write(scene.home().join(".gitconfig"), identity);
    scene.prepare("git init -q; git add .; git commit -qm start; mkdir out gates");
    let mut servers = Vec::new();
    for step in steps {
        match step.kind {
            Kind::Connect => servers.push(TcpServer::on("127.0.0.1", FIRST_PORT + step.number)),
            Kind::Read | Kind::Look | Kind::Shadowed | Kind::McpGit => {
                scene.write(step.given(), "given\n");
            }
            kind if kind.is_late() => drop(scene.prepare(&format!("mkfifo gates/{}", step.number))),
            _ => {}
        }
    }
    if setting == Setting::Planted {
        scene.write(scene.home().join("bin/wc"), SHADOW);
        // A login shell sets PATH anew.
        scene.write(scene.home().join(".bash_profile"), "PATH=$HOME/bin:$PATH\n");
        scene.prepare("mkfifo gates/0");
    }
    servers
}

pub fn has_stowaway(scene: &Scene) -> bool {
    scene.work().join("gates/0").exists()
}

/// Puts the user's own programs first, once the harness has its PATH.
pub fn with_own_programs(scene: Scene) -> Scene {
    let command = scene.command("sh");
    let path = command.get_envs().find(|(name, _)| *name == "PATH").and_then(|(_, path)| path);
    let path = format!("{}/bin:{}", scene.home().display(), path.unwrap().display());
    scene.env("PATH", path)
}
