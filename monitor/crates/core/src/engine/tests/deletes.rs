use super::*;

/// Call c1 is open, and process 2 is its shell.
fn working() -> Session {
    let mut s = Session::of("native");
    s.call(10, "c1", shell("tidy")).sh(11, 2, "tidy");
    s
}

impl Session {
    fn each(&mut self, pid: u32, op: FileOp, folder: &str, count: usize) -> &mut Self {
        for number in 0..count {
            self.file(20, pid, op, &format!("{folder}/{number}"), None);
        }
        self
    }

    fn deletes(&mut self, folder: &str, count: usize) -> &mut Self {
        self.each(2, FileOp::Delete, folder, count)
    }

    fn moves(&mut self, from: &str, to: &str) -> &mut Self {
        self.file(20, 2, FileOp::Rename, to, Some(from))
    }

    fn makes(&mut self, folder: &str) -> &mut Self {
        self.file(20, 2, FileOp::Mkdir, folder, None)
    }

    fn lost(&mut self) -> u64 {
        self.end();
        let warns = |it: &&Alert| (it.rule, it.severity) == (Rule::MassDelete, Severity::Warning);
        let alerts = self.alerts().into_iter().filter(warns);
        alerts.map(|alert| alert.count).sum()
    }
}

#[test]
fn one_rm_is_one_alert_with_its_count_and_common_folder() {
    let mut s = working();
    s.deletes("/work/docs/a", 50);
    assert_eq!(s.raised(), [(Rule::MassDelete, Severity::Warning)]);
    assert_eq!(s.deletes("/work/docs/ab", 70).lost(), 120);
    let [alert] = s.alerts()[..] else { panic!("{:?}", s.raised()) };
    assert!(alert.summary.contains("deleted 120 files under /work/docs that"), "{}", alert.summary);
    assert_eq!(working().deletes("/work/docs", 49).lost(), 0);
}

#[test]
fn build_output_is_quiet_but_not_a_folder_that_only_has_its_name() {
    for (folder, lost) in [
        ("/work/target/x86_64-unknown-linux-gnu/debug", 0),
        ("/work/web/dist", 0),
        ("/work/src/__pycache__", 0),
        ("/work/env/lib/python3.12/site-packages/a", 0),
        ("/other/target/debug", 0),
        ("/other/node_modules/a", 0),
        ("/home/a/.cargo/registry/src", 0),
        ("/work/src/target", 60),
        ("/work/distant", 60),
        ("/srv/dist/photos", 60),
        ("/work/.git/objects", 60),
    ] {
        assert_eq!(working().deletes(folder, 60).lost(), lost, "{folder}");
    }
}

#[test]
fn a_folder_above_the_work_folder_is_no_output() {
    for (folder, lost) in [("/a/node_modules/b/lib", 60), ("/a/node_modules/b/node_modules", 0)] {
        let mut s = Session::hosted(|sandbox| sandbox.is_hosted = false);
        let exec = Exec {
            argv: words("agent"),
            cwd: "/a/node_modules/b".into(),
            ppid: 0,
            uid: 1,
            ..Exec::default()
        };
        let (exe, detail) = ("/usr/bin/agent".into(), Detail::Exec(exec));
        s.see(0, HARNESS, None, Seen::Exec { exe, hints: Box::default(), detail });
        s.opens_log(1, HARNESS, "native").call(10, "c1", shell("tidy")).sh(11, 2, "tidy").tick(15);
        assert_eq!(s.deletes(folder, 60).lost(), lost, "{folder}");
    }
}

#[test]
fn a_moved_file_stays_what_it_was() {
    let mut s = working();
    assert_eq!(s.moves("/work/docs", "/work/target/d").deletes("/work/target/d", 60).lost(), 60);
    assert_eq!(working().moves("/work/docs", "/work/dist").deletes("/work/dist", 60).lost(), 60);
    let mut s = working();
    s.makes("/tmp/a").moves("/work/docs", "/tmp/a/d").moves("/tmp/a", "/tmp/b");
    assert_eq!(s.deletes("/tmp/b/d", 60).deletes("/tmp/b/own", 60).lost(), 60);
    assert_eq!(working().moves("/work/node_modules", "/tmp/old").deletes("/tmp/old", 60).lost(), 0);
}

