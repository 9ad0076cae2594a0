//! In-memory state that a domain keeps per engine, looked up by type so that the kernel imports no domain.

use std::any::Any;
use std::sync::{Arc, PoisonError, RwLock};

type Extension = Arc<dyn Any + Send + Sync>;

#[derive(Default)]
pub(crate) struct Extensions(RwLock<Vec<Extension>>);

impl Extensions {
    /// Returns the engine's one `T`, creating it on first use.
    pub(crate) fn get_or_default<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        let existing = find_extension(&self.0.read().unwrap_or_else(PoisonError::into_inner));
        if let Some(extension) = existing {
            return extension;
        }
        let mut extensions = self.0.write().unwrap_or_else(PoisonError::into_inner);
        // Another thread may have created it between the two locks.
        if let Some(extension) = find_extension(&extensions) {
            return extension;
        }
        let created = Arc::new(T::default());
        extensions.push(created.clone());
        created
    }
}

fn find_extension<T: Send + Sync + 'static>(extensions: &[Extension]) -> Option<Arc<T>> {
    extensions.iter().find(|extension| extension.is::<T>())?.clone().downcast().ok()
}
