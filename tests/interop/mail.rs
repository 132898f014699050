//! Mail against aiosmtpd.

use std::{fs, net::TcpStream, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{manifests::checkout, *};

const LOGIN: &str = "ops:hunter2%2F%40@";

struct Smtp {
    server: janitor::Process,
    port: net::Port,
    directory: TempDir,
}

impl Smtp {
    fn start(mode: &str) -> Self {
        let directory = janitor::scratch("smtp");
        for name in ["smtp", "other"] {
            let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
            let path = directory.path().join(name);
            fs::write(path.with_extension("crt"), identity.cert.pem()).unwrap();
            fs::write(path.with_extension("key"), identity.signing_key.serialize_pem()).unwrap();
        }
        let port = net::Port::reserve();
        // The interpreter beside the program is the one that has the library.
        let program = assets::on_path("aiosmtpd").expect("aiosmtpd is on PATH");
        let mut command = Command::new(program.with_file_name("python3"));
        command.arg(checkout().join("tests/interop/smtp_server.py")).current_dir(&directory);
        command.args([&port.address().port().to_string(), mode]);
        let mut server = janitor::Process::spawn(&mut command, &directory.path().join("smtp.log"));
        eventually("the mail server", || {
            assert_eq!(server.exit_status(), None, "{}", server.log_tail());
            TcpStream::connect(port.address()).is_ok()
        });
        Self { server, port, directory }
    }

    /// Runs `notify-test`, and gives what it printed if it fails.
    fn send_trusting(&self, ca_file: &str, login: &str, options: &str) -> Result<(), String> {
        let url = format!("smtp://{login}{}/?from=warden@example.com&{options}", self.port.address());
        let mut command = Command::new(binary::path());
        command.args(["notify-test", "--cluster-name", "prød\r\nBcc: x@example.com", "--notify-url", &url]);
        command.env_clear().env("SSL_CERT_FILE", self.directory.path().join(ca_file));
        let output = janitor::adopt(&mut command).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(text.contains(&self.port.address().to_string()) && !text.contains("hunter"), "{text}");
        if output.status.success() { Ok(()) } else { Err(text) }
    }

    fn send(&self, login: &str, options: &str) -> Result<(), String> {
        self.send_trusting("smtp.crt", login, options)
    }

    /// The events that have this field: `login`, or `text` for a mail.
    fn events(&self, field: &str) -> Vec<Value> {
        let log = self.server.log();
        let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        events.filter(|event| !event[field].is_null()).collect()
    }
}

#[test]
fn a_mail_arrives_with_a_login_over_either_kind_of_tls() {
    for (mode, option) in [("starttls", ""), ("implicit", "&encryption=ImplicitTLS")] {
        let smtp = Smtp::start(mode);
        smtp.send(LOGIN, &format!("to=ops+nodes@example.com&fromName=Node%20Warden{option}")).unwrap();
        assert_eq!(smtp.events("login"), [json!({"login": "ops", "tls": true})]);
        let [mail] = <[Value; 1]>::try_from(smtp.events("text")).unwrap();
        assert_eq!(
            [&mail["sender"], &mail["to"]],
            [&json!("warden@example.com"), &json!(["ops+nodes@example.com"])]
        );
        let subject = r"node-warden in prød\r\nBcc: x@example.com: Test";
        assert_eq!(mail["headers"]["Subject"], subject);
        assert_eq!(mail["headers"]["From"], "Node Warden <warden@example.com>");
        assert_eq!(mail["headers"]["Bcc"], Value::Null);
        assert!(mail["text"].as_str().unwrap().starts_with(&format!("{subject}: someone ran")), "{mail}");
    }
}

#[test]
fn a_password_goes_neither_in_clear_text_nor_to_an_untrusted_server() {
    let plain = Smtp::start("plain");
    for option in ["", "&encryption=None"] {
        let said = plain.send(LOGIN, &format!("to=a@example.com{option}")).unwrap_err();
        assert!(said.contains("STARTTLS is not supported"), "{said}");
    }
    let untrusted = Smtp::start("starttls");
    let said = untrusted.send_trusting("other.crt", LOGIN, "to=a@example.com").unwrap_err();
    assert!(said.contains("certificate"), "{said}");
    assert!(plain.events("tls").is_empty() && untrusted.events("tls").is_empty());
    untrusted.send_trusting("other.crt", LOGIN, "to=a@example.com&skiptlsverify=yes").unwrap();
    assert_eq!(untrusted.events("login"), [json!({"login": "ops", "tls": true})]);
}

#[test]
fn without_a_login_tls_is_used_where_it_is_offered() {
    for (mode, option, tls) in
        [("plain", "", false), ("starttls", "", true), ("starttls", "&usestarttls=no", false)]
    {
        let smtp = Smtp::start(mode);
        smtp.send("", &format!("to=a@example.com&subject=Nodes{option}")).unwrap();
        let mail = smtp.events("text").remove(0);
        assert_eq!(
            [&mail["tls"], &mail["headers"]["Subject"]],
            [&json!(tls), &json!("Nodes")],
            "{mode}{option}"
        );
    }
}

#[test]
fn a_refusal_is_explained_and_one_recipient_does_not_stop_another() {
    let smtp = Smtp::start("starttls");
    assert!(
        smtp.send("ops:hunter3@", "to=a@example.com").unwrap_err().contains("535, and refuses the login")
    );
    assert!(smtp.send(LOGIN, "to=nobody@example.com,a@example.com").unwrap_err().contains("answered 550"));
    let recipients: Vec<_> = smtp.events("text").iter().map(|mail| mail["to"].clone()).collect();
    assert_eq!(recipients, [json!(["a@example.com"])]);
}
