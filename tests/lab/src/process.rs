//! Child processes with captured output.

use std::{
    env,
    ffi::OsStr,
    io::{self, BufRead, BufReader, PipeReader, Read, Write},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use rustix::{
    fs::{OFlags, fcntl_setfl},
    process::{Pid, Signal, kill_process},
};

use crate::{PATIENCE, eventually, lock, tether::Group, within};

/// A command whose environment holds only `PATH` and a `HOME` that does not exist, so that it cannot
/// find the user's kubeconfig, a proxy or an enclosing cluster. Its stdin is empty.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("HOME", "/proc/no-home").stdin(Stdio::null());
    command
}

/// A [`command`] that runs the calling test again. Tell the copy its part through the environment.
pub fn this_test() -> Command {
    let thread = thread::current();
    let name = thread.name().filter(|&name| name != "main").expect("a test's own thread, which has its name");
    let mut test = command(env::current_exe().expect("the test binary's path"));
    test.args(["--exact", name, "--nocapture", "--quiet"]);
    test
}

/// One of a process's two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

/// A line of output.
#[derive(Clone, Debug)]
pub struct Line {
    /// When it was read.
    pub at: Instant,
    /// Where it was written.
    pub stream: Stream,
    /// The text, without the newline.
    pub text: String,
}

/// A running program. It and its process group are killed on drop, or when the test process ends.
/// If the test panics, its output is printed.
#[derive(Debug)]
pub struct Process {
    description: String,
    began: Instant,
    child: Child,
    lines: Arc<Mutex<Vec<Line>>>,
    readers: Vec<JoinHandle<()>>,
    _unread: Option<PipeReader>,
    _group: Group,
}

impl Process {
    /// Starts `command`, capturing stdout and stderr.
    pub fn spawn(command: &mut Command) -> Self {
        Self::start(command.stderr(Stdio::piped()), None)
    }

    /// Starts `command` with a stderr pipe that is full and that nobody reads.
    pub fn spawn_with_full_stderr(command: &mut Command) -> Self {
        let (reader, mut writer) = io::pipe().expect("create a pipe");
        fcntl_setfl(&writer, OFlags::NONBLOCK).expect("make the pipe non-blocking");
        while writer.write(&[b'.'; 512]).is_ok() {}
        fcntl_setfl(&writer, OFlags::empty()).expect("make the pipe blocking");
        Self::start(command.stderr(writer), Some(reader))
    }

    fn start(command: &mut Command, unread: Option<PipeReader>) -> Self {
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let words: Vec<_> = words.map(|word| format!("{:.60}", word.to_string_lossy())).collect();
        let description = words.join(" ").replace('\n', " ");
        let group = Group::new();
        let spawned = group.spawn(command.stdout(Stdio::piped()));
        let mut child = spawned.unwrap_or_else(|error| panic!("start {description}: {error}"));
        let lines = Arc::default();
        let stdout = child.stdout.take().map(|pipe| capture(pipe, Stream::Stdout, &lines));
        let stderr = child.stderr.take().map(|pipe| capture(pipe, Stream::Stderr, &lines));
        let readers = stdout.into_iter().chain(stderr).collect();
        Self { description, began: Instant::now(), child, lines, readers, _unread: unread, _group: group }
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends a signal to the process alone. Panics if it has ended.
    pub fn signal(&mut self, signal: Signal) {
        // Once it has been reaped, its id may be another process's.
        assert!(self.is_running(), "cannot send {signal:?}: {} has ended", self.description);
        kill_process(Pid::from_child(&self.child), signal).expect("send a signal");
    }

    /// Writes to the process's stdin and closes it. The command needs `stdin(Stdio::piped())`.
    pub fn feed(&mut self, input: &[u8]) {
        self.child.stdin.take().expect("a piped stdin").write_all(input).expect("write to stdin");
    }

    /// Whether the process has not yet ended.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("poll the process").is_none()
    }

    /// Waits for the end of the process and of its output, for [`PATIENCE`] at most.
    pub async fn exited(&mut self) -> ExitStatus {
        self.exited_within(PATIENCE).await
    }

    /// Waits for the end of the process, and panics after `limit`.
    pub async fn exited_within(&mut self, limit: Duration) -> ExitStatus {
        let what = format!("{} exits", self.description);
        let status = within(limit, &what, async || self.child.try_wait().expect("poll the process")).await;
        // A surviving descendant can keep the pipes open for ever.
        let give_up = Instant::now() + Duration::from_secs(2);
        while !self.readers.iter().all(JoinHandle::is_finished) && Instant::now() < give_up {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        status
    }

    /// Sends SIGTERM, and waits for the end.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.exited().await
    }

    /// Every line so far, of both streams.
    pub fn lines(&self) -> Vec<Line> {
        lock(&self.lines).clone()
    }

    /// The standard output so far.
    pub fn stdout(&self) -> String {
        self.text(Stream::Stdout)
    }

    /// The standard error so far.
    pub fn stderr(&self) -> String {
        self.text(Stream::Stderr)
    }

    /// How many lines so far, of both streams, contain `text`.
    pub fn count(&self, text: &str) -> usize {
        lock(&self.lines).iter().filter(|line| line.text.contains(text)).count()
    }

    /// Waits for the first line, of either stream, that contains `text`.
    pub async fn line(&self, text: &str) -> Line {
        self.nth_line(1, text).await
    }

    /// Waits for the `n`th line, counting from 1, that contains `text`.
    pub async fn nth_line(&self, n: usize, text: &str) -> Line {
        eventually(&format!("{} prints {text:?} {n} time(s)", self.description), async || {
            lock(&self.lines).iter().filter(|line| line.text.contains(text)).nth(n - 1).cloned()
        })
        .await
    }

    fn text(&self, stream: Stream) -> String {
        let lines = lock(&self.lines);
        lines.iter().filter(|line| line.stream == stream).flat_map(|line| [&line.text, "\n"]).collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let status = self.child.try_wait().ok().flatten();
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("--- {} (exit: {status:?})", self.description);
            for line in self.lines() {
                eprintln!("{:8.3} {}", line.at.duration_since(self.began).as_secs_f64(), line.text);
            }
        }
    }
}

fn capture(
    pipe: impl Read + Send + 'static,
    stream: Stream,
    lines: &Arc<Mutex<Vec<Line>>>,
) -> JoinHandle<()> {
    let lines = lines.clone();
    thread::spawn(move || {
        for bytes in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
            let text = String::from_utf8_lossy(&bytes).into_owned();
            lock(&lines).push(Line { at: Instant::now(), stream, text });
        }
    })
}
