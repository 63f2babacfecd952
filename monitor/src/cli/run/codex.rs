//! Keeps Codex's commands inside the sandbox.
//!
//! Interactive Codex hands its work to a background server that all of a user's sessions share. One that runs outside
//! would run the sandbox's commands unseen, and one that starts inside would run those of later sessions outside.

use std::ffi::OsString;

/// Codex neither joins nor starts the shared server while this is set. An empty value selects no remote executor, so
/// commands run in Codex's own process tree. Unlike `--no-daemon`, a variable gets through scripts, shells and `npx`.
const EXECUTOR: &str = "CODEX_EXEC_SERVER_URL";

/// The command's environment, in which any Codex works on its own. An executor that the user has chosen stays.
pub fn without_shared_server(mut env: Vec<(OsString, OsString)>) -> Vec<(OsString, OsString)> {
    if env.iter().all(|(name, _)| name != EXECUTOR) {
        env.push((EXECUTOR.into(), OsString::new()));
    }
    env
}
