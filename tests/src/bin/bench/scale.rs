//! Whether the daemon stays small and cheap with many sandboxes, and over time.
//! docs/reference/measurements.md gives the method.

mod agent;
mod replay;

use std::{
    fs::{self, File},
    io::{self, Write},
    thread::sleep,
    time::{Duration, Instant},
};

use sandwatch_tests::{Daemon, Process, Scene, mounts, resolv_conf, wait_until};

type Row = fn(u32) -> io::Result<()>;

/// Each with its full size.
const ROWS: [(&str, u32, Row); 5] = [
    ("live", 1000, live),
    ("churn", 10_000, churn),
    ("calls", 20_000, replay::calls),
    ("events", 1_000_000, replay::events),
    ("processes", 1_000_000, processes),
];
const POLICY: &str = r#"version = 1
[egress]
allow = ["packages.example.com:443", "*.docs.example.com:443", "192.0.2.0/24:5432"]
[harness]
egress = ["model.example.com:443"]
[files]
secrets = ["~/.tokens/**", "**/*.keystore"]
shared = ["~/agent-memory/**"]
[[tools]]
name = "shell"
command = "git status *"
action = "allow"
[rules.secret_read]
except = [{ program = "/usr/bin/ssh", reason = "deploy key" }]
"#;
/// Longer than an event waits in the engine, or a quiet sandbox stays awake.
const SETTLING: Duration = Duration::from_secs(3);
/// With [`drain`], longer than the daemon goes on looking for the container of a new cgroup.
const IDENTIFYING: Duration = Duration::from_secs(10);
const IDLING: Duration = Duration::from_secs(5);
/// With [`agent::FILES`] opens in each call, about 100,000 events a second.
const CALL_EVERY: Duration = Duration::from_millis(5);
/// How many sandboxes come and go together.
const WAVE: u32 = 20;

/// Takes `ROW` or `ROW=SIZE`, any number of times.
pub fn run(words: &[String]) -> io::Result<()> {
    if let [word, rest @ ..] = words
        && word == agent::WORD
    {
        return agent::run(rest);
    }
    let chosen = |word: &String| {
        let (name, size) = word.split_once('=').map_or((&**word, None), |it| (it.0, Some(it.1)));
        let (_, full, row) = ROWS.into_iter().find(|row| row.0 == name)?;
        Some((size.map_or(Some(full), |it| it.parse().ok().filter(|it| *it >= 10))?, row))
    };
    let rows = match words {
        [] => Some(ROWS.map(|(_, size, row)| (size, row)).to_vec()),
        words => words.iter().map(chosen).collect(),
    };
    let names = ROWS.map(|row| row.0).join(", ");
    let problem = format!("a row is one of {names}, with =SIZE of at least 10 if you like");
    let rows = rows.ok_or_else(|| io::Error::other(problem))?;
    fs::create_dir_all("/run/sandwatch")?;
    mounts::empty("/run/sandwatch");
    resolv_conf("nameserver 192.0.2.99");
    rows.into_iter().try_for_each(|(size, row)| row(size).map(|()| println!()))
}

fn scene() -> Scene {
    let letters: Vec<_> = ('a'..='z').chain('A'..='Z').chain('0'..='9').collect();
    let key: String = (0..96).map(|at| letters[(at * at + at * 17) % 61]).collect();
    let scene = Scene::new().policy(POLICY).env("MODEL_API_KEY", key);
    scene.write("AGENTS.md", "Be brief.");
    scene.prepare(&format!("mkdir logs files; cd files; seq {} | xargs touch", agent::FILES));
    scene
}

/// With the history and the metrics, and no file of events.
fn daemon(scene: &Scene) -> io::Result<Daemon<'_>> {
    let config = format!(
        "[[sandboxes]]\ncgroup = '{{parent}}/*'\npolicy = 'policy.toml'\ntool_logs = ['{}']",
        scene.path("logs")
    );
    let daemon = Daemon::stopped(scene, &config);
    fs::write(daemon.config(), daemon.config_text(&config).replacen("\nevents", "\n#", 1))?;
    daemon.launch();
    Ok(daemon)
}

/// A harness in a sandbox of its own.
struct Agent {
    process: Process,
    orders: File,
    given: usize,
}

impl Agent {
    fn start(scene: &Scene, daemon: &Daemon, number: u32) -> io::Result<Self> {
        let name = format!("agent-{number}");
        scene.prepare(&format!("mkfifo {name}"));
        let orders = File::options().read(true).write(true).open(scene.path(&name))?;
        let bench = scene.program("bench");
        let process = daemon.spawn(&name, &[&bench, "scale", agent::WORD, "harness", &name]);
        let mut agent = Self { process, orders, given: 0 };
        agent.order("cat AGENTS.md")?;
        Ok(agent)
    }

    fn order(&mut self, command: &str) -> io::Result<()> {
        self.given += 1;
        self.orders.write_all(format!("{command}\n").as_bytes())
    }

    fn finish(&mut self) {
        self.process.wait_for_lines(self.given);
    }
}

fn raise_descriptor_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls are given a live `rlimit`.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit);
        limit.rlim_cur = limit.rlim_max;
        libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit);
    }
}

