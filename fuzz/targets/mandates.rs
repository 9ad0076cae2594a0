//! An unsigned mandate never verifies, and arbitrary signed claims are parsed without panicking.
#![no_main]

mod team;

use teamplane_engine::ids::to_base64url;
use teamplane_engine::mandate::VerifiedMandate;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (engine, _) = &*team::TEAM;
    let keys = engine.load_keys();
    assert!(VerifiedMandate::verify_token(text, &keys.public).is_err());
    let header = format!(r#"{{"alg":"Ed25519","kid":"{}","v":1}}"#, keys.kid);
    let message = format!("{}.{}", to_base64url(header), to_base64url(text));
    if let Ok(verified) =
        VerifiedMandate::verify_token(&format!("{message}.{}", keys.sign_message(message.as_bytes())), &keys.public)
    {
        let _ = verified.check_validity_period(engine.clock.get_time()).map(|claims| claims.find_expansion(claims));
    }
});
