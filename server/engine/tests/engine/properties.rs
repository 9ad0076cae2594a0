//! Property tests that compare policy, scope and lease decisions with reference models, on seeded random inputs.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use regex::Regex;
use serde_json::{Map, Value, json};
use teamplane_model::identity::{Kind, Role};
use teamplane_model::mandate::Claims;
use teamplane_model::policy::{Actor, Policy, PolicyRequest, PolicyResult};
use teamplane_model::scope::Pattern;
use teamplane_model::{RepoPath, Resource, Scope, Timestamp};

use crate::support::{Team, create_seeded_runner};

/// Counts outcomes, so that a test fails if its generator rarely or never produces one of them.
#[derive(Default)]
struct OutcomeCounter(RefCell<BTreeMap<String, usize>>);

impl OutcomeCounter {
    fn record_outcome(&self, outcome: impl ToString) {
        *self.0.borrow_mut().entry(outcome.to_string()).or_default() += 1;
    }

    /// Asserts that `outcome_count` distinct outcomes occurred, each at least `min_occurrences` times.
    fn assert_coverage(&self, outcome_count: usize, min_occurrences: usize) {
        let counts = self.0.borrow();
        assert_eq!(counts.len(), outcome_count, "{counts:?}");
        assert!(counts.values().all(|count| *count >= min_occurrences), "{counts:?}");
    }
}

/// The reference model of policy patterns: `*` matches any string, and `?` any character.
fn matches_glob(pattern: &str, text: &str) -> bool {
    let expression = regex::escape(pattern).replace(r"\*", ".*").replace(r"\?", ".");
    Regex::new(&format!("^{expression}$")).unwrap().is_match(text)
}

prop_compose! {
    /// Generates a policy rule without an id.
    fn generate_rule()(
        effect in select(vec!["allow", "allow", "allow", "ask", "deny"]),
        principal in select(vec!["*", "role:agent", "role:viewer", "kind:agent"]),
        action in select(vec!["*", "fs.*", "fs.write", "git.push"]),
        resource in select(vec!["*", "file:a*", "file:*/b", "file:?/a", "branch:*"]),
        requires_lease in any::<bool>(),
        force in proptest::option::of(any::<bool>()),
    ) -> Value {
        let conditions = match force {
            Some(force) => json!([{ "field": "force", "op": "eq", "value": force }]),
            None => json!([]),
        };
        json!({
            "effect": effect, "principals": [principal], "actions": [action], "resources": [resource],
            "conditions": { "all": conditions }, "obligations": { "requireLease": requires_lease },
        })
    }
}

fn generate_rules() -> impl Strategy<Value = Vec<Value>> {
    vec(generate_rule(), 0..12).prop_map(|mut rules| {
        for (index, rule) in rules.iter_mut().enumerate() {
            rule["id"] = json!(index.to_string());
        }
        rules
    })
}

/// Evaluates a request by an agent against a default-deny policy with `rules`.
fn evaluate_policy(rules: &[Value], action: &str, resource: &str, force: bool) -> PolicyResult {
    let policy: Policy = serde_json::from_value(json!({ "version": 1, "default": "deny", "rules": rules })).unwrap();
    policy.evaluate_request(&PolicyRequest {
        actor: Actor { id: &"usr_1".into(), kind: Kind::Agent, roles: &[Role::Agent], has_person: false },
        action,
        resource: &resource.parse().unwrap(),
        fields: &Map::from_iter([("force".into(), force.into())]),
        mandate: None,
        now: Timestamp::default(),
    })
}

#[test]
fn deny_takes_precedence_regardless_of_rule_order() {
    let rule_orders = generate_rules().prop_flat_map(|rules| (Just(rules.clone()), Just(rules).prop_shuffle()));
    let actions = select(vec!["fs.write", "git.push"]);
    let resources = select(vec!["file:a/b", "file:b/a", "branch:main"]);
    let inputs = (rule_orders, (actions, resources, any::<bool>()));
    let outcomes = OutcomeCounter::default();

    let result = create_seeded_runner(500).run(&inputs, |((rules, shuffled_rules), (action, resource, force))| {
        let matches_request = |rule: &&Value| {
            rule["principals"][0] != "role:viewer"
                && rule["conditions"]["all"].get(0).is_none_or(|condition| condition["value"] == force)
                && matches_glob(rule["actions"][0].as_str().unwrap(), action)
                && matches_glob(rule["resources"][0].as_str().unwrap(), resource)
        };
        let matched_rules: Vec<&Value> = rules.iter().filter(matches_request).collect();
        let has_effect = |effect: &str| matched_rules.iter().any(|rule| rule["effect"] == effect);
        let expected_effect = if has_effect("deny") || !has_effect("allow") {
            "deny"
        } else if has_effect("ask") {
            "ask"
        } else {
            "allow"
        };
        let expects_lease =
            expected_effect != "deny" && matched_rules.iter().any(|rule| rule["obligations"]["requireLease"] == true);

        let original = evaluate_policy(&rules, action, resource, force);
        prop_assert_eq!(original.effect.to_string(), expected_effect);
        prop_assert_eq!(original.obligations.require_lease, expects_lease);

        let shuffled = evaluate_policy(&shuffled_rules, action, resource, force);
        prop_assert_eq!(original.effect, shuffled.effect);
        prop_assert_eq!(original.obligations, shuffled.obligations);
        prop_assert_eq!(original.matched_rules, shuffled.matched_rules);

        let deny_overrides_allow = has_effect("deny") && has_effect("allow");
        outcomes.record_outcome(if deny_overrides_allow { "deny over allow" } else { expected_effect });
        Ok(())
    });
    result.unwrap();
    outcomes.assert_coverage(4, 20);
}

