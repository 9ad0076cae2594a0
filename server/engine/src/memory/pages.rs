//! Storage of the brain's pages, and read and write access to each.

use std::sync::Arc;

use serde_json::json;
use teamplane_model::id::{PrincipalId, ProjectName};
use teamplane_model::identity::Role;
use teamplane_model::memory::*;
use teamplane_model::{Error, ErrorCode, EventType, RepoPath, Result, canonical};

use super::access::TEAM_NAMESPACE;
use super::note_record::build_corruption_error;
use super::secrets;
use crate::record::{Membership, PageKey, PageRecord};
use crate::{ReadContext, Tx};

// Pages are held in the state snapshot, so each writer has a quota.
const MAX_BYTES_PER_WRITER: usize = 16 << 20;
const MAX_PAGES_PER_WRITER: usize = 2000;

/// Converts a principal's name to a single path segment.
pub fn to_directory_name(name: &str) -> String {
    let is_allowed = |character: char| character.is_alphanumeric() || "_-".contains(character);
    name.trim().chars().map(|character| if is_allowed(character) { character } else { '_' }).collect()
}

/// Returns the project that pages of `part` belong to, or the empty name if every project reads them.
fn get_owning_project(view: &ReadContext, part: Part) -> ProjectName {
    match part {
        Part::Charter | Part::Rules | Part::Anchor => ProjectName::default(),
        _ => view.get_project_name().clone(),
    }
}

/// Normalizes a page name. A profile defaults to the caller's, and a draft with no directory goes in the caller's.
fn resolve_page_name(view: &ReadContext, part: Part, name: Option<&str>) -> Result<String> {
    if let Some(name) = name {
        secrets::reject_secrets("name", name)?;
    }
    let caller_directory = to_directory_name(view.get_display_name(view.caller.get_id()));
    match (part, name.map(str::trim).filter(|name| !name.is_empty())) {
        (Part::Profile, name) => Ok(name.map_or(caller_directory, to_directory_name)),
        (Part::Draft | Part::Other, name) => {
            let path: RepoPath = name.unwrap_or("notes.md").parse()?;
            if path.is_root() || path.is_control() {
                Err(Error::invalid(ErrorCode::InvalidPath, format!("invalid `name`: {path} cannot name a page")))
            } else if part == Part::Draft && !path.as_str().contains('/') {
                Ok(format!("{caller_directory}/{path}"))
            } else {
                Ok(path.to_string())
            }
        }
        (_, None) => Ok(String::new()),
        (_, Some(_)) => Err(Error::invalid(
            ErrorCode::InvalidInput,
            format!("`name` must be omitted: there is only one {part} page"),
        )),
    }
}

impl PageKey {
    /// Returns the key of the page that `part` and `name` refer to for the caller.
    pub fn from_name(view: &ReadContext, part: Part, name: Option<&str>) -> Result<Self> {
        let name = resolve_page_name(view, part, name)?;
        let reader = view.to_reader();
        let audience = match part {
            Part::Charter | Part::Rules => Audience::Global,
            Part::State | Part::Todo | Part::Profile => Audience::Team,
            Part::Draft if !reader.is_delegated => Audience::Private { author: reader.principal },
            Part::Anchor | Part::Draft => Audience::Personal { person: reader.person },
            Part::Other => Audience::Role { role: Role::Owner, author: PrincipalId::default() },
        };
        Ok(Self { project: get_owning_project(view, part), part, name, audience })
    }

    fn compute_page_id(&self) -> Result<String> {
        Ok(format!("pag_{}", canonical::compute_digest(self)?))
    }

    /// Returns the page if it exists and the caller may read it.
    pub fn find_readable_page(&self, view: &ReadContext) -> Result<Option<Arc<PageRecord>>> {
        Ok(view.get_record::<PageRecord>(&self.compute_page_id()?).filter(|page| page.is_readable(view)).cloned())
    }

    /// Returns the current text as the input of an edit, with no access check.
    pub fn read_text_unchecked(&self, view: &ReadContext) -> Result<Option<String>> {
        view.get_record::<PageRecord>(&self.compute_page_id()?).map(|page| page.decrypt_text(view)).transpose()
    }

    /// Returns 0 if the page does not exist.
    pub fn get_version(&self, view: &ReadContext) -> Result<u64> {
        Ok(view.get_record::<PageRecord>(&self.compute_page_id()?).map_or(0, |page| page.version))
    }

    /// Checks that the caller may write the page. Team-wide pages require the team owner, and an anchor its person.
    pub fn require_write_access(&self, view: &ReadContext) -> Result<()> {
        let caller = &view.caller;
        match self.part {
            Part::Charter | Part::Rules => {
                caller.check_allowed(view.can_write_global_memory(), "the team's owner").map_err(|error| {
                    error.with_hint("propose a rule instead: write a convention note with global visibility")
                })
            }
            Part::Anchor => caller.check_allowed(caller.is_person(), "the person whose anchor it is"),
            Part::Profile => {
                let is_own = view.find_member_by_directory(&self.name).is_some_and(|id| view.is_self_or_own_agent(&id));
                let is_allowed = is_own || (caller.is_person() && caller.is_lead());
                caller.check_allowed(is_allowed, "that agent, its person or a maintainer")
            }
            Part::Other => caller.check_allowed(caller.is_owner(), "an owner"),
            Part::State | Part::Todo | Part::Draft => Ok(()),
        }
    }

