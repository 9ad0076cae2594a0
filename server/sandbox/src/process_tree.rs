//! Reads the state of a process and its descendants from `/proc`.

use std::fs;

use rustix::process::Pid;

/// An idle event loop still wakes occasionally.
const MAX_IDLE_TICKS_PER_SAMPLE: u64 = 2;
/// The kernel functions in which `open` waits for the other end of a FIFO. Which one shows depends on inlining.
const FIFO_WAIT_CHANNELS: [&str; 2] = ["wait_for_partner", "fifo_open"];

pub struct ProcessStatus {
    pub pid: Pid,
    pub name: String,
    /// True if the process is running, or waits for a CPU or a disk.
    is_active: bool,
    /// The sum of `utime`, `stime`, `cutime` and `cstime`, which includes reaped descendants.
    cpu_ticks: u64,
    /// The bytes that the process has read and written, on files, pipes and sockets.
    io_bytes: u64,
}

/// A sample of a process and all its descendants. The default has no process.
#[derive(Default)]
pub struct ProcessTree {
    /// A process precedes its descendants.
    pub processes: Vec<ProcessStatus>,
}

impl ProcessTree {
    /// Returns `None` if `/proc` does not show `root` and its children.
    pub fn from_root(root: Pid) -> Option<Self> {
        let mut processes = vec![read_process_status(root)?];
        let mut pending_pids = Vec::new();
        append_child_pids(root, &mut pending_pids)?;
        // A descendant or one of its threads can exit between two reads, so these failures are ignored.
        while let Some(pid) = pending_pids.pop() {
            processes.extend(read_process_status(pid));
            append_child_pids(pid, &mut pending_pids);
        }
        Some(Self { processes })
    }

    pub fn has_used_cpu_since(&self, previous: &Self) -> bool {
        let sum_ticks = |tree: &Self| tree.processes.iter().map(|process| process.cpu_ticks).sum::<u64>();
        sum_ticks(self).abs_diff(sum_ticks(previous)) > MAX_IDLE_TICKS_PER_SAMPLE
    }

    /// Returns true if a process is active, or has used the CPU or transferred data since `previous`.
    pub fn has_progressed_since(&self, previous: &Self) -> bool {
        let sum_bytes = |tree: &Self| tree.processes.iter().map(|process| process.io_bytes).sum::<u64>();
        self.processes.iter().any(|process| process.is_active)
            || self.has_used_cpu_since(previous)
            || sum_bytes(self) != sum_bytes(previous)
    }

    /// Returns true if a process is now waiting for the other end of a FIFO to be opened.
    pub fn is_opening_fifo(&self) -> bool {
        self.processes.iter().any(|process| {
            let channel = read_process_file(process.pid, "wchan").unwrap_or_default();
            FIFO_WAIT_CHANNELS.iter().any(|name| channel.starts_with(name))
        })
    }
}

fn read_process_status(pid: Pid) -> Option<ProcessStatus> {
    let stat = read_process_file(pid, "stat")?;
    let (name, remainder) = stat.split_once('(')?.1.rsplit_once(')')?;
    let mut fields = remainder.split_whitespace();
    let is_active = matches!(fields.next()?, "R" | "D");
    let cpu_ticks = fields.skip(10).take(4).filter_map(|field| field.parse::<u64>().ok()).sum();
    let io_counters = read_process_file(pid, "io").unwrap_or_default();
    let byte_counts =
        io_counters.lines().filter_map(|line| line.strip_prefix("rchar: ").or(line.strip_prefix("wchar: ")));
    let io_bytes = byte_counts.filter_map(|count| count.parse::<u64>().ok()).sum();
    Some(ProcessStatus { pid, name: name.into(), is_active, cpu_ticks, io_bytes })
}

fn read_process_file(pid: Pid, name: &str) -> Option<String> {
    fs::read_to_string(format!("/proc/{}/{name}", pid.as_raw_nonzero())).ok()
}

/// Appends the children of every thread of `pid` to `pids`. Returns `None` at the first that cannot be read.
fn append_child_pids(pid: Pid, pids: &mut Vec<Pid>) -> Option<()> {
    for thread in fs::read_dir(format!("/proc/{}/task", pid.as_raw_nonzero())).ok()?.flatten() {
        let children = fs::read_to_string(thread.path().join("children")).ok()?;
        pids.extend(children.split_whitespace().filter_map(|child| Pid::from_raw(child.parse().ok()?)));
    }
    Some(())
}
