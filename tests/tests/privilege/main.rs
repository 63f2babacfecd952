//! What each call may do: tool rules, grants, approvals, the jail, and learned and starter policies.
#![cfg(test)]

mod approvals;
mod codex_server;
mod grants;
mod jail;
mod learn;
mod starters;
mod unhooked;
