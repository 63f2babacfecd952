//! What sandwatch asks of Linux.
//!
//! [`kernel`] loads the eBPF programs, and [`sensor`] reads what they report. [`egress`] puts a policy in their maps and
//! answers DNS. [`sandbox`] has cgroups, users and the jail. [`files`] opens a sandbox's files. [`nri`] has a
//! Kubernetes node's runtime call the OCI hook.

pub mod egress;
pub mod files;
pub mod kernel;
pub mod nri;
pub mod sandbox;
pub mod sensor;
pub mod sys;
