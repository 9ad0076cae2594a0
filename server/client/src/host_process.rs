//! Finds the host's process, which is an ancestor of both its hooks and its MCP server.

use std::fs;
use std::os::unix::process::parent_id;
use std::process::Command;

/// Programs that may run between a host and this process.
const INTERMEDIATE_PROGRAMS: [&str; 11] =
    ["sh", "bash", "dash", "zsh", "fish", "ksh", "ash", "busybox", "env", "timeout", "teamplane"];

struct ProcessInfo {
    name: String,
    parent_pid: u32,
    /// Distinguishes two processes that had the same pid.
    start_time: String,
}

/// Returns a key that is equal for all children of one host window, and differs between windows. Codex can serve all
/// its windows from one `app-server` process; the key is then `codex_session`.
pub fn compute_window_key(codex_session: Option<&str>) -> String {
    let mut pid = parent_id();
    let host = loop {
        match read_process_info(pid) {
            Some(process) if INTERMEDIATE_PROGRAMS.contains(&process.name.as_str()) && process.parent_pid > 1 => {
                pid = process.parent_pid;
            }
            process => break process,
        }
    };
    if let Some(session) = codex_session
        && read_command_line(pid).is_some_and(|command_line| command_line.contains("app-server"))
    {
        return session.into();
    }
    format!("{pid} {}", host.map(|host| host.start_time).unwrap_or_default())
}

fn read_command_line(pid: u32) -> Option<String> {
    fs::read_to_string(format!("/proc/{pid}/cmdline")).ok().or_else(|| run_ps(pid, "command="))
}

fn run_ps(pid: u32, columns: &str) -> Option<String> {
    let mut command = Command::new("ps");
    command.args(["-o", columns, "-p", &pid.to_string()]).env("LC_ALL", "C").env("TZ", "UTC");
    String::from_utf8(command.output().ok()?.stdout).ok()
}

fn read_process_info(pid: u32) -> Option<ProcessInfo> {
    if cfg!(target_os = "linux") { ProcessInfo::from_procfs(pid) } else { ProcessInfo::from_ps(pid) }
}

impl ProcessInfo {
    /// Reads the fields `comm`, `ppid` and `starttime` of proc_pid_stat(5).
    fn from_procfs(pid: u32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(')')?;
        let mut fields = fields.split_whitespace();
        let parent_pid = fields.nth(1)?.parse().ok()?;
        let start_time = fields.nth(17)?.into();
        Some(Self { name: name.into(), parent_pid, start_time })
    }

    fn from_ps(pid: u32) -> Option<Self> {
        let row = run_ps(pid, "ppid=,lstart=,ucomm=")?;
        let mut fields = row.split_whitespace();
        let parent_pid = fields.next()?.parse().ok()?;
        let start_time = fields.by_ref().take(5).collect();
        Some(Self { name: fields.collect(), parent_pid, start_time })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_current_process_from_procfs_and_ps() {
        for process in [read_process_info(std::process::id()), ProcessInfo::from_ps(std::process::id())] {
            let process = process.unwrap();
            assert_eq!(process.parent_pid, parent_id());
            assert!(process.name.starts_with("teamplane"));
            assert!(!process.start_time.is_empty());
        }
    }
}
