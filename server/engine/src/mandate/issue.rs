//! Issues a root mandate, or derives a narrower mandate from a parent.

use std::str::FromStr;
use std::sync::Arc;

use serde::Serialize;
use teamplane_model::id::{MandateId, PrincipalId, TaskId};
use teamplane_model::mandate::{
    Claims, DEFAULT_ACTIONS, DEFAULT_MAX_WRITES, DeriveMandate, DerivedMandate, IssueMandate, IssuedMandate, Limits,
    Mandate, MandateScope, SignedMandate, TTL_BOUNDS, Terms,
};
use teamplane_model::plan::Node;
use teamplane_model::{Error, ErrorCode, EventType, RepoPath, Resource, Result, Scope, Timestamp};
use teamplane_os::random::generate_random_hex;

use super::sign_claims;
use crate::authorization::Request;
use crate::authorization::mandates::list_mandate_chain;
use crate::identity::derive_task_token;
use crate::kernel::{build_mandate_expired_error, build_mandate_revoked_error};
use crate::task::find_open_task;
use crate::{ReadContext, RequestContext, Tx};

const MAX_DEPTH: usize = 16;
const MAX_CHILDREN: usize = 1000;

/// The permissions of a mandate that is about to be issued.
#[derive(Debug, Clone)]
pub struct Grant {
    pub subject: PrincipalId,
    pub task: TaskId,
    pub scope: MandateScope,
    pub max_writes: u64,
    pub expires_at: Timestamp,
}

impl Grant {
    /// Returns the default grant for `task`: its branch and base branch, the `team` memory namespace, and the default
    /// actions, write limit and TTL.
    pub fn from_task(view: &ReadContext, subject: &PrincipalId, task: &Node, paths: Scope) -> Result<Self> {
        let base_branch = task.base_branch.as_ref().unwrap_or(&view.require_project()?.base_branch).clone();
        let branches = task.get_branch().into_iter().chain([base_branch]).collect();
        Ok(Self {
            subject: subject.clone(),
            task: task.task_id.clone().ok_or_else(|| Error::not_found(ErrorCode::TaskNotFound, &task.id))?,
            scope: MandateScope {
                paths,
                actions: DEFAULT_ACTIONS.map(Into::into).into(),
                branches,
                memory: vec!["team".parse()?],
            },
            max_writes: DEFAULT_MAX_WRITES,
            expires_at: view.now.add_seconds(TTL_BOUNDS.default_seconds),
        })
    }

    /// Returns a grant with the same permissions as `claims`.
    fn from_claims(claims: &Claims) -> Self {
        Self {
            subject: claims.subject.clone(),
            task: claims.task.clone(),
            scope: claims.scope.clone(),
            max_writes: claims.limits.max_writes,
            expires_at: claims.exp,
        }
    }

    /// Replaces each part of the grant that `terms` sets, and validates the result.
    fn with_terms(mut self, terms: Terms, now: Timestamp) -> Result<Self> {
        let scope = &mut self.scope;
        if let Some(paths) = terms.paths {
            scope.paths = Scope::parse(&paths).map_err(|error| error.with_code(ErrorCode::InvalidMandatePath))?;
        }
        if scope.paths.is_empty() {
            return Err(Error::invalid(ErrorCode::InvalidMandate, "a mandate needs at least one path")
                .with_hint("set `paths`, for example to src/auth"));
        }
        if let Some(actions) = terms.actions {
            scope.actions = actions;
        }
        if let Some(namespaces) = terms.memory {
            scope.memory = parse_scope_items(&namespaces)?;
        }
        if scope.actions.iter().any(|action| action.trim().is_empty()) || scope.memory.iter().any(RepoPath::is_root) {
            return Err(Error::invalid(ErrorCode::InvalidMandate, "an item of `actions` or `memory` is blank"));
        }
        if let Some(max_writes) = terms.max_writes {
            self.max_writes = u64::try_from(max_writes).map_err(|_| {
                let message = format!("invalid `maxWrites` {max_writes}: expected 0 or more");
                Error::invalid(ErrorCode::InvalidMaxWrites, message)
            })?;
        }
        self.max_writes = self.max_writes.min(u32::MAX.into());
        if let Some(branches) = terms.branches {
            scope.branches = parse_scope_items(&branches)?;
        }
        if terms.ttl_seconds.is_some() {
            self.expires_at = now.add_seconds(TTL_BOUNDS.clamp_seconds(terms.ttl_seconds));
        }
        Ok(self)
    }

