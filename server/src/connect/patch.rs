//! Adds Teamplane's part to the text of a settings file and removes it again, without changing the rest.

use toml_edit::{DocumentMut, Item, Table, TableLike, TomlError};

use super::json_patch::{self, JsonEntry};

const YAML_BLOCK_START: &str = "# teamplane: begin\n";
const YAML_BLOCK_END: &str = "# teamplane: end\n";
const TOML_SERVERS_KEY: &str = "mcp_servers";
const TOML_SERVER_NAME: &str = "teamplane";
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// The edited text, or a description of what is wrong with the file.
type EditResult = Result<String, String>;

pub enum Patch {
    Json(Vec<JsonEntry>),
    /// The table `mcp_servers.teamplane` of a TOML file.
    TomlServer(Table),
    /// Entries at the end of a top-level YAML list.
    YamlEntries(String),
    /// The content of a file that belongs to Teamplane alone.
    WholeFile(String),
}

impl Patch {
    /// Returns `text` with the patch applied. It is unchanged if it already contains the patch.
    pub fn apply_to_text(&self, text: &str) -> EditResult {
        edit_normalized_text(text, |text| match self {
            Self::Json(entries) => json_patch::add_entries(text, entries),
            Self::TomlServer(server) => set_toml_server(text, Some(Item::Table(server.clone()))),
            Self::YamlEntries(entries) => append_yaml_block(text, entries),
            Self::WholeFile(content) => Ok(content.clone()),
        })
    }

    /// Returns `text` without the patch, for a file that has changed since the patch was applied. Values that the
    /// patch replaced are restored from `original`.
    pub fn remove_from_text(&self, text: &str, original: &str) -> EditResult {
        let original = original.trim_start_matches(BYTE_ORDER_MARK);
        edit_normalized_text(text, |text| match self {
            Self::Json(entries) => json_patch::remove_entries(text, entries, original),
            Self::TomlServer(_) => {
                let original = parse_toml(original)?;
                let original_server = original.get(TOML_SERVERS_KEY).and_then(|servers| servers.get(TOML_SERVER_NAME));
                set_toml_server(text, original_server.cloned())
            }
            Self::YamlEntries(_) => {
                let remainder = remove_yaml_block(text);
                Ok(if find_first_yaml_line(&remainder).is_none() { format!("{remainder}[]\n") } else { remainder })
            }
            Self::WholeFile(_) => Ok(original.into()),
        })
    }
}

/// Calls `edit` on `text` with LF line endings and no byte order mark, then restores both conventions of `text`.
fn edit_normalized_text(text: &str, edit: impl FnOnce(&str) -> EditResult) -> EditResult {
    let normalized = text.trim_start_matches(BYTE_ORDER_MARK).replace("\r\n", "\n");
    let mut edited = edit(&normalized)?;
    if edited == normalized {
        return Ok(text.into());
    }
    if text.contains("\r\n") {
        edited = edited.replace('\n', "\r\n");
    }
    if text.starts_with(BYTE_ORDER_MARK) {
        edited.insert_str(0, BYTE_ORDER_MARK);
    }
    Ok(edited)
}

fn parse_toml(text: &str) -> Result<DocumentMut, String> {
    text.parse().map_err(|cause: TomlError| cause.message().into())
}

/// Sets `mcp_servers.teamplane` to `server`, or removes it if `server` is `None`.
fn set_toml_server(text: &str, server: Option<Item>) -> EditResult {
    let mut document = parse_toml(text)?;
    let mut implicit_table = Table::new();
    implicit_table.set_implicit(true);
    let servers = document.entry(TOML_SERVERS_KEY).or_insert(Item::Table(implicit_table));
    let servers = servers.as_table_like_mut().ok_or_else(|| format!("{TOML_SERVERS_KEY} is not a table"))?;
    match (server, servers.get_mut(TOML_SERVER_NAME).and_then(Item::as_table_like_mut)) {
        // Merging preserves the keys that the user added to the table, such as the tools to approve.
        (Some(Item::Table(server)), Some(existing_server)) => {
            if !merge_toml_table(existing_server, &server) {
                return Ok(text.into());
            }
        }
        (Some(server), _) => {
            servers.insert(TOML_SERVER_NAME, server);
        }
        (None, _) => {
            servers.remove(TOML_SERVER_NAME);
        }
    }
    Ok(document.to_string())
}

