//! Runs a helper program such as git on the calling thread, captures its output, and kills it if it stalls.

use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionbio, retry_on_intr};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid};

use crate::process::Timeouts;
use crate::process_tree::ProcessTree;

/// A command that exits sooner is never sampled.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
/// The idle timeout of a command that waits for the other end of a FIFO.
const FIFO_TIMEOUT: Duration = Duration::from_secs(1);
/// The time between SIGTERM and SIGKILL, in which git removes its lock files.
const TERMINATION_TIMEOUT: Duration = Duration::from_secs(2);
/// The limit on one read. It is at least a pipe's capacity, so one read after the exit gets the remaining output.
const MAX_READ_BYTES: u64 = 1 << 20;
const MAX_STDERR_BYTES: usize = 1 << 20;

/// The reason why a command was killed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum TimeoutCause {
    Total(Duration),
    Idle(Duration),
    BlockedOnFifo,
}

impl fmt::Display for TimeoutCause {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Total(timeout) => write!(formatter, "it ran longer than {timeout:?}"),
            Self::Idle(timeout) => write!(formatter, "it made no progress for {timeout:?}"),
            Self::BlockedOnFifo => write!(formatter, "it blocked while opening a FIFO (named pipe)"),
        }
    }
}

#[derive(Debug)]
pub enum CaptureError {
    Spawn(io::Error),
    Io(io::Error),
    TimedOut(TimeoutCause),
}

impl From<io::Error> for CaptureError {
    fn from(cause: io::Error) -> Self {
        Self::Io(cause)
    }
}

/// Runs `command` with `input` on its stdin. On a timeout it is killed with its descendants. A command is idle while
/// none of its processes uses the CPU or transfers data; without `/proc`, only `timeouts.total` applies.
pub fn capture_output(mut command: Command, input: &[u8], timeouts: Timeouts) -> Result<Output, CaptureError> {
    let mut streams = Streams::from_command(&mut command, input)?;
    let (exit_reader, exit_writer) = io::pipe()?;
    // Only the terminal's foreground process group can prompt for a passphrase and receives Ctrl-C, so a command
    // stays in this process's group if there is a terminal.
    if File::open("/dev/tty").is_err() {
        command.process_group(0);
    }
    let mut child = command.spawn().map_err(CaptureError::Spawn)?;
    // `command` holds the child's ends of the pipes.
    drop(command);

    let pid = Pid::from_child(&child);
    let result = close_on_exit(pid, exit_writer)
        .map_err(CaptureError::Io)
        .and_then(|()| transfer_until_exit(&mut streams, &exit_reader, ProgressMonitor::new(pid, timeouts)));
    if let Err(error) = result {
        terminate_processes(child, &exit_reader);
        return Err(error);
    }
    Ok(Output { status: child.wait()?, stdout: streams.stdout.content, stderr: streams.stderr.content })
}

/// Closes `exit_writer` when `pid` exits, so that `poll` reports the exit. The process is not reaped, so its id
/// cannot be reused before it is signaled.
fn close_on_exit(pid: Pid, exit_writer: PipeWriter) -> io::Result<()> {
    let wait_for_exit = move || {
        // `Child::wait` reports the same error.
        retry_on_intr(|| waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)).ok();
        drop(exit_writer);
    };
    thread::Builder::new().spawn(wait_for_exit).map(drop)
}

/// Does not wait for the end of the output, since a daemon such as an SSH control master can hold the pipes open.
fn transfer_until_exit(
    streams: &mut Streams,
    exit_reader: &PipeReader,
    mut monitor: ProgressMonitor,
) -> Result<(), CaptureError> {
    loop {
        let has_exited = poll_for_exit(exit_reader, streams.list_descriptors(), SAMPLE_INTERVAL)?;
        streams.transfer_available_data()?;
        if has_exited {
            return Ok(());
        }
        if let Some(cause) = monitor.detect_timeout() {
            return Err(CaptureError::TimedOut(cause));
        }
    }
}

