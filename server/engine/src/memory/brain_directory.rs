//! Imports and exports the brain as a TeamBrain team directory. A page stores its file verbatim, so no line is lost.

use std::collections::BTreeSet;

use teamplane_model::memory::*;
use teamplane_model::{Error, ErrorCode, RepoPath, Result};

use super::access::{TEAM_NAMESPACE, build_read_request, build_write_request};
use super::brain::list_active_tasks;
use super::markdown::MarkdownPage;
use crate::record::PageKey;
use crate::{ReadContext, Tx};

/// The path of a part's pages is `prefix`, the page name and `suffix`. `*` stands for the project's directory.
struct PathTemplate {
    part: Part,
    prefix: &'static str,
    suffix: &'static str,
}

const PATH_TEMPLATES: [PathTemplate; 7] = [
    PathTemplate { part: Part::Charter, prefix: "config/team-charter.md", suffix: "" },
    PathTemplate { part: Part::Rules, prefix: "memory_global/global_rules.md", suffix: "" },
    PathTemplate { part: Part::State, prefix: "projects/*/state/PROJECT_STATE.md", suffix: "" },
    PathTemplate { part: Part::Todo, prefix: "projects/*/state/TODO.md", suffix: "" },
    PathTemplate { part: Part::Profile, prefix: "config/profiles/", suffix: ".profile.md" },
    PathTemplate { part: Part::Draft, prefix: "projects/*/agents_workspace/", suffix: "" },
    PathTemplate { part: Part::Other, prefix: "", suffix: "" },
];

/// Returns the page's path in a team directory, or `None` for an anchor, which is personal and never exported.
pub fn get_export_path(key: &PageKey, project_directory: &str) -> Option<String> {
    let template = PATH_TEMPLATES.iter().find(|template| template.part == key.part)?;
    let path = format!("{}{}{}", template.prefix, key.name, template.suffix);
    match path.strip_prefix("projects/*/") {
        Some(relative_path) => Some(format!("projects/{project_directory}/{relative_path}")),
        None => Some(path),
    }
}

/// Returns the key from the first template that would export to exactly `path`.
fn resolve_page_key(view: &ReadContext, path: &str, project_directory: &str) -> Result<PageKey> {
    let generic_path = match path.strip_prefix(&format!("projects/{project_directory}/")) {
        Some(relative_path) => format!("projects/*/{relative_path}"),
        None => path.to_owned(),
    };
    let mut candidates = PATH_TEMPLATES.iter().filter_map(|template| {
        let name = generic_path.strip_circumfix(template.prefix, template.suffix)?;
        PageKey::from_name(view, template.part, Some(name)).ok()
    });
    match candidates.find(|key| get_export_path(key, project_directory).as_deref() == Some(path)) {
        Some(key) => Ok(key),
        None => PageKey::from_name(view, Part::Other, Some(&generic_path)),
    }
}

fn get_project_directory(path: &RepoPath) -> Option<&str> {
    Some(path.as_str().strip_prefix("projects/")?.split_once('/')?.0)
}

/// Returns the agent that a draft belongs to. The directories `coder`, `coder_drafts` and `coder_logs` give `coder`.
pub fn get_draft_agent(draft_name: &str) -> &str {
    let directory = draft_name.split('/').next().unwrap_or_default();
    directory.strip_suffix("_drafts").or(directory.strip_suffix("_logs")).unwrap_or(directory)
}

fn render_exported_text(view: &ReadContext, part: Part, text: String, project_directory: &str) -> String {
    if part != Part::State {
        return text;
    }
    let mut page = MarkdownPage::new(&text);
    page.add_active_tasks(&list_active_tasks(view));
    page.translate_state(project_directory);
    page.to_text()
}

