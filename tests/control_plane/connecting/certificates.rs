//! Client certificates: from an exec plugin, from `issue-identity.sh`, and of an old version.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd};
use tempfile::TempDir;

use super::*;
use crate::support::manifests::{run, shell};

/// A control plane that takes the certificates of an authority, and has a gated node `n1`.
struct Trusting {
    plane: Plane,
    authority: CertifiedIssuer<'static, KeyPair>,
    directory: TempDir,
}

impl Trusting {
    fn start() -> Self {
        let directory = janitor::scratch("authority");
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "clients");
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        fs::write(directory.path().join("ca.crt"), authority.pem()).unwrap();
        fs::write(directory.path().join("ca.key"), authority.key().serialize_pem()).unwrap();
        let flag = format!("--client-ca-file={}/ca.crt", directory.path().display());
        let plane = Plane::builder().apiserver_flag(&flag).start();
        plane.new_node("n1").gated().register();
        Self { plane, authority, directory }
    }

    /// What the exec plugin prints from now on.
    fn plugin_gives(&self, status: &Value) {
        let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status});
        janitor::replace_file(&self.directory.path().join("credential"), credential.to_string()).unwrap();
    }

    fn certificate(&self, user: &str, until: Timestamp) -> Value {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, user);
        params.distinguished_name.push(DnType::OrganizationName, "system:masters");
        params.not_after = date_time_ymd(1970, 1, 1) + secs(until.as_second().cast_unsigned());
        let certificate = params.signed_by(&key, &self.authority).unwrap().pem();
        json!({"clientCertificateData": certificate, "clientKeyData": key.serialize_pem(), "expirationTimestamp": until})
    }

    fn agent_with_plugin(&self) -> AgentBuilder {
        let plugin = json!({
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": "/bin/sh",
            "args": ["-c", r#"cd "$0" && ! /bin/rm fail-once 2>/dev/null && /bin/cat credential"#, self.directory.path()],
            "interactiveMode": "Never",
        });
        let kubeconfig =
            edited(&self.plane.kubeconfig(), |config| config["users"][0]["user"] = json!({"exec": plugin}));
        Agent::builder("n1", kubeconfig).args(["--node-condition=Fit", "--unready-for=0"])
    }

    #[track_caller]
    fn gate_follows(&self, is_fit: bool) {
        self.plane.set_condition("n1", "Fit", if is_fit { "True" } else { "False" }, "Test");
        eventually("the gate to move", || self.plane.is_gated("n1") != is_fit);
    }

    fn has_patched(&self, user: &str) -> bool {
        self.plane.audit(user).iter().any(|entry| entry.verb == "patch" && entry.resource == "nodes")
    }
}

#[test]
fn a_plugins_certificate_is_renewed_before_it_ends_and_when_it_is_refused() {
    let site = Trusting::start();
    let end = Timestamp::now() + secs(30);
    site.plugin_gives(&site.certificate("first", end));
    let agent = site.agent_with_plugin().start();
    site.plugin_gives(&json!("hunter2"));
    site.gate_follows(true);
    agent.wait_log("cannot renew the credentials");
    site.plugin_gives(&site.certificate("second", end + secs(3600)));
    eventually("the first certificate to end", || Timestamp::now() > end);
    site.gate_follows(false);
    assert!(site.has_patched("first") && site.has_patched("second"));
    assert_eq!(agent.metric(r#"node_warden_api_errors_total{reason="unauthorized"}"#), None);
    assert!(!agent.log().contains("hunter2"));
    agent.terminate();

    // A token with no expiry is renewed only because the API server refuses it.
    site.plugin_gives(&json!({"token": "revoked"}));
    let agent = site.agent_with_plugin().spawn();
    agent.wait_log("401");
    site.plugin_gives(&site.certificate("third", end + secs(3600)));
    site.gate_follows(true);
    assert!(site.has_patched("third"));
}

#[test]
fn a_plugin_that_fails_once_leaves_no_agent_without_credentials() {
    let site = Trusting::start();
    site.plugin_gives(&site.certificate("first", Timestamp::now() + secs(3600)));
    fs::write(site.directory.path().join("fail-once"), "").unwrap();
    let agent = site.agent_with_plugin().spawn();
    agent.wait_log("gave neither a token nor a certificate");
}

#[test]
fn an_issued_identity_may_name_several_servers_or_a_local_proxy() {
    let site = Trusting::start();
    let file = |name| site.directory.path().join(name).display().to_string();
    site.plane.start_controller_manager(&[
        "--controllers=certificatesigningrequest-signing-controller",
        &format!("--cluster-signing-cert-file={}", file("ca.crt")),
        &format!("--cluster-signing-key-file={}", file("ca.key")),
    ]);
    let admin = site.plane.kubeconfig();
    run(&mut shell(&admin, "kubectl apply -f systemd/cluster-agents.yaml"));
    let issue = |variables: &str| {
        shell(&admin, &format!("{variables} systemd/issue-identity.sh agent n1 {}", file("n1")))
    };
    let agent = || Agent::builder("n1", file("n1")).args(["--node-condition=Fit", "--unready-for=0"]).start();

    run(&mut issue(""));
    assert!(
        fs::read_to_string(file("n1")).unwrap().contains(site.plane.url()),
        "the default is kubectl's server"
    );

    let first = Proxy::start(&site.plane);
    run(&mut issue(&format!("SERVER={},{}", first.url(), site.plane.url())));
    assert!(
        run(&mut shell(Path::new(&file("n1")), "kubectl get nodes")).contains("n1"),
        "kubectl takes it too"
    );
    let several = agent();
    first.cut();
    site.gate_follows(true);
    several.terminate();

    // This is 127.0.0.1 too, in a form that the API server's certificate does not have.
    let local = format!("https://[::ffff:127.0.0.1]:{}", site.plane.address().port());
    run(&mut issue(&format!("SERVER='{local}' SERVER_NAME=localhost")));
    let _local = agent();
    site.gate_follows(false);

    assert!(exits(&mut issue("SERVER=127.0.0.1:6443"), 2).contains("must be like https://"));
}

#[test]
fn a_certificate_of_version_1_is_named_as_the_cause() {
    const VERSION_3: [u8; 5] = [0xa0, 3, 2, 1, 2];
    let site = Site::new();
    let key = KeyPair::generate().unwrap();
    let mut der = CertificateParams::default().self_signed(&key).unwrap().der().to_vec();
    let at = der.windows(VERSION_3.len()).position(|bytes| bytes == VERSION_3).unwrap();
    der[at + VERSION_3.len() - 1] = 0;
    let pem =
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(der));
    let [certificate, key] = [pem, key.serialize_pem()].map(|pem| BASE64_STANDARD.encode(pem));
    let kubeconfig = edited(&site.identity.kubeconfig, |config| {
        config["users"][0]["user"] = json!({"client-certificate-data": certificate, "client-key-data": key});
    });
    let said = exits(&mut site.status(&kubeconfig), 2);
    assert!(said.contains("X.509 version 1"), "{said}");
}
