//! Lets the front give back the code that it has finished with.

use std::fs;

use rustix::mm::{Advice, madvise};

/// Unmaps the pages of code that this process has touched. They stay in the page cache, and come back if they are run.
pub fn shed_code() {
    let mappings = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let code = |line: &str| {
        let (start, rest) = line.split_once('-')?;
        let (end, rest) = rest.split_once(' ')?;
        let [start, end] = [start, end].map(|it| usize::from_str_radix(it, 16).ok());
        (rest.starts_with("r-xp") && rest.contains(" /")).then_some(start?..end?)
    };
    for range in mappings.lines().filter_map(code) {
        // SAFETY: the pages are a file's and can't be written, so reading them again gives the same.
        let _ = unsafe { madvise(range.start as *mut _, range.len(), Advice::LinuxDontNeed) };
    }
}
