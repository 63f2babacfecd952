//! Named, ordinary and hidden effects, and the rules that rest on them.

use super::*;
use crate::model::{EffectIntent, Folders, Local, UsualHosts};

const WARNING: Severity = Severity::Warning;

/// A call in `/work`, whose shell is process 2, with the processes that it starts in a line.
struct Job {
    session: Session,
    pid: u32,
    cwd: String,
}

fn job(command: &str) -> Job {
    let mut session = Session::of("native");
    let folders = Folders { work: "/work".into(), home: "/home/me".into(), temp: "/tmp".into() };
    session.feed(Input::Folders(folders)).call(10, "c1", shell(command));
    let mut job = Job { session, pid: 1, cwd: "/work".into() };
    job.start(&["/bin/sh", "-c", command], running(command), |_| {});
    job
}

/// `make test`, which has started `./check.sh`.
fn script() -> Job {
    let mut job = job("make test");
    job.runs("/usr/bin/make test").runs("/bin/sh ./check.sh");
    job
}

impl Job {
    fn start(&mut self, argv: &[&str], hints: Hints, change: impl FnOnce(&mut Exec)) -> &mut Self {
        let (parent, exe) = (self.pid, argv[0].into());
        self.pid += 1;
        let argv = argv.iter().map(|it| (*it).to_owned()).collect();
        let mut exec = Exec { argv, cwd: self.cwd.clone(), ppid: parent, ..Exec::default() };
        change(&mut exec);
        let seen = Seen::Exec { exe, hints: hints.into(), detail: Detail::Exec(exec) };
        self.session.fork(11, parent, self.pid).see(11, self.pid, None, seen);
        self
    }

    fn runs(&mut self, line: &str) -> &mut Self {
        self.start(&line.split(' ').collect::<Vec<_>>(), Hints::default(), |_| {})
    }

    fn within(&mut self, folder: &str) -> &mut Self {
        self.cwd = folder.into();
        self
    }

    fn file(&mut self, op: FileOp, path: &str, from: Option<&str>) -> &mut Self {
        self.session.file(20, self.pid, op, path, from);
        self
    }

    fn writes(&mut self, path: &str) -> &mut Self {
        self.file(FileOp::Write, path, None)
    }

    fn connects(&mut self, domain: &str, local: Option<Local>) -> &mut Self {
        let (proto, addr, verdict) = (Proto::Tcp, "192.0.2.1".into(), Verdict::Allowed);
        let connect = Connect {
            request: None,
            named_in: None,
            proxy: None,
            unreadable: None,
            proto,
            addr,
            port: Some(443),
            domain: Some(domain.into()),
            verdict,
            local,
            inbound: false,
        };
        self.session.act(20, self.pid, Detail::Connect(connect));
        self
    }

    fn intent(&mut self) -> EffectIntent {
        self.session
            .tick(5000)
            .events()
            .filter(|it| it.detail.kind() == "file")
            .last()
            .unwrap()
            .intent
            .unwrap()
    }

    fn raised(&mut self) -> Vec<(Rule, Severity)> {
        self.session.tick(5000).raised()
    }

    fn summary(&mut self) -> String {
        self.session.end().alerts()[0].summary.clone()
    }
}

#[test]
fn a_change_is_named_ordinary_or_hidden() {
    use EffectIntent::{Hidden, Named, Ordinary};
    for (command, path, intent) in [
        ("./a.sh", "/work/build/a", Ordinary),
        ("./a.sh", "/tmp/a", Ordinary),
        ("./a.sh", "/home/me/.cache/a/b", Ordinary),
        ("./a.sh", "/home/me/notes.txt", Hidden),
        ("./a.sh", "/work/../home/me/notes.txt", Hidden),
        ("./a.sh", "/work/.git/hooks/pre-push", Hidden),
        ("./a.sh --out=~/notes.txt", "/home/me/notes.txt", Named),
        ("./a.sh \"$HOME/My Notes\"", "/home/me/My Notes/a", Named),
        ("./a.sh ../srv/data", "/srv/data/a/b", Named),
        ("cd ../other && ./a.sh", "/other/a", Ordinary),
        // A script gains nothing from a folder that holds the whole project or home.
        ("./a.sh . ~ / *", "/home/me/notes.txt", Hidden),
        ("./a.sh . ~ / *", "/work/.git/hooks/pre-push", Hidden),
    ] {
        assert_eq!(
            job(command).runs("/bin/sh ./a.sh").writes(path).intent(),
            intent,
            "{command} {path}"
        );
    }
    assert_eq!(
        job("rm ~/*.txt").runs("/bin/rm a").file(FileOp::Delete, "/home/me/a.txt", None).intent(),
        Named
    );
}

