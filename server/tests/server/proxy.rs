//! A team behind `deploy/nginx.conf`, with a certificate from a private certificate authority.

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;

use crate::support::{
    DEFAULT_TIMEOUT, ServerProcess, TestCommand, TestEnvironment, expect_string, wait_until, write_file,
};

const CREATE_CERTIFICATES_SCRIPT: &str =
    "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
    $new -subj /CN=Authority -keyout authority.key -out authority.pem
    $new -subj /CN=localhost -keyout key.pem -out certificate.pem -CA authority.pem -CAkey authority.key \
        -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE";

struct ProxiedTeam {
    nginx: ServerProcess,
    server: ServerProcess,
    environment: TestEnvironment,
    ca_certificate: PathBuf,
}

impl ProxiedTeam {
    fn start_behind_nginx() -> Self {
        let environment = TestEnvironment::default();
        environment.init_team();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let url = format!("https://localhost:{}", address.port());
        let server = environment.build_cli(&format!("serve --public-url {url}")).spawn_server();

        let home = environment.home.display();
        environment.run_shell(&environment.home, CREATE_CERTIFICATES_SCRIPT);
        let server_block = include_str!("../../../deploy/nginx.conf")
            .replace("listen 443", &format!("listen {address}"))
            .replace("/etc/ssl/teamplane", &home.to_string())
            .replace("http://127.0.0.1:7317", &server.url);
        let temp_path_directives =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path .;"));
        let nginx_config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {} {server_block} }}",
            temp_path_directives.concat()
        );
        write_file(&environment.home.join("nginx.conf"), &nginx_config);
        let process = environment
            .build_command("/usr/sbin/nginx", &format!("-p {home} -c nginx.conf -e nginx.log"))
            .spawn_process();
        let mut nginx = ServerProcess { url, process };
        wait_until(DEFAULT_TIMEOUT, "nginx accepts connections", || {
            assert!(nginx.process.try_wait().unwrap().is_none(), "nginx exited during startup");
            TcpStream::connect(address).is_ok()
        });
        Self { nginx, server, ca_certificate: environment.home.join("authority.pem"), environment }
    }

    /// Invites `bob`, and returns the arguments of the resulting `teamplane join` command.
    fn create_invitation(&self) -> String {
        expect_string(&self.environment.run_cli_json("invite bob")["command"]).trim_prefix("teamplane ").into()
    }

    /// Builds a command on `laptop` that trusts the private certificate authority.
    fn build_trusting_cli(&self, laptop: &TestEnvironment, arguments: &str) -> TestCommand {
        laptop.build_cli(arguments).with_env("SSL_CERT_FILE", &self.ca_certificate)
    }
}

#[test]
fn join_over_tls_requires_trusted_certificate() {
    let mut team = ProxiedTeam::start_behind_nginx();
    let laptop = TestEnvironment::default();
    let join = team.create_invitation();
    assert!(join.contains(&team.nginx.url), "{join}");
    assert!(laptop.build_cli(&join).expect_error(1, "tls_error").stderr.contains("SSL_CERT_FILE"));
    team.build_trusting_cli(&laptop, &join).expect_success();
    assert_eq!(team.build_trusting_cli(&laptop, "whoami").expect_json()["principal"]["display"], "bob");

    team.server.kill_process();
    assert!(team.build_trusting_cli(&laptop, "whoami").expect_error(1, "http_error").stderr.contains("no answer from"));
}

#[test]
fn proxy_forwards_large_imports_and_event_streams_but_blocks_metrics() {
    let team = ProxiedTeam::start_behind_nginx();
    let laptop = TestEnvironment::default();
    team.build_trusting_cli(&laptop, &team.create_invitation()).expect_success();
    let tasks = (0..400).map(|number| format!("- [ ] Task {number}\n\n  {}\n", "words ".repeat(500)));
    write_file(&laptop.home.join("plan.md"), &format!("# Plan\n\n{}", tasks.collect::<String>()));
    team.build_trusting_cli(&laptop, "plan import ../home/plan.md").expect_success();

    let mut tail =
        ServerProcess { url: String::new(), process: team.build_trusting_cli(&laptop, "events tail").spawn_process() };
    let mut lines = BufReader::new(tail.process.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().is_some());
    team.environment.run_cli("lease acquire --key file:live.txt");
    assert!(lines.any(|line| line.contains("file:live.txt")));

    let get_http_status = |path: &str| {
        let arguments = format!("-so /dev/null -w %{{http_code}} {}{path}", team.nginx.url);
        laptop
            .build_command("curl", &arguments)
            .with_env("CURL_CA_BUNDLE", &team.ca_certificate)
            .expect_success()
            .stdout
    };
    assert_eq!(get_http_status("/readyz"), "200");
    assert_eq!(get_http_status("/metrics"), "404");
}
