//! A code host and package registry that serves only those who bring credentials.

use std::{
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use sandwatch_tests::UID;

/// Serves `site` on port 80 until the tests end: its `*.git` by git's protocol, and the rest as files.
pub fn serve(ip: &str, site: PathBuf) {
    let listener = TcpListener::bind((ip, 80)).unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let site = site.clone();
            thread::spawn(move || answer(&stream, &site));
        }
    });
}

fn answer(mut stream: &TcpStream, site: &Path) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| {
        let mut fields = head.iter().filter_map(|line| line.split_once(": "));
        fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value)
    };
    let mut body = vec![0; header("content-length").parse().unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let mut words = head.first().map_or("", String::as_str).split([' ', '?']);
    let [method, path, query] = [(); 3].map(|()| words.next().unwrap_or_default());
    let (status, rest) = if header("authorization").is_empty() {
        ("401 Unauthorized", b"WWW-Authenticate: Basic realm=\"forge\"\r\n\r\n".to_vec())
    } else if path.contains(".git/") {
        let mut git = Command::new("/usr/bin/git");
        git.arg("http-backend").env_clear().env("GIT_PROJECT_ROOT", site).current_dir(site);
        git.envs([
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("REMOTE_USER", "dev"),
            ("REQUEST_METHOD", method),
            ("PATH_INFO", path),
            ("QUERY_STRING", if method == "GET" { query } else { "" }),
            ("CONTENT_TYPE", header("content-type")),
        ]);
        let mut git = git.uid(UID).gid(UID).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        git.stdin.take().unwrap().write_all(&body)?;
        ("200 OK", git.wait_with_output()?.stdout)
    } else {
        let (index, kind) =
            if path.ends_with('/') { ("index.html", "text/html") } else { ("", "text/plain") };
        let head = format!("Content-Type: {kind}\r\n\r\n").into_bytes();
        match fs::read(format!("{}{path}{index}", site.display())) {
            Ok(file) => ("200 OK", [head, file].concat()),
            Err(_) => ("404 Not Found", head),
        }
    };
    write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\n")?;
    stream.write_all(&rest)
}