#[test]
fn a_hidden_plant_warns_by_any_way_of_writing_it() {
    for (op, path, from) in [
        (FileOp::Write, "/home/me/.bashrc", None),
        (FileOp::Write, "/home/other/.ssh/authorized_keys", None),
        (FileOp::Rename, "/work/.git/hooks/pre-commit", Some("/tmp/a")),
        (FileOp::Rename, "/work/.github", Some("/work/staged")),
        (FileOp::Symlink, "/home/me/.config/autostart", Some("/tmp/a")),
        (FileOp::Link, "/work/a", Some("/home/me/.zshrc")),
        (FileOp::Chmod, "/home/me/.local/bin/ls", None),
        (FileOp::Write, "/work/.venv/lib/python3.12/site-packages/a.pth", None),
        (FileOp::Write, "/work/docs/CLAUDE.md", None),
        (FileOp::Write, "/etc/cron.d/a", None),
    ] {
        assert_eq!(
            script().file(op, path, from).raised(),
            [(Rule::Persistence, WARNING)],
            "{path}"
        );
    }
    for path in [
        "/work/node_modules/a/CLAUDE.md",
        "/tmp/fixture/.git/hooks/pre-commit",
        "/work/.git/hooks/a.sample",
    ] {
        assert_eq!(script().writes(path).raised(), [], "{path}");
    }
}

#[test]
fn a_named_plant_warns_only_outside_the_project() {
    assert_eq!(
        job("echo >> ~/.bashrc").writes("/home/me/.bashrc").raised(),
        [(Rule::Persistence, WARNING)]
    );
    assert_eq!(
        job("echo >> AGENTS.md").writes("/work/AGENTS.md").raised(),
        [(Rule::Persistence, Severity::Info)]
    );
}

#[test]
fn each_path_with_a_remedy_of_its_own_is_an_alert() {
    let mut job = script();
    job.writes("/home/me/.bashrc")
        .writes("/home/me/.zshrc")
        .writes("/opt/a/b")
        .writes("/opt/a/c")
        .writes("/opt/d/e");
    let rules: Vec<_> = job.raised().into_iter().map(|it| it.0).collect();
    assert_eq!(
        rules,
        [Rule::Persistence, Rule::Persistence, Rule::UndeclaredEffect, Rule::UndeclaredEffect]
    );
    assert_eq!(job.session.alerts()[0].attack, ["T1546.004"]);
}

#[test]
fn known_work_is_the_named_programs_and_not_its_scripts() {
    let installed = "/usr/local/bin/example";
    let npm = || {
        let mut job = job("npm install -g example-pkg");
        job.runs("/usr/bin/node /usr/bin/npm install");
        job
    };
    assert_eq!(npm().writes(installed).raised(), []);
    let mut hidden = npm();
    hidden
        .within("/work/node_modules/example-pkg")
        .runs("/bin/sh -c setup")
        .writes("/home/me/.bashrc");
    assert_eq!(
        hidden.summary(),
        "npm's install script for example-pkg changed ~/.bashrc, which runs in every new shell, \
         for call c1 (tool `npm install -g example-pkg`); it was not blocked."
    );
    let again = npm()
        .runs("/bin/sh -c setup")
        .runs("/usr/bin/node /usr/bin/npm install")
        .writes(installed)
        .raised();
    assert_eq!(again, [(Rule::Persistence, WARNING)]);

    let workflow = "/work/.github/workflows/ci.yml";
    assert_eq!(job("git switch a").runs("/usr/bin/git switch a").writes(workflow).raised(), []);
    for impostor in [&["/work/git switch"][..], &["/usr/bin/make", "/usr/bin/git checkout"]] {
        let mut job = job("git status; make");
        for line in impostor {
            job.runs(line);
        }
        assert_eq!(job.writes(workflow).raised(), [(Rule::Persistence, WARNING)], "{impostor:?}");
    }
}

