//! Parses the input as the hook payload of each host, as a shell script and as a patch, without panicking.
#![no_main]

use teamplane_guard::{hook, patch, shell, tools};
use teamplane_model::guard::Host;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let call_effects =
        Host::ALL.into_iter().filter_map(|host| tools::analyze_call(&hook::Hook::parse(host, text.as_bytes())).ok());
    let targets =
        call_effects.chain([shell::analyze_script(text, "/shop".as_ref())]).flat_map(|effects| effects.targets);
    for target in targets.chain(patch::parse_targets(text)) {
        target.change.apply_to_text("fn één() {}\r\n\nfn two() {}");
    }
});
