//! Parses the `*** Begin Patch` format of Codex, OpenCode and OpenClaw.

use crate::change::{Change, Hunk, Target};

/// Returns a target for every path in `patch`. Indented headers are accepted, because hosts accept them.
pub fn parse_targets(patch: &str) -> Vec<Target> {
    let mut targets: Vec<Target> = Vec::new();
    for line in patch.lines() {
        let parse_header = |name: &str| line.trim().strip_prefix("*** ")?.strip_prefix(name).map(str::trim);
        if let Some(path) = parse_header("Add File:") {
            targets.push(Target::new(path, Change::Overwrite(String::new())));
        } else if let Some(path) = parse_header("Update File:") {
            targets.push(Target::new(path, Change::Patch(vec![Hunk::default()])));
        } else if let Some(path) = parse_header("Delete File:") {
            targets.push(Target::new(path, Change::Unlink));
        } else if let Some(path) = parse_header("Move to:") {
            if let Some(source) = targets.last_mut() {
                source.change = Change::Unlink;
            }
            targets.push(Target::new(path, Change::Opaque));
        } else if parse_header("End Patch").is_none()
            && let Some(target) = targets.last_mut()
        {
            append_patch_line(&mut target.change, line);
        }
    }
    targets
}

fn append_patch_line(change: &mut Change, line: &str) {
    match change {
        Change::Overwrite(text) => {
            if let Some(added) = line.strip_prefix('+') {
                text.extend([added, "\n"]);
            }
        }
        Change::Patch(hunks) => match (line.strip_prefix("@@"), hunks.last_mut()) {
            (None, Some(hunk)) => append_hunk_line(hunk, line),
            (anchor, _) => {
                let anchor = anchor.map(str::trim).filter(|anchor| !anchor.is_empty()).map(String::from);
                hunks.push(Hunk { anchor, ..Hunk::default() });
            }
        },
        _ => {}
    }
}

fn append_hunk_line(hunk: &mut Hunk, line: &str) {
    match line.split_at_checked(1).unwrap_or((" ", line)) {
        ("+", added) => hunk.new.push(added.into()),
        ("-", removed) => hunk.old.push(removed.into()),
        ("*", "** End of File") => hunk.at_end = true,
        (_, context) => {
            hunk.old.push(context.into());
            hunk.new.push(context.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_every_file_including_move_source_and_destination() {
        let patch = "*** Begin Patch\r\n*** Environment ID: e\r\n  *** Add File: new.txt  \r\n+x\r\n\
            +*** Delete File: quoted.txt\r\n*** Update File: a.txt\r\n*** Move to: moved/a.txt\r\n@@\r\n-old\r\n+new\r\n\
            *** Delete File: b.txt\r\n*** End Patch\r\n";
        let expected = [
            Target::new("new.txt", Change::Overwrite("x\n*** Delete File: quoted.txt\n".into())),
            Target::new("a.txt", Change::Unlink),
            Target::new("moved/a.txt", Change::Opaque),
            Target::new("b.txt", Change::Unlink),
        ];
        assert_eq!(parse_targets(patch), expected);
    }

    #[test]
    fn applies_hunks_in_order_after_their_anchors() {
        let before = "fn a\n  one\nfn b\n  one\nend\n";
        for (hunks, after) in [
            ("@@ fn b\n-  one\n+  two", Some("fn a\n  one\nfn b\n  two\nend\n")),
            (" fn a\n-  one\n@@\n+last", Some("fn a\nfn b\n  one\nend\nlast\n")),
            ("@@\n-  one\n end\n*** End of File", Some("fn a\n  one\nfn b\nend\n")),
            ("@@\n-missing\n+x", None),
            ("@@ fn a\n+somewhere", None),
        ] {
            let patch = format!("*** Begin Patch\n*** Update File: a\n{hunks}\n*** End Patch\n");
            assert_eq!(parse_targets(&patch)[0].change.apply_to_text(before).as_deref(), after, "{hunks}");
        }
    }
}
