//! The command line's wording of what to do after an error. The engine's own hints name no command.

use teamplane_model::error_details::{DenialDetails, SubmissionApprovalDetails};
use teamplane_model::policy::Gate;
use teamplane_model::{Error, ErrorCode};

/// Returns the error's own hint, followed by the command that helps with it.
pub fn format_hint(error: &Error) -> Option<String> {
    let hint = error.hint.as_deref();
    // An error that arose in the command line itself, or that `add_command_hint` extended, names its command already.
    if hint.is_some_and(|hint| hint.contains("`teamplane ")) {
        return error.hint.clone();
    }
    match (hint, find_command_hint(error)) {
        (Some(hint), Some(command_hint)) => Some(format!("{hint}; {command_hint}")),
        (hint, command_hint) => hint.map(String::from).or(command_hint),
    }
}

/// Appends `command` to the hint of a `forbidden` error from a role check. Only the subcommand knows the alternative.
pub fn add_command_hint(error: Error, command: &str) -> Error {
    match &error.hint {
        Some(hint) if error.has_code(ErrorCode::Forbidden) && error.details.is_null() => {
            let hint = format!("{hint}; see `teamplane {command}`");
            error.with_hint(hint)
        }
        _ => error,
    }
}

/// Returns the command that helps a caller to pass `gate` on `resource`.
pub fn find_gate_hint(gate: Gate, resource: &str, has_mandate: bool) -> Option<String> {
    match gate {
        Gate::Mandate if !has_mandate => {
            Some("`teamplane plan next` claims a task, and TEAMPLANE_MANDATE presents a mandate".into())
        }
        Gate::Lease => Some(format!("see `teamplane lease acquire --key {resource}`")),
        Gate::Approval => Some("`teamplane approval request` files the request, and --approval ID spends it".into()),
        _ => None,
    }
}

fn find_command_hint(error: &Error) -> Option<String> {
    if let Some(SubmissionApprovalDetails { approval_id, .. }) = error.parse_details() {
        return Some(format!("a person approves it with `teamplane approve {approval_id}`"));
    }
    if let Some(DenialDetails { gate: Some(gate), resource: Some(resource), task_id, .. }) = error.parse_details() {
        return find_gate_hint(gate, &resource.to_string(), task_id.is_some());
    }
    find_hint_for_code(&error.code).map(Into::into)
}

