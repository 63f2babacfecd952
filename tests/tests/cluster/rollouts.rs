//! Pods that start while the daemon is being replaced.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    thread,
    time::Duration,
};

use sandwatch_tests::{Scene, Zone, json};

use crate::{
    chart::{self, RESTART, ROLLOUT, alerts, pod},
    connect,
    control_plane::Cluster,
    node::{HOST, wait_until},
    servers,
};

const ROUNDS: usize = 10;
const PODS_PER_ROUND: usize = 5;
/// busybox gives a lookup 5 s in all, as musl does.
const LOOKUPS: &str =
    "while :; do echo $(busybox nslookup -type=a a.example.com 2>&1); busybox sleep 0.3; done";
const KILL: &str =
    "kill -KILL $(grep -laz '^--take-over$' /proc/[0-9]*/cmdline 2> /dev/null | cut -d/ -f3)";

#[test]
#[ignore = "boots a guest: use `cargo xtask test --cluster`"]
fn fifty_pods_that_start_during_rollouts_and_kills_send_no_byte_and_no_lookup_fails_in_a_rollout() {
    let scene = Scene::new();
    let (allowed, denied, policy) = servers();
    let _dns = Zone::new().host("a.example.com", "192.0.2.7").serve_on("127.0.0.1");
    let cluster = Cluster::start(&scene);
    chart::write_values(&scene, &policy.replace("['", "['a.example.com:443', '"), "", &[]);
    chart::install(&cluster, "");
    let mut asker = pod("asker", "coder", LOOKUPS);
    (asker["spec"]["dnsPolicy"], asker["spec"]["dnsConfig"]) =
        ("None".into(), json!({"nameservers": [HOST]}));
    cluster.apply(&asker);
    cluster.wait_for("pod/asker", "Ready");
    let lookups = || {
        cluster
            .sh("kubectl logs asker")
            .lines()
            .map(|it| it.contains("192.0.2.7"))
            .collect::<Vec<_>>()
    };
    let await_lookup = || {
        let before = lookups().len();
        wait_until("a lookup works", || lookups()[before..].contains(&true));
        lookups().len()
    };

    let mut during_rollouts = 0;
    for round in 0..ROUNDS {
        let (first, is_rollout) = (await_lookup(), round % 2 == 0);
        // The daemon goes away at another point of the pods' starts each time.
        let mut steps: Vec<_> = (0..=PODS_PER_ROUND)
            .map(|step| {
                let mut hasher = DefaultHasher::new();
                (round, step).hash(&mut hasher);
                (Duration::from_millis(hasher.finish() % 15_000), step)
            })
            .collect();
        steps.sort_unstable();
        let mut waited = Duration::ZERO;
        for (time, step) in steps {
            thread::sleep(time.saturating_sub(std::mem::replace(&mut waited, time)));
            match step {
                0 if is_rollout => drop(cluster.sh(RESTART)),
                0 => drop(cluster.node.sh(KILL)),
                _ => cluster.apply(&pod(
                    &format!("agent-{round}-{step}"),
                    "coder",
                    &format!("{}; {}", connect(&denied), connect(&allowed)),
                )),
            }
        }
        wait_until("the round's pods have run", || {
            allowed.connections() >= (round + 1) * PODS_PER_ROUND
        });
        cluster.sh(ROLLOUT);
        wait_until("only one daemon is left", || {
            cluster.sh("kubectl get pod --namespace sandwatch --output name").lines().count() == 1
        });
        let last = await_lookup();
        if is_rollout {
            let log = cluster.sh("kubectl logs --namespace sandwatch daemonset/sandwatch");
            let these = &lookups()[first..last];
            assert!(
                these.iter().all(|it| *it),
                "{log}{}",
                cluster.sh("kubectl logs asker --timestamps --tail 100")
            );
            eprintln!("{}", log.lines().find(|it| it.contains("took over")).unwrap());
            during_rollouts += these.len();
        }
        assert_eq!(denied.connections(), 0);
    }
    eprintln!("none of {during_rollouts} lookups failed during rollouts");
    assert_eq!(allowed.connections(), ROUNDS * PODS_PER_ROUND);
    alerts(&cluster).none(json!({"rule": "unprotected_sandbox"}));
}
