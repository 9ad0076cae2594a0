//! The team's keys: an Ed25519 signing key, and a separate secret for encryption and HMACs.

use std::path::{Path, PathBuf};

use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{DecodePrivateKey, DecodePublicKey, EncodePrivateKey, EncodePublicKey};
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use hmac::{Hmac, Mac};
use sha2::Sha256;
use teamplane_model::canonical::compute_sha256_hex;
use teamplane_model::id::KeyId;
use teamplane_model::{Error, ErrorCode, Result};

use crate::ids::{from_base64url, to_base64url};
use teamplane_os::files::{read_optional_file, write_private_file};
use teamplane_os::random::{generate_random_bytes, generate_random_hex};

const SIGNING_KEY_FILE: &str = "root.key";
pub(crate) const SECRET_FILE: &str = "secret.key";
/// Contains the team's current and previous public keys, newest first.
pub const PUBLIC_KEYS_FILE: &str = "root.pub";
const KID_FILE: &str = "root.kid";
pub(crate) const KEY_FILES: [&str; 4] = [SIGNING_KEY_FILE, SECRET_FILE, PUBLIC_KEYS_FILE, KID_FILE];
const NONCE_BYTES: usize = 24;
const SECRET_BYTES: usize = 32;
const KID_CHARS: usize = 16;

/// A set of public keys, which is sufficient for offline verification.
#[derive(Clone)]
pub struct PublicKeys(Vec<PublicKey>);

#[derive(Clone)]
pub struct PublicKey {
    /// The key id: a prefix of the SHA-256 hash of `pem`.
    pub kid: KeyId,
    pub pem: String,
    verifying_key: VerifyingKey,
}

impl PublicKey {
    fn new(verifying_key: VerifyingKey) -> Result<Self> {
        let pem = verifying_key.to_public_key_pem(LineEnding::LF).map_err(Error::internal)?;
        let kid = compute_sha256_hex(&pem).chars().take(KID_CHARS).collect::<String>().into();
        Ok(Self { kid, pem, verifying_key })
    }

    /// Returns true if `signature`, in base64url, is this key's signature of `message`.
    pub fn is_valid_signature(&self, message: &[u8], signature: &str) -> bool {
        let signature = from_base64url(signature).and_then(|bytes| Signature::from_slice(&bytes).ok());
        signature.is_some_and(|signature| self.verifying_key.verify_strict(message, &signature).is_ok())
    }
}

impl PublicKeys {
    /// Parses one or more PEM blocks. Fails with `invalid_key` if `text` has none, or if any block is invalid.
    pub fn parse(text: &str) -> Result<Self> {
        const PEM_HEADER: &str = "-----BEGIN PUBLIC KEY-----";
        let build_error =
            || Error::invalid(ErrorCode::InvalidKey, "invalid key: expected an Ed25519 public key in PEM format");
        let mut keys = Vec::new();
        for block in text.split(PEM_HEADER).skip(1) {
            let pem = format!("{PEM_HEADER}{}", block.trim_end());
            let verifying_key = VerifyingKey::from_public_key_pem(&pem).map_err(|_| build_error())?;
            keys.push(PublicKey::new(verifying_key)?);
        }
        if keys.is_empty() {
            return Err(build_error());
        }
        Ok(Self(keys))
    }

    pub fn iter(&self) -> impl Iterator<Item = &PublicKey> {
        self.0.iter()
    }
}

/// The private and public keys loaded from a key directory.
pub struct Keys {
    pub directory: PathBuf,
    pub public: PublicKeys,
    /// The id of the current signing key.
    pub kid: KeyId,
    signing_key: SigningKey,
    hmac: Hmac<Sha256>,
    cipher: XChaCha20Poly1305,
}

impl Keys {
    /// Returns true if `directory` contains a signing key or a secret.
    pub fn has_key_files(directory: &Path) -> bool {
        [SIGNING_KEY_FILE, SECRET_FILE].iter().any(|file_name| directory.join(file_name).exists())
    }

    /// Generates a secret and a signing key in `directory`. Fails if it already contains either.
    pub(crate) fn create_key_files(directory: &Path) -> Result<()> {
        if Self::has_key_files(directory) {
            let message = format!("the directory {} already contains keys", directory.display());
            return Err(Error::conflict(ErrorCode::AlreadyInitialized, message));
        }
        write_private_file(&directory.join(SECRET_FILE), generate_random_hex::<SECRET_BYTES>()?)?;
        Self::add_signing_key(directory)
    }

