//! Waits for a `DaemonSet` from inside a pod, since Helm waits only for hooks that are pods or jobs.

use std::{
    env, fs,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Certificate, Client};
use serde_json::Value;

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// Less than Helm's five minutes, so that the cause is told.
const TIMEOUT: Duration = Duration::from_mins(4);
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The `DaemonSet` is in the pod's own namespace.
pub fn await_rollout(name: &str) -> Result<()> {
    let read = |file| {
        fs::read_to_string(format!("{ACCOUNT}/{file}"))
            .with_context(|| format!("can't read the service account's {file}"))
    };
    let variable = |name| env::var(name).with_context(|| format!("{name} is not set"));
    let (host, port) = (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    let url = format!(
        "https://{host}:{port}/apis/apps/v1/namespaces/{}/daemonsets/{name}",
        read("namespace")?
    );
    let roots = Certificate::from_pem_bundle(read("ca.crt")?.as_bytes())?;
    let client =
        Client::builder().tls_certs_only(roots).no_proxy().timeout(10 * POLL_INTERVAL).build()?;
    let check = async || {
        let answer =
            client.get(&url).bearer_auth(read("token")?).send().await?.error_for_status()?;
        let status = &serde_json::from_slice::<Value>(&answer.bytes().await?)?["status"];
        ensure!(status["observedGeneration"].is_number(), "it has no pods yet");
        let [ready, wanted] =
            ["numberReady", "desiredNumberScheduled"].map(|it| status[it].as_u64().unwrap_or(0));
        ensure!(ready >= wanted, "it is ready on only {ready} of {wanted} nodes");
        Ok(())
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let deadline = Instant::now() + TIMEOUT;
    while let Err(error) = runtime.block_on(check()) {
        if Instant::now() >= deadline {
            bail!("gave up waiting for the DaemonSet {name}: {error:#}");
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}
