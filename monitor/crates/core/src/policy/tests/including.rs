use std::io;

use super::*;

/// The first file is the policy.
fn of_files(files: &[(&str, &str)]) -> Result<Policy, String> {
    let read = &mut |path: &Path| {
        let found = files.iter().find(|(name, _)| files::collapse_parents(path) == Path::new(name));
        found.map(|(_, text)| text.as_bytes().into()).ok_or(io::ErrorKind::NotFound.into())
    };
    let ((name, text), env) = (files[0], [("HOME".into(), "/home/me".into())]);
    let source = source_with_includes(name, text.as_bytes(), "/src".as_ref(), &env, read);
    source.and_then(|it| Policy::parse(&it, SPECS)).map_err(|it| it.to_string())
}

#[test]
fn lists_add_up_a_deny_anywhere_wins_and_the_policy_has_the_last_word_on_a_value() {
    let policy = of_files(&[
        ("/p/own.toml", "include = ['team/a.toml', '~/b.toml']\nmode = 'enforce'\negress.allow = ['192.0.2.0/24']\nenv.set.A = '~/own'"),
        ("/p/team/a.toml", "\u{feff}include = ['../../home/me/b.toml']\r\nmode = 'audit'\r\negress.deny = ['192.0.2.7']\r\nenv.set.A = 'a'"),
        ("/home/me/b.toml", "egress.allow = ['198.51.100.1']"),
    ])
    .unwrap();
    let allowed =
        ["192.0.2.1:1", "192.0.2.7:1", "198.51.100.1:1"].map(|it| allows(&policy, it, Who::Tool));
    assert_eq!((policy.mode(), allowed), (Mode::Enforce, [true, false, true]));
    assert_eq!(
        policy.env.apply(&[("A".into(), "old".into())]),
        [("A".into(), "/home/me/own".into())]
    );
}

#[test]
fn an_error_names_the_file_that_has_it() {
    for (included, wanted) in [
        ("\negress.allow = ['a b']", "/p/a.toml:2"),
        ("include = ['own.toml']", "itself"),
        ("include = ['gone.toml']", "can't read /p/gone.toml"),
        ("include = ['*.toml']", "no wildcard"),
    ] {
        let error = of_files(&[("/p/own.toml", "include = ['a.toml']"), ("/p/a.toml", included)])
            .unwrap_err();
        assert!(error.contains(wanted), "{error}");
    }
}
