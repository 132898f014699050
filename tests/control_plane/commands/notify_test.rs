//! `notify-test`, and through it the request that each service gets.

use std::{
    fs,
    io::{BufReader, Write},
    net::TcpStream,
    sync::{Arc, Mutex},
};

use rustls::{ServerConfig, ServerConnection, StreamOwned, crypto::aws_lc_rs, pki_types::PrivatePkcs8KeyDer};
use tempfile::TempDir;

use super::*;
use crate::support::webhook::{Reply, URL_SECRET, Webhook};

/// As the cluster's name, it stands for any user's text.
const MARKUP: &str = "<!here> @all *a* `b` [c](d) &";
const HOSTS: [&str; 7] = [
    "127.0.0.1",
    "hooks.slack.com",
    "slack.com",
    "discord.com",
    "api.telegram.org",
    "api.pushover.net",
    "own.example",
];

/// Stands in for every service on loopback: a proxy that ends each TLS tunnel itself.
struct StandIn {
    proxy: net::Server,
    directory: TempDir,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl StandIn {
    fn replying(body: &'static str) -> Self {
        let identity = rcgen::generate_simple_self_signed(HOSTS.map(String::from)).unwrap();
        let directory = janitor::scratch("services");
        fs::write(directory.path().join("ca.crt"), identity.cert.pem()).unwrap();
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        let tls = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], key.into());
        let tls = Arc::new(tls.unwrap());
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let seen = requests.clone();
        let proxy = net::Server::start(move |_, mut stream: &TcpStream| {
            let Some(_connect) = read_request(&mut BufReader::new(stream)) else { return };
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let mut tunnel = StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), stream);
            let Some(request) = read_request(&mut BufReader::new(&mut tunnel)) else { return };
            seen.lock().unwrap().push(request);
            let reply = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len());
            // The client may hang up once it has the status.
            let _ = tunnel.write_all(reply.as_bytes()).and_then(|()| tunnel.flush());
        });
        let stand_in = Self { proxy, directory, requests };
        // If the proxy were not used, this would fail before any real service is named.
        stand_in.run(&net::closed_url().replace("http", "https"));
        assert_eq!(stand_in.take().len(), 1);
        stand_in
    }

    fn start() -> Self {
        Self::replying(r#"{"ok": true}"#)
    }

    fn run(&self, url: &str) -> Ran {
        let mut command = warden("notify-test");
        command.args(["--notify-url", url, "--cluster-name", MARKUP]);
        command.env("HTTPS_PROXY", format!("http://{}", self.proxy.address()));
        Ran::of(command.env("SSL_CERT_FILE", self.directory.path().join("ca.crt"))).omits("SeCrEt")
    }

    fn take(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }

    /// The one request that `url` leads to, which must be `expected`: a method, and a URL without its scheme.
    #[track_caller]
    fn request(&self, url: &str, expected: &str) -> Request {
        let ran = self.run(url).exits(0);
        let [request] = <[Request; 1]>::try_from(self.take()).unwrap();
        let host = request.header("host").unwrap();
        assert_eq!(format!("{} {host}{}", request.method, request.uri), expected);
        ran.says(&[host, "sent"]);
        request
    }

    #[track_caller]
    fn json(&self, url: &str, expected: &str) -> Value {
        let request = self.request(url, expected);
        assert_eq!(request.header("content-type"), Some(JSON));
        request.json()
    }
}

/// The test notification, with the cluster's name as given.
fn line(cluster: &str) -> String {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    format!(
        "node-warden in {cluster}: Test: someone ran notify-test on {host}; nothing has happened to any node"
    )
}

/// The same, with the rest of it escaped as Markdown.
fn markdown_line(cluster: &str) -> String {
    line("CLUSTER").replace(':', "\\:").replace('_', "\\_").replace("CLUSTER", cluster)
}

#[test]
fn slack_takes_a_webhook_in_both_forms_and_a_bots_token() {
    let services = StandIn::start();
    let text = line("&lt;!here&gt; @all *a* `b` [c](d) &amp;");
    let hook = "POST hooks.slack.com/services/TSeCrEt/B1/XSeCrEt";
    assert_eq!(
        services.json("slack://hook:TSeCrEt-B1-XSeCrEt@webhook?color=good&Icon=robot", hook),
        json!({"text": text, "mrkdwn": false, "unfurl_links": false, "icon_emoji": "robot"})
    );
    assert_eq!(
        services.json("slack://my%20bot@TSeCrEt/B1/XSeCrEt?title=Ops", hook),
        json!({"text": format!("Ops: {text}"), "mrkdwn": false, "unfurl_links": false, "username": "my bot"})
    );
    let request =
        services.request("slack://xoxb:1-2-SeCrEt@C0A?thread_ts=1.5", "POST slack.com/api/chat.postMessage");
    assert_eq!(request.header("authorization"), Some("Bearer xoxb-1-2-SeCrEt"));
    assert_eq!(
        request.json(),
        json!({"text": text, "mrkdwn": false, "unfurl_links": false, "channel": "C0A", "thread_ts": "1.5"})
    );
}