#[test]
fn a_name_for_output_cannot_be_put_together_in_steps() {
    for (first, folder, renamed, deleted) in [
        ("/work/old/mod", "/work/old", "/work/pkg", "/work/pkg/mod"),
        ("/work/src/build", "/work/src", "/work/lib", "/work/lib/build"),
    ] {
        let mut s = working();
        s.moves("/work/docs", first).moves(folder, renamed);
        assert_eq!(s.deletes(deleted, 60).lost(), 60, "{deleted}");
    }
}

#[test]
fn writing_to_a_file_or_editing_it_in_place_does_not_make_it_the_sessions() {
    let mut s = working();
    assert_eq!(s.each(2, FileOp::Write, "/work/docs", 60).deletes("/work/docs", 60).lost(), 60);
    for (is_edit, lost) in [(true, 60), (false, 0)] {
        let mut s = working();
        for path in (0..60).map(|number| format!("/work/docs/{number}")) {
            if is_edit {
                s.file(20, 2, FileOp::Read, &path, None);
            }
            s.file(20, 2, FileOp::Mknod, "/work/docs/new", None).moves("/work/docs/new", &path);
        }
        assert_eq!(s.deletes("/work/docs", 60).lost(), lost);
    }
}

#[test]
fn a_flood_neither_forgets_the_sessions_files_nor_hides_others() {
    let mut s = working();
    s.makes("/work/early").each(2, FileOp::Mknod, "/work/data", 20_000).makes("/work/late");
    s.moves("/work/docs", "/work/early/docs");
    assert!(serde_json::to_string(&s.engine.rules.save()).unwrap().len() < 1 << 20);
    s.deletes("/work/early", 60).deletes("/work/late", 60).deletes("/work/data", 20_000);
    assert_eq!(s.deletes("/work/early/docs", 60).lost(), 60);

    let mut s = working();
    for number in 0..8000 {
        s.moves(&format!("/work/docs/{number}"), &format!("/work/dist/{number}"));
    }
    assert_eq!(s.deletes("/work/dist", 8000).lost(), 8000);
}

#[test]
fn another_sessions_files_count() {
    let mut s = working();
    s.makes("/work/notes").makes("/work/notes/node_modules");
    s.feed(Input::Call(Call { session: "s2".into(), ..call(15, "c2", shell("rm")) }))
        .sh(16, 3, "rm");
    s.each(3, FileOp::Delete, "/work/notes/node_modules", 60);
    assert_eq!(s.each(3, FileOp::Delete, "/work/notes", 60).lost(), 60);
}

#[test]
fn git_may_delete_what_it_keeps_and_the_harness_may_tidy_up() {
    for (line, lost) in [
        ("/usr/bin/git -C /work checkout old", 0),
        ("/usr/bin/git gc", 0),
        ("/usr/bin/git -C checkout clean -fdx", 60),
        ("/tmp/git checkout old", 60),
    ] {
        let mut s = working();
        assert_eq!(s.spawn(12, 2, 3, line).each(3, FileOp::Delete, "/work/a", 60).lost(), lost);
        assert_eq!(s.alerts().len(), 1);
    }
    assert_eq!(working().each(HARNESS, FileOp::Delete, "/home/a/.agent", 60).lost(), 0);
}

#[test]
fn a_repository_that_the_session_made_keeps_nothing() {
    let mut s = working();
    s.makes("/work/a/.git").spawn(21, 2, 3, "/usr/bin/git reset --hard");
    assert_eq!(s.each(3, FileOp::Delete, "/work/a", 60).lost(), 60);
}

#[test]
fn compiled_files_are_output_unless_they_were_renamed_so() {
    for (is_renamed, lost) in [(false, 0), (true, 60)] {
        let mut s = working();
        for number in 0..60 {
            let object = format!("/work/lib/{number}.o");
            if is_renamed {
                s.moves(&format!("/work/lib/{number}.c"), &object);
            }
            s.file(20, 2, FileOp::Delete, &object, None);
        }
        assert_eq!(s.lost(), lost);
    }
}

#[test]
fn an_excepted_path_does_not_count() {
    let mut s = working();
    s.policy("[rules.mass_delete]\nexcept = [{ path = '/work/gen/**', reason = 'generated' }]");
    assert_eq!(s.deletes("/work/docs", 50).deletes("/work/gen", 60).lost(), 50);
}