    /// Replaces the page's text, or removes the page if `text` is `None`. `memory.write` must already be authorized.
    pub fn store_text(self, tx: &mut Tx, text: Option<&str>) -> Result<Arc<PageRecord>> {
        self.require_write_access(tx)?;
        let id = self.compute_page_id()?;
        if let Some(text) = text {
            let label = format!("the {} page {}", self.part, self.name);
            secrets::reject_secrets(label.trim(), text)?;
            require_page_quota(tx, &id, label.trim(), text.len())?;
        }
        let page = PageRecord {
            ciphertext: text.map(|text| tx.engine.load_keys().encrypt(&id, text)).transpose()?,
            imported_for: None,
            writer: tx.caller.get_id().clone(),
            by_agent: tx.is_acting_as_agent(),
            version: self.get_version(tx)? + 1,
            updated_at: tx.now,
            key: self,
            id,
        };
        let PageKey { part, audience, .. } = &page.key;
        let data = json!({ "part": part, "audience": audience, "version": page.version, "removed": text.is_none() });
        tx.emit_event(EventType::BrainUpdated, data)?;
        Ok(tx.put_record(page))
    }
}

/// Checks that writing `byte_count` bytes to `page_id` stays within the page size limit and the caller's quota.
fn require_page_quota(view: &ReadContext, page_id: &str, label: &str, byte_count: usize) -> Result<()> {
    let other_pages =
        view.get_table::<PageRecord>().iter_by_key(view.caller.get_id()).filter(|page| page.id != page_id);
    // The ciphertext is base64, so four characters hold three bytes.
    let sizes: Vec<usize> =
        other_pages.map(|page| page.ciphertext.as_ref().map_or(0, |ciphertext| ciphertext.len() / 4 * 3)).collect();
    let total_bytes = sizes.iter().sum::<usize>() + byte_count;
    if byte_count > MAX_PAGE_BYTES || sizes.len() >= MAX_PAGES_PER_WRITER || total_bytes > MAX_BYTES_PER_WRITER {
        let message = format!(
            "{label} exceeds a limit: {MAX_PAGE_BYTES} bytes per page, and {MAX_PAGES_PER_WRITER} pages or {MAX_BYTES_PER_WRITER} bytes per writer"
        );
        return Err(Error::invalid(ErrorCode::MemoryTooLarge, message).with_hint("shorten it, or remove old drafts"));
    }
    Ok(())
}

impl ReadContext {
    /// Returns the member whose name maps to `directory_name`, or `None` unless exactly one does.
    pub(super) fn find_member_by_directory(&self, directory_name: &str) -> Option<PrincipalId> {
        let members = self.get_table::<Membership>().iter().filter(|member| !member.roles.is_empty());
        let mut matches = members
            .map(|member| &member.principal)
            .filter(|id| to_directory_name(self.get_display_name(id)) == directory_name);
        match (matches.next(), matches.next()) {
            (Some(id), None) => Some(id.clone()),
            _ => None,
        }
    }

    /// Returns the pages of `part` that the caller may read, sorted by name.
    pub(super) fn list_readable_pages(&self, part: Part) -> Vec<Arc<PageRecord>> {
        let index_key = format!("{}/{part}", get_owning_project(self, part));
        let mut pages: Vec<_> = self
            .get_table::<PageRecord>()
            .iter_by_key(&index_key)
            .filter(|page| page.is_readable(self))
            .cloned()
            .collect();
        pages.sort_by(|left, right| (&left.key.name, left.updated_at).cmp(&(&right.key.name, right.updated_at)));
        pages
    }
}

impl PageRecord {
    fn is_readable(&self, view: &ReadContext) -> bool {
        let reader = view.to_reader();
        let project = if self.key.project.is_empty() { view.get_project_name() } else { &self.key.project };
        let is_imported_owner =
            self.imported_for.clone().is_some_and(|author| reader.can_read(project, &Audience::Private { author }));
        (is_imported_owner || reader.can_read(project, &self.key.audience)) && view.can_read_namespace(&TEAM_NAMESPACE)
    }

    /// Decrypts with the page key's digest as associated data, so a row that was moved to another key fails to decrypt.
    pub(super) fn decrypt_text(&self, view: &ReadContext) -> Result<String> {
        let Some(ciphertext) = &self.ciphertext else { return Ok(String::new()) };
        let plaintext = view.engine.load_keys().decrypt(&self.key.compute_page_id()?, ciphertext);
        plaintext.ok_or_else(|| build_corruption_error(&format!("the {} page", self.key.part)))
    }

    pub(super) fn to_page(&self, view: &ReadContext) -> Result<Page> {
        Ok(Page {
            part: self.key.part,
            name: self.key.name.clone(),
            text: self.decrypt_text(view)?,
            version: self.version,
            author: view.build_author(&self.writer, self.by_agent),
            updated_at: self.updated_at,
        })
    }
}
