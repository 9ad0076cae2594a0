//! The names of the MCP tools.

use std::fmt;
use std::str::FromStr;

use serde::de::value::{Error, StrDeserializer};
use serde::{Deserialize, Serialize};

/// `Display` and `FromStr` use the name that clients see.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToolName {
    #[serde(rename = "plan_next")]
    PlanNext,
    #[serde(rename = "plan_map")]
    PlanMap,
    #[serde(rename = "plan_edit")]
    PlanEdit,
    #[serde(rename = "task_update")]
    TaskUpdate,
    #[serde(rename = "plan_link")]
    PlanLink,
    #[serde(rename = "tp_submit")]
    Submit,
    #[serde(rename = "tp_context")]
    Context,
    #[serde(rename = "tp_task_show")]
    TaskShow,
    #[serde(rename = "tp_task_start")]
    TaskStart,
    #[serde(rename = "tp_whoami")]
    WhoAmI,
    #[serde(rename = "tp_lease_acquire")]
    LeaseAcquire,
    #[serde(rename = "tp_lease_renew")]
    LeaseRenew,
    #[serde(rename = "tp_lease_release")]
    LeaseRelease,
    #[serde(rename = "tp_memory_put")]
    MemoryPut,
    #[serde(rename = "tp_memory_search")]
    MemorySearch,
    #[serde(rename = "teambrain-state")]
    BrainState,
    #[serde(rename = "tp_policy_explain")]
    PolicyExplain,
    #[serde(rename = "tp_approval_request")]
    ApprovalRequest,
    #[serde(rename = "tp_authorize")]
    Authorize,
    #[serde(rename = "tp_events_poll")]
    EventsPoll,
}

impl ToolName {
    /// Returns true if the tool's results have the format of `compat::plan_board`.
    pub fn is_plan_board_tool(self) -> bool {
        matches!(self, Self::PlanNext | Self::PlanMap | Self::PlanEdit | Self::TaskUpdate | Self::PlanLink)
    }
}

impl fmt::Display for ToolName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl FromStr for ToolName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::deserialize(StrDeserializer::new(name))
    }
}