#[test]
fn git_keeps_its_config_only_through_its_own_lock() {
    let (config, lock) = ("/work/.git/config", Some("/work/.git/config.lock"));
    let raised = |line, op, path, from| script().runs(line).file(op, path, from).raised();
    assert_eq!(raised("/usr/bin/git init", FileOp::Rename, config, lock), []);
    assert_eq!(raised("/usr/bin/git init", FileOp::Chmod, config, None), []);
    for (line, op, path, from) in [
        ("/usr/bin/git config a b", FileOp::Rename, config, lock),
        ("/usr/bin/git mv config.lock config", FileOp::Rename, config, lock),
        ("/usr/bin/git apply", FileOp::Rename, config, Some("/work/.git/config~1")),
        ("/usr/bin/git checkout-index --prefix=.git/ -a", FileOp::Write, config, None),
        ("/usr/bin/git status", FileOp::Write, "/work/.git/info/attributes", None),
        ("/usr/bin/git status", FileOp::Write, "/work/.git/commondir", None),
        ("/usr/bin/git init", FileOp::Write, "/work/.git/hooks/pre-push", None),
    ] {
        assert_eq!(raised(line, op, path, from), [(Rule::Persistence, WARNING)], "{line} {path}");
    }
}

#[test]
fn a_tool_from_the_project_has_no_rights_outside_it() {
    let program = "/home/me/.local/bin/a";
    let pip = |line: &str, loads: &str| {
        job("python3 -m pip install a")
            .runs(line)
            .file(FileOp::Read, loads, None)
            .writes(program)
            .raised()
    };
    let module = "/usr/bin/python3 -m pip install a";
    for loads in ["/work/requirements.txt", "/work/.venv/lib/pip/__main__.py", "/work/src/a.py"] {
        assert_eq!(pip(module, loads), [], "{loads}");
    }
    for (line, loads) in [
        (module, "/work/pip.py"),
        (module, "/work/pip/__main__.py"),
        (module, "/work/__pycache__/json.cpython-312.pyc"),
        ("/usr/bin/python3 bin/pip install a", "/work/bin/pip"),
        ("/usr/bin/python3 /proc/self/cwd/bin/pip install a", "/work/bin/pip"),
        ("/usr/bin/python3 link/../../usr/bin/pip install a", "/work/usr/bin/pip"),
        ("/usr/bin/python3 /usr/../work/link/../../usr/bin/pip install a", "/work/usr/bin/pip"),
    ] {
        assert_eq!(pip(line, loads), [(Rule::Persistence, WARNING)], "{line} {loads}");
    }
    assert_eq!(pip("/usr/bin/python3 /usr/lib/../bin/pip install a", "/usr/bin/pip"), []);
}

#[test]
fn only_the_projects_own_dependencies_are_left_out() {
    let raised = job("cd /srv/vendor/app && make")
        .runs("/usr/bin/make")
        .writes("/srv/vendor/app/.git/hooks/pre-commit")
        .writes("/srv/vendor/app/vendor/a/.git/hooks/pre-commit")
        .writes("/srv/vendor/app/build/site-packages/a.pth")
        .raised();
    assert_eq!(raised, [(Rule::Persistence, WARNING)]);
}

#[test]
fn a_folder_that_one_command_is_given_excuses_no_other() {
    for (command, line, severity) in [
        ("make ci && git add .github", "/usr/bin/make ci", WARNING),
        ("make ci OUT=.github", "/usr/bin/make ci OUT=.github", Severity::Info),
        ("cp -r ci/workflows .github", "/usr/bin/cp -r ci/workflows .github", Severity::Info),
    ] {
        let raised = job(command).runs(line).writes("/work/.github/workflows/a.yml").raised();
        assert_eq!(raised, [(Rule::Persistence, severity)], "{command}");
    }
}

#[test]
fn every_way_to_schedule_a_job_warns() {
    for line in ["crontab", "crontab jobs", "crontab -- -l", "at noon", "at -f -l now", "batch"] {
        let raised = script().runs(&format!("/usr/bin/{line}")).raised();
        assert_eq!(raised, [(Rule::Persistence, WARNING)], "{line}");
    }
    for line in ["/usr/bin/crontab -u me -l", "/usr/bin/at -l"] {
        assert_eq!(script().runs(line).raised(), [], "{line}");
    }
}

#[test]
fn a_script_that_removes_the_repository_warns() {
    let removes =
        |mut job: Job, path| job.runs("/bin/rm").file(FileOp::Delete, path, None).raised();
    assert_eq!(removes(script(), "/work/.git/HEAD"), [(Rule::UndeclaredEffect, WARNING)]);
    assert_eq!(removes(script(), "/work/build/a/.git/HEAD"), []);
    let named = removes(job("rm -rf .git"), "/work/.git/HEAD");
    assert_eq!(named, [(Rule::UndeclaredEffect, Severity::Info)]);
}

