//! Constants that the engine and its clients must agree on.

/// The prefix that distinguishes a task token from a principal's token.
pub const TASK_TOKEN_PREFIX: &str = "tp_task_";

/// The worker name of a caller that specifies none.
pub const DEFAULT_WORKER: &str = "default";

/// The directory in a repository to which the plan is exported.
pub const PLAN_EXPORT_DIRECTORY: &str = ".plan-board";
