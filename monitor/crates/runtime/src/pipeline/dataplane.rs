//! The loaded kernel programs, and the handles by which the parts of the event loop share such things.

use std::{cell::RefCell, rc::Rc};

use sandwatch_linux::{
    egress::Egress,
    kernel::{Programs, SandboxMaps},
};

/// The loop has one thread. No borrow may last across a call into another part that holds the same handle.
pub type Handle<T> = Rc<RefCell<T>>;

pub fn handle<T>(value: T) -> Handle<T> {
    Rc::new(RefCell::new(value))
}

/// What enforces and reports for all of a monitor's sandboxes: the eBPF programs, their maps and the DNS proxy.
pub struct Dataplane {
    pub programs: Programs,
    pub maps: SandboxMaps,
    pub egress: Egress,
}