    /// Authorizes `mandate.issue` with the grant as facts, and caps its expiry at the policy's `ttlSeconds`.
    fn apply_policy(mut self, tx: &mut Tx) -> Result<Self> {
        let request = Request::new("mandate.issue", Resource::from_task_id(&self.task)?)
            .with_fact("subject", &self.subject)
            .with_fact("toSelf", self.subject == *tx.caller.get_id())
            .with_fact("paths", &self.scope.paths)
            .with_fact("actions", &self.scope.actions)
            .with_fact("branches", &self.scope.branches)
            .with_fact("memory", &self.scope.memory)
            .with_fact("maxWrites", self.max_writes);
        let max_ttl_seconds = tx.authorize_request(&request)?.cap_seconds(TTL_BOUNDS.max_seconds);
        self.expires_at = self.expires_at.min(tx.now.add_seconds(max_ttl_seconds));
        Ok(self)
    }

    /// Returns the claims of a new mandate, with the caller as its issuer.
    fn into_claims(self, tx: &Tx) -> Result<Claims> {
        Ok(Claims {
            v: 1,
            id: tx.generate_id(),
            project: tx.get_project_name().clone(),
            issuer: tx.caller.get_id().clone(),
            subject: self.subject,
            task: self.task,
            scope: self.scope,
            limits: Limits { max_writes: self.max_writes, expires_at: self.expires_at },
            policy_version: tx.get_policy()?.version,
            iat: tx.now,
            exp: self.expires_at,
            nonce: generate_random_hex::<12>()?,
        })
    }
}

/// Parses branch names or memory namespaces. An `invalid_path` error is reported as `invalid_mandate`.
fn parse_scope_items<T: FromStr<Err = Error>>(items: &[String]) -> Result<Vec<T>> {
    match items.iter().map(|item| item.parse()).collect::<Result<_>>() {
        Err(error) if error.has_code(ErrorCode::InvalidPath) => Err(error.with_code(ErrorCode::InvalidMandate)),
        result => result,
    }
}

/// Issues a mandate without a policy check. It is for callers whose authority is the approved plan.
pub fn issue_preauthorized_mandate(tx: &mut Tx, grant: Grant) -> Result<Arc<Mandate>> {
    let claims = grant.into_claims(tx)?;
    store_mandate(tx, claims, None)
}

/// The data of `mandate.issued`. The top-level `taskId` associates the event with the task.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct MandateIssuedData<'a> {
    #[serde(flatten)]
    mandate: &'a Mandate,
    task_id: &'a TaskId,
}

fn store_mandate(tx: &mut Tx, claims: Claims, parent_id: Option<MandateId>) -> Result<Arc<Mandate>> {
    let mandate = tx.put_record(Mandate {
        id: claims.id.clone(),
        claims,
        parent_id,
        created_at: tx.now,
        ended_at: None,
        revoked_at: None,
        writes: 0,
    });
    tx.emit_event(EventType::MandateIssued, MandateIssuedData { mandate: &mandate, task_id: &mandate.claims.task })?;
    Ok(mandate)
}

fn build_issued_mandate(view: &ReadContext, mandate: &Mandate) -> Result<IssuedMandate> {
    let token = sign_claims(view, &mandate.claims)?;
    Ok(IssuedMandate { mandate: SignedMandate { record: mandate.clone(), token: token.clone() }, token })
}

/// Returns the id of the project member `id_or_name`, who must not be disabled.
fn resolve_subject(view: &ReadContext, id_or_name: &str) -> Result<PrincipalId> {
    let subject = view.find_member(id_or_name)?;
    if subject.disabled {
        return Err(Error::forbidden(ErrorCode::PrincipalDisabled, format!("{} is disabled", subject.display)));
    }
    Ok(subject.id.clone())
}