/// Waits until the command exits, one of `descriptors` is ready, or `timeout` elapses. Returns true if it exited.
fn poll_for_exit<'a>(
    exit_reader: &'a PipeReader,
    mut descriptors: Vec<PollFd<'a>>,
    timeout: Duration,
) -> io::Result<bool> {
    descriptors.push(PollFd::new(exit_reader, PollFlags::IN));
    match poll(&mut descriptors, Some(&Timespec::try_from(timeout).map_err(io::Error::other)?)) {
        Ok(_) | Err(Errno::INTR) => Ok(descriptors.last().is_some_and(|exit| !exit.revents().is_empty())),
        Err(cause) => Err(cause.into()),
    }
}

/// Sends SIGTERM and then SIGKILL to `child`, its descendants, and its process group if it leads one. Errors are
/// ignored, since a signal fails only if its target no longer exists.
fn terminate_processes(mut child: Child, exit_reader: &PipeReader) {
    let leader = Pid::from_child(&child);
    let processes = ProcessTree::from_root(leader).unwrap_or_default().processes;
    if processes.is_empty() {
        kill_process(leader, Signal::TERM).ok();
    }
    // When bubblewrap exits, its command gets SIGKILL before it can remove its lock files.
    for process in processes.iter().filter(|process| process.name != "bwrap") {
        kill_process(process.pid, Signal::TERM).ok();
    }
    poll_for_exit(exit_reader, Vec::new(), TERMINATION_TIMEOUT).ok();
    kill_process_group(leader, Signal::KILL).ok();
    for pid in processes.iter().map(|process| process.pid).chain([leader]) {
        kill_process(pid, Signal::KILL).ok();
    }
    // A process in uninterruptible sleep outlives SIGKILL, so the caller must not wait for it.
    thread::Builder::new().spawn(move || child.wait()).ok();
}

struct ProgressMonitor {
    pid: Pid,
    timeouts: Timeouts,
    started_at: Instant,
    sampled_at: Instant,
    previous_sample: ProcessTree,
    /// This counts samples and not elapsed time, which would include time in which this process was suspended.
    idle_duration: Duration,
}

impl ProgressMonitor {
    fn new(pid: Pid, timeouts: Timeouts) -> Self {
        let started_at = Instant::now();
        let previous_sample = ProcessTree::default();
        Self { pid, timeouts, started_at, sampled_at: started_at, previous_sample, idle_duration: Duration::ZERO }
    }

    fn detect_timeout(&mut self) -> Option<TimeoutCause> {
        if self.sampled_at.elapsed() < SAMPLE_INTERVAL {
            return None;
        }
        self.sampled_at = Instant::now();
        if self.started_at.elapsed() > self.timeouts.total {
            return Some(TimeoutCause::Total(self.timeouts.total));
        }
        let sample = ProcessTree::from_root(self.pid)?;
        let has_progressed = sample.has_progressed_since(&self.previous_sample);
        self.idle_duration = if has_progressed { Duration::ZERO } else { self.idle_duration + SAMPLE_INTERVAL };
        self.previous_sample = sample;
        if self.idle_duration >= FIFO_TIMEOUT && self.previous_sample.is_opening_fifo() {
            Some(TimeoutCause::BlockedOnFifo)
        } else if self.idle_duration >= self.timeouts.idle {
            Some(TimeoutCause::Idle(self.timeouts.idle))
        } else {
            None
        }
    }
}

/// The nonblocking ends of a command's standard streams. A pipe is `None` once it is closed.
struct Streams<'a> {
    stdin: Option<PipeWriter>,
    remaining_input: &'a [u8],
    stdout: OutputStream,
    stderr: OutputStream,
}

impl<'a> Streams<'a> {
    /// Redirects the standard streams of `command`.
    fn from_command(command: &mut Command, input: &'a [u8]) -> io::Result<Self> {
        let stdin = if input.is_empty() {
            command.stdin(Stdio::null());
            None
        } else {
            let (reader, writer) = io::pipe()?;
            ioctl_fionbio(&writer, true)?;
            command.stdin(reader);
            Some(writer)
        };
        let (stdout, stdout_writer) = OutputStream::create_pipe()?;
        let (stderr, stderr_writer) = OutputStream::create_pipe()?;
        command.stdout(stdout_writer).stderr(stderr_writer);
        Ok(Self { stdin, remaining_input: input, stdout, stderr })
    }

