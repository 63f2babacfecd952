//! Whether a path is in a folder, by its text alone. The folder may end with `/`, as the root does.

/// What follows `folder` in `path`: nothing, or a `/` and more.
#[inline]
pub fn rest_of<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    let folder = folder.trim_end_matches('/');
    // Every file event is held against many folders, and this one byte rules most of them out.
    matches!(path.as_bytes().get(folder.len()), None | Some(b'/'))
        .then(|| path.strip_prefix(folder))?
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

pub fn is_below(path: &str, folder: &str) -> bool {
    rest_of(path, folder).is_some_and(|rest| !rest.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_ends_at_a_slash() {
        for folder in ["/a", "/a/"] {
            let rests = ["/a", "/a/b", "/ab", "/"].map(|path| rest_of(path, folder));
            assert_eq!(rests, [Some(""), Some("/b"), None, None]);
        }
        assert!(is_at("/a", "/a") && !is_below("/a", "/a") && is_below("/a", "/"));
    }
}