    /// Generates a signing key and makes it the current one. The public key is written first, so a crash between the
    /// writes leaves only an unused public key.
    pub(crate) fn add_signing_key(directory: &Path) -> Result<()> {
        let signing_key = SigningKey::from_bytes(&generate_random_bytes()?);
        let public_key = PublicKey::new(signing_key.verifying_key())?;
        let public_keys_path = directory.join(PUBLIC_KEYS_FILE);
        let previous_pems = read_optional_file(&public_keys_path)?.unwrap_or_default();
        write_private_file(&public_keys_path, public_key.pem + &previous_pems)?;
        let private_pem = signing_key.to_pkcs8_pem(LineEnding::LF).map_err(Error::internal)?;
        write_private_file(&directory.join(SIGNING_KEY_FILE), private_pem.as_bytes())?;
        write_private_file(&directory.join(KID_FILE), public_key.kid.as_str())
    }

    /// Loads the keys in `directory`. Fails with `keys_missing` if a file is missing, corrupt or from another team.
    pub fn load_from_directory(directory: &Path) -> Result<Self> {
        let build_error = |file_name: &str, problem: &str| {
            let message = format!("the key file {} {problem}", directory.join(file_name).display());
            Error::unavailable(ErrorCode::KeysMissing, message)
                .with_hint("restore the key directory from a backup; nothing was changed")
        };
        let build_corrupt_error = |file_name: &str| build_error(file_name, "is corrupt");
        let read_file = |file_name: &str| {
            read_optional_file(&directory.join(file_name))?.ok_or_else(|| build_error(file_name, "is missing"))
        };

        let signing_key = SigningKey::from_pkcs8_pem(&read_file(SIGNING_KEY_FILE)?)
            .map_err(|_| build_corrupt_error(SIGNING_KEY_FILE))?;
        let secret = match hex::decode(read_file(SECRET_FILE)?.trim()) {
            Ok(secret) if secret.len() == SECRET_BYTES => secret,
            _ => return Err(build_corrupt_error(SECRET_FILE)),
        };
        let public =
            PublicKeys::parse(&read_file(PUBLIC_KEYS_FILE)?).map_err(|_| build_corrupt_error(PUBLIC_KEYS_FILE))?;
        let kid = public
            .iter()
            .find(|public_key| public_key.verifying_key == signing_key.verifying_key())
            .map(|public_key| public_key.kid.clone())
            .ok_or_else(|| build_error(PUBLIC_KEYS_FILE, "belongs to another team: no key matches the signing key"))?;

        let hmac = Hmac::new_from_slice(&secret).map_err(Error::internal)?;
        let encryption_key = compute_hmac(&hmac, "sealing key", b"");
        let cipher = XChaCha20Poly1305::new(&encryption_key.into());
        Ok(Self { directory: directory.into(), public, kid, signing_key, hmac, cipher })
    }

    /// Returns the signature of `message` in base64url.
    pub fn sign_message(&self, message: &[u8]) -> String {
        to_base64url(self.signing_key.sign(message).to_bytes())
    }

    /// Returns the HMAC of `message` in base64url. `purpose` provides domain separation between the callers.
    pub fn compute_mac(&self, purpose: &str, message: &[u8]) -> String {
        to_base64url(compute_hmac(&self.hmac, purpose, message))
    }

    /// Encrypts `plaintext` with `record_id` as associated data, so that it decrypts only for that record.
    /// Returns the nonce and the ciphertext in base64url.
    pub fn encrypt(&self, record_id: &str, plaintext: &str) -> Result<String> {
        let nonce = generate_random_bytes::<NONCE_BYTES>()?;
        let payload = Payload { msg: plaintext.as_bytes(), aad: record_id.as_bytes() };
        let ciphertext = self.cipher.encrypt(&nonce.into(), payload).map_err(Error::internal)?;
        Ok(to_base64url([nonce.as_slice(), &ciphertext].concat()))
    }

    /// Decrypts `encoded`. Returns `None` if it is corrupt or was encrypted for a different `record_id`.
    pub fn decrypt(&self, record_id: &str, encoded: &str) -> Option<String> {
        let bytes = from_base64url(encoded)?;
        let (nonce, ciphertext) = bytes.split_first_chunk::<NONCE_BYTES>()?;
        let payload = Payload { msg: ciphertext, aad: record_id.as_bytes() };
        let plaintext = self.cipher.decrypt(&(*nonce).into(), payload).ok()?;
        String::from_utf8(plaintext).ok()
    }
}

/// Computes the HMAC of `purpose`, a zero byte and `message`.
fn compute_hmac(hmac: &Hmac<Sha256>, purpose: &str, message: &[u8]) -> [u8; 32] {
    hmac.clone().chain_update(purpose).chain_update([0]).chain_update(message).finalize().into_bytes().into()
}