fn generate_scope_pattern() -> impl Strategy<Value = String> {
    vec(select(vec!["a", "b", "ab", "*", "a*", "*b", "**"]), 1..4).prop_map(|segments| segments.join("/"))
}

/// Lists every path of up to four segments named `a`, `b` or `ab`.
fn list_all_paths() -> Vec<String> {
    let names = ["a", "b", "ab"].map(String::from).to_vec();
    let append_segment = |paths: &Vec<String>| {
        Some(paths.iter().flat_map(|path| names.iter().map(move |name| format!("{path}/{name}"))).collect())
    };
    std::iter::successors(Some(names.clone()), append_segment).take(4).flatten().collect()
}

/// The reference model of scope patterns. The expression matches paths that are written with a leading `/`.
fn build_scope_regex(pattern: &str) -> Regex {
    let translate_segment = |segment: &str| match segment {
        "**" => "(/[^/]+)*".to_owned(),
        _ => format!("/{}", segment.replace('*', "[^/]*")),
    };
    let segments: String = pattern.split('/').map(translate_segment).collect();
    // A pattern without wildcards also covers everything under it.
    let descendants = if pattern.contains('*') { "" } else { "(/.*)?" };
    Regex::new(&format!("^{segments}{descendants}$")).unwrap()
}

#[test]
fn scope_matches_same_paths_as_equivalent_regex() {
    let outcomes = OutcomeCounter::default();
    let result = create_seeded_runner(200).run(&generate_scope_pattern(), |pattern| {
        let regex = build_scope_regex(&pattern);
        let scope = Scope::parse(&[&pattern]).unwrap();
        for path in list_all_paths() {
            let is_in_scope = scope.contains_file(&path.parse().unwrap());
            prop_assert_eq!(is_in_scope, regex.is_match(&format!("/{path}")), "{}", path);
            outcomes.record_outcome(is_in_scope);
        }
        Ok(())
    });
    result.unwrap();
    outcomes.assert_coverage(2, 1000);
}

fn generate_mandate_claims() -> impl Strategy<Value = Claims> {
    let paths = vec(generate_scope_pattern(), 1..3);
    let actions = select(vec![vec!["*"], vec!["fs.read", "fs.write"], vec!["fs.read"]]);
    let namespace = select(vec!["a", "a/b"]);
    (paths, actions, namespace).prop_map(|(paths, actions, namespace)| {
        let time = Timestamp::default();
        let claims = json!({
            "v": 1, "id": "m", "project": "p", "issuer": "i", "subject": "s", "task": "t",
            "policyVersion": 1, "iat": time, "exp": time, "nonce": "",
            "scope": { "paths": paths, "actions": actions, "branches": [], "memory": [namespace] },
            "limits": { "maxWrites": 1, "expiresAt": time },
        });
        serde_json::from_value(claims).unwrap()
    })
}

#[test]
fn derived_mandate_allows_nothing_that_parent_denies() {
    let resources: Vec<Resource> = list_all_paths()
        .iter()
        .flat_map(|path| ["file", "dir", "memory"].map(|kind| format!("{kind}:{path}").parse().unwrap()))
        .collect();
    let inputs = (generate_mandate_claims(), generate_mandate_claims());
    let outcomes = OutcomeCounter::default();

    let result = create_seeded_runner(1500).run(&inputs, |(parent, child)| {
        let is_derivable = parent.find_expansion(&child).is_none();
        outcomes.record_outcome(is_derivable);
        if !is_derivable {
            return Ok(());
        }
        for resource in &resources {
            for action in ["fs.read", "fs.write", "git.push"] {
                let child_allows = child.find_denial_reason(action, resource).is_none();
                if child_allows {
                    prop_assert!(parent.find_denial_reason(action, resource).is_none(), "{} on {}", action, resource);
                }
            }
        }
        Ok(())
    });
    result.unwrap();
    outcomes.assert_coverage(2, 50);
}

