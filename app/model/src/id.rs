//! One newtype for each kind of id, so that the compiler rejects an id of the wrong kind.
//!
//! Ids are opaque: no constructor validates its text. An input field that accepts several forms, such as an id or a
//! name, is a `String` that the engine resolves to one of these types.

use std::borrow::Borrow;
use std::convert::Infallible;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

/// An id that the server generates as `<PREFIX>_<timestamp and random suffix>`.
pub trait GeneratedId: From<String> {
    const PREFIX: &'static str;
}

/// Defines newtypes that serialize as plain strings. `Name = "prefix"` also implements [`GeneratedId`].
macro_rules! define_ids {
    ($($(#[$meta:meta])* $name:ident $(= $prefix:literal)?;)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(transparent)]
        pub struct $name(String);

        impl_string_schema!($name);

        $(impl GeneratedId for $name {
            const PREFIX: &'static str = $prefix;
        })?

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        /// Prints the quoted text only, because error messages quote ids with `{id:?}`.
        impl fmt::Debug for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.0, formatter)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.0, formatter)
            }
        }

        impl FromStr for $name {
            type Err = Infallible;

            fn from_str(text: &str) -> Result<Self, Infallible> {
                Ok(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text)
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.to_owned())
            }
        }

        impl From<&String> for $name {
            fn from(text: &String) -> Self {
                Self(text.clone())
            }
        }

        impl From<&$name> for $name {
            fn from(id: &$name) -> Self {
                id.clone()
            }
        }

        impl From<$name> for String {
            fn from(id: $name) -> Self {
                id.0
            }
        }

        impl From<&$name> for String {
            fn from(id: &$name) -> Self {
                id.0.clone()
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl_text_eq!($name, str);
        impl_text_eq!($name, &str);
        impl_text_eq!($name, String);
    )*};
}

/// Implements `==` in both directions between two types that implement `AsRef<str>`.
macro_rules! impl_text_eq {
    ($left:ty, $right:ty) => {
        impl PartialEq<$right> for $left {
            fn eq(&self, other: &$right) -> bool {
                self.as_str() == AsRef::<str>::as_ref(other)
            }
        }

        impl PartialEq<$left> for $right {
            fn eq(&self, other: &$left) -> bool {
                other == self
            }
        }
    };
}

define_ids! {
    /// A person, an agent or a service; or [`SYSTEM`] for the server itself.
    PrincipalId = "usr";
    TokenId = "tok";
    MandateId = "mnd";
    LeaseId = "les";
    WaiterId = "wai";
    ApprovalId = "apr";
    /// The server's id for a task. Mandates, leases, events and branches refer to a task by this id.
    TaskId = "tsk";
    SubmissionId = "sub";
    LaunchId = "lnc";
    EventId = "evt";
    NoteId = "mem";
    ConsolidationId = "con";
    /// One running server process, among those that share a database.
    ServerId = "srv";
    /// The id that the plan's author gave a module or a task.
    NodeId;
    /// The holder of a lease: the mandate under which it was acquired, or else the principal.
    HolderId;
    /// The id of a policy rule.
    RuleId;
    /// The id of a signing key.
    KeyId;
    /// A project's immutable name. It is empty for a request or a record that belongs to no project.
    ProjectName;
    /// The hexadecimal object id of a git commit.
    CommitId;
}

/// The actor of operations that the server starts by itself.
pub const SYSTEM: &str = "system";

impl PrincipalId {
    pub fn new_system() -> Self {
        SYSTEM.into()
    }

    pub fn is_system(&self) -> bool {
        self == SYSTEM
    }
}

/// Implements conversion to, and comparison with, [`HolderId`].
macro_rules! impl_holder {
    ($name:ident) => {
        impl From<$name> for HolderId {
            fn from(id: $name) -> Self {
                Self(id.0)
            }
        }

        impl From<&$name> for HolderId {
            fn from(id: &$name) -> Self {
                Self(id.0.clone())
            }
        }

        impl_text_eq!(HolderId, $name);
    };
}

impl_holder!(PrincipalId);
impl_holder!(MandateId);

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn serializes_and_formats_as_plain_string() {
        let id = LeaseId::from("les_1");
        assert_eq!(serde_json::to_string(&id).unwrap(), r#""les_1""#);
        assert_eq!(format!("{id:>6} {id:?}"), r#" les_1 "les_1""#);
    }

    #[test]
    fn supports_lookup_by_str() {
        assert!(HashSet::from([NodeId::from("login")]).contains("login"));
    }
}