#[test]
fn a_refusal_in_the_body_of_slacks_reply_is_a_failure() {
    for (reply, complaint) in
        [(r#"{"ok": false, "error": "not_in_channel"}"#, "not_in_channel"), ("<html>", "cannot be read")]
    {
        StandIn::replying(reply).run("slack://xoxb:1-2-SeCrEt@C0A").exits(1).says(&["slack.com", complaint]);
    }
}

#[test]
fn discord_formats_nothing_and_mentions_nobody() {
    let body = StandIn::start()
        .json("discord://SeCrEt@123?username=warden", "POST discord.com/api/webhooks/123/SeCrEt");
    let content = markdown_line(r"\<!here\> @all \*a\* \`b\` \[c\](d) &");
    assert_eq!(
        body,
        json!({"content": content, "allowed_mentions": {"parse": []}, "flags": 4, "username": "warden"})
    );
}

#[test]
fn telegram_gets_a_request_for_each_chat() {
    let services = StandIn::start();
    services.run("telegram://12:SeCrEt@telegram?chats=-100:7,@ops&notification=no&parsemode=HTML").exits(0);
    let mut requests = services.take();
    requests.sort_by_key(|request| request.json()["chat_id"].to_string());
    for request in &requests {
        assert_eq!(
            (request.header("host").unwrap(), &*request.uri),
            ("api.telegram.org", "/bot12:SeCrEt/sendMessage")
        );
    }
    let text = line("<!here> @\u{200b}all *a* `b` [c](d) &");
    let to = |chat| json!({"chat_id": chat, "text": text, "disable_notification": true, "disable_web_page_preview": true});
    let mut in_thread = to("-100");
    in_thread["message_thread_id"] = json!(7);
    assert_eq!(requests.iter().map(Request::json).collect::<Vec<_>>(), [in_thread, to("@ops")]);
}

#[test]
fn ntfy_gets_plain_text_and_its_options_as_headers() {
    let url = "ntfy://u:SeCrEt@own.example/SeCrEt?Title=Nodes&priority=High&tags=a,b&cache=no";
    let request = StandIn::start().request(url, "POST own.example/SeCrEt");
    assert_eq!(request.body, line(MARKUP).as_bytes());
    assert_eq!(
        ["authorization", "content-type", "title", "priority", "tags", "cache"]
            .map(|name| request.header(name)),
        ["Basic dTpTZUNyRXQ=", "text/plain; charset=utf-8", "Nodes", "high", "a,b", "no"].map(Some)
    );
}

#[test]
fn the_severity_is_the_priority_unless_the_url_has_one_and_the_forks_options_are_taken() {
    let url = "ntfy://own.example/SeCrEt?title=Caf%C3%A9&markdown=yes&disabletlsverification=no";
    let request = StandIn::start().request(url, "POST own.example/SeCrEt");
    assert_eq!(["priority", "title"].map(|name| request.header(name)), ["2", "Café"].map(Some));
    let request =
        StandIn::start().request("gotify://own.example/SeCrEt?useheader=yes", "POST own.example/message");
    assert_eq!((request.header("x-gotify-key"), &request.json()["priority"]), (Some("SeCrEt"), &json!(2)));
}

#[test]
fn a_certificate_for_another_name_is_refused_unless_the_url_says_not_to_verify_it() {
    let service = StandIn::start();
    for (scheme, option) in [("ntfy", "disabletlsverification"), ("gotify", "insecureskipverify")] {
        let url = |value| format!("{scheme}://other.example/SeCrEt?{option}={value}");
        service.run(&url("no")).exits(1).says(&["certificate"]);
        assert_eq!(service.take().len(), 0);
        service.run(&url("yes")).exits(0);
        assert_eq!(service.take().len(), 1);
    }
}

#[test]
fn gotify_gets_its_token_in_the_query() {
    let url = "gotify://own.example:8443/push/SeCrEt.x/?priority=8&title=Nodes";
    let body = StandIn::start().json(url, "POST own.example:8443/push/message?token=SeCrEt.x");
    assert_eq!(body, json!({"message": line(MARKUP), "title": "Nodes", "priority": 8}));
}

#[test]
fn pushover_gets_a_form_with_the_user_key_in_its_own_case() {
    let url = "pushover://shoutrrr:aSeCrEt@uSeCrEt/?devices=a,b&priority=1";
    let request = StandIn::start().request(url, "POST api.pushover.net/1/messages.json");
    assert_eq!(request.header("content-type"), Some("application/x-www-form-urlencoded"));
    assert_eq!(
        url::form_urlencoded::parse(&request.body).collect::<Value>(),
        json!({"token": "aSeCrEt", "user": "uSeCrEt", "device": "a,b", "priority": "1", "message": line(MARKUP)})
    );
}

#[test]
fn mattermost_formats_nothing_and_mentions_nobody() {
    let url = "mattermost://warden@own.example:8065/SeCrEt/ops";
    let request = StandIn::start().request(url, "POST own.example:8065/hooks/SeCrEt");
    let text = line("&lt;!here&gt; @\u{200b}all \\*a\\* \\`b\\` \\[c\\](d) &amp;");
    assert_eq!(request.json(), json!({"text": text, "username": "warden", "channel": "ops"}));
    assert_eq!(request.header("authorization"), None);
}

#[test]
fn google_chat_gets_a_code_span() {
    let address = "own.example/v1/spaces/S/messages?key=SeCrEt&token=SeCrEt%3D";
    let body = StandIn::start().json(&format!("googlechat://{address}"), &format!("POST {address}"));
    assert_eq!(body, json!({"text": format!("`{}`", line("<\u{200b}!here> @all *a* 'b' [c](d) &"))}));
}

#[test]
fn teams_gets_an_adaptive_card_with_a_run_of_plain_text() {
    let url = "teams://?host=https%3A%2F%2Fown.example%2Fworkflows%2F1%3Fsp%3D%252Frun%26sig%3DSeCrEt";
    let body = StandIn::start().json(url, "POST own.example/workflows/1?sp=%2Frun&sig=SeCrEt");
    let card = json!({
        "type": "AdaptiveCard",
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "version": "1.2",
        "body": [{"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": line(MARKUP)}]}],
    });
    let attachment = json!({"contentType": "application/vnd.microsoft.card.adaptive", "content": card});
    assert_eq!(body, json!({"type": "message", "attachments": [attachment]}));
}

