//! A known harness's children that no call asked for.

use super::*;
use crate::model::{Dns, Folders, Secret};

/// A session in which a call has written `/work/tool`, `/work/.git/config` and `~/.zshrc`, and whose harness has then
/// started `line` as process 5.
fn started(line: &str) -> Session {
    let mut s = Session::of("claude-code");
    s.feed(Input::Folders(Folders {
        work: "/work".into(),
        home: "/home/ann".into(),
        temp: String::new(),
    }));
    s.call(10, "c1", shell("edit")).sh(11, 2, "edit");
    for path in ["/work/tool", "/work/.git/config", "/home/ann/.zshrc"] {
        s.write(12, 2, path);
    }
    s.exit(13, 2).result(14, "c1").spawn(20, HARNESS, 5, line);
    s
}

fn read(path: &str) -> Detail {
    Detail::File(FileAccess::plain(FileOp::Read, path.into()))
}

fn write(path: &str) -> Detail {
    Detail::File(FileAccess::plain(FileOp::Write, path.into()))
}

fn look_up(domain: &str) -> Detail {
    let (addrs, incidental, private, error) = Default::default();
    Detail::Dns(Dns {
        domain: domain.into(),
        verdict: Verdict::Allowed,
        addrs,
        incidental,
        private,
        error,
    })
}

fn severities(s: &mut Session) -> Vec<Severity> {
    let raised = s.end().raised().into_iter();
    raised.filter(|(rule, _)| *rule == Rule::UnexplainedProcess).map(|(_, it)| it).collect()
}

#[test]
fn it_warns_only_once_it_does_more_than_keep_house() {
    let secret = Some(Secret { name: "~/.netrc".into(), own: false }.into());
    let secret = Detail::File(FileAccess {
        secret,
        ..FileAccess::plain(FileOp::Read, "/home/ann/.netrc".into())
    });
    for (line, acts, warns) in [
        ("/usr/bin/ps -A", vec![read("/work/tool"), write("/tmp/out")], false),
        (
            "/usr/bin/git status",
            vec![read("/work/.git/config"), write("/work/.git/index.lock")],
            false,
        ),
        ("/usr/bin/git fetch", vec![look_up("github.com")], false),
        (
            "/usr/bin/bash -l",
            vec![read("/home/ann/.bashrc"), write("/home/ann/.pyenv/shims/a")],
            false,
        ),
        ("/usr/bin/bash -l", vec![write("/home/ann/.pyenv/shims/a")], true),
        (
            "/usr/bin/bash -l",
            vec![read("/home/ann/.bashrc"), write("/home/ann/.ssh/authorized_keys")],
            true,
        ),
        ("/usr/bin/zsh -l", vec![read("/home/ann/.zshrc")], true),
        ("/usr/bin/git status", vec![write("/work/.git/hooks/pre-commit")], true),
        ("/usr/bin/git fetch", vec![read("/work/.git/config"), look_up("github.com")], true),
        ("/usr/bin/cp a b", vec![write("/work/b")], true),
        ("/usr/bin/cp a b", vec![write("/work/.git/index")], true),
        ("/usr/bin/curl a", vec![look_up("example.com")], true),
        ("/usr/bin/cat a", vec![secret], true),
    ] {
        let mut s = started(line);
        for (time, act) in (21..).zip(acts.clone()) {
            s.act(time, 5, act);
        }
        let expected = [if warns { Severity::Warning } else { Severity::Info }];
        assert_eq!(severities(&mut s), expected, "{line} {acts:?}");
    }
}

#[test]
fn what_the_session_wrote_or_configured_is_never_housekeeping() {
    for line in ["/work/tool", "/usr/bin/python3 /work/tool"] {
        assert_eq!(severities(&mut started(line)), [Severity::Warning], "{line}");
    }
    let mut s = started("/usr/bin/git status");
    s.act(21, 5, read("/work/.git/config")).spawn(22, 5, 6, "/usr/lib/git-core/git").spawn(
        23,
        5,
        7,
        "/usr/bin/id",
    );
    assert_eq!(severities(&mut s), [Severity::Warning]);
    assert_eq!([6, 7].map(|pid| s.owners(pid)), ["unexplained"; 2]);
}

#[test]
fn all_housekeeping_is_one_alert() {
    let mut s = started("/usr/bin/ps -A");
    s.spawn(21, HARNESS, 6, "/usr/bin/uname").spawn(22, HARNESS, 7, "/usr/bin/env");
    assert_eq!(severities(&mut s), [Severity::Info]);
}
