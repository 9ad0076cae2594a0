//! A principal that calls the demo's server over HTTP.

use teamplane_client::Client;
use teamplane_model::gate::{Submission, Submit};
use teamplane_model::id::{PrincipalId, TaskId};
use teamplane_model::identity::{Kind, Role};
use teamplane_model::mandate::{IssueMandate, IssuedMandate, Terms};
use teamplane_model::operation::Credentials;
use teamplane_model::{Api, Operation, Result};

use crate::playground::scenario::build_principal_request;

const MANDATE_TTL_SECONDS: u64 = 3600;

pub struct Actor {
    pub id: PrincipalId,
    pub client: Client,
}

impl Actor {
    pub async fn call_api<O: Operation>(&self, input: O) -> Result<O::Output> {
        let api: &dyn Api = &self.client;
        api.run(input).await
    }

    /// Creates a principal of kind agent.
    pub async fn add_teammate(&self, name: &str, role: Role) -> Result<Self> {
        let created = self.call_api(build_principal_request(name, Kind::Agent, role)).await?;
        Ok(Self {
            id: created.principal.id,
            client: self.client.with_credentials(Credentials::from_token(created.token)),
        })
    }

    pub async fn issue_mandate(
        &self,
        subject: &Self,
        task_id: &TaskId,
        paths: &[&str],
        branch: Option<&str>,
    ) -> Result<IssuedMandate> {
        let terms = Terms {
            paths: Some(paths.iter().map(ToString::to_string).collect()),
            branches: branch.map(|branch| vec![branch.into()]),
            ttl_seconds: Some(MANDATE_TTL_SECONDS),
            ..Terms::default()
        };
        self.call_api(IssueMandate { subject: subject.id.to_string(), task: task_id.into(), terms }).await
    }

    /// Returns this actor with `mandate` attached to every request.
    pub fn with_mandate(&self, mandate: &IssuedMandate) -> Self {
        let credentials = Credentials { mandate: Some(mandate.token.clone()), ..self.client.credentials.clone() };
        Self { id: self.id.clone(), client: self.client.with_credentials(credentials) }
    }

    /// Runs the gate's checks on the task without merging it.
    pub async fn submit_for_checks(&self, task_id: &TaskId) -> Result<Submission> {
        self.call_api(Submit { id: task_id.into(), ..Submit::default() }).await
    }
}
