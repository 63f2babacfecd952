//! What a daemon holds, counted from outside it.

use std::{
    collections::BTreeSet,
    fs,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    time::Duration,
};

use crate::{Daemon, pins};

/// Hash tables and prefix tries. The others are of a fixed size, or evict by themselves.
const GROWING_MAPS: [u32; 3] = [1, 5, 11];
const BPF_MAP_GET_NEXT_KEY: libc::c_long = 4;
const BPF_MAP_GET_FD_BY_ID: libc::c_long = 14;

/// All that must come back to where it was when sandboxes and processes have gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    pub series: usize,
    pub map_entries: usize,
    pub pins: usize,
    pub descriptors: usize,
}

/// The number after `name` in a file of `/proc`.
pub(crate) fn field(text: &str, name: &str) -> Option<u32> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

fn entries_of_map(id: u32, key_size: u32) -> usize {
    // SAFETY: the command reads the id.
    let map = unsafe { libc::syscall(libc::SYS_bpf, BPF_MAP_GET_FD_BY_ID, &raw const id, 4) };
    assert!(map >= 0, "can't open map {id}: {}", std::io::Error::last_os_error());
    // SAFETY: the descriptor is new, and nothing else owns it.
    let map = unsafe { OwnedFd::from_raw_fd(map.try_into().unwrap()) };
    let mut key = vec![0_u8; key_size as usize];
    let place = key.as_mut_ptr() as u64;
    let mut request = [map.as_raw_fd().try_into().unwrap(), 0, place];
    let mut count = 0;
    // SAFETY: the command reads a key, or none at first, and writes the next one over it.
    while unsafe { libc::syscall(libc::SYS_bpf, BPF_MAP_GET_NEXT_KEY, &raw const request, 24) } == 0
    {
        (request[1], count) = (place, count + 1);
    }
    count
}

/// What the kernel says of each of a process's descriptors. It is empty for one that was closed meanwhile.
pub fn fdinfo(pid: u32) -> Vec<String> {
    let entries = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap().flatten();
    entries.map(|entry| fs::read_to_string(entry.path()).unwrap_or_default()).collect()
}

impl Daemon<'_> {
    /// It must have a `/run/sandwatch` of its own, for [`pins`].
    pub fn usage(&self) -> Usage {
        let descriptors = fdinfo(self.pid());
        let map = |text: &String| {
            field(text, "map_type:").filter(|kind| GROWING_MAPS.contains(kind))?;
            field(text, "map_id:").zip(field(text, "key_size:"))
        };
        let maps: BTreeSet<_> = descriptors.iter().filter_map(map).collect();
        Usage {
            map_entries: maps.into_iter().map(|(id, size)| entries_of_map(id, size)).sum(),
            pins: pins().len(),
            descriptors: descriptors.len(),
            series: self.get("/metrics").1.lines().filter(|line| !line.starts_with('#')).count(),
        }
    }

    /// The sum of a metric's series. `name` has no `sandwatch_`.
    pub fn total(&self, name: &str) -> f64 {
        let text = self.get("/metrics").1;
        let rests = text.lines().filter_map(|it| it.strip_prefix("sandwatch_")?.strip_prefix(name));
        let series = rests.filter(|rest| rest.starts_with([' ', '{']));
        series.fold(0.0, |sum, it| sum + it.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
    }

    /// Its resident memory in MB, and the most that there has been.
    pub fn resident(&self) -> [f64; 2] {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        ["VmRSS:", "VmHWM:"].map(|name| f64::from(field(&status, name).unwrap()) * 1024.0 / 1e6)
    }

    /// Of all its threads, so far.
    pub fn cpu_time(&self) -> Duration {
        let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: each call writes only to the variable that it is given.
        unsafe {
            assert_eq!(libc::clock_getcpuclockid(self.pid().cast_signed(), &raw mut clock), 0);
            assert_eq!(libc::clock_gettime(clock, &raw mut time), 0);
        }
        Duration::new(time.tv_sec.try_into().unwrap(), time.tv_nsec.try_into().unwrap())
    }
}
