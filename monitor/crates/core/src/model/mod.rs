//! Plain types that every other module speaks in. No I/O.

mod alert;
mod allowance;
mod api_request;
pub mod build_output;
mod call;
mod clock_steps;
mod escape;
mod event;
pub mod file_view;
pub mod format;
mod health;
pub mod history_files;
mod ids;
mod input;
mod key;
mod limit;
mod observation;
pub mod path;
mod permit;
mod privileges;
pub mod program;
mod revert;
mod role;
mod routine;
mod rule;
pub mod runtime;
mod sandbox;
mod sensed;
mod shared;
pub mod text;
mod time;
mod wall_clock;

pub use alert::{Alert, Severity};
pub use allowance::{Allowance, List};
pub use api_request::{ApiRequest, Objection};
pub use call::{Call, CallResult, Command, Intent, Status, TYPED_TOOL, Via};
pub use clock_steps::Steps;
pub use escape::{Escape, Way};
pub(crate) use event::named;
pub use event::{
    CallRef, Connect, Detail, Dns, EffectIntent, Event, Exec, Exit, FileAccess, FileKind, FileOp,
    Guarded, Listen, Local, Method, NamedIn, Origin, PolicyMatch, Proto, Secret, Unreadable,
    Verdict,
};
pub use health::{FileSensor, StoreHealth};
pub use ids::{CallId, FileId, HarnessName, ProcessId, SessionId};
pub use input::{IncludedFile, Input, Leftover, LogNews, Output, PolicySource, UsualHosts};
pub use key::{Conversation, Key, KeyPlace, Turn};
pub use limit::Resource;
pub use observation::{DeferredCall, Hints, Housekeeping, Observation, Seen};
pub use permit::{
    ApprovalState, Decided, Decision, HoldRequest, Note, Permission, Scope, ToolVerdict, gains,
};
pub use privileges::{Privileges, sidecar_weakness};
pub use revert::Revert;
pub use role::Role;
pub use rule::Rule;
pub use sandbox::{Action, ContainerdRecord, Folders, Identity, Metadata, SandboxInfo, Workload};
pub use sensed::{Actor, Reading};
pub use shared::{Inheritance, SharedFile, SharedState, Suspicion};
pub use time::Time;
pub use wall_clock::WallClock;

/// The address at which every sandbox reaches its monitor, over TCP on any port.
pub const INGEST_ADDRESS: std::net::Ipv4Addr =
    std::net::Ipv4Addr::from_octets(monitor_common::maps::INGEST_ADDRESS);

/// The `schema` field of every event and alert.
pub const SCHEMA: u32 = 1;
