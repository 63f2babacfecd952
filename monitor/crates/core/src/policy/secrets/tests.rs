use super::{owners::Invocation, *};
use crate::{harness::tests::SPECS, model::PolicySource, policy::Policy};

fn listed(entries: &str) -> Result<Listed, String> {
    let (cwd, home) = ("/data/ann/app".into(), "/data/ann".into());
    let text = format!("files.secrets = [{entries}]");
    let policy = Policy::parse(&PolicySource { text, cwd, home, ..PolicySource::default() }, SPECS);
    policy.map(|it| it.files().secrets.clone()).map_err(|error| error.to_string())
}

fn name(path: &str, entries: &str) -> String {
    let layout = Layout { work: "/data/ann/app".into(), homes: vec!["/data/ann".into()] };
    layout.secret_at(path, &listed(entries).unwrap()).unwrap_or_default()
}

#[test]
fn credentials_are_secrets_in_any_home_and_what_lies_beside_them_is_not() {
    for (path, expected) in [
        ("/data/ann/.ssh/deploy", "~/.ssh/deploy"),
        ("/home/bob/.aws/credentials", "~/.aws/credentials"),
        ("/root/.npmrc", "~/.npmrc"),
        ("/data/ann/app/api/.env.local", "./api/.env.local"),
        ("/data/ann/other/.env", "~/other/.env"),
        ("/srv/.env", "/srv/.env"),
        ("/run/secrets/kubernetes.io/sa/token", "/run/secrets/kubernetes.io/sa/token"),
        ("/data/ann/.ssh/deploy.pub", ""),
        ("/data/ann/.ssh/known_hosts.old", ""),
        ("/data/ann/.ssh/config", ""),
        ("/data/ann/.aws/config", ""),
        ("/data/ann/.npmrc-notes", ""),
        ("/data/anna/.npmrc", ""),
        ("/data/ann/app/fixtures/.ssh/id_rsa", ""),
        ("/data/ann/app/.env.example", ""),
        ("/srv/.env.local.sample", ""),
        ("/srv/.envrc", ""),
        ("/srv/.env/bin/activate", ""),
    ] {
        assert_eq!(name(path, ""), expected, "{path}");
    }
}

#[test]
fn a_work_folder_that_is_a_home_does_not_own_every_projects_env() {
    let layout = Layout { work: "/home/ann".into(), homes: vec!["/home/ann".into()] };
    let name = |path| layout.secret_at(path, &Listed::default()).unwrap();
    assert_eq!([name("/home/ann/.env"), name("/home/ann/app/.env")], ["./.env", "~/app/.env"]);
}

#[test]
fn a_policy_adds_to_the_list() {
    for (entry, path, expected) in [
        ("'/srv/keys'", "/srv/keys/a/b", "/srv/keys/a/b"),
        ("'/srv/keys'", "/srv/keys2", ""),
        ("'**/*.{pem,key}'", "/opt/a.key", "/opt/a.key"),
        ("'~/vault/*.kdbx'", "/data/ann/vault/a.kdbx", "~/vault/a.kdbx"),
        ("'~/vault/*.kdbx'", "/data/ann/vault/a.txt", ""),
        ("'./certs/**'", "/data/ann/app/certs/a", "~/app/certs/a"),
        ("'**/.env'", "/data/ann/app/.env", "./.env"),
        ("'./.env'", "/data/ann/app/.env", "~/app/.env"),
    ] {
        assert_eq!(name(path, entry), expected, "{entry} {path}");
    }
    for (entry, expected) in [
        ("'keys'", "a pattern starts with"),
        ("'/'", "every file"),
        ("'**'", "every file"),
        ("'/srv/*/../a'", "can't follow a wildcard"),
        ("'/srv/[a'", "unclosed"),
        ("7", "text in quotes"),
    ] {
        let problem = listed(entry).unwrap_err();
        assert!(problem.contains(expected), "{entry}: {problem}");
    }
}

