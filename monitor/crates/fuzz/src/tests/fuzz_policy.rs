//! The parsers of policies, endpoints and shell commands, on inputs that are made from sound ones.

use sandwatch_core::{
    model::{Command, Intent},
    policy::{Endpoint, shell},
};
use serde_json::{Value, json};

use super::load;

const POLICY: &str = r#"version = 1
default_action = "ask"
tools = [
  { name = "Bash", command = "git push *", egress = ["example.com:22"], programs = ["/opt/git/*"] },
  { name = "Bash", command = ["rm -r *", "dd *"], action = "deny", reason = "no" },
  { name = "mcp__db__*", args = { table = ["a*", "b"], options.force = false } },
]
[egress]
allow = ["*.example.com:443", "192.0.2.0/24:1-9", "unix:$HOME/s"]
deny = ["[2001:db8::1]:443"]
[files]
write = [".", "~/.cache"]
deny = ["~/.ssh"]
secrets = ["**/*.key"]
[rules.outlived_call]
except = [{ path = "~/a/**/*.o", reason = "r" }]
"#;

#[test]
fn shell_commands() {
    let samples = [
        "cd a && X=1 env -u Y timeout -s 9 5 git push 'a b' \"$x\" | tee -a ~/log 2>&1 &",
        "for f in *.{c,h}; do if [[ -e $f ]]; then rm -rf \"${f%.c}\" $((1 + $(id -u))); fi; done",
        "cat <<-E >f; case $1 in a|b) f() { eval 'ls' `pwd`; };; esac\n\t$(ls)\n\tE\n",
        "sudo -u me bash -lc $'find . -exec rm {} \\; | xargs -n1 sed -i s/a/b/' <(ls) <<< x # c",
    ];
    let policy = load(POLICY.as_bytes()).unwrap();
    crate::run("shell", &samples, |bytes| {
        let command = Command::Shell(String::from_utf8_lossy(bytes).into());
        shell::analyse(&command);
        policy.judge("Bash", &Intent::Run(command), &Value::Null);
    });
}

#[test]
fn an_endpoint_that_is_read_prints_as_itself() {
    let samples = [
        "*.Bücher.example.com.:80-90",
        "[::ffff:192.0.2.0/120]:443",
        "2001:db8::/32",
        "192.0.2.1:1",
        "https://me:word@example.com:8/a?b",
    ];
    crate::run("endpoint", &samples, |bytes| {
        if let Ok(endpoint) = String::from_utf8_lossy(bytes).parse::<Endpoint>() {
            assert_eq!(endpoint.to_string().parse::<Endpoint>().ok(), Some(endpoint));
        }
    });
}

#[test]
fn policies() {
    let samples = [POLICY, include_str!("../../../../../deploy/examples/policy.toml")];
    let intent = Intent::Run(Command::Shell("git push a".into()));
    assert!(samples.iter().all(|text| load(text.as_bytes()).is_ok()));
    crate::run("policy", &samples, |bytes| {
        load(bytes).ok().map(|policy| policy.judge("Bash", &intent, &json!({"table": "a"})));
    });
}
