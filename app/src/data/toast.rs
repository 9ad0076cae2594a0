//! The toast: a short, temporary message that reports the result of an action.

use std::time::Duration;

use leptos::prelude::*;
use teamplane_model::Error;

use crate::text::format_error;

/// A toast is shown for this long, plus `DISPLAY_MILLIS_PER_BYTE` for each byte of its message.
const BASE_DISPLAY_MILLIS: u64 = 2500;
const DISPLAY_MILLIS_PER_BYTE: u64 = 60;

#[derive(Clone, PartialEq)]
pub struct Toast {
    pub message: String,
    pub is_warning: bool,
}

/// Holds one toast at a time. A new toast replaces the current one.
#[derive(Clone, Copy, Default)]
pub struct Toasts {
    current: RwSignal<Option<Toast>>,
    dismiss_timer: StoredValue<Option<TimeoutHandle>>,
}

impl Toasts {
    pub fn get_current_toast(self) -> Option<Toast> {
        self.current.get()
    }

    pub fn show_success(self, message: impl Into<String>) {
        self.show_toast(Toast { message: message.into(), is_warning: false });
    }

    pub fn show_warning(self, message: impl Into<String>) {
        self.show_toast(Toast { message: message.into(), is_warning: true });
    }

    pub fn show_error(self, error: &Error) {
        self.show_warning(format_error(error));
    }

    fn show_toast(self, toast: Toast) {
        let display_millis = BASE_DISPLAY_MILLIS + DISPLAY_MILLIS_PER_BYTE * toast.message.len() as u64;
        self.current.set(Some(toast));
        let timer = set_timeout_with_handle(move || self.current.set(None), Duration::from_millis(display_millis)).ok();
        if let Some(previous_timer) = std::mem::replace(&mut *self.dismiss_timer.write_value(), timer) {
            previous_timer.clear();
        }
    }
}
