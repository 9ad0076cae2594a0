//! Parses a scope pattern from the first line and a resource from the rest. A parsed value must round-trip through its
//! text form, and a path must stay inside the repository.
#![no_main]

use teamplane_model::{RepoPath, Resource, Scope, lease};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (pattern, resource) = text.split_once('\n').unwrap_or((text, text));
    let _ = lease::parse_key(resource).map(|key| lease::to_index_key(&key));
    if let Ok(resource) = resource.parse::<Resource>() {
        assert_eq!(resource.to_string().parse(), Ok(resource));
    }
    let Ok(path) = resource.parse::<RepoPath>() else { return };
    assert!(!path.iter_segments().any(|segment| segment == ".."));
    assert_eq!(path.to_string().parse().as_ref(), Ok(&path));
    if let Ok(scope) = Scope::parse(&[pattern]) {
        assert_eq!(Scope::parse(&[scope.to_string()]).as_ref(), Ok(&scope));
        assert!(scope.as_patterns().iter().all(|pattern| scope.contains_pattern(pattern)));
        assert!(!(path.is_control() && (scope.contains_file(&path) || scope.contains_directory(&path))));
    }
});
