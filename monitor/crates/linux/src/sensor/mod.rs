//! Turns the kernel's ring records into observations.

mod clock;
mod escape;
mod file;
#[cfg(test)]
mod fuzz;
mod inet;
mod running;

use std::ffi::CStr;

use bytemuck::Pod;
use monitor_common::records::{self, Header, URING_OPS, flag, kind};
use sandwatch_core::model::{
    Detail, Exec, Exit, Observation, ProcessId, Reading, Seen, Time, text,
};

use crate::files::Root;
pub use clock::Clock;
pub use running::Running;

/// The process that a record is about.
#[derive(Clone, Copy)]
pub struct Subject(pub Header);

impl Subject {
    pub fn process(&self) -> ProcessId {
        ProcessId(self.0.process)
    }

    /// Whether the kernel stopped the process at this exec, so that it waits for a signal.
    pub fn is_stopped(&self) -> bool {
        self.0.flags & flag::STOPPED != 0
    }

    pub fn time(&self, clock: &Clock) -> Time {
        clock.of_boot_time(self.0.time)
    }

    pub fn observed(&self, clock: &Clock, seen: Seen) -> Observation {
        let id = |id: u64| (id != 0).then_some(ProcessId(id));
        Observation {
            time: self.time(clock),
            process: self.process(),
            pid: self.0.pid,
            parent: id(self.0.parent),
            lineage: id(self.0.lineage),
            count: None,
            truncated: self.0.flags & flag::TRUNCATED != 0,
            seen,
        }
    }
}

/// Takes `len` bytes off the front.
fn bytes<'a>(rest: &mut &'a [u8], len: impl TryInto<usize>) -> Option<&'a [u8]> {
    rest.split_off(..len.try_into().ok()?)
}

fn fixed<T: Pod>(rest: &mut &[u8]) -> Option<T> {
    bytes(rest, size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

/// Who a record is about, if it is one of those that the kernel counts for a sandbox.
pub fn counted_subject(mut record: &[u8]) -> Option<Subject> {
    let header: Header = fixed(&mut record)?;
    (![kind::CGROUP_MADE, kind::CGROUP_GONE].contains(&header.kind)).then_some(Subject(header))
}

/// Gives `found` what one record says. None if the record is malformed. `root_of` is asked only about a path that the
/// kernel could not resolve.
pub fn read(
    mut record: &[u8],
    root_of: impl Fn(Subject) -> Root,
    mut found: impl FnMut(Subject, Reading),
) -> Option<()> {
    let header: Header = fixed(&mut { record })?;
    let rest = &mut record;
    let files = &|| root_of(Subject(header));
    let mut found = |reading| found(Subject(header), reading);
    let uring =
        |op: Option<&str>| Detail::BlindSpot { what: "io_uring".into(), op: op.map(Into::into) };
    let number = |rest| Some(fixed::<records::Number>(rest)?.value);
    let reading = match header.kind {
        kind::BEGAN => Reading::Began,
        kind::EXEC => exec(rest)?,
        kind::EXIT => Reading::Act(Detail::Exit(exit(number(rest)?))),
        kind::FILE => return file::read(rest, files, found),
        kind::REFUSAL => file::refusal(rest, files)?,
        kind::ESCAPE => Reading::Act(escape::read(&fixed(rest)?)?),
        kind::UNIX => Reading::Act(file::unix_socket(rest, files)?),
        kind::INET => Reading::Act(inet::socket(&fixed(rest)?)),
        kind::NAMED => match inet::named(&fixed(rest)?) {
            Some(detail) => Reading::Act(detail),
            None => return Some(()),
        },
        kind::LAPSED => Reading::Lapsed,
        kind::CGROUP_MADE if header.flags & flag::TRUNCATED != 0 => return Some(()),
        kind::CGROUP_MADE => {
            let path = fixed::<records::Cgroup>(rest)?.path;
            Reading::CgroupMade(CStr::from_bytes_until_nul(&path).ok()?.to_str().ok()?.into())
        }
        kind::CGROUP_GONE => Reading::CgroupGone { lost: number(rest)? },
        kind::NETWORK => Reading::NewNetwork,
        kind::URING_SETUP => Reading::Act(uring(None)),
        kind::URING_OP => {
            let opcode = number(rest)?;
            let (_, name) = URING_OPS.iter().find(|(code, _)| u64::from(*code) == opcode)?;
            Reading::Act(uring(Some(name)))
        }
        _ => return None,
    };
    found(reading);
    Some(())
}

fn strings(block: &[u8]) -> Vec<String> {
    let without_nul = |word: &[u8]| text::from_bytes(word.strip_suffix(&[0]).unwrap_or(word));
    block.split_inclusive(|byte| *byte == 0).map(without_nul).collect()
}

fn exec(rest: &mut &[u8]) -> Option<Reading> {
    let record: records::Exec = fixed(rest)?;
    let exe = text::from_bytes(bytes(rest, record.exe_len)?).into();
    let cwd = file::absolute(bytes(rest, record.cwd_len)?);
    let argv = strings(bytes(rest, record.argv_len)?);
    let env = strings(bytes(rest, record.env_len)?);
    let [deleted, stdin_socket] =
        [flag::DELETED, flag::STDIN_SOCKET].map(|it| record.header.flags & it != 0);
    let exec = Exec { argv, cwd, ppid: record.ppid, uid: record.uid, deleted, stdin_socket };
    Some(Reading::Exec { exe, exec, env })
}

fn exit(wait_status: u64) -> Exit {
    let [signal, code, ..] = wait_status.to_le_bytes();
    // The top bit tells of a core dump.
    match signal & 0x7f {
        0 => Exit::Code { code },
        signal => Exit::Signal { signal },
    }
}
