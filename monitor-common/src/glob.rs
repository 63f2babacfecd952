//! Patterns of cgroup paths, matched the same way in the kernel and in userspace. `*` stands for any part of one
//! component.

/// Patterns and paths are shorter than this, and end in a NUL.
pub const BYTES: usize = 256;
/// Enough for any pattern against any path.
pub const MAX_STEPS: u32 = 1 << 16;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Matcher {
    in_pattern: u32,
    in_path: u32,
    /// Just after the component's latest `*`, or 0; and where in the path that `*` has got to.
    star: u32,
    star_end: u32,
}

impl Matcher {
    /// Compares one byte. Returns whether the path matches, or None while that is undecided.
    #[inline(always)]
    #[expect(clippy::inline_always, reason = "a BPF call takes five arguments")]
    pub fn step(&mut self, pattern: impl Fn(u32) -> u8, path: impl Fn(u32) -> u8) -> Option<bool> {
        let (wanted, found) = (pattern(self.in_pattern), path(self.in_path));
        if wanted == b'*' {
            self.in_pattern += 1;
            (self.star, self.star_end) = (self.in_pattern, self.in_path);
        } else if wanted == found {
            if found == 0 {
                return Some(true);
            }
            if found == b'/' {
                self.star = 0;
            }
            self.in_pattern += 1;
            self.in_path += 1;
        } else if self.star == 0 || matches!(path(self.star_end), 0 | b'/') {
            return Some(false);
        } else {
            self.star_end += 1;
            (self.in_pattern, self.in_path) = (self.star, self.star_end);
        }
        None
    }
}

pub fn matches(pattern: &str, path: &str) -> bool {
    let byte = |text: &str, at: u32| text.as_bytes().get(at as usize).copied().unwrap_or(0);
    let mut matcher = Matcher::default();
    (0..MAX_STEPS)
        .find_map(|_| matcher.step(|at| byte(pattern, at), |at| byte(path, at)))
        .unwrap_or(false)
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_star_stays_within_its_component() {
        for (pattern, path) in [("/a/*", "/a/b"), ("/a/*/d-*.s", "/a/b/d-1.s.s"), ("/a", "/a")] {
            assert!(matches(pattern, path), "{pattern} {path}");
        }
        for (pattern, path) in
            [("/a/*", "/a"), ("/a/*", "/a/b/c"), ("/a/*.s", "/a/b.t"), ("/a/*/c", "/a/b/b/c")]
        {
            assert!(!matches(pattern, path), "{pattern} {path}");
        }
    }
}