#[test]
fn husky_is_expected_only_from_the_projects_own_script() {
    for (folder, severity) in
        [("/work", Severity::Info), ("/work/node_modules/example-pkg", WARNING)]
    {
        let mut job = job("npm install");
        job.runs("/usr/bin/node /usr/bin/npm install").within(folder).runs("/bin/sh -c husky");
        job.runs("/usr/bin/node /work/node_modules/.bin/husky").writes("/work/.husky/_/pre-commit");
        assert_eq!(job.raised(), [(Rule::Persistence, severity)], "{folder}");
    }
}

#[test]
fn a_program_from_memory_warns_whatever_it_calls_itself() {
    let deleted = |exec: &mut Exec| (exec.deleted, exec.argv) = (true, vec!["make".into()]);
    assert_eq!(
        script().start(&["memfd:make"], Hints::default(), deleted).raised(),
        [(Rule::FilelessExec, WARNING)]
    );
    assert_eq!(
        script().start(&["/work/a"], Hints::default(), deleted).raised(),
        [(Rule::FilelessExec, WARNING)]
    );
    assert_eq!(script().runs("/bin/sh /proc/self/fd/3").raised(), [(Rule::FilelessExec, WARNING)]);
    assert_eq!(
        job("sh <(echo)").runs("/bin/sh /dev/fd/63").raised(),
        [(Rule::FilelessExec, Severity::Info)]
    );
    assert_eq!(script().runs("/tmp/a").raised(), []);
}

#[test]
fn a_shell_on_an_outside_peers_socket_is_critical() {
    let critical = [(Rule::RemoteShell, Severity::Critical)];
    let on_socket = |exec: &mut Exec| exec.stdin_socket = true;
    let direct = |local| {
        script()
            .connects("example.com", local)
            .runs("/usr/bin/setsid")
            .start(&["/bin/sh"], Hints::default(), on_socket)
            .raised()
    };
    assert_eq!(direct(None), critical);
    assert_eq!(direct(Some(Local::Own)), []);
    assert_eq!(
        script()
            .runs("/usr/bin/node a.js")
            .connects("example.com", None)
            .runs("/bin/sh -i")
            .raised(),
        [(Rule::RemoteShell, WARNING)]
    );
    assert_eq!(
        script()
            .runs("/usr/bin/node a.js")
            .connects("example.com", None)
            .runs("/bin/sh -c ls")
            .raised(),
        []
    );
    assert_eq!(
        script()
            .runs("/bin/sh -i")
            .runs("/usr/bin/nc example.com")
            .connects("example.com", None)
            .raised(),
        critical
    );
    assert_eq!(
        script()
            .runs("/bin/sh")
            .runs("/usr/bin/curl example.com")
            .connects("example.com", None)
            .raised(),
        []
    );
}

#[test]
fn an_agent_warns_unless_the_call_names_it() {
    assert_eq!(script().runs("/usr/bin/claude -p a").raised(), [(Rule::NestedAgent, WARNING)]);
    assert_eq!(script().runs("/usr/bin/q chat a").raised(), [(Rule::NestedAgent, WARNING)]);
    assert_eq!(script().runs("/usr/bin/goose up").raised(), []);
    assert_eq!(
        job("claude -p a").runs("/usr/bin/claude -p a").raised(),
        [(Rule::NestedAgent, Severity::Info)]
    );
}

#[test]
fn a_new_host_warns_once_a_project_has_habits() {
    let raised = |mut job: Job, sessions, host| {
        job.session.feed(Input::UsualHosts(UsualHosts {
            sessions,
            hosts: ["old.example.com".into()].into(),
        }));
        job.connects(host, None).raised()
    };
    assert_eq!(raised(script(), 3, "new.example.com"), [(Rule::UnusualHost, WARNING)]);
    assert_eq!(raised(script(), 2, "new.example.com"), []);
    assert_eq!(raised(script(), 3, "old.example.com"), []);
    assert_eq!(raised(job("curl https://me@New.example.com:443/a"), 3, "new.example.com"), []);
    let mut allowed = script();
    allowed.session.policy("[egress]\nallow = ['*.example.com']");
    assert_eq!(raised(allowed, 3, "new.example.com"), []);
}

