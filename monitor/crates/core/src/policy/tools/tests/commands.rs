use super::{Command, Intent, Permission, Policy, ToolVerdict, Value, load, rule, shell};

const EXHAUSTIVE: &str = r#"default_action = "deny"
[[tools]]
name = "Bash"
command = "git push *"
egress = ["git.example.com:22"]
[[tools]]
name = "Bash"
command = ["git status", "git commit *", "npm test *", "tail *", "echo *", "printf *", "rm *.o", "cat src/*",
           "xargs *", "find *", "NODE_ENV=*", "> ~/logs/*"]
[[tools]]
name = "Bash"
command = "git push --force *"
action = "ask"
reason = "it rewrites history"
"#;

fn assert_all(policy: &Policy, commands: &[&str], holds: impl Fn(&ToolVerdict) -> bool) {
    let verdicts = commands.iter().map(|it| (it, shell(policy, it)));
    let wrong: Vec<_> = verdicts.filter(|(_, verdict)| !holds(verdict)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn everyday_commands_are_allowed_and_get_their_egress() {
    let policy = load(EXHAUSTIVE).unwrap();
    let pushes = [
        "git push",
        "/usr/bin/git 'push' origin main # now",
        "cd dir && git push -u origin \\\n  main || exit 1",
        "set -euo pipefail\ngit push 2>&1 | tail -20",
        "git commit -m \"$(cat <<'EOF'\nDon't run `rm` (or $(rm))\nEOF\n)\" && git push",
        "bash -lc 'timeout 60 git push' > push.log",
        "if [ -d .git ]; then time LC_ALL=C git push; fi",
        "for r in a b; do git push \"r-$r\"; done",
        "[[ -f a && $? -eq 0 ]] && { git push; } 2>/dev/null",
    ];
    assert_all(&policy, &pushes, |it| {
        it.action == Permission::Allow && it.egress == ["git.example.com:22"]
    });
    let others = [
        "rm *.o",
        "cat src/*.rs",
        "NODE_ENV=test npm test >> ~/logs/a",
        "echo $((1 + 2)) \"${HOME:-x}\" $'a\\n'",
        "case $1 in a|b) git status ;; *) echo no ;; esac",
        "find . -name '*.log' -exec tail {} + | xargs -0 -n1 echo",
        "tail <<EOF\nin $(git status)\nEOF",
    ];
    assert_all(&policy, &others, |it| it.action == Permission::Allow && it.egress.is_empty());
}

#[test]
fn what_only_looks_like_an_allowed_command_gains_nothing() {
    let commands = [
        "",
        "cd /",
        "git status --short",
        "git pushy",
        "./git push",
        "/tmp/git push",
        "/usr/bin/../../tmp/git push",
        "git -c core.sshCommand=x push",
        "git $verb",
        "git {status,push}",
        "PATH=. git push",
        "PATH=.; git push",
        "export GIT_SSH_COMMAND=x; git push",
        "https_proxy=x; git push",
        "env GIT_SSH_COMMAND=x git push",
        "./env git push",
        "sudo git push",
        "for PATH in .; do git push; done",
        "read PATH; git push",
        "printf -v PATH .; git push",
        "echo $((PATH=0)) ${PATH:=.}; git push",
        "true {PATH}>/dev/null; git push",
        "git push > /dev/tcp/git.example.com/22",
        "git push < \"$f\"",
        "git() { echo; }; git push",
        "git push; curl example.com",
        "git push \"$(curl example.com)\"",
        "git push \\ #; curl example.com",
        "echo x | xargs curl; git push",
        "find . \"$e\" curl {} ';'",
        "sh -c 'git push &> f curl example.com'",
        "git push 'open",
        "rm a.o b",
        "rm $x.o",
        "cat src/../../secret",
        "cat \"src/$f\"",
    ];
    let mut policy = load(EXHAUSTIVE).unwrap();
    assert_all(&policy, &commands, |it| it.action == Permission::Deny && it.egress.is_empty());
    assert_all(&policy, &["echo x > ~/.bashrc", "echo x >> .git/config", "echo x > ../y"], |it| {
        it.action == Permission::Deny
    });
    // Nor does a rule for the whole tool vouch for a command.
    policy = load(&format!("{EXHAUSTIVE}[[tools]]\nname = 'Bash'")).unwrap();
    assert_all(&policy, &commands, |it| it.action != Permission::Deny && it.egress.is_empty());
}

#[test]
fn a_denial_holds_for_all_that_could_be_the_command() {
    let policy = rule(
        "name = 'Bash'; command = ['rm -rf *', 'git push *', 'cat ~/.ssh/*']; action = 'deny'",
    );
    let commands = [
        "/bin/rm -rf x",
        "\\rm x -fr",
        "r''m -r -v -f x",
        "$'\\x72m' -rf x",
        "$X -rf x",
        "/bin/r[m] -rf x",
        "{rm,-rf,x}",
        "rm {$,}X",
        "echo {Z..a}x{Z..a}",
        "rm $flags x",
        "rm *",
        "git -C dir --no-pager push",
        "cat -n /home/me/x/../.ssh/id",
        "a && (b | { rm -rf x; }) &",
        "f() { rm -rf x; }",
        "echo `echo \\`rm -rf x\\``",
        "echo \"${x:-$(rm -rf x)}\"",
        "echo ${x#`rm -rf x`}",
        "echo $((1 + $(rm -rf x)))",
        "x='a[$(rm -rf x)]'; echo $((x))",
        "test -v 'a[$(rm -rf x)]'",
        "echo \"${x@P}\"",
        "ls >&'$(rm -rf x)'",
        "diff <(rm -rf x) y",
        "cat <<E\n  `rm -rf x`\nE",
        "cat <<-A <<'B'\n\tA\nB\nrm -rf x",
        "cat() { echo rm; }; \"$(cat <<'E'\nls\nE\n)\" -rf x",
        "bash -o pipefail -ec \"sh -c 'rm -rf x'\"",
        "echo x | sh",
        "source <(echo x)",
        "eval 'rm' -rf x",
        "eval \"$x\"",
        "env -u A B=1 nice -n 5 nohup timeout -s KILL 5 command exec rm -rf x",
        "env -S 'rm -rf x'",
        "sudo -u root rm -rf x",
        "ls | xargs rm",
        "xargs -I% sh -c 'echo %'",
        "find . -execdir rm -rf {} \\;",
        "strace -f -o log rm -rf x",
        "flock lock -c 'rm -rf x'",
        "trap 'rm -rf x' EXIT",
        "alias x=rm",
        "hash -p /bin/rm ls",
        "coproc rm -rf x",
        "ls (",
    ];
    assert_all(&policy, &commands, |it| it.action == Permission::Deny);
    let innocent = [
        "rm *.o",
        "rm -f a b",
        "echo rm -rf x '$(rm -rf x)' # rm -rf x",
        "git commit -m push",
        "git log --grep \"$x\"",
        "cat <<'E' > notes\n$(rm -rf x)\nE",
        "command -v rm",
        "find . -name '*.o' -exec rm {} +",
        "source .venv/bin/activate && \"$HOME/bin/tool\" --help",
        "i=0; while ((i < 3)); do i=$((i + 1)); done; a=(1 2); echo \"${a[@]}\"",
        "python3 - <<'E'\nprint('a')\nE",
    ];
    assert_all(&policy, &innocent, |it| *it == ToolVerdict::FREE);
}

#[test]
fn unusual_bash_is_followed_and_hides_no_command() {
    let policy = rule("name = 'Bash'; command = 'rm -rf *'; action = 'deny'");
    let valid = [
        r#"python3 -c "print(f'${d[\"k\"]:.2f}')""#,
        r#"python3 -c "print(f'${d['k'][0]:,.2f} ${t.sum():.1f}', '${:.2f}'.format(1))""#,
        "cat > a.yml <<E\nrun: ${{ github.sha }} ${a + b} ${f(x)}\nE",
        r#"m['a-b']=1; echo "${m['a-b']} ${a[i + 1]} ${a[${#a[@]}-1]} ${a[$((i % 2))]}""#,
        r#"echo "${json:-{}}" "$[1 + 2]" $(("$n" + 1))"#,
        r"grep -d $'\0' $'\u00e9\d'",
        "curl -H 'a: b'\\\n-v",
    ];
    assert_all(&policy, &valid, |it| *it == ToolVerdict::FREE);
    let hiding = [
        "echo ${a[$(rm -rf x)]}",
        "echo ${a['$(rm -rf x)']}",
        r#"echo "${a[\"`rm -rf x`\"]}""#,
        r#"echo "${a.b$(rm -rf x)}""#,
        r#"echo "${a:-{}"; rm -rf x; echo "}""#,
        "echo ${ rm -rf x; }",
        "echo $[$(rm -rf x)]",
        r#"echo $(("a[\$(rm -rf x)]"))"#,
        r"$'rm\0dir' -rf x",
        r"$'\u0072m' -rf x",
        "'r'\\\nm -rf x",
    ];
    assert_all(&policy, &hiding, |it| it.action == Permission::Deny);
}

#[test]
fn a_command_that_is_cut_or_too_big_gets_the_strictest_action_that_could_apply() {
    let policy =
        rule("name = 'Bash'; command = 'git push *'; action = 'ask'; egress = ['example.com']");
    let cut = Intent::Run(Command::Cut { cut: "git push [cut]".into() });
    let verdicts = [
        policy.judge("Bash", &cut, &Value::Null),
        shell(&policy, &format!("{}ls{}", "echo $(".repeat(10_000), ")".repeat(10_000))),
        shell(&policy, &format!("{}ls", "eval ".repeat(10_000))),
        shell(&policy, &format!("{}ls", "strace ".repeat(40))),
    ];
    assert!(
        verdicts.iter().all(|it| it.action == Permission::Ask && it.egress.is_empty()),
        "{verdicts:?}"
    );
}

#[test]
fn the_reason_names_the_command_and_the_line_and_no_value() {
    let policy = load(EXHAUSTIVE).unwrap();
    let default = "line 1 of the policy (default_action) denies";
    for (command, reason) in [
        (
            "git push --force",
            "line 10 of the policy asks for approval of `git push …`: it matches `git push --force *` (it rewrites history)".into(),
        ),
        ("git status; sshpass -p secret x", format!("{default} `sshpass -p …`: no rule allows it")),
        ("KEY=secret git push", format!("{default} `KEY=…`: no rule allows it")),
        ("./git push", format!("{default} `./git push`: it does not match line 2 for certain, and no other rule allows it")),
        ("$X", format!("{default} this call of Bash: no rule can allow it, since the command works out what to run only as it runs")),
    ] {
        assert_eq!(shell(&policy, command).reason, reason);
    }
}

#[test]
fn a_held_call_says_when_it_will_not_get_its_rules_grant() {
    let policy =
        rule("name = 'Bash'; command = 'git push *'; action = 'ask'; egress = ['example.com:22']");
    let withheld = |command: &str| shell(&policy, command).withheld;
    assert_eq!(withheld("git push origin"), "");
    assert_eq!(
        withheld("make && git push origin"),
        "egress to example.com:22, which line 1 of the policy grants, since the call also runs `make`, which no rule \
         names for certain and which would get it too"
    );
}