/// The reference model of a lease.
struct ModelLease {
    /// The key's namespace (`file` or `memory`), followed by its lowercase path segments.
    segments: Vec<String>,
    is_shared: bool,
}

impl ModelLease {
    fn new(kind: &str, path_segments: &[&str], is_shared: bool) -> Self {
        let namespace = if kind == "memory" { "memory" } else { "file" };
        let segments = [namespace].iter().chain(path_segments).map(|segment| segment.to_lowercase()).collect();
        Self { segments, is_shared }
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        let overlaps = self.segments.starts_with(&other.segments) || other.segments.starts_with(&self.segments);
        overlaps && !(self.is_shared && other.is_shared)
    }
}

/// A live lease, as the engine returned it and as the model represents it.
struct LiveLease {
    reply: Value,
    model: ModelLease,
}

#[tokio::test]
async fn exclusive_leases_never_overlap_and_fencing_increases_across_restarts() {
    let step = (
        0..40u8,
        select(vec!["file", "dir", "memory"]),
        vec(select(vec!["a", "A", "b", "ab"]), 1..4),
        any::<bool>(),
        30..200u64,
    );
    let steps = vec(step, 500).new_tree(&mut create_seeded_runner(1)).unwrap().current();
    let mut team = Team::new().await;
    let outcomes = OutcomeCounter::default();
    let mut live_leases: Vec<LiveLease> = Vec::new();
    let mut last_fencing = 0;

    for (step_selector, kind, segments, is_shared, release_selector) in steps {
        match step_selector {
            0 => team.restart_engine().await,
            1..=2 => {
                team.advance_clock(201);
                live_leases.clear();
            }
            3..=10 if !live_leases.is_empty() => {
                let lease = live_leases.remove(release_selector as usize % live_leases.len());
                team.owner.call_expect_ok("lease.release", lease.reply).await;
            }
            _ => {
                let model = ModelLease::new(kind, &segments, is_shared);
                let expects_conflict = live_leases.iter().any(|lease| lease.model.conflicts_with(&model));
                let mode = if is_shared { "shared" } else { "exclusive" };
                let input = json!({ "key": format!("{kind}:{}", segments.join("/")), "mode": mode, "ttlSeconds": 200 });
                let result = team.owner.call_operation("lease.acquire", input.clone()).await;
                assert_eq!(result.is_err(), expects_conflict, "{input}");
                outcomes.record_outcome(result.is_ok());
                if let Ok(reply) = result {
                    assert_eq!(reply["mode"], mode);
                    let fencing = reply["fencing"].as_u64().unwrap();
                    assert!(fencing > last_fencing, "fencing number {fencing} does not exceed {last_fencing}");
                    last_fencing = fencing;
                    live_leases.push(LiveLease { reply, model });
                }
            }
        }
    }
    outcomes.assert_coverage(2, 80);
}

/// Parses `text` as a `T`. Returns whether displaying and reparsing gives the same value, or `None` if it is invalid.
fn check_round_trip<T: FromStr + Display + PartialEq>(text: &str) -> Option<bool> {
    let parsed = text.parse::<T>().ok()?;
    Some(parsed.to_string().parse::<T>().ok() == Some(parsed))
}

#[test]
fn parsed_resources_paths_and_patterns_round_trip_through_display() {
    const FRAGMENTS: [&str; 12] = ["a", "/", "./", "..", " ", "\u{a0}", "c:", "\u{212a}:", "\\", "#", "*", "\u{301}"];
    let prefixes = ["", "file:", "dir:", "symbol:", "memory:", "branch:", "task:"];
    let valid_path_count = Cell::new(0);

    let result = create_seeded_runner(5000).run(&vec(select(&FRAGMENTS[..]), 1..6), |fragments| {
        let text = fragments.concat();
        let resource_results = prefixes.map(|prefix| check_round_trip::<Resource>(&format!("{prefix}{text}")));
        let path_results = [check_round_trip::<RepoPath>(&text), check_round_trip::<Pattern>(&text)];
        valid_path_count.update(|count| count + path_results.iter().flatten().count());
        prop_assert!(!resource_results.contains(&Some(false)), "{text:?}");
        prop_assert!(!path_results.contains(&Some(false)), "{text:?}");
        Ok(())
    });
    result.unwrap();
    assert!((1000..9000).contains(&valid_path_count.get()), "{valid_path_count:?}");
}
