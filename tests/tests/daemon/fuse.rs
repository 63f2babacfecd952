//! A FUSE mount that always answers the sandbox's user, and treats root as a test tells it to.

use std::{
    ffi::CString,
    fs::{self, File},
    io::{self, Read, Write},
    os::fd::AsRawFd,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use sandwatch_tests::UID;

const LOOKUP: u32 = 1;
const FORGET: u32 = 2;
const GETATTR: u32 = 3;
const OPEN: u32 = 14;
const READ: u32 = 15;
const WRITE: u32 = 16;
const STATFS: u32 = 17;
const RELEASE: u32 = 18;
const FLUSH: u32 = 25;
const INIT: u32 = 26;
const INTERRUPT: u32 = 36;
const BATCH_FORGET: u32 = 42;
/// The size of a request's header, and of the arguments before the data of a write.
const HEADER: usize = 40;
const ROOT_NODE: u32 = 1;
const FILE_NODE: u32 = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum ToRoot {
    Answers,
    AnswersAfter(Duration),
    /// It reads the request, so that not even SIGKILL frees the process that asked.
    Hangs,
}

/// It holds one file. Nothing of it may be cached, so every look at it is a request.
pub struct Fuse {
    folder: CString,
    server: Arc<Mutex<Server>>,
}

struct Server {
    device: File,
    name: String,
    content: Vec<u8>,
    to_root: ToRoot,
    unanswered: Vec<Vec<u8>>,
}

impl Fuse {
    /// The calling thread must have a mount namespace of its own.
    pub fn mount(folder: &str, name: &str, content: &str) -> Self {
        fs::create_dir_all(folder).unwrap();
        let mut device = File::options().read(true).write(true).open("/dev/fuse").unwrap();
        let fd = device.as_raw_fd();
        let options = format!("fd={fd},rootmode=40000,user_id={UID},group_id={UID},allow_other");
        let [folder, options] = [folder, &options].map(|it| CString::new(it).unwrap());
        let kind = c"fuse".as_ptr();
        // SAFETY: all pointers are to C strings.
        let result =
            unsafe { libc::mount(kind, folder.as_ptr(), kind, 0, options.as_ptr().cast()) };
        assert!(result == 0, "can't mount FUSE: {}", io::Error::last_os_error());
        let server = Arc::new(Mutex::new(Server {
            device: device.try_clone().unwrap(),
            name: name.into(),
            content: content.into(),
            to_root: ToRoot::Answers,
            unanswered: Vec::new(),
        }));
        let shared = Arc::clone(&server);
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 20];
            while let Ok(length) = device.read(&mut buffer) {
                shared.lock().unwrap().take(&buffer[..length]);
            }
        });
        Self { folder, server }
    }

    /// Also takes up again the requests that were left hanging.
    pub fn set(&self, to_root: ToRoot) {
        let mut server = self.server.lock().unwrap();
        server.to_root = to_root;
        for request in std::mem::take(&mut server.unanswered) {
            server.take(&request);
        }
    }

    pub fn unanswered(&self) -> usize {
        self.server.lock().unwrap().unanswered.len()
    }
}

impl Drop for Fuse {
    fn drop(&mut self) {
        // SAFETY: the pointer is to a C string. `MNT_FORCE` fails every request, and so ends the server's thread too.
        unsafe { libc::umount2(self.folder.as_ptr(), libc::MNT_FORCE | libc::MNT_DETACH) };
    }
}

/// The 32 bits at this offset. A 64-bit field of a request has its low half there.
fn word(request: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(*request[at..].first_chunk().unwrap())
}

/// A structure of this size, which is zero but for these words, each with its offset.
fn structure(size: usize, words: &[(usize, u32)]) -> Vec<u8> {
    let mut bytes = vec![0; size];
    for (at, word) in words {
        bytes[*at..at + 4].copy_from_slice(&word.to_le_bytes());
    }
    bytes
}

impl Server {
    fn take(&mut self, request: &[u8]) {
        let (opcode, is_roots) = (word(request, 4), word(request, 24) == 0);
        match self.to_root {
            _ if [FORGET, BATCH_FORGET, INTERRUPT].contains(&opcode) => return,
            // The kernel sends these in its own name.
            _ if !is_roots || [INIT, RELEASE].contains(&opcode) => {}
            ToRoot::Answers => {}
            ToRoot::AnswersAfter(delay) => thread::sleep(delay),
            ToRoot::Hangs => return self.unanswered.push(request.into()),
        }
        let answer = self.answer(opcode, word(request, 16), &request[HEADER..]);
        let (errno, body) = answer.map_or_else(|errno| (errno, Vec::new()), |body| (0, body));
        let length = u32::try_from(16 + body.len()).unwrap();
        let header = structure(8, &[(0, length), (4, (-errno).cast_unsigned())]);
        // This fails once the mount is gone.
        let _ = self.device.write(&[&header, &request[8..16], &body].concat());
    }

    fn answer(&mut self, opcode: u32, node: u32, arguments: &[u8]) -> Result<Vec<u8>, i32> {
        Ok(match opcode {
            // Protocol 7.31, with writes of up to 64 KiB.
            INIT => structure(64, &[(0, 7), (4, 31), (20, 64 << 10)]),
            LOOKUP if arguments.strip_suffix(b"\0") == Some(self.name.as_bytes()) => {
                [structure(40, &[(0, FILE_NODE)]), self.attributes(FILE_NODE)].concat()
            }
            LOOKUP => return Err(libc::ENOENT),
            GETATTR => [structure(16, &[]), self.attributes(node)].concat(),
            // FOPEN_DIRECT_IO
            OPEN => structure(16, &[(8, 1)]),
            READ => {
                let rest = self.content.iter().skip(word(arguments, 8) as usize);
                rest.take(word(arguments, 16) as usize).copied().collect()
            }
            WRITE => {
                self.content.extend(&arguments[HEADER..]);
                structure(8, &[(0, word(arguments, 16))])
            }
            STATFS => structure(80, &[]),
            FLUSH | RELEASE => Vec::new(),
            _ => return Err(libc::ENOSYS),
        })
    }

    fn attributes(&self, node: u32) -> Vec<u8> {
        let mode = if node == ROOT_NODE { libc::S_IFDIR | 0o755 } else { libc::S_IFREG | 0o644 };
        let size = u32::try_from(self.content.len()).unwrap();
        structure(88, &[(0, node), (8, size), (60, mode), (64, 1), (68, UID), (72, UID)])
    }
}
