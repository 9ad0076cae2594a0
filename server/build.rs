//! Compiles the console to wasm, and writes its assets to `OUT_DIR` for embedding.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "console")]
    console::build_console()?;
    Ok(())
}

#[cfg(feature = "console")]
mod console {
    use std::error::Error;
    use std::hash::{DefaultHasher, Hash, Hasher};
    use std::io::Write;
    use std::path::{Path, PathBuf};
    use std::process::Command;
    use std::{env, fs};

    type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

    const TARGET: &str = "wasm32-unknown-unknown";
    const SOURCES: [&str; 6] = ["app", "frontend", "style", "public", "Cargo.toml", "Cargo.lock"];

    struct Asset {
        name: String,
        content: Vec<u8>,
    }

    pub fn build_console() -> Result {
        let root = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("..");
        let output_directory = PathBuf::from(env::var("OUT_DIR")?);
        let is_release = env::var("PROFILE")? == "release";
        for source in SOURCES {
            println!("cargo::rerun-if-changed={}", root.join(source).display());
        }
        install_wasm_target()?;
        // This lies beside the profile's other output, so that checks, tests and builds share one wasm build.
        let build_directory = output_directory.ancestors().find(|directory| directory.ends_with("build"));
        let target_directory = build_directory.unwrap_or(&output_directory).with_file_name("console");
        let module = compile_wasm(&root, &target_directory, is_release)?;

        let mut assets = generate_bindings(&module, is_release)?;
        let style_sheets = read_assets(&root.join("style"))?.into_iter().flat_map(|sheet| sheet.content);
        assets.push(Asset { name: "console.css".into(), content: style_sheets.collect() });
        assets.extend(read_assets(&root.join("public"))?);
        write_assets(&assets, &output_directory.join("assets"), is_release)
    }

    fn install_wasm_target() -> Result {
        let output =
            Command::new(env::var("RUSTC")?).args(["--print", "target-libdir", "--target", TARGET]).output()?;
        if Path::new(String::from_utf8(output.stdout)?.trim()).is_dir() {
            return Ok(());
        }
        if Command::new("rustup").args(["target", "add", TARGET]).status().is_ok_and(|status| status.success()) {
            return Ok(());
        }
        Err(format!("the console needs Rust's {TARGET} target: install it, or pass --no-default-features").into())
    }

    /// Returns the path of the compiled module.
    fn compile_wasm(root: &Path, target_directory: &Path, is_release: bool) -> Result<PathBuf> {
        let profile = if is_release { "wasm-release" } else { "wasm-dev" };
        let status = Command::new(env::var("CARGO")?)
            .current_dir(root)
            .args(["build", "--locked", "--package", "teamplane-frontend", "--target", TARGET, "--profile", profile])
            .arg("--target-dir")
            .arg(target_directory)
            // The host's flags and linter do not apply to this build.
            .env("CARGO_ENCODED_RUSTFLAGS", "")
            .env_remove("RUSTC_WORKSPACE_WRAPPER")
            .status()?;
        if !status.success() {
            return Err(format!("the console did not compile for {TARGET}").into());
        }
        Ok(target_directory.join(TARGET).join(profile).join("teamplane_frontend.wasm"))
    }

    fn generate_bindings(module: &Path, is_release: bool) -> Result<Vec<Asset>> {
        let mut output = wasm_bindgen_cli_support::Bindgen::new()
            .input_path(module)
            .out_name("console")
            .web(true)?
            .omit_default_module_path(true)
            .remove_name_section(is_release)
            .remove_producers_section(true)
            .generate_output()?;
        Ok(vec![
            Asset { name: "console.js".into(), content: output.js().into() },
            Asset { name: "console.wasm".into(), content: output.wasm_mut().emit_wasm() },
        ])
    }

    /// Returns the files of `directory` sorted by name, which is the style sheets' order of precedence.
    fn read_assets(directory: &Path) -> Result<Vec<Asset>> {
        let mut assets = Vec::new();
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            assets.push(Asset { name: entry.file_name().to_string_lossy().into(), content: fs::read(entry.path())? });
        }
        assets.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(assets)
    }

    /// Writes each asset with its compressed forms, and sets `CONSOLE_HASH` to the hash of them all.
    fn write_assets(assets: &[Asset], directory: &Path, is_release: bool) -> Result {
        if directory.exists() {
            fs::remove_dir_all(directory)?;
        }
        fs::create_dir(directory)?;
        let mut hasher = DefaultHasher::new();
        for Asset { name, content } in assets {
            (name, content).hash(&mut hasher);
            fs::write(directory.join(name), content)?;
            let level = if is_release { flate2::Compression::best() } else { flate2::Compression::fast() };
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), level);
            gzip.write_all(content)?;
            fs::write(directory.join(format!("{name}.gzip")), gzip.finish()?)?;
            if is_release {
                let mut compressed = Vec::new();
                brotli::BrotliCompress(&mut content.as_slice(), &mut compressed, &Default::default())?;
                fs::write(directory.join(format!("{name}.br")), compressed)?;
            }
        }
        println!("cargo::rustc-env=CONSOLE_HASH={:016x}", hasher.finish());
        Ok(())
    }
}
