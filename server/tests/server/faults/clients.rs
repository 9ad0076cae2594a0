//! The client workloads. A request without a response may or may not have been applied, so only successful
//! responses are recorded.

use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, RwLock};
use std::time::Duration;

use serde_json::{Value, json};

use super::history::{Acknowledgement, EventId};
use crate::support::{ApiResponse, DEFAULT_TIMEOUT, expect_string, send_request, wait_until};

const CONNECTION_ERROR_BACKOFF: Duration = Duration::from_millis(5);
const LEASE_KEYS: [&str; 5] = ["dir:a", "file:a/1", "file:a/2", "file:b", "file:c"];

/// The state that the client threads share with the fault injector.
pub struct Cluster {
    pub urls: RwLock<Vec<String>>,
    pub owner_token: String,
    pub stop_flag: AtomicBool,
    pub acknowledgements: Mutex<Vec<Acknowledgement>>,
}

/// Runs `request` on two threads concurrently, with the thread indexes 0 and 1.
fn race_two_requests(request: impl Fn(usize) -> Option<()> + Sync) {
    std::thread::scope(|scope| {
        scope.spawn(|| request(0));
        scope.spawn(|| request(1));
    });
}

impl Cluster {
    /// Runs one client until `stop_flag` is set. `seed` also selects the workload.
    pub fn run_client(&self, seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        while !self.is_stopping() {
            if seed.is_multiple_of(3) {
                self.contend_for_task(random.u64(..));
            } else {
                self.contend_for_lease(&mut random);
            }
        }
    }

    /// Reads the event stream until `stop_flag` is set, and resumes it after each disconnection.
    pub fn follow_stream(&self) -> Vec<EventId> {
        let authorization = format!("Bearer {}", self.owner_token);
        let mut received: Vec<EventId> = Vec::new();
        while !self.is_stopping() {
            let last_event_id = received.last().map_or(1, |event| event.seq).to_string();
            let headers = [("authorization", authorization.as_str()), ("last-event-id", &last_event_id)];
            let mut stream = None;
            wait_until(DEFAULT_TIMEOUT, "a server accepts the stream request", || {
                if let Ok(response) = send_request(&self.choose_url(), "GET /v1/stream", &headers, "")
                    && response.status().is_success()
                {
                    stream = Some(BufReader::new(response.into_body().into_reader()));
                }
                stream.is_some() || self.is_stopping()
            });
            let Some(stream) = stream else { break };
            for line in stream.lines().map_while(Result::ok).take_while(|_| !self.is_stopping()) {
                if let Some(data) = line.strip_prefix("data: ")
                    && let Ok(event) = data.parse::<Value>()
                {
                    received.extend(EventId::from_event(&event));
                }
            }
        }
        received
    }

    fn is_stopping(&self) -> bool {
        self.stop_flag.load(Ordering::Relaxed)
    }

    fn choose_url(&self) -> String {
        fastrand::choice(self.urls.read().unwrap().iter()).unwrap().clone()
    }

    /// Sends a request to a random server. Returns `None` if the connection fails.
    fn call_random_server(&self, token: &str, request_line: &str, body: Value) -> Option<ApiResponse> {
        let authorization = format!("Bearer {token}");
        let result =
            send_request(&self.choose_url(), request_line, &[("authorization", &authorization)], &body.to_string());
        let Ok(mut response) = result else {
            std::thread::sleep(CONNECTION_ERROR_BACKOFF);
            return None;
        };
        let response_text = response.body_mut().read_to_string().ok()?;
        assert_ne!(response.status(), 500, "{request_line}: {response_text}");
        let body = if response.status().is_success() { response_text.parse().unwrap() } else { Value::Null };
        Some(ApiResponse { status: response.status().as_u16(), body })
    }

    /// Returns the response body if the request succeeds.
    fn try_call(&self, token: &str, request_line: &str, body: Value) -> Option<Value> {
        let response = self.call_random_server(token, request_line, body)?;
        (200..300).contains(&response.status).then_some(response.body)
    }

