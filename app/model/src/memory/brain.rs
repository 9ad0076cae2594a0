//! The brain: a few Markdown pages that every run starts from.

use macro_rules_attribute::apply;

use super::Author;
use crate::operation::Access;
use crate::{Spec, Timestamp};

pub const MAX_PAGE_BYTES: usize = 128 << 10;

#[apply(unit_enum)]
pub enum Part {
    /// The team's charter. Every project reads it.
    Charter,
    /// The team-wide rules. Every project reads them.
    Rules,
    State,
    Todo,
    /// What an agent is for. Its name is the agent's.
    Profile,
    /// What a person wants each of their agents to know first, in every project.
    Anchor,
    /// A private working note.
    Draft,
    /// Any other file of an imported directory. It is stored for export and is never part of a context pack.
    Other,
}

impl Part {
    pub const ALL: [Self; 8] =
        [Self::Charter, Self::Rules, Self::State, Self::Todo, Self::Profile, Self::Anchor, Self::Draft, Self::Other];
}

#[apply(wire)]
pub struct Page {
    pub part: Part,
    /// Which profile, draft or other file it is. Empty for the rest.
    pub name: String,
    pub text: String,
    /// Increases with each change.
    pub version: u64,
    /// Who changed it last.
    pub author: Author,
    pub updated_at: Timestamp,
}

/// Reads the pages that the caller may see, and the tasks being worked on.
#[apply(wire)]
#[derive(Default)]
pub struct GetBrain {
    pub part: Option<Part>,
}

#[apply(wire)]
pub struct Brain {
    pub pages: Vec<Page>,
    pub active_tasks: Vec<String>,
}

operation!(GetBrain => Brain, Spec::new_get("brain.show", "/v1/brain").allow_task_tokens());

/// Replaces one page. Empty text removes it.
#[apply(wire)]
pub struct PutPage {
    pub part: Part,
    /// The agent for a profile, or the file name for a draft.
    pub name: Option<String>,
    pub text: String,
    /// The version that was read, or 0 for a new page. The write is refused if the page has changed since.
    pub version: Option<u64>,
}

operation!(PutPage => Page, Spec::new_put("brain.put", "/v1/brain/{part}").allow_task_tokens());

#[apply(unit_enum)]
#[derive(Default)]
pub enum BrainAction {
    #[default]
    SetProjectState,
    UpsertTodo,
    RemoveTodo,
    UpsertRule,
    RemoveRule,
    UpsertSection,
}

#[apply(unit_enum)]
pub enum SectionMode {
    Replace,
    Append,
}

/// Changes the project's state, a to-do, a rule or a profile's section in place. Other lines stay as they are.
#[apply(wire)]
#[derive(Default)]
pub struct UpdateBrain {
    pub action: BrainAction,
    /// For set_project_state. Left out or blank, the stage stays.
    pub stage: Option<String>,
    /// For set_project_state. Left out or blank, the summary stays.
    pub summary: Option<String>,
    /// For set_project_state: work that is not in the plan. The plan's own tasks are always listed.
    pub active_tasks: Option<Vec<String>>,
    /// For set_project_state: empty the stage and the summary first.
    pub clear: Option<bool>,
    /// The to-do or the rule.
    pub text: Option<String>,
    /// For upsert_todo. Left out, an existing item keeps its state.
    pub done: Option<bool>,
    /// For upsert_rule and remove_rule.
    pub rule_id: Option<String>,
    /// For upsert_section: whose profile. Defaults to the caller's.
    pub agent_id: Option<String>,
    /// For upsert_section: the heading.
    pub section: Option<String>,
    /// For upsert_section: its bullets.
    pub items: Option<Vec<String>>,
    /// For upsert_section: replace (the default) or append.
    pub mode: Option<SectionMode>,
}

#[apply(wire)]
#[derive(Default)]
pub struct ProjectState {
    pub stage: String,
    pub active_tasks: Vec<String>,
    pub summary: String,
}

#[apply(wire)]
pub struct Todo {
    pub text: String,
    pub done: bool,
}

#[apply(wire)]
pub struct BrainUpdate {
    pub action: BrainAction,
    /// The page's path in an exported directory.
    pub file_path: String,
    /// After set_project_state.
    pub snapshot: Option<ProjectState>,
    /// After upsert_todo and remove_todo.
    pub items: Option<Vec<Todo>>,
}

operation!(UpdateBrain => BrainUpdate, Spec::new_post("brain.update", "/v1/brain/update").allow_task_tokens());

/// A file of a TeamBrain team directory.
#[apply(wire)]
pub struct BrainFile {
    pub path: String,
    pub text: String,
}

/// Imports a TeamBrain team directory into the brain, atomically.
#[apply(wire)]
pub struct ImportBrain {
    pub files: Vec<BrainFile>,
    /// Which of its `projects/` to read. Needed if it has several and none has this project's name.
    pub folder: Option<String>,
    /// Replace pages that already hold other text.
    #[serde(default)]
    pub overwrite: bool,
}

#[apply(wire)]
pub struct BrainImport {
    pub imported: usize,
    pub unchanged: usize,
    /// One warning for each irregularity in the input.
    pub notes: Vec<String>,
}

operation!(ImportBrain => BrainImport, Spec::new_post("brain.import", "/v1/brain/import").access(Access::Owner).with_max_body_mib(16));

/// Exports the pages that the caller may read as the files of a TeamBrain team directory.
#[apply(wire)]
#[derive(Default)]
pub struct ExportBrain {
    /// The name under `projects/`. Defaults to the project's.
    pub folder: Option<String>,
}

#[apply(wire)]
pub struct BrainFolder {
    pub files: Vec<BrainFile>,
}

operation!(ExportBrain => BrainFolder, Spec::new_get("brain.export", "/v1/brain/export"));