#[test]
fn a_program_owns_only_its_credential_and_only_when_it_is_not_asked_to_show_it() {
    for (line, secret, expected) in [
        ("ssh git.example.com", "~/.ssh/id", true),
        ("ssh -i /root/.ssh/id git.example.com", "~/.ssh/id", true),
        ("ssh -oIdentityFile=/root/.ssh/id git.example.com", "~/.ssh/id", true),
        ("ssh -F /root/.ssh/id git.example.com", "~/.ssh/id", false),
        ("ssh git.example.com", "~/.netrc", false),
        ("node /usr/lib/npm/bin/npm-cli.js install", "~/.npmrc", true),
        ("node -e 1 /usr/lib/npm/bin/npm-cli.js", "~/.npmrc", false),
        ("node build.js", "~/.npmrc", false),
        ("python3.12 -I -m pip install a", "~/.netrc", true),
        ("python3 /usr/bin/pip3 install -r /root/.netrc", "~/.netrc", false),
        ("python3 -m cargo", "~/.netrc", false),
        ("git credential-store get", "~/.git-credentials", true),
        ("git hash-object -w link", "~/.git-credentials", false),
        ("kubectl config current-context", "~/.kube/config", true),
        ("kubectl config view --raw=true", "~/.kube/config", false),
        ("aws configure get aws_secret_access_key", "~/.aws/credentials", false),
        ("codex exec hello", "~/.codex/auth.json", true),
        ("codex exec /root/.codex/auth.json", "~/.codex/auth.json", false),
        ("codex exec hello", "~/.claude/.credentials.json", false),
        ("ps aux", "/proc/7/environ", true),
        ("ps -eo pid,user,etime", "/proc/7/environ", true),
        ("ps auxe", "/proc/7/environ", false),
        ("ps --format pid,etime --user daemon o etime -p 1", "/proc/7/environ", true),
        ("ps -C python3 -C foo e", "/proc/7/environ", false),
        ("ssh -Fother -G a", "~/.ssh/id", false),
        ("ssh -oForwardAgent=no a", "~/.ssh/id", true),
        ("wget -qO- http://example.com/", "~/.netrc", true),
        ("wget --input=a", "~/.netrc", false),
        ("wget -qi a", "~/.netrc", false),
        ("python3 /usr/bin/pip3 install -r link", "~/.netrc", false),
        ("python3 /usr/bin/pip3 install -rlink", "~/.netrc", false),
        ("gh pr create -t title", "~/.config/gh/hosts.yml", true),
        ("gh auth status -t", "~/.config/gh/hosts.yml", false),
    ] {
        let argv: Vec<String> = line.split(' ').map(Into::into).collect();
        let run =
            Invocation::new(&format!("/usr/bin/{}", argv[0]), &argv, "/work", SPECS, str::to_owned);
        let resolve = |path: &str| path.replace("/work/link", "/root/.netrc");
        let uses = run.is_some_and(|it| it.uses(secret, &secret.replace('~', "/root"), resolve));
        assert_eq!(uses, expected, "{line}");
    }
    assert!(owners::injects_code("NODE_OPTIONS=--require=./a.js"));
    assert!(!owners::injects_code("NODE_OPTIONS=--max-old-space-size=4096"));
}

#[test]
fn a_harnesss_login_is_a_secret_wherever_its_variable_puts_it() {
    for (variable, moved, usual) in [
        ("CLAUDE_CONFIG_DIR", "/data/.credentials.json", ".claude/.credentials.json"),
        ("CODEX_HOME", "/data/auth.json", ".codex/auth.json"),
        ("GEMINI_CLI_HOME", "/data/.gemini/oauth_creds.json", ".gemini/oauth_creds.json"),
    ] {
        assert_eq!(name(&format!("/root/{usual}"), ""), format!("~/{usual}"));
        assert_eq!(moved_by(variable, "/data/", SPECS)[0], (moved.into(), usual.into()));
    }
}
