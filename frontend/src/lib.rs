//! The WebAssembly entry point, which hydrates the server-rendered console.

#[wasm_bindgen::prelude::wasm_bindgen(start)]
pub fn start_console() {
    console_error_panic_hook::set_once();
    teamplane_app::hydrate();
}
