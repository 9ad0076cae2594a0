//! The DeepSeek Harness configuration that `dsh print-config` prints.

use crate::connect::setup::format_dsh_server_entry;

/// Returns the YAML for a manual setup of DeepSeek Harness against the server at `url`, with a token from the
/// environment.
pub fn format_dsh_config(url: &str) -> String {
    let entry = format_dsh_server_entry("teamplane", &["mcp".into()], Some(url)).replace("\"teamplane\"", "teamplane");
    format!(
        "\
# For cordis.patch.yml. `teamplane connect dsh` sets this up together with the write guard.
{entry}
# Or over HTTP:
#   - id: mcp-teamplane-http
#     name: '@deepseek-ai/dsh-mcp-client'
#     config:
#       serverName: teamplane
#       transport: streamable-http
#       url: {url}/mcp
#       headers:
#         Authorization: !!js '`Bearer ${{process.env.TEAMPLANE_TOKEN}}`'
#         X-Teamplane-Mandate: !!js process.env.TEAMPLANE_MANDATE ?? ''
"
    )
}
