//! Runs a command under timeouts and an output limit, and kills its whole process group afterwards.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use teamplane_model::Result;
use teamplane_model::error::IoContext;
use teamplane_model::gate::CheckRun;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::watch::Sender;

use crate::output::{MAX_BUFFERED_BYTES, OutputBuffer};
use crate::process_tree::ProcessTree;

const MAX_OUTPUT_BYTES: usize = 256 << 20;
/// Without a sandbox, a process can leave its group and hold the pipe open after the group is killed.
const OUTPUT_DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
const SAMPLES_PER_IDLE_TIMEOUT: u32 = 6;

/// A child that leads its own process group. Dropping it kills the group.
pub struct ProcessGroup {
    pub child: tokio::process::Child,
    leader: Option<Pid>,
}

impl ProcessGroup {
    pub fn spawn(mut command: Command) -> Result<Self> {
        command.process_group(0);
        let program = command.get_program().to_owned();
        let child = tokio::process::Command::from(command).spawn().io_context(|| format!("start {program:?}"))?;
        let leader = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        Ok(Self { child, leader })
    }

    fn kill_processes(&mut self) {
        if let Some(leader) = self.leader.take() {
            // The call fails only if the group is already empty.
            kill_process_group(leader, Signal::KILL).ok();
        }
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.kill_processes();
    }
}

#[derive(Clone, Copy)]
pub struct Timeouts {
    pub total: Duration,
    /// How long the command may make no progress.
    pub idle: Duration,
}

enum OutputEnd {
    Closed,
    LimitExceeded,
}

/// Runs `command`, writing its stdout and stderr to `output`. `label` names the command in the result.
pub async fn run_command(
    label: &str,
    mut command: Command,
    timeouts: Timeouts,
    output: &Sender<OutputBuffer>,
) -> Result<CheckRun> {
    let started_at = Instant::now();
    let mut reader = redirect_output(&mut command).io_context(|| "create a pipe".into())?;
    let mut group = ProcessGroup::spawn(command)?;

    let leader = group.leader;
    let outcome = tokio::select! {
        status = group.child.wait() => Ok(status.io_context(|| format!("wait for {label:?}"))?.code()),
        OutputEnd::LimitExceeded = read_output(&mut reader, output) => {
            Err(format!("it printed more than {} MiB", MAX_OUTPUT_BYTES >> 20))
        }
        () = tokio::time::sleep(timeouts.total) => Err(format!("it ran longer than {:?}", timeouts.total)),
        Some(()) = wait_until_idle(timeouts.idle, leader, output), if timeouts.idle < timeouts.total => {
            Err(format!("it was idle for {:?}", timeouts.idle))
        }
    };
    group.kill_processes();
    tokio::time::timeout(OUTPUT_DRAIN_TIMEOUT, read_output(&mut reader, output)).await.ok();

    if let Err(reason) = &outcome {
        let notice = format!("\nteamplane: stopped, because {reason}\n");
        output.send_modify(|buffer| buffer.append_bytes(notice.as_bytes()));
    }
    let exit_code = outcome.ok().flatten();
    Ok(CheckRun {
        command: label.into(),
        ok: exit_code == Some(0),
        code: exit_code,
        output: output.borrow().get_final_output(),
        duration_ms: started_at.elapsed().as_millis().try_into().unwrap_or(u64::MAX),
    })
}

/// Closes the command's stdin, and returns the read end of one pipe that receives its stdout and stderr.
fn redirect_output(command: &mut Command) -> std::io::Result<Receiver> {
    let (reader, writer) = std::io::pipe()?;
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    Receiver::from_owned_fd(reader.into())
}

async fn read_output(reader: &mut Receiver, output: &Sender<OutputBuffer>) -> OutputEnd {
    let mut total_bytes = 0;
    let mut chunk = Vec::with_capacity(MAX_BUFFERED_BYTES);
    while total_bytes <= MAX_OUTPUT_BYTES {
        match reader.read_buf(&mut chunk).await {
            Ok(0) | Err(_) => return OutputEnd::Closed,
            Ok(byte_count) => total_bytes += byte_count,
        }
        output.send_modify(|buffer| buffer.append_bytes(&chunk));
        chunk.clear();
    }
    OutputEnd::LimitExceeded
}

/// Completes once the process tree of `leader` has neither printed nor used the CPU for `idle_timeout`. Returns `None`
/// if its CPU time cannot be read.
async fn wait_until_idle(idle_timeout: Duration, leader: Option<Pid>, output: &Sender<OutputBuffer>) -> Option<()> {
    let leader = leader?;
    let mut output_changes = output.subscribe();
    let mut previous_sample = ProcessTree::default();
    let mut idle_sample_count = 0;
    while idle_sample_count < SAMPLES_PER_IDLE_TIMEOUT {
        tokio::time::sleep(idle_timeout / SAMPLES_PER_IDLE_TIMEOUT).await;
        let sample = ProcessTree::from_root(leader)?;
        let has_printed = output_changes.borrow_and_update().has_changed();
        let has_used_cpu = sample.has_used_cpu_since(&previous_sample);
        idle_sample_count = if has_printed || has_used_cpu { 0 } else { idle_sample_count + 1 };
        previous_sample = sample;
    }
    Some(())
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use super::*;

    async fn run_script(script: &str) -> String {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        let timeouts = Timeouts { total: Duration::from_secs(4), idle: Duration::from_millis(1800) };
        run_command(script, command, timeouts, &Sender::default()).await.unwrap().output
    }

    #[tokio::test]
    async fn applies_idle_timeout_only_without_output_and_cpu_use() {
        let (sleeping, printing, computing) = tokio::join!(
            run_script("exec sleep 60"),
            run_script("while :; do echo; sleep 0.1; done"),
            run_script("sh -c 'while :; do :; done'; true")
        );
        assert!(sleeping.contains("was idle"), "{sleeping}");
        assert!(printing.contains("ran longer"), "{printing}");
        assert!(computing.contains("ran longer"), "{computing}");
    }
}