fn find_hint_for_code(code: &ErrorCode) -> Option<&'static str> {
    use ErrorCode::*;
    Some(match code {
        AgentRequired => "run `teamplane connect HOST`",
        AmbiguousName | PrincipalNotFound => "`teamplane user list` shows the names and ids",
        ApprovalNotFound => "`teamplane approval list` shows the ids",
        ApprovalNotPending => "`teamplane approval show ID` has its outcome",
        ApprovalNotRequired => "`teamplane policy explain` shows each gate's verdict",
        BaseNotFound => "`teamplane project set` changes the base branch",
        CommandsNeedConfirming => "pass --confirm-commands",
        CorruptEventLog => "`teamplane audit verify` names the first bad event, and `teamplane restore` loads a backup",
        DatabaseDamaged => "run `teamplane restore FILE`",
        DatabaseInUse => "`teamplane stop` stops the server",
        DatabaseMissing => "run `teamplane restore FILE`, or `teamplane init --force` for a new team",
        DriftBlocked => "`teamplane plan check` checks again, and a person can run `teamplane plan unblock ID`",
        ExportWouldOverwrite => "run `teamplane plan import FILE` or `teamplane plan export --force`",
        FolderRequired => "pass --folder",
        InvalidBackup => "`teamplane backup` writes one",
        InvalidCode => "`teamplane open` prints a sign-in link, and `teamplane invite NAME` an invitation",
        InvalidKey => "`teamplane key show` prints the team's key",
        InvalidMandate => "`teamplane mandate issue --help` lists the terms, such as --paths",
        InvalidMandateSignature => "`teamplane mandate issue` and `teamplane plan next` print one",
        InvalidSetting => "see `teamplane project show`",
        KeysMissing => "`teamplane restore --keys DIRECTORY` supplies them for a backup",
        LandingRequired => "run `teamplane submit --merge`",
        LeaseConflict => "`teamplane lease acquire --wait` queues for it",
        LeaseNotFound => "`teamplane lease list` shows the ids",
        MandateExpired | MandateRevoked | MandateSubjectMismatch => {
            "see `teamplane plan next` and `teamplane mandate issue`"
        }
        MandateNotFound => "`teamplane mandate list` shows the ids",
        MandateTaskMismatch => "check TEAMPLANE_MANDATE, or see `teamplane mandate issue`",
        MissingToken => "set TEAMPLANE_TOKEN",
        NameTaken => "`teamplane user list` shows the names, and `teamplane user set-role` changes a role",
        NoClaim => "`teamplane plan next` claims a task, and `teamplane plan claims` lists the claims",
        NoConflict => "`teamplane memory conflicts` lists the open conflicts",
        NoNode => "see `teamplane plan show`",
        NoteNotFound => "see `teamplane memory search`",
        NotInitialized => "run `teamplane init` or `teamplane restore FILE`",
        NotPersonal => "see `teamplane memory put --visibility team`",
        NotProposed => "`teamplane memory proposals` lists the pending proposals",
        PageDiffers => "--overwrite replaces the stored page",
        PrincipalDisabled => "an owner can run `teamplane user enable`",
        ProjectRequired => "pass --project, or set TEAMPLANE_PROJECT",
        ReasonRequired => "pass --reason",
        RepoNotAllowed => "`teamplane project add` adds a project for another repository",
        RepoRequired => "run `teamplane project set repoPath PATH`",
        StatusViaTaskUpdate | TaskBlocked => "see `teamplane task update ID --status STATUS`",
        SubmissionNotFound => "run `teamplane submit`",
        TaskAssigned => "a person can run `teamplane plan assign` or `teamplane plan next --take-over`",
        TaskClaimed => "a person can run `teamplane plan release ID`",
        TaskLanding => "`teamplane task wait` waits for the verdict",
        TaskNotFound => "see `teamplane plan show` or `teamplane task list`",
        TaskNotReady => "`teamplane plan ready` lists what can be done now",
        TaskNotStarted => "run `teamplane task start ID` or `teamplane plan next --task ID`",
        TooManyAgents => "run `teamplane agent revoke`",
        TooManyApprovals => "run `teamplane approval cancel ID`",
        TooManyTokens => "run `teamplane user token --revoke ID`",
        VerifyTaskBound => "see `teamplane task verify`",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn appends_command_to_engine_hint() {
        let error = Error::conflict(ErrorCode::TaskNotReady, "b waits for a").with_hint("take a task that is ready");
        insta::assert_snapshot!(format_hint(&error).unwrap(), @"take a task that is ready; `teamplane plan ready` lists what can be done now");
    }

    #[test]
    fn keeps_hint_that_names_a_command() {
        let error = Error::invalid(ErrorCode::NotInitialized, "no workspace").with_hint("run `teamplane join`");
        assert_eq!(format_hint(&error).unwrap(), "run `teamplane join`");
    }

    #[test]
    fn names_approval_from_error_details() {
        let details = json!({ "approvalId": "apr_1", "commit": "abc", "taskId": "tsk_1" });
        let error = Error::approval_required(ErrorCode::ApprovalRequired, "needs a person").with_details(details);
        assert_eq!(format_hint(&error).unwrap(), "a person approves it with `teamplane approve apr_1`");
    }

    #[test]
    fn suggests_claim_only_to_caller_without_mandate() {
        assert!(find_gate_hint(Gate::Mandate, "file:a", false).unwrap().contains("`teamplane plan next`"));
        assert_eq!(find_gate_hint(Gate::Mandate, "file:a", true), None);
    }

    #[test]
    fn gives_no_hint_for_unknown_code() {
        assert_eq!(format_hint(&Error::conflict(ErrorCode::from("from_a_newer_server"), "")), None);
    }
}
