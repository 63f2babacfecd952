//! An interactive program behaves as it does without sandwatch: as root, and through each mode of sudo.

use sandwatch_tests::{Records, Scene, USER, assert_has, json, wait_until};

use crate::{
    host::{self, NO_PASSWORD, PASSWORD},
    shell::{PROMPT, Shell},
};

/// In Perl, since a shell puts off its traps while it reads.
const PROGRAM: &str = r#"#!/usr/bin/perl
$| = 1;
$SIG{INT} = sub { $interrupts++; print "interrupt $interrupts\n" };
$SIG{WINCH} = sub { print "size ", `stty size` };
print "program $$ on a terminal\n" if -t STDIN && -t STDOUT;
while (1) {
    next unless select(my $ready = "\x01", undef, undef, 0.1) > 0 && sysread(STDIN, $word, 99);
    chomp $word;
    if ($word eq "count") { print "counted $interrupts.\n" }
    elsif ($word eq "suspend") { kill "STOP", $$ }
    elsif ($word eq "quit") { print "leaving\n"; exit 7 }
    else { open(my $file, ">", $word); print "made $word\n" }
}
"#;

struct Seat {
    shell: Shell,
    run: String,
    scene: Scene,
}

impl Seat {
    fn of_root() -> Self {
        let scene = Scene::new();
        let run = format!("{} run --user {USER}", scene.program("sandwatch"));
        Self { shell: Shell::start(scene.command("bash")), run, scene }
    }

    fn with_sudo(sudoers: &str) -> Self {
        let scene = Scene::new();
        host::with_sudo(&scene, sudoers);
        let run = format!("{} run", scene.program("sandwatch"));
        Self { shell: Shell::start(host::unprivileged(&scene, "bash")), run, scene }
    }

    fn start(&mut self, command: &str) {
        self.shell.press(&format!("{} --events events -- {command}\n", self.run));
        self.shell.expect(&format!("{command}\n"));
    }

    fn start_program(&mut self) -> u32 {
        self.scene.write("program", PROGRAM);
        self.start("./program");
        assert_eq!(self.shell.expect("program "), "", "something was printed before the program");
        self.shell.expect(" on a terminal\n").parse().unwrap()
    }

    #[track_caller]
    fn answers(&mut self, word: &str) {
        self.shell.press(&format!("{word}\n"));
        let between = self.shell.expect(&format!("made {word}\n"));
        assert!(
            !between.contains("sandwatch"),
            "something was printed over the program: {between}"
        );
    }

    fn resume(&mut self, program: u32) {
        self.shell.expect("Stopped");
        self.shell.expect(PROMPT);
        assert!(host::is_stopped(program));
        self.shell.press("fg\n");
        self.shell.expect("./program\n");
        wait_until("the program to go on", || !host::is_stopped(program));
    }

    fn behaves(mut self) {
        let program = self.start_program();
        self.answers("first");
        self.shell.press("\x03");
        self.shell.expect("interrupt 1\n");
        self.answers("second");
        self.shell.press("count\n");
        self.shell.expect("counted ");
        assert_eq!(self.shell.expect("."), "1", "Ctrl-C arrived more than once");
        self.shell.resize(31, 97);
        self.shell.expect("size 31 97\n");

        self.shell.press("\x1a");
        self.resume(program);
        self.answers("third");
        self.shell.press("suspend\n");
        self.resume(program);
        self.answers("fourth");
        self.shell.press("quit\n");
        self.shell.expect("leaving\n");
        self.shell.expect("no_call_source");
        assert_eq!(self.shell.status(), "7");
        let events = Records::read(&self.scene.work().join("events"));

        // The shell goes on to the second command unless the first died of the signal.
        self.start("sh -c 'echo \"a\"sleep; exec sleep 600'; touch went-on");
        self.shell.expect("asleep\n");
        self.shell.press("\x03");
        assert_eq!(self.shell.status(), "130");
        assert!(!self.scene.work().join("went-on").exists());

        let program = self.start_program();
        drop(self.shell);
        wait_until("the hangup", || !host::is_alive(program));
        events.some(json!({"op": "write", "path": self.scene.path("fourth")}));
    }
}

#[test]
fn keys_job_control_and_resizing_work_as_root() {
    Seat::of_root().behaves();
}

#[test]
fn keys_job_control_and_resizing_work_through_sudo() {
    Seat::with_sudo(&format!("Defaults !use_pty\n{NO_PASSWORD}")).behaves();
}

#[test]
fn keys_job_control_and_resizing_work_through_the_terminal_of_sudo() {
    Seat::with_sudo(&format!("Defaults use_pty\n{NO_PASSWORD}")).behaves();
}

#[test]
fn waking_late_does_not_undo_the_programs_next_stop() {
    let mut seat = Seat::of_root();
    let program = seat.start_program();
    let front = host::children(seat.shell.pid())[0];
    host::signal(program, libc::SIGSTOP);
    seat.shell.expect("Stopped");
    host::signal(program, libc::SIGCONT);
    host::signal(program, libc::SIGSTOP);
    wait_until("the second stop", || host::is_stopped(program));
    host::signal(front, libc::SIGCONT);
    wait_until("the front to stop again", || host::is_stopped(front));
    assert!(host::is_stopped(program));

    // With no such stop, a SIGCONT for the front alone is passed on.
    host::signal(front, libc::SIGCONT);
    wait_until("the program to go on", || !host::is_stopped(program));
    host::signal(program, libc::SIGKILL);
    seat.shell.expect("no_call_source");
}

#[test]
fn the_watch_goes_on_while_the_job_is_stopped() {
    let mut seat = Seat::of_root();
    seat.scene.write(
        "later",
        "#!/bin/sh\necho waiting\nwhile [ ! -e go ]; do sleep 0.05; done\n: > seen\n",
    );
    seat.start("sh -c 'setsid ./later & exec cat'");
    seat.shell.expect("waiting\n");
    seat.shell.press("\x1a");
    seat.shell.expect("Stopped");
    seat.scene.write("go", "");
    let written = json!({"op": "write", "path": seat.scene.path("seen")});
    wait_until("the event", || {
        Records::read(&seat.scene.work().join("events")).has(written.clone())
    });
    seat.shell.press("kill %1; wait\n");
    seat.shell.expect("no_call_source");
}

#[test]
fn sudo_can_ask_for_a_password_and_pipes_still_work() {
    let mut seat = Seat::with_sudo("Defaults use_pty\nann ALL=(ALL) ALL");
    seat.shell.press(&format!("echo piped | {} -- tr a-z A-Z > out\n", seat.run));
    seat.shell.expect("password for ann: ");
    seat.shell.press(&format!("{PASSWORD}\n"));
    assert_eq!(seat.shell.status(), "0");
    assert_eq!(seat.scene.read("out"), "PIPED\n");
}

#[test]
fn ctrl_c_at_the_password_prompt_starts_nothing() {
    let mut seat = Seat::with_sudo("ann ALL=(ALL) ALL");
    seat.start("touch ran");
    seat.shell.expect("password for ann: ");
    // sudo misses a signal that comes between its prompt and its read.
    let sudo = host::children(host::children(seat.shell.pid())[0])[0];
    wait_until("sudo to read", || host::is_asleep(sudo));
    seat.shell.press("\x03");
    assert_has("125 130", &seat.shell.status());
    assert!(!seat.scene.work().join("ran").exists());
}
