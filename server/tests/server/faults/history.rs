//! The record of a fault-injection run, and the consistency rules that it must satisfy.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::support::expect_string;

/// A write that a server acknowledged to a client.
#[derive(Clone)]
pub enum Acknowledgement {
    /// The audit log must contain an event of `event_type` for `id`.
    Logged {
        event_type: &'static str,
        id: String,
    },
    TaskClaimed {
        task_id: String,
    },
    ApprovalConsumed {
        approval_id: String,
    },
}

impl Acknowledgement {
    pub fn is_task_claim(&self) -> bool {
        matches!(self, Self::TaskClaimed { .. })
    }

    pub fn is_approval_use(&self) -> bool {
        matches!(self, Self::ApprovalConsumed { .. })
    }
}

/// The identity of an event in the audit log.
#[derive(Clone, PartialEq)]
pub struct EventId {
    pub seq: u64,
    hash: String,
}

impl EventId {
    /// Returns `None` if `event` has no `seq`, as the stream's `hello` message does not.
    pub fn from_event(event: &Value) -> Option<Self> {
        Some(Self { seq: event["seq"].as_u64()?, hash: expect_string(&event["hash"]) })
    }
}

#[derive(Clone)]
pub struct History {
    pub acknowledgements: Vec<Acknowledgement>,
    /// The exported audit log.
    pub log: Vec<Value>,
    /// The events that the stream client received, starting with the second event of the log.
    pub streamed_events: Vec<EventId>,
    pub is_chain_valid: bool,
}

/// Returns the type of `event`, with lease releases and expirations both mapped to `lease.ended`.
fn normalize_event_type(event: &Value) -> &str {
    match event["type"].as_str().unwrap() {
        "lease.released" | "lease.expired" => "lease.ended",
        other => other,
    }
}

impl History {
    pub fn format_summary(&self) -> String {
        format!(
            "{} acknowledged writes, including {} claims and {} consumed approvals; {} events logged, {} streamed",
            self.acknowledgements.len(),
            self.acknowledgements.iter().filter(|write| write.is_task_claim()).count(),
            self.acknowledgements.iter().filter(|write| write.is_approval_use()).count(),
            self.log.len(),
            self.streamed_events.len(),
        )
    }

    pub fn find_violations(&self) -> Vec<String> {
        let mut violations = self.find_acknowledgement_violations();
        violations.extend(self.find_log_violations());
        if !self.is_stream_prefix_of_log() {
            violations.push("stream skipped or repeated an event".into());
        }
        if !self.is_chain_valid {
            violations.push("hash chain is invalid".into());
        }
        violations
    }

    fn is_stream_prefix_of_log(&self) -> bool {
        let logged_events: Vec<_> = self.log.iter().skip(1).map(|event| EventId::from_event(event).unwrap()).collect();
        !self.streamed_events.is_empty() && logged_events.starts_with(&self.streamed_events)
    }

    /// Checks that each acknowledged write is in the log, and that no claim or approval was granted twice.
    fn find_acknowledgement_violations(&self) -> Vec<String> {
        let mut logged_writes = HashSet::new();
        for event in &self.log {
            for id in [&event["data"]["id"], &event["task"]].into_iter().filter_map(Value::as_str) {
                logged_writes.insert((normalize_event_type(event), id));
            }
        }
        let mut violations = Vec::new();
        let mut granted_ids = HashSet::new();
        for acknowledgement in &self.acknowledgements {
            let (event_type, id, duplicate_violation) = match acknowledgement {
                Acknowledgement::Logged { event_type, id } => (*event_type, id, None),
                Acknowledgement::TaskClaimed { task_id } => ("mandate.issued", task_id, Some("task claimed twice")),
                Acknowledgement::ApprovalConsumed { approval_id } => {
                    ("approval.consumed", approval_id, Some("approval consumed twice"))
                }
            };
            if !logged_writes.contains(&(event_type, id)) {
                violations.push(format!("acknowledged write lost: {event_type} {id}"));
            }
            if let Some(violation) = duplicate_violation
                && !granted_ids.insert(id)
            {
                violations.push(format!("{violation}: {id}"));
            }
        }
        violations
    }

    /// Checks that live leases never overlap, fencing numbers increase, and each approval is consumed once.
    fn find_log_violations(&self) -> Vec<String> {
        let mut violations = Vec::new();
        let mut previous_fencing = 0;
        let mut consumed_approval_ids = HashSet::new();
        let mut paths_by_lease_id: HashMap<String, String> = HashMap::new();
        for event in &self.log {
            let data = &event["data"];
            let seq = &event["seq"];
            match normalize_event_type(event) {
                "lease.acquired" => {
                    let path = format!("{}/", expect_string(&data["key"]).split_once(':').unwrap().1);
                    if paths_by_lease_id.values().any(|held| held.starts_with(&path) || path.starts_with(held)) {
                        violations.push(format!("leases overlap at seq {seq}"));
                    }
                    let fencing = data["fencing"].as_u64().unwrap();
                    if fencing <= previous_fencing {
                        violations.push(format!("fencing number did not increase at seq {seq}"));
                    }
                    previous_fencing = fencing;
                    paths_by_lease_id.insert(expect_string(&data["id"]), path);
                }
                "lease.ended" => {
                    paths_by_lease_id.remove(&expect_string(&data["id"]));
                }
                "approval.consumed" if !consumed_approval_ids.insert(expect_string(&data["id"])) => {
                    violations.push(format!("approval consumed twice at seq {seq}"));
                }
                _ => {}
            }
        }
        violations
    }
}
