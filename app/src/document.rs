//! Server-side rendering of complete HTML documents.

use leptos::prelude::*;
use leptos_router::location::RequestUrl;
use teamplane_model::audit::ListEvents;
use teamplane_model::id::ProjectName;
use teamplane_model::identity::WhoAmI;
use teamplane_model::{Operation, Result, Timestamp};

use crate::data::{Backend, InitialState, Request, Store, parse_output};
use crate::route::Page;
use crate::shell;
use crate::ui::{self, Icon, Tone};

/// One query can depend on the result of another. Queries that are pending after this many rounds load in the browser.
const MAX_FETCH_ROUNDS: usize = 3;

pub struct Document {
    /// The URL path under which the console's static files are served.
    pub assets_path: &'static str,
    /// The script nonce of the content security policy.
    pub nonce: String,
}

/// The kind of credential that a failed sign-in attempt used.
#[derive(Clone, Copy, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SignInFailure {
    Link,
    Token,
}

/// The result of rendering the console once.
struct RenderPass {
    html: String,
    /// The requests that views made and that had no response.
    pending_requests: Vec<Request>,
}

impl Document {
    /// Renders the console at `url`. Each round executes the requests of the previous pass, and renders again.
    pub async fn render_console(
        &self,
        backend: &dyn Backend,
        url: &str,
        project: Option<ProjectName>,
        now: Timestamp,
    ) -> Result<String> {
        let mut state = load_initial_state(backend, project, now).await?;
        let mut pass = run_render_pass(url, &state);
        for _ in 0..MAX_FETCH_ROUNDS {
            if pass.pending_requests.is_empty() {
                break;
            }
            for request in pass.pending_requests {
                let response = backend.execute_request(state.project.clone(), &request).await;
                state.responses.push((request, response));
            }
            pass = run_render_pass(url, &state);
        }
        // Escaping `<` prevents text in the state from closing the `script` element.
        let state_json = serde_json::to_string(&state)?.replace('<', "\\u003c");
        let Self { assets_path: assets, nonce } = self;
        let scripts = format!(
            r#"<link rel="preload" href="{assets}/console.wasm" as="fetch" crossorigin>
<script type="module" nonce="{nonce}">
import start from "{assets}/console.js";
start({{ module_or_path: "{assets}/console.wasm" }});
</script>
<script type="application/json" id="boot">{state_json}</script>"#
        );
        Ok(self.render_document(&scripts, &pass.html))
    }

    /// Renders the sign-in form, which redirects to `next`. It reveals nothing about the team, and needs no scripts.
    pub fn render_sign_in(&self, next: &str, failure: Option<SignInFailure>) -> String {
        let failure_message = failure.map(|failure| match failure {
            SignInFailure::Link => "That link has expired or was already used.",
            SignInFailure::Token => "That token is not valid. It may have expired or been revoked.",
        });
        let render_failure = |message| ui::render_banner(Tone::Danger, Icon::ALERT, ui::render_text(message), vec![]);
        let page = view! {
            <main class="sign-in">
                <form class="form" method="post" action="/sign-in">
                    <span class="logo"></span>
                    <h1>"Sign in to Teamplane"</h1>
                    <p class="muted">
                        "Run " <code>"teamplane open"</code> " for a one-time link, or paste your token."
                    </p>
                    {failure_message.map(render_failure)}
                    <input type="hidden" name="next" value=next.to_owned() />
                    <label class="field">
                        <span class="label">"Token"</span>
                        <input type="password" name="token" autocomplete="off" required autofocus />
                    </label>
                    <button class="button primary">"Sign in"</button>
                </form>
            </main>
        };
        self.render_document("", &page.to_html())
    }

    /// Wraps `body` in an HTML document whose head ends with `scripts`.
    fn render_document(&self, scripts: &str, body: &str) -> String {
        let Self { assets_path: assets, nonce } = self;
        format!(
            r#"<!DOCTYPE html>
<html lang="en"><head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Teamplane</title>
<link rel="icon" href="{assets}/idle.svg">
<link rel="stylesheet" href="{assets}/console.css">
<script nonce="{nonce}">
try {{ if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme; }} catch {{}}
</script>
{scripts}</head><body>{body}</body></html>"#
        )
    }
}

/// Returns the URL path of every page.
pub fn list_page_paths() -> impl Iterator<Item = &'static str> {
    Page::ALL.into_iter().map(Page::get_path)
}

/// Loads the state for the first render pass. `project` defaults to the viewer's own project, or else their first.
async fn load_initial_state(
    backend: &dyn Backend,
    project: Option<ProjectName>,
    now: Timestamp,
) -> Result<InitialState> {
    let viewer = call_operation(backend, None, WhoAmI {}).await?;
    let project = project.or(viewer.project).or_else(|| Some(viewer.projects.first()?.project.clone()));
    // The cursor is read before any query, so that the stream delivers every event that occurs during the queries.
    let newest_event = ListEvents { newest_first: true, limit: Some(1), ..ListEvents::default() };
    let cursor = call_operation(backend, project.clone(), newest_event).await.map_or(0, |page| page.head);
    // The queries depend on the viewer's role in `project`, so the first pass needs this response.
    let viewer_request = Request::from_operation(&WhoAmI {});
    let viewer_response = backend.execute_request(project.clone(), &viewer_request).await;
    Ok(InitialState { project, cursor, now, responses: vec![(viewer_request, viewer_response)] })
}

async fn call_operation<O: Operation>(
    backend: &dyn Backend,
    project: Option<ProjectName>,
    input: O,
) -> Result<O::Output> {
    parse_output::<O>(backend.execute_request(project, &Request::from_operation(&input)).await)
}

fn run_render_pass(url: &str, state: &InitialState) -> RenderPass {
    let owner = Owner::new_root(None);
    let pass = owner.with(|| {
        provide_context(RequestUrl::new(url));
        let store = Store::new(state.clone());
        let html = shell::render_app(store).to_html();
        RenderPass { html, pending_requests: store.list_pending_requests() }
    });
    owner.unset_with_forced_cleanup();
    pass
}
