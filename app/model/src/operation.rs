//! The definition of an operation, and the `Api` trait through which every adapter calls one.

use std::pin::Pin;

use macro_rules_attribute::apply;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Result;
use crate::id::ProjectName;

pub const MANDATE_HEADER: &str = "x-teamplane-mandate";
pub const PROJECT_HEADER: &str = "x-teamplane-project";
pub const WORKER_HEADER: &str = "x-teamplane-worker";
pub const APPROVAL_HEADER: &str = "x-teamplane-approval";
/// The project of the client's checkout. It applies when neither the request nor the credential names a project.
pub const WORKSPACE_HEADER: &str = "x-teamplane-workspace";

/// An operation is its input type. `operation!` declares the rest.
pub trait Operation: Serialize + DeserializeOwned + Send + 'static {
    type Output: Serialize + DeserializeOwned + Send + 'static;
    const SPEC: &'static Spec;
}

#[apply(unit_enum)]
pub enum Method {
    Get,
    Post,
    Put,
    Delete,
}

/// The access level that an operation requires. Policy, mandate and lease are checked after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Public,
    /// Any valid token, with or without a project.
    SignedIn,
    /// Any role in the project.
    Member,
    /// An owner or maintainer who presents no mandate.
    Lead,
    /// An owner who presents no mandate.
    Owner,
    /// The team's owner, presenting no mandate.
    TeamOwner,
}

#[derive(Debug)]
pub struct Spec {
    pub name: &'static str,
    pub method: Method,
    /// The route. A `{name}` segment is the input's field of that name.
    pub path: &'static str,
    pub status: u16,
    pub access: Access,
    /// Whether a task token may call the operation.
    pub task_tokens: bool,
    /// Whether the holder of an ended mandate may call the operation, to read the task's outcome.
    pub ended_mandates: bool,
    /// Whether the operation looks up the caller's claim itself. Any other operation that task tokens may call runs
    /// under that claim's mandate.
    pub finds_own_claim: bool,
    pub max_body_bytes: usize,
}

impl Spec {
    const fn new(method: Method, name: &'static str, path: &'static str) -> Self {
        Self {
            name,
            method,
            path,
            status: 200,
            access: Access::Member,
            task_tokens: false,
            ended_mandates: false,
            finds_own_claim: false,
            max_body_bytes: 1 << 20,
        }
    }

    pub const fn new_get(name: &'static str, path: &'static str) -> Self {
        Self::new(Method::Get, name, path)
    }

    pub const fn new_post(name: &'static str, path: &'static str) -> Self {
        Self::new(Method::Post, name, path)
    }

    pub const fn new_put(name: &'static str, path: &'static str) -> Self {
        Self::new(Method::Put, name, path)
    }

    pub const fn new_delete(name: &'static str, path: &'static str) -> Self {
        Self::new(Method::Delete, name, path)
    }

    pub const fn with_created_status(self) -> Self {
        Self { status: 201, ..self }
    }

    pub const fn access(self, access: Access) -> Self {
        Self { access, ..self }
    }

    pub const fn allow_task_tokens(self) -> Self {
        Self { task_tokens: true, ..self }
    }

    pub const fn allow_workers(self) -> Self {
        Self { task_tokens: true, finds_own_claim: true, ..self }
    }

    pub const fn allow_ended_mandates(self) -> Self {
        Self { ended_mandates: true, ..self }
    }

    pub const fn with_max_body_mib(self, mebibytes: usize) -> Self {
        Self { max_body_bytes: mebibytes << 20, ..self }
    }

    /// Returns true if the input is sent in the query string.
    pub fn has_query(&self) -> bool {
        matches!(self.method, Method::Get | Method::Delete)
    }

    /// Returns the names of the input fields that are sent in the path.
    pub fn iter_path_fields(&self) -> impl Iterator<Item = &'static str> {
        self.path.split('/').filter_map(|segment| segment.strip_circumfix('{', '}'))
    }
}

/// The credentials of a request. The type has no `Debug`, so that it cannot be logged.
#[derive(Clone, Default)]
pub struct Credentials {
    pub token: Option<String>,
    /// A signed mandate.
    pub mandate: Option<String>,
    pub project: Option<ProjectName>,
    pub workspace: Option<ProjectName>,
    /// The name of the agent's run, under which it claims.
    pub worker: Option<String>,
    /// The ids of approvals to consume, separated by commas.
    pub approval: Option<String>,
}

impl Credentials {
    pub fn from_token(token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..Self::default() }
    }
}

pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// The operations as one caller invokes them: on the engine in process, or on a server over HTTP.
pub trait Api: Send + Sync {
    /// Returns the operation's output as JSON text.
    fn call(&self, spec: &'static Spec, input: Value) -> BoxFuture<'_, Result<String>>;
}

impl dyn Api + '_ {
    pub async fn run<O: Operation>(&self, input: O) -> Result<O::Output> {
        let reply = self.call(O::SPEC, serde_json::to_value(input)?).await?;
        Ok(serde_json::from_str(&reply)?)
    }

    /// Fetches every page of a list. `build_request` takes a cursor; `split_reply` returns a page's items and next
    /// cursor.
    pub async fn fetch_all_pages<O: Operation, T, C>(
        &self,
        build_request: impl Fn(Option<C>) -> O,
        split_reply: impl Fn(O::Output) -> (Vec<T>, Option<C>),
    ) -> Result<Vec<T>> {
        let mut all_items = Vec::new();
        let mut cursor = None;
        loop {
            let (items, next_cursor) = split_reply(self.run(build_request(cursor)).await?);
            all_items.extend(items);
            if next_cursor.is_none() {
                return Ok(all_items);
            }
            cursor = next_cursor;
        }
    }
}

/// The reply of an operation that returns no data.
#[apply(wire)]
pub struct Done {
    pub ok: bool,
}

pub const DONE: Done = Done { ok: true };

const MAX_PAGE_SIZE: u32 = 1000;

/// Returns `limit` clamped to `1..=MAX_PAGE_SIZE`, or the maximum if `limit` is `None`.
pub fn clamp_page_size(limit: Option<u32>) -> usize {
    limit.unwrap_or(MAX_PAGE_SIZE).clamp(1, MAX_PAGE_SIZE) as usize
}