pub fn export_brain(view: &ReadContext, input: ExportBrain) -> Result<BrainFolder> {
    view.require_allowed(&build_read_request(&TEAM_NAMESPACE))?;
    let project_directory: RepoPath = input.folder.as_deref().unwrap_or(view.get_project_name()).parse()?;
    if project_directory.iter_segments().count() != 1 {
        return Err(Error::invalid(
            ErrorCode::InvalidPath,
            "invalid `folder`: expected one path segment, such as shop",
        ));
    }
    let mut files = Vec::new();
    for page in Part::ALL.into_iter().flat_map(|part| view.list_readable_pages(part)) {
        let Some(path) = get_export_path(&page.key, project_directory.as_str()) else { continue };
        let text = render_exported_text(view, page.key.part, page.decrypt_text(view)?, project_directory.as_str());
        files.push(BrainFile { path, text });
    }
    Ok(BrainFolder { files })
}

/// Selects the directory under `projects/` to import: `requested`, else the only one `available`, else `project_name`.
fn select_project_directory(available: &BTreeSet<&str>, requested: Option<&str>, project_name: &str) -> Result<String> {
    let selected = match (requested, available.first()) {
        (Some(requested), _) => requested,
        (None, Some(only)) if available.len() == 1 => only,
        (None, _) => project_name,
    };
    if available.is_empty() || available.contains(selected) {
        return Ok(selected.into());
    }
    let choices = Vec::from_iter(available.iter().copied()).join(", ");
    Err(Error::invalid(ErrorCode::FolderRequired, format!("the imported directory has no projects/{selected}"))
        .with_hint(format!("set `folder` to one of: {choices}")))
}

pub fn import_brain(tx: &mut Tx, input: ImportBrain) -> Result<BrainImport> {
    tx.authorize_request(&build_write_request(&TEAM_NAMESPACE))?;
    let paths: Vec<RepoPath> = input.files.iter().map(|file| file.path.parse()).collect::<Result<_>>()?;
    let available: BTreeSet<&str> = paths.iter().filter_map(get_project_directory).collect();
    let project_directory = select_project_directory(&available, input.folder.as_deref(), tx.get_project_name())?;
    let mut warnings: BTreeSet<String> = available
        .iter()
        .filter(|directory| **directory != project_directory)
        .map(|directory| format!("projects/{directory} was not read; import it into its own project with `folder` set"))
        .collect();
    let mut imported_count = 0;
    let mut unchanged_count = 0;

    for (path, BrainFile { text, .. }) in paths.iter().zip(&input.files) {
        if get_project_directory(path).is_some_and(|directory| directory != project_directory) {
            continue;
        }
        let key = resolve_page_key(tx, path.as_str(), &project_directory)?;
        let mut imported_owner = None;
        if key.part == Part::Draft {
            let agent = get_draft_agent(&key.name);
            imported_owner = tx.find_member_by_directory(agent);
            if imported_owner.is_none() {
                warnings.insert(format!(
                    "no member is called {agent}, so only you read those drafts; add one and import again"
                ));
            }
        }
        let page = match (key.find_readable_page(tx)?, key.read_text_unchecked(tx)?) {
            (Some(page), Some(old_text))
                if old_text == *text
                    || render_exported_text(tx, key.part, old_text.clone(), &project_directory) == *text =>
            {
                unchanged_count += 1;
                page
            }
            _ if key.require_write_access(tx).is_err() => {
                warnings.insert(format!("{path} was not read: only the team's owner may set it"));
                continue;
            }
            (_, Some(_)) if !input.overwrite => {
                return Err(Error::conflict(ErrorCode::PageDiffers, format!("{path} differs from the stored page"))
                    .with_hint("export the brain and merge the two, or set `overwrite`"));
            }
            _ => {
                imported_count += 1;
                key.store_text(tx, Some(text))?
            }
        };
        if page.imported_for != imported_owner {
            tx.update_record(&*page, |page| page.imported_for = imported_owner);
        }
    }
    Ok(BrainImport { imported: imported_count, unchanged: unchanged_count, notes: warnings.into_iter().collect() })
}
