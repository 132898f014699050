//! Why no client could be made. No message quotes a credential.

use std::{ffi::OsString, io, path::PathBuf};

use kube::{
    client::RustlsTlsError,
    config::{InClusterError, KubeconfigError},
};
use rustls::CertificateError;

use crate::util::text::with_causes;

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("{}", describe_kubeconfig(.0))]
    LoadKubeconfig(#[from] KubeconfigError),
    #[error("no file in KUBECONFIG exists: {}", .0.display())]
    FindKubeconfig(OsString),
    #[error("the kubeconfig's server has no scheme: write it like https://10.0.0.1:6443")]
    ServerWithoutScheme,
    #[error("the kubeconfig's server is no http:// or https:// URL")]
    ParseServer,
    #[error("the kubeconfig's extension node-warden must have `servers`, a list of URLs")]
    ParseExtension,
    #[error("cannot read the kubeconfig's certificate-authority {}: {}", .0.display(), .1)]
    ReadAuthority(PathBuf, io::Error),
    #[error("the kubeconfig's certificate authority is no PEM certificate")]
    ParseAuthority,
    #[error("--context needs a kubeconfig")]
    ContextWithoutKubeconfig,
    #[error("no cluster to talk to: set --kubeconfig or KUBECONFIG, or run in a pod ({0})")]
    FindCluster(#[from] InClusterError),
    #[error("cannot use the token in {}: {}", .0.display(), .1)]
    ReadToken(PathBuf, TokenError),
    #[error("{}", describe_credentials(.0))]
    UseCredentials(Box<kube::Error>),
    #[error("the kubeconfig's exec plugin gave neither a token nor a certificate")]
    PluginGaveNothing,
    #[error("the kubeconfig's tls-server-name is no host name")]
    ParseServerName,
    #[error("{0} is no http://, https:// or socks5:// URL")]
    UseProxy(&'static str),
}

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error("the file is empty")]
    Empty,
    #[error("it is not one line")]
    NotOneLine,
}

fn describe_kubeconfig(error: &KubeconfigError) -> String {
    match error {
        // The parser's own message quotes the file, tokens included.
        KubeconfigError::Parse(error) => match error.location() {
            Some(location) => format!("the kubeconfig is malformed at line {}", location.line()),
            None => "the kubeconfig is malformed".to_owned(),
        },
        KubeconfigError::LoadContext(name) => format!("the kubeconfig has no context {name:?}"),
        other => format!("cannot use the kubeconfig: {}", with_causes(other)),
    }
}

fn describe_credentials(error: &kube::Error) -> String {
    match error {
        // A failed credential plugin's error contains its output.
        kube::Error::Auth(_) => {
            "the kubeconfig's credentials cannot be loaded; try them with kubectl".to_owned()
        }
        kube::Error::RustlsTls(RustlsTlsError::InvalidPrivateKey(rustls::Error::InvalidCertificate(
            CertificateError::Other(cause),
        ))) if cause.0.downcast_ref() == Some(&webpki::Error::UnsupportedCertVersion) => {
            "the client certificate is of X.509 version 1, and must be of version 3: sign it again with an \
             extension, such as extendedKeyUsage=clientAuth"
                .to_owned()
        }
        error => format!("cannot use the cluster's credentials: {}", with_causes(error)),
    }
}