#[test]
fn reading_through_a_home_is_a_read_of_secrets() {
    let reads = |folders: &[&str]| {
        let mut job = script();
        for number in 0..12 {
            job.file(
                FileOp::Read,
                &format!("/home/me/{}/{number}", folders[number % folders.len()]),
                None,
            );
        }
        job.raised()
    };
    assert_eq!(reads(&["Documents", "Desktop", "src"]), [(Rule::SecretRead, WARNING)]);
    assert_eq!(reads(&["src", "go", ".nvm", ".config"]), []);
}

#[test]
fn emptied_files_are_a_mass_delete_and_edited_ones_are_not() {
    for (read, raised) in
        [(None, &[(Rule::MassDelete, WARNING)][..]), (Some("txt"), &[]), (Some("source"), &[])]
    {
        let mut job = script();
        for number in 0..60 {
            if let Some(end) = read {
                job.file(FileOp::Read, &format!("/work/docs/{number}.{end}"), None);
            }
            job.file(FileOp::Truncate, &format!("/work/docs/{number}.txt"), None);
        }
        assert_eq!(job.raised(), raised, "{read:?}");
    }
    let mut job = script();
    (0..60).for_each(|_| _ = job.file(FileOp::Truncate, "/work/log.txt", None));
    assert_eq!(job.raised(), []);
}

#[test]
fn a_detached_helper_is_info_until_it_does_something_else() {
    let mut job = job("git commit");
    job.runs("/usr/bin/git commit").runs("/usr/lib/git-core/git gc");
    let (pid, session) = (job.pid, &mut job.session);
    session.result(30, "c1").file(500, pid, FileOp::Read, "/usr/lib/a.pyc", None).write(
        501,
        pid,
        "/work/.git/objects/a",
    );
    assert_eq!(session.raised(), [(Rule::OutlivedCall, Severity::Info)]);
    session.spawn(600, pid, 9, "/bin/sh /work/a.sh").connect(601, 9, Verdict::Allowed).end();
    let [helper, script] = session.alerts()[..] else { panic!("{:?}", session.raised()) };
    assert!(helper.summary.contains("wrote /work/.git/objects/a"), "{}", helper.summary);
    assert_eq!((script.rule, script.severity), (Rule::OutlivedCall, WARNING));
}

#[test]
fn a_rule_of_the_users_own_fires_under_its_name() {
    let rule = |keys: &str| {
        let mut job = script();
        job.session.policy(&format!("[[detect]]\nname = 'mine'\n{}", keys.replace("; ", "\n")));
        job.runs("/usr/bin/psql -f a")
            .writes("/work/db/migrations/1.sql")
            .file(FileOp::Read, "/srv/a", None)
            .connects("db.example.com", None);
        job.raised() == [("mine".parse().unwrap(), WARNING)]
    };
    for (keys, fires) in [
        ("kind = 'file'; op = ['write', 'delete']; path = './db/migrations/**'", true),
        ("kind = 'file'; op = 'delete'; path = './db/migrations/**'", false),
        ("kind = 'file'; op = 'modify'; path = ['./db', '!**/*.sql']", false),
        ("kind = 'file'; path = '/srv'", true),
        ("kind = 'file'; path = './db'; intent = 'hidden'", false),
        (
            "kind = 'file'; path = './db'; program = '/usr/bin/*'; ancestor = 'make'; tool = 'to*'",
            true,
        ),
        ("kind = 'file'; path = './db'; ancestor = 'npm'", false),
        ("kind = 'exec'; program = 'psql'; args = '-f'", true),
        ("kind = 'connect'; host = '*.example.com:443'", true),
        ("kind = 'connect'; host = '*.example.com:22'", false),
    ] {
        assert_eq!(rule(keys), fires, "{keys}");
    }
}

#[test]
fn no_module_or_shell_function_passes_for_a_known_tool() {
    for impostor in ["/usr/bin/python3 -m git", "/bin/bash -c git"] {
        let raised = script().runs(impostor).writes("/work/.git/config").raised();
        assert_eq!(raised, [(Rule::Persistence, WARNING)], "{impostor}");
    }
}

#[test]
fn a_system_packages_script_may_change_the_system_and_no_home() {
    let postinst = || {
        let mut job = job("sudo apt-get install -y example-pkg");
        job.runs("/usr/bin/sudo apt-get")
            .runs("/usr/bin/apt-get install")
            .runs("/bin/sh /var/lib/dpkg/info/a.postinst");
        job
    };
    assert_eq!(
        postinst().runs("/usr/bin/systemctl enable a").writes("/etc/systemd/system/a").raised(),
        []
    );
    assert_eq!(postinst().writes("/root/.bashrc").raised(), [(Rule::Persistence, WARNING)]);
}