/// Returns once no event has come for [`SETTLING`].
fn drain(daemon: &Daemon) {
    let (mut count, mut since) = (0.0, Instant::now());
    while since.elapsed() < SETTLING {
        let now = daemon.total("events_total");
        if now > count {
            (count, since) = (now, Instant::now());
        }
        sleep(Duration::from_secs(1));
    }
}

fn live(count: u32) -> io::Result<()> {
    raise_descriptor_limit();
    let scene = scene();
    let daemon = daemon(&scene)?;
    let opens = agent::command(&scene, "open", agent::FILES);
    println!(
        "| Live sandboxes | At work | Resident, MB | Idle CPU | CPU per event, µs | Events | Lost | Resident after work, MB |"
    );
    println!("| --- | --- | --- | --- | --- | --- | --- | --- |");
    let (mut agents, mut started) = (Vec::new(), 0);
    for (all, busy) in [(1, 1), (count, 1), (count, count)] {
        for number in started..all {
            agents.push(Agent::start(&scene, &daemon, number)?);
        }
        started = all;
        agents.iter_mut().for_each(Agent::finish);
        wait_until("all are watched", || daemon.total("sandboxes") >= f64::from(all));
        drain(&daemon);
        sleep(IDENTIFYING);
        let ([resident, _], before) = (daemon.resident(), daemon.cpu_time());
        sleep(IDLING);
        let idle = daemon.cpu_time().saturating_sub(before).div_duration_f64(IDLING) * 100.0;

        let counts = || ["events_total", "lost_events_total"].map(|name| daemon.total(name));
        let (counted, before, began) = (counts(), daemon.cpu_time(), Instant::now());
        for call in 0..count {
            sleep((CALL_EVERY * call).saturating_sub(began.elapsed()));
            agents[(call % busy) as usize].order(&opens)?;
        }
        agents.iter_mut().for_each(Agent::finish);
        drain(&daemon);
        let (spent, now) = (daemon.cpu_time().saturating_sub(before), counts());
        let [events, lost] = [0, 1].map(|at| now[at] - counted[at]);
        let (each, [after, _]) = (spent.as_secs_f64() * 1e6 / events, daemon.resident());
        println!(
            "| {all} | {busy} | {resident:.1} | {idle:.2}% | {each:.2} | {events} | {lost} | {after:.1} |"
        );
    }
    Ok(())
}

fn print_head(what: &str) {
    println!(
        "| {what} | Resident, MB | Peak, MB | Series | Map entries | Pins | Descriptors | Events | Lost |"
    );
    println!("| --- | --- | --- | --- | --- | --- | --- | --- | --- |");
}

fn print_usage(daemon: &Daemon, count: u32) {
    drain(daemon);
    // An ended sandbox's series stay for five scrapes, and a descriptor for each of the last 32.
    for _ in 0..32 {
        daemon.get("/metrics");
    }
    let (usage, [resident, peak]) = (daemon.usage(), daemon.resident());
    let [events, lost] = ["events_total", "lost_events_total"].map(|name| daemon.total(name));
    println!(
        "| {count} | {resident:.1} | {peak:.1} | {} | {} | {} | {} | {events} | {lost} |",
        usage.series, usage.map_entries, usage.pins, usage.descriptors
    );
}

fn churn(count: u32) -> io::Result<()> {
    let scene = scene();
    let daemon = daemon(&scene)?;
    let bench = scene.program("bench");
    scene.write("job", "cat AGENTS.md\n");
    print_head("Sandboxes that came and went");
    let mut done = 0;
    for goal in [count / 10, count] {
        while done < goal {
            let names: Vec<_> =
                (done..goal.min(done + WAVE)).map(|it| format!("job-{it}")).collect();
            let start = |name: &String| {
                daemon.spawn(name, &[&bench, "scale", agent::WORD, "harness", "job"])
            };
            let jobs: Vec<_> = names.iter().map(start).collect();
            if done % (10 * WAVE) == 0 {
                wait_until("it keeps up", || {
                    daemon.total("sandboxes_seen_total") >= f64::from(done)
                });
            }
            for (name, mut job) in names.iter().zip(jobs) {
                job.succeeded();
                daemon.remove_cgroup(name);
                fs::remove_file(scene.path(&format!("logs/{}.jsonl", job.pid())))?;
                done += 1;
            }
        }
        wait_until("all have ended", || {
            daemon.total("sandboxes_seen_total") >= f64::from(done)
                && daemon.total("sandboxes") < 1.0
        });
        print_usage(&daemon, done);
    }
    Ok(())
}

fn processes(count: u32) -> io::Result<()> {
    let scene = scene();
    let daemon = daemon(&scene)?;
    let mut agent = Agent::start(&scene, &daemon, 0)?;
    print_head("Short processes");
    let mut done = 0;
    for goal in [count / 10, count] {
        while done < goal {
            let part = (goal - done).min(1000);
            agent.order(&agent::command(&scene, "spawn", part))?;
            agent.finish();
            done += part;
        }
        print_usage(&daemon, done);
    }
    Ok(())
}