    fn try_call_as_owner(&self, request_line: &str, body: Value) -> Option<Value> {
        self.try_call(&self.owner_token, request_line, body)
    }

    fn record_acknowledgement(&self, acknowledgement: Acknowledgement) {
        self.acknowledgements.lock().unwrap().push(acknowledgement);
    }

    fn contend_for_lease(&self, random: &mut fastrand::Rng) -> Option<()> {
        let key = LEASE_KEYS[random.usize(0..LEASE_KEYS.len())];
        if let Some(lease) = self.try_call_as_owner("POST /v1/leases", json!({ "key": key, "ttlSeconds": 30 })) {
            self.record_acknowledgement(Acknowledgement::Logged {
                event_type: "lease.acquired",
                id: expect_string(&lease["id"]),
            });
            return self.release_lease(&lease);
        }
        // A request whose response was lost may hold the key, so one failure in four releases a live lease.
        let live_leases = self.try_call_as_owner("GET /v1/leases?live=true", Value::Null)?;
        if random.u8(0..4) != 0 {
            return None;
        }
        self.release_lease(live_leases["leases"].get(0)?)
    }

    fn release_lease(&self, lease: &Value) -> Option<()> {
        let id = expect_string(&lease["id"]);
        self.try_call_as_owner(&format!("DELETE /v1/leases/{id}"), Value::Null)?;
        self.record_acknowledgement(Acknowledgement::Logged { event_type: "lease.ended", id });
        Some(())
    }

    /// Creates a task, races two claims for it, and races two uses of an approval under the winning claim.
    fn contend_for_task(&self, worker_prefix: u64) -> Option<()> {
        let task_id = expect_string(&self.try_call_as_owner("POST /v1/tasks", json!({ "title": "Work" }))?["id"]);
        let winner_token = Mutex::new(None);
        race_two_requests(|thread_index| {
            let request = json!({ "task": task_id, "worker": format!("{worker_prefix}-{thread_index}") });
            let claim = self.try_call_as_owner("POST /v1/plan/next", request)?;
            *winner_token.lock().unwrap() = Some(claim["token"].as_str()?.to_owned());
            self.record_acknowledgement(Acknowledgement::TaskClaimed { task_id: task_id.clone() });
            Some(())
        });
        if let Some(task_token) = winner_token.into_inner().unwrap() {
            self.contend_for_approval(&task_token);
        }
        self.close_task(&task_id);
        Some(())
    }

    /// Retries until a server gives a definitive response. Otherwise unclosed tasks would exhaust the owner's
    /// claim quota.
    fn close_task(&self, task_id: &str) {
        let request_line = format!("POST /v1/tasks/{task_id}/close");
        wait_until(DEFAULT_TIMEOUT, "a server processes the close request", || {
            let response = self.call_random_server(&self.owner_token, &request_line, json!({}));
            let is_definitive = response.is_some_and(|response| !matches!(response.status, 429 | 500..));
            is_definitive || self.is_stopping()
        });
    }

    fn contend_for_approval(&self, task_token: &str) -> Option<()> {
        let mut force_push =
            json!({ "action": "git.push", "resource": "branch:main", "fields": { "request": { "force": true } } });
        let id = expect_string(&self.try_call(task_token, "POST /v1/approvals", force_push.clone())?["id"]);
        self.try_call_as_owner(&format!("POST /v1/approvals/{id}/resolve"), json!({ "approve": true }))?;
        self.record_acknowledgement(Acknowledgement::Logged { event_type: "approval.resolved", id: id.clone() });
        force_push["approvalId"] = json!(id);
        race_two_requests(|_| {
            let response = self.try_call(task_token, "POST /v1/authorize", force_push.clone())?;
            if response["decision"] == "allow" {
                self.record_acknowledgement(Acknowledgement::ApprovalConsumed { approval_id: id.clone() });
            }
            Some(())
        });
        Some(())
    }
}