pub(super) fn issue_mandate(tx: &mut Tx, input: IssueMandate) -> Result<IssuedMandate> {
    // A holder must derive instead: a new root mandate would not be bound by the holder's limits.
    tx.caller.check_allowed(tx.caller.mandate.is_none(), "a caller without a mandate")?;
    let task = find_open_task(tx, &input.task)?;
    let subject = resolve_subject(tx, &input.subject)?;
    let requested_grant = Grant::from_task(tx, &subject, &task, Scope::default())?.with_terms(input.terms, tx.now)?;
    let allowed_grant = requested_grant.apply_policy(tx)?;
    let mandate = issue_preauthorized_mandate(tx, allowed_grant)?;
    build_issued_mandate(tx, &mandate)
}

/// Returns true if the caller is the subject of `mandate`, and presents either no mandate, `mandate` or an ancestor.
pub(crate) fn is_held_by_caller(view: &ReadContext, mandate: &Mandate) -> bool {
    let is_in_chain = |id: &MandateId| list_mandate_chain(view, &mandate.id).iter().any(|ancestor| ancestor.id == *id);
    mandate.claims.subject == *view.caller.get_id() && view.caller.auth_context.mandate.as_ref().is_none_or(is_in_chain)
}

pub(super) async fn derive_mandate(call: RequestContext, input: DeriveMandate) -> Result<DerivedMandate> {
    let stored_parent = call.require_record::<Mandate>(&input.id).await?;
    call.run_transaction(move |tx| match tx.get_record::<Mandate>(&input.id).cloned() {
        Some(parent) if tx.now < parent.claims.exp => derive_from_parent(tx, &parent, input),
        _ if stored_parent.revoked_at.is_some() => Err(build_mandate_revoked_error()),
        _ => Err(build_mandate_expired_error()),
    })
    .await
}

fn derive_from_parent(tx: &mut Tx, parent: &Mandate, input: DeriveMandate) -> Result<DerivedMandate> {
    let mut child_grant = Grant::from_claims(&parent.claims);
    if let Some(subject) = &input.subject {
        child_grant.subject = resolve_subject(tx, subject)?;
    }
    child_grant = child_grant.with_terms(input.terms, tx.now)?;
    let is_holder = is_held_by_caller(tx, parent);
    if !is_holder {
        let is_issuer = tx.is_self_or_own_agent(&parent.claims.issuer) && tx.caller.mandate.is_none();
        tx.caller.check_allowed(is_issuer || tx.caller.is_owner(), "the mandate's holder, its issuer or an owner")?;
        child_grant = child_grant.apply_policy(tx)?;
    }
    let claims = child_grant.into_claims(tx)?;
    validate_child(tx, parent, &claims)?;
    let mandate = store_mandate(tx, claims, Some(parent.id.clone()))?;
    let is_own_mandate = is_holder && mandate.claims.subject == *tx.caller.get_id();
    let task_token = if is_own_mandate { Some(derive_task_token(tx, &mandate)) } else { None };
    Ok(DerivedMandate { issued: build_issued_mandate(tx, &mandate)?, task_token })
}

/// Fails if `child_claims` allow more than `parent` does, or if `parent` is at the depth limit or the child limit.
fn validate_child(view: &ReadContext, parent: &Mandate, child_claims: &Claims) -> Result<()> {
    if let Some(expansion) = parent.claims.find_expansion(child_claims) {
        return Err(Error::forbidden(ErrorCode::MandateExpansion, format!("{expansion} exceeds the parent mandate"))
            .with_hint("a derived mandate can only be narrower"));
    }
    let depth = list_mandate_chain(view, &parent.id).len();
    let child_count = view.get_table::<Mandate>().iter_by_key(&parent.id).count();
    if depth >= MAX_DEPTH || child_count >= MAX_CHILDREN {
        let message = format!("mandates nest at most {MAX_DEPTH} deep, with at most {MAX_CHILDREN} live children each");
        return Err(Error::invalid(ErrorCode::InvalidMandate, message));
    }
    Ok(())
}