/// Copies each item of `source` that differs in `target`. Returns true if `target` changed.
fn merge_toml_table(target: &mut dyn TableLike, source: &Table) -> bool {
    let mut has_changed = false;
    for (key, item) in source {
        if target.get(key).is_none_or(|existing| existing.to_string().trim() != item.to_string().trim()) {
            target.insert(key, item.clone());
            has_changed = true;
        }
    }
    has_changed
}

/// Returns the first line that is not blank, a comment or a document marker.
fn find_first_yaml_line(text: &str) -> Option<&str> {
    text.lines().map(str::trim).find(|line| !(line.is_empty() || line.starts_with('#') || *line == "---"))
}

fn remove_yaml_block(text: &str) -> String {
    if let Some((before, remainder)) = text.split_once(YAML_BLOCK_START)
        && let Some((_, after)) = remainder.split_once(YAML_BLOCK_END)
    {
        return format!("{before}{after}");
    }
    text.into()
}

fn append_yaml_block(text: &str, entries: &str) -> EditResult {
    let block = format!("{YAML_BLOCK_START}{entries}{YAML_BLOCK_END}");
    if text.contains(&block) {
        return Ok(text.into());
    }
    let user_text: String =
        remove_yaml_block(text).split_inclusive('\n').filter(|line| line.trim_end() != "[]").collect();
    if find_first_yaml_line(&user_text).is_some_and(|line| !line.starts_with('-')) {
        return Err("the top-level value is not a YAML list with one \"- \" item for each entry".into());
    }
    let separator = if user_text.is_empty() || user_text.ends_with('\n') { "" } else { "\n" };
    Ok(format!("{user_text}{separator}{block}"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn build_json_patch(program: &str) -> Patch {
        Patch::Json(vec![
            JsonEntry::ListItem("hooks.Before".into(), json!({ "command": format!("{program} guard --host claude") })),
            JsonEntry::Set("servers.teamplane".into(), json!({ "command": program })),
        ])
    }

    #[test]
    fn preserves_json_comments_and_user_entries() {
        let original = "\u{feff}{\r\n\t// mine\r\n\t\"hooks\": {\r\n\t\t\"Before\": [\r\n\t\t\t{\"command\": \"lint\"}\r\n\t\t]\r\n\t}\r\n}";
        let old_patch = build_json_patch("/old");
        let patched = old_patch.apply_to_text(original).unwrap();
        assert_eq!(old_patch.apply_to_text(&patched).unwrap(), patched);

        let new_patch = build_json_patch("/new");
        let updated = new_patch.apply_to_text(&patched).unwrap();
        assert!(updated.contains("/new guard"), "{updated}");
        assert!(!updated.contains("/old"), "{updated}");
        assert!(updated.contains("lint"), "{updated}");

        let reverted = new_patch.remove_from_text(&updated.replace("mine", "edited"), original).unwrap();
        assert_eq!(reverted, original.replace("mine", "edited"));
    }

    #[test]
    fn restores_replaced_json_entry() {
        let original = r#"{"servers": {"teamplane": "theirs"}}"#;
        let patch = build_json_patch("/p");
        let reverted = patch.remove_from_text(&patch.apply_to_text(original).unwrap(), original).unwrap();
        assert_eq!(serde_json::from_str::<Value>(&reverted).unwrap(), json!({ "servers": { "teamplane": "theirs" } }));
    }

    #[test]
    fn rejects_file_with_unexpected_structure() {
        for text in ["{", "[]", r#"{"hooks": []}"#, r#"{"hooks": {"Before": 1}}"#] {
            assert!(build_json_patch("/p").apply_to_text(text).is_err(), "{text}");
        }
        assert!(Patch::YamlEntries("- a\n".into()).apply_to_text("[b]").is_err());
    }

    #[test]
    fn restores_original_toml_and_yaml() {
        let toml_patch = Patch::TomlServer(Table::from_iter([("command", "/p")]));
        let yaml_patch = Patch::YamlEntries("- ours\n".into());
        for (patch, original) in [
            (&toml_patch, "# mine\r\nmodel = 'm'\r\n"),
            (&yaml_patch, "# mine\r\n- theirs\r\n"),
            (&yaml_patch, "# mine\n[]\n"),
        ] {
            let patched = patch.apply_to_text(original).unwrap();
            assert_ne!(patched, original);
            assert!(patched.starts_with("# mine"), "{patched}");
            assert!(!patched.contains("[]"), "{patched}");
            assert_eq!(patch.apply_to_text(&patched).unwrap(), patched);
            assert_eq!(patch.remove_from_text(&patched, original).unwrap(), original);
        }
    }
}
