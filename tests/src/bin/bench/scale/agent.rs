//! What runs inside the sandboxes: a harness with a native log, and its tools.

use std::{
    env,
    fs::File,
    io::{self, BufRead, BufReader, Write},
    process::{self, Command, Stdio},
    time::UNIX_EPOCH,
};

use sandwatch_tests::{Scene, Value, json};

pub const WORD: &str = "inside";
/// How many there are in the folder `files`.
pub const FILES: u32 = 500;

/// For a harness's orders. `tool` is `open` or `spawn`.
pub fn command(scene: &Scene, tool: &str, count: u32) -> String {
    format!("{} scale {WORD} {tool} {count}", scene.program("bench"))
}

pub fn run(words: &[String]) -> io::Result<()> {
    let [role, argument] = words else { return Err(io::Error::other("two words must follow")) };
    if role == "harness" {
        return harness(argument);
    }
    let count: u32 = argument.parse().map_err(io::Error::other)?;
    for number in 0..count {
        if role == "open" {
            File::open(format!("files/{}", number % FILES + 1))?;
        } else {
            Command::new("/bin/true").status()?;
        }
    }
    Ok(())
}

/// Makes a call of each line, and prints a line when it has ended.
fn harness(orders: &str) -> io::Result<()> {
    let path = env::current_dir()?.join(format!("logs/{}.jsonl", process::id()));
    let mut log = File::options().create(true).append(true).open(path)?;
    let mut write = |mut record: Value| {
        record["time"] = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64().into();
        log.write_all(format!("{record}\n").as_bytes())
    };
    for (id, line) in BufReader::new(File::open(orders)?).lines().enumerate() {
        let line = line?;
        let argv: Vec<_> = line.split(' ').collect();
        write(json!({"type": "call", "id": id, "tool": "shell", "input": {"command": argv}}))?;
        if !Command::new(argv[0]).args(&argv[1..]).stdout(Stdio::null()).status()?.success() {
            return Err(io::Error::other(format!("`{line}` failed")));
        }
        write(json!({"type": "result", "id": id}))?;
        println!("{id}");
    }
    Ok(())
}
