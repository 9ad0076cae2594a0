//! The pages and their URLs. Selections and filters are query parameters, so each of them has a URL.

use std::collections::BTreeMap;

use leptos::prelude::*;
use leptos_router::NavigateOptions;
use leptos_router::hooks::{use_location, use_navigate};
use leptos_router::location::Url;
use teamplane_model::id::ProjectName;

#[derive(Clone, Copy, PartialEq)]
pub enum Page {
    Overview,
    Plan,
    Approvals,
    Tasks,
    Leases,
    Mandates,
    Memory,
    Timeline,
    Policy,
    Team,
}

impl Page {
    /// Every page, in the order of the sidebar.
    pub const ALL: [Self; 10] = [
        Self::Overview,
        Self::Plan,
        Self::Approvals,
        Self::Tasks,
        Self::Leases,
        Self::Mandates,
        Self::Memory,
        Self::Timeline,
        Self::Policy,
        Self::Team,
    ];

    pub fn get_path(self) -> &'static str {
        match self {
            Self::Overview => "/",
            Self::Plan => "/plan",
            Self::Approvals => "/approvals",
            Self::Tasks => "/tasks",
            Self::Leases => "/leases",
            Self::Mandates => "/mandates",
            Self::Memory => "/memory",
            Self::Timeline => "/timeline",
            Self::Policy => "/policy",
            Self::Team => "/team",
        }
    }

    pub fn get_title(self) -> &'static str {
        match self {
            Self::Overview => "Overview",
            Self::Plan => "Plan",
            Self::Approvals => "Approvals",
            Self::Tasks => "Tasks",
            Self::Leases => "Leases",
            Self::Mandates => "Mandates",
            Self::Memory => "Memory",
            Self::Timeline => "Timeline",
            Self::Policy => "Policy",
            Self::Team => "Team",
        }
    }

    /// Returns the key that opens this page when it is pressed after `g`.
    pub fn get_shortcut_key(self) -> &'static str {
        match self {
            Self::Overview => "o",
            Self::Plan => "p",
            Self::Approvals => "a",
            Self::Tasks => "t",
            Self::Leases => "l",
            Self::Mandates => "d",
            Self::Memory => "m",
            Self::Timeline => "e",
            Self::Policy => "r",
            Self::Team => "u",
        }
    }
}

/// Query parameters as name-value pairs. A parameter with an empty value is omitted from the URL.
pub type Params<'a> = &'a [(&'static str, &'a str)];

type Navigate = Box<dyn Fn(&str, NavigateOptions) + Send + Sync>;

/// The current location, and navigation from it.
#[derive(Clone, Copy)]
pub struct Route {
    pub path: Memo<String>,
    params: Memo<BTreeMap<String, String>>,
    /// The `project` parameter of every link. It is `None` unless the viewer has several projects.
    project: StoredValue<Option<ProjectName>>,
    navigate: StoredValue<Navigate>,
}

impl Route {
    pub fn new(project: Option<ProjectName>) -> Self {
        let location = use_location();
        Self {
            path: location.pathname,
            params: Memo::new(move |_| parse_query_string(&location.search.read())),
            project: StoredValue::new(project),
            navigate: StoredValue::new(Box::new(use_navigate())),
        }
    }

    pub fn from_context() -> Self {
        expect_context()
    }

    /// Returns the current page, or `None` if no page has the current path.
    pub fn get_page(self) -> Option<Page> {
        let path = self.path.read();
        Page::ALL.into_iter().find(|page| *path == page.get_path())
    }

    pub fn get_page_title(self) -> &'static str {
        self.get_page().map_or("Not found", Page::get_title)
    }

    /// Returns a memo of the query parameter `name`.
    pub fn use_param(self, name: &'static str) -> Memo<Option<String>> {
        Memo::new(move |_| self.params.read().get(name).cloned())
    }

    /// Like `use_param`, for a parameter that holds an id.
    pub fn use_id_param<Id>(self, name: &'static str) -> Memo<Option<Id>>
    where
        Id: From<String> + PartialEq + Send + Sync + 'static,
    {
        Memo::new(move |_| self.params.read().get(name).cloned().map(Id::from))
    }

    pub fn get_param_untracked(self, name: &str) -> Option<String> {
        self.params.read_untracked().get(name).cloned()
    }

    /// Builds the URL of `page` with `params`, in the current project.
    pub fn build_url(self, page: Page, params: Params) -> String {
        self.build_path_url(page.get_path(), params)
    }

    /// Builds the URL of the current path with `params` in place of the current parameters.
    pub fn build_current_page_url(self, params: Params) -> String {
        self.build_path_url(&self.path.get(), params)
    }

    fn build_path_url(self, path: &str, params: Params) -> String {
        let project = self.project.get_value().unwrap_or_default();
        format_url(path, params.iter().copied().chain([("project", project.as_str())]))
    }

    /// Builds the current URL with `changes` applied. The other parameters keep their values.
    pub fn build_updated_url(self, changes: Params) -> String {
        let params = self.params.get();
        let unchanged = params
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .filter(|(name, _)| changes.iter().all(|(changed_name, _)| changed_name != name));
        format_url(&self.path.get(), unchanged.chain(changes.iter().copied()))
    }

    pub fn navigate_to_url(self, url: &str) {
        self.navigate.read_value()(url, NavigateOptions::default());
    }

    pub fn navigate_to_page(self, page: Page, params: Params) {
        self.navigate_to_url(&self.build_url(page, params));
    }

    /// Applies `changes` to the current URL without adding a history entry.
    pub fn set_params(self, changes: Params) {
        let url = untrack(|| self.build_updated_url(changes));
        self.navigate.read_value()(&url, NavigateOptions { replace: true, scroll: false, ..Default::default() });
    }
}

/// Replaces the router's own parameter map, which decodes each value twice and so corrupts text that contains `%`.
fn parse_query_string(query: &str) -> BTreeMap<String, String> {
    query
        .split('&')
        .filter_map(|pair| pair.split_once('='))
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| (name.into(), Url::unescape(&value.replace('+', " "))))
        .collect()
}

fn format_url<'a>(path: &str, params: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let pairs: Vec<_> = params
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| format!("{}={}", Url::escape(name), Url::escape(value)))
        .collect();
    if pairs.is_empty() { path.into() } else { format!("{path}?{}", pairs.join("&")) }
}