#[test]
fn a_generic_webhook_gets_the_bare_line_or_an_object() {
    let services = StandIn::start();
    let bare = services.request("generic+https://own.example/SeCrEt?a=b", "POST own.example/SeCrEt?a=b");
    assert_eq!(bare.body, line(MARKUP).as_bytes());
    let url =
        "generic://own.example/?template=json&messagekey=text&method=put&$team=ops&@xApiKey=SeCrEt&__title=t";
    let request = services.request(url, "PUT own.example/?title=t");
    assert_eq!(request.json(), json!({"text": line(MARKUP), "team": "ops"}));
    assert_eq!(request.header("x-api-key"), Some("SeCrEt"));
}

#[test]
fn each_destination_has_a_result_and_one_failure_fails_the_command() {
    let [plain, own, refusing] = [200, 200, 403].map(|status| Webhook::replying(Reply::Status(status)));
    let host = own.host();
    let urls = format!(
        "ntfy://{host}/a?scheme=http, gotify://{host}/b?disabletls=yes,generic+http://{host}/c,\
         mattermost://{}/{URL_SECRET}?disabletls=yes",
        refusing.host()
    );
    let mut command = warden("notify-test --cluster-name=prod");
    Ran::of(command.env("NODE_WARDEN_NOTIFY_URL", plain.url()).env("SHOUTRRR_URLS", urls))
        .exits(1)
        .says(&[&plain.host(), "sent"])
        .says(&[&refusing.host(), "403 Forbidden"])
        .omits(URL_SECRET);
    assert_eq!([&plain.nth(0)["kind"], &plain.nth(0)["cluster"]], ["Test", "prod"]);
    assert_eq!(own.requests().len(), 3);

    Ran::of(&mut warden("notify-test")).exits(2).says(&["no destination"]);
    Ran::of(warden("notify-test").env("SHOUTRRR_URLS", format!("matrix://{URL_SECRET}")))
        .exits(2)
        .says(&["SHOUTRRR_URLS", "matrix is unknown", "slack, smtp, teams"])
        .omits(URL_SECRET);
}

#[test]
fn a_bad_url_stops_the_agent_and_the_commands_and_is_not_repeated() {
    for line in ["--kubeconfig=/nonexistent", "check --offline", "notify-test"] {
        Ran::of(warden(line).arg(format!("--notify-url=ftp://u:{URL_SECRET}@a/")))
            .exits(2)
            .says(&["--notify-url", "the scheme ftp is unknown"])
            .omits(URL_SECRET);
    }
}

#[test]
fn check_names_the_hosts_and_a_format_that_slack_refuses() {
    let check = |flags: &str| {
        Ran::of(warden(&format!("check --offline {flags}")).env("SHOUTRRR_URLS", "pushover://:SeCrEt@SeCrEt"))
    };
    let hook = "--notify-url=https://hooks.slack.com/services/SeCrEt";
    check(hook).exits(0).says(&["api.pushover.net"]).says(&["--notify-format slack"]).omits("SeCrEt");
    check(&format!("{hook} --notify-format=slack")).exits(0).says(&["0 warnings"]);
}
