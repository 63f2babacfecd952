//! Whether a path is in a folder, by its text alone. The folder may end with `/`, as the root does.

/// What follows `folder` in `path`: nothing, or a `/` and more.
#[inline]
pub fn rest_of<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    let folder = folder.trim_end_matches('/');
    // Every file event is held against many folders, and this one byte rules most of them out.
    let may_fit = path.len() == folder.len() || path.as_bytes().get(folder.len()) == Some(&b'/');
    may_fit.then(|| path.strip_prefix(folder))?
}

/// Whether `path` is `place` or lies in it.
pub fn is_at(path: &str, place: &str) -> bool {
    rest_of(path, place).is_some()
}

/// `path` as seen from `folder`, with each `.` and `..` resolved by the text alone.
pub fn joined(folder: &str, path: &str) -> String {
    let mut names = Vec::new();
    let start = if path.starts_with('/') { "" } else { folder };
    for name in start.split('/').chain(path.split('/')) {
        match name {
            "" | "." => {}
            ".." => drop(names.pop()),
            _ => names.push(name),
        }
    }
    format!("/{}", names.join("/"))
}

/// The folders that hold an absolute path, from the top down. The root is the empty text.
pub fn folders_of(path: &str) -> impl Iterator<Item = &str> {
    memchr::memchr_iter(b'/', path.as_bytes()).map(|end| &path[..end])
}

/// As `split('/')`, without its call of `memcmp` at each slash.
pub fn names_of(path: &str) -> impl Iterator<Item = &str> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b'/', path.as_bytes()).chain([path.len()]);
    ends.map(move |end| &path[std::mem::replace(&mut start, end + 1)..end])
}

/// Each suffix of the path that follows a slash and starts with a dot, as `.git/config` and `../a` do.
pub fn dotted_ends(path: &str) -> impl Iterator<Item = &str> {
    let dots = memchr::memchr_iter(b'.', path.as_bytes());
    dots.filter(|at| path[..*at].ends_with('/')).map(|at| &path[at..])
}

pub fn is_below(path: &str, folder: &str) -> bool {
    rest_of(path, folder).is_some_and(|rest| !rest.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_folders_are_parted_at_each_slash() {
        for path in ["", "/", "/a", "/é//b/", "a/b"] {
            assert!(names_of(path).eq(path.split('/')), "{path}");
        }
        assert!(folders_of("/a/b/c").eq(["", "/a", "/a/b"]));
    }

    #[test]
    fn a_folder_ends_at_a_slash() {
        for folder in ["/a", "/a/"] {
            let rests = ["/a", "/a/b", "/ab", "/"].map(|path| rest_of(path, folder));
            assert_eq!(rests, [Some(""), Some("/b"), None, None]);
        }
        assert!(is_at("/a", "/a") && !is_below("/a", "/a") && is_below("/a", "/"));
    }
}