    fn list_descriptors(&self) -> Vec<PollFd<'_>> {
        let readers = self.stdout.pipe.iter().chain(&self.stderr.pipe).map(|pipe| PollFd::new(pipe, PollFlags::IN));
        readers.chain(self.stdin.iter().map(|pipe| PollFd::new(pipe, PollFlags::OUT))).collect()
    }

    fn transfer_available_data(&mut self) -> io::Result<()> {
        if let Some(stdin) = &mut self.stdin {
            match stdin.write(self.remaining_input) {
                Ok(byte_count) => self.remaining_input = self.remaining_input.get(byte_count..).unwrap_or_default(),
                Err(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                // If the command stops reading, its exit status reports the cause.
                Err(_) => self.remaining_input = &[],
            }
            if self.remaining_input.is_empty() {
                self.stdin = None;
            }
        }
        self.stdout.read_available_data()?;
        self.stderr.read_available_data()?;
        self.stderr.content.truncate(MAX_STDERR_BYTES);
        Ok(())
    }
}

struct OutputStream {
    pipe: Option<PipeReader>,
    content: Vec<u8>,
}

impl OutputStream {
    fn create_pipe() -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        ioctl_fionbio(&reader, true)?;
        Ok((Self { pipe: Some(reader), content: Vec::new() }, writer))
    }

    fn read_available_data(&mut self) -> io::Result<()> {
        let Some(pipe) = &self.pipe else { return Ok(()) };
        match pipe.take(MAX_READ_BYTES).read_to_end(&mut self.content) {
            Ok(0) => self.pipe = None,
            Err(cause) if cause.kind() != ErrorKind::WouldBlock => return Err(cause),
            _ => {}
        }
        Ok(())
    }
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use super::*;

    const TIMEOUTS: Timeouts = Timeouts { total: Duration::from_secs(60), idle: Duration::from_secs(2) };

    fn run_script(script: &str, input: &[u8], timeouts: Timeouts) -> Result<Output, CaptureError> {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        capture_output(command, input, timeouts)
    }

    #[test]
    fn transfers_streams_larger_than_pipe_capacity() {
        let input = vec![b'x'; 5 << 20];
        let output = run_script("cat; echo failed >&2; exit 3", &input, TIMEOUTS).unwrap();
        assert!(output.stdout == input);
        assert_eq!(output.stderr, b"failed\n");
        assert_eq!(output.status.code(), Some(3));
    }

    #[test]
    fn ignores_input_that_command_does_not_read() {
        assert!(run_script("true", &vec![b'x'; 1 << 20], TIMEOUTS).unwrap().status.success());
    }

    #[test]
    fn returns_at_exit_while_daemon_holds_pipes() {
        let output = run_script("sleep 60 & echo $!", &[], TIMEOUTS).unwrap();
        let daemon = Pid::from_raw(String::from_utf8(output.stdout).unwrap().trim().parse().unwrap()).unwrap();
        kill_process(daemon, Signal::KILL).unwrap();
    }

    #[test]
    fn kills_idle_command_and_descendant_that_ignores_sigterm() {
        let lock_file = std::env::temp_dir().join(format!("teamplane-capture-{}", std::process::id()));
        let script = format!("trap '' TERM; exec >&- 2>&-; flock {lock_file:?} sleep 600; true");
        let result = run_script(&script, &[], TIMEOUTS);
        assert!(matches!(result, Err(CaptureError::TimedOut(TimeoutCause::Idle(_)))), "{result:?}");
        assert!(Command::new("flock").args(["-w", "60"]).arg(&lock_file).arg("true").status().unwrap().success());
        std::fs::remove_file(lock_file).unwrap();
    }

    #[test]
    fn allows_slow_silent_transfer_beyond_idle_timeout() {
        let script = "for index in $(seq 8); do echo data; sleep 0.5; done | cat > /dev/null";
        assert!(run_script(script, &[], TIMEOUTS).unwrap().status.success());
    }

    #[test]
    fn applies_only_total_timeout_to_busy_command() {
        let result = run_script("while :; do :; done", &[], Timeouts { total: Duration::from_secs(3), ..TIMEOUTS });
        assert!(matches!(result, Err(CaptureError::TimedOut(TimeoutCause::Total(_)))), "{result:?}");
    }
}
