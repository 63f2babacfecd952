//! The reader of the kernel's records, on inputs that are made from sound ones.

use bytemuck::{Zeroable, bytes_of};
use monitor_common::{
    records::{self, Header, Name, kind},
    syscalls::op,
};

use super::read;

#[test]
fn ring_records() {
    let header = |kind| Header { kind, ..Header::zeroed() };
    let name = Name { resolved_len: 4, rest_len: 3, stuck: 0 };
    let file = |kind, op: u8| {
        let (header, op) = (header(kind), op.into());
        let file = records::File { header, op, path: name, from: name, ..Zeroable::zeroed() };
        [bytes_of(&file), b"/appa/b/appc/d"].concat()
    };
    let exec = records::Exec {
        header: header(kind::EXEC),
        exe_len: 3,
        argv_len: 5,
        env_len: 4,
        ..Zeroable::zeroed()
    };
    let escape = records::Escape { header: header(kind::ESCAPE), what: 1, ..Zeroable::zeroed() };
    let mut samples = vec![
        file(kind::FILE, op::OPEN),
        file(kind::FILE, op::RENAME),
        file(kind::REFUSAL, op::LINK),
        file(kind::UNIX, op::CONNECT),
        [bytes_of(&exec), b"/shsh\0a\0A=1\0"].concat(),
        bytes_of(&escape).to_vec(),
    ];
    let no_files = |_| crate::files::Root::default();
    assert!(samples.iter().all(|record| read(record, no_files, |_, _| ()).is_some()));
    samples.extend((0..32).map(|kind| [bytes_of(&header(kind)), &[0; 32]].concat()));
    sandwatch_fuzz::run("ring", &samples, |bytes| {
        read(bytes, no_files, |_, _| ());
    });
}
