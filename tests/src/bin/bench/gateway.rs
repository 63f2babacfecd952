//! What the gateway adds to a model's first byte, and to the monitor's memory over a long stream.

use std::{
    env, fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    thread,
    time::{Duration, Instant},
};

use sandwatch_tests::{Scene, json, net};

use crate::table::quartiles;

const ROUNDS: usize = 300;
/// The sizes of a request, in bytes: a first one, and one late in a long session.
const SIZES: [usize; 2] = [20_000, 500_000];
const STREAM_BYTES: usize = 1 << 30;
const LONG_PATH: &str = "/long/messages";

/// Reads a head, and gives its first line and its `Content-Length`.
fn read_head(reader: &mut impl BufRead) -> io::Result<(String, u64)> {
    let head: Vec<_> =
        reader.lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
    let length =
        head.iter().find_map(|it| it.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    Ok((head.first().ok_or(io::ErrorKind::UnexpectedEof)?.clone(), length.unwrap_or(0)))
}

fn serve(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let delta = json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "word ".repeat(40)}});
    let event = format!("event: content_block_delta\ndata: {delta}\n\n");
    let (mut reader, mut writer) = (BufReader::new(stream), stream);
    loop {
        let (line, length) = read_head(&mut reader)?;
        io::copy(&mut reader.by_ref().take(length), &mut io::sink())?;
        let block = event.repeat(if line.contains(LONG_PATH) { 256 } else { 1 });
        let count = if line.contains(LONG_PATH) { STREAM_BYTES.div_ceil(block.len()) } else { 1 };
        let chunk = format!("{:x}\r\n{block}\r\n", block.len());
        writer.write_all(format!("HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n{chunk}").as_bytes())?;
        (1..count).try_for_each(|_| writer.write_all(chunk.as_bytes()))?;
        writer.write_all(b"0\r\n\r\n")?;
    }
}

struct Connection(BufReader<TcpStream>, String);

impl Connection {
    fn to(url: &str) -> io::Result<Self> {
        let rest = url.trim_start_matches("http://");
        let (host, base) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let stream = TcpStream::connect(if host.contains(':') {
            host.into()
        } else {
            format!("{host}:80")
        })?;
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::new(stream), base.into()))
    }

    /// Gives the time to the first byte of the answer's body, and that body's size.
    fn ask(&mut self, path: &str, body: &str) -> io::Result<(Duration, u64)> {
        let request = format!(
            "POST {}{path} HTTP/1.1\r\nhost: a\r\nx-api-key: {}\r\ncontent-length: {}\r\n\r\n{body}",
            self.1,
            env::var("ANTHROPIC_API_KEY").unwrap_or_default(),
            body.len()
        );
        let began = Instant::now();
        self.0.get_mut().write_all(request.as_bytes())?;
        read_head(&mut self.0)?;
        self.0.fill_buf()?;
        let (first_byte, mut total) = (began.elapsed(), 0);
        loop {
            let mut line = String::new();
            self.0.read_line(&mut line)?;
            let size = u64::from_str_radix(line.trim(), 16).map_err(io::Error::other)?;
            io::copy(&mut self.0.by_ref().take(size + 2), &mut io::sink())?;
            if size == 0 {
                return Ok((first_byte, total));
            }
            total += size;
        }
    }
}

/// Runs in the sandbox, and takes turns between the server itself and the gateway.
pub fn client(direct: &str) -> io::Result<()> {
    let gateway = env::var("ANTHROPIC_BASE_URL").map_err(io::Error::other)?;
    let mut both = [Connection::to(direct)?, Connection::to(&gateway)?];
    println!(
        "| First byte, ms: median (middle half) | Direct | Through the gateway | Added |\n| --- | --- | --- | --- |"
    );
    for size in SIZES {
        let turn = json!({"role": "assistant", "content": [{"type": "text", "text": "word ".repeat(200)}]});
        let body = json!({"messages": vec![turn; size / 1060]}).to_string();
        let mut times = [Vec::new(), Vec::new()];
        for index in (0..ROUNDS).flat_map(|round| [round % 2, (round + 1) % 2]) {
            thread::sleep(Duration::from_millis(10));
            times[index].push(both[index].ask("/v1/messages", &body)?.0.as_secs_f64() * 1000.0);
        }
        let [bare, relayed] = times.map(quartiles);
        let shown = |[low, median, high]: [f64; 3]| format!("{median:.2} ({low:.2} to {high:.2})");
        println!(
            "| A request of {} kB | {} | {} | {:.2} |",
            size / 1000,
            shown(bare),
            shown(relayed),
            relayed[1] - bare[1]
        );
    }
    for (name, connection) in ["direct", "through the gateway"].into_iter().zip(&mut both) {
        fs::write(name, "")?;
        let began = Instant::now();
        let (_, bytes) = connection.ask(LONG_PATH, "{}")?;
        println!("\n{} MiB of events, {name}: {:.1} s", bytes >> 20, began.elapsed().as_secs_f64());
    }
    fs::write("done", "").map(|()| thread::sleep(Duration::from_millis(500)))
}

pub fn run() -> io::Result<()> {
    net::isolate();
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|it| drop(thread::spawn(move || serve(&it))));
    });
    let scene = Scene::new()
        .env("ANTHROPIC_BASE_URL", &url)
        .env("ANTHROPIC_API_KEY", "dummy-key-of-the-benchmark")
        .option("--api", "anthropic");
    let running = scene.spawn(&[&scene.program("bench"), "gateway-client", &url]);
    let (mut resident, began) = (Vec::new(), Instant::now());
    while !scene.work().join("done").exists() && began.elapsed() < Duration::from_mins(10) {
        thread::sleep(Duration::from_millis(100));
        if scene.work().join("through the gateway").exists() {
            let status = fs::read_to_string(format!("/proc/{}/status", running.monitor()))?;
            let kilobytes = status.lines().find_map(|it| {
                it.strip_prefix("RssAnon:")?.trim_end_matches("kB").trim().parse::<f64>().ok()
            });
            resident.extend(kilobytes.map(|it| it / 1024.0));
        }
    }
    print!("{}", running.wait().succeeded().stdout);
    let (first, last) = resident
        .first()
        .zip(resident.last())
        .ok_or_else(|| io::Error::other("the stream was not seen"))?;
    let most = resident.iter().copied().fold(0.0, f64::max);
    println!(
        "\nThe monitor's own memory meanwhile: {first:.1} MiB at the start, {most:.1} at most, {last:.1} at the end"
    );
    Ok(())
}
