//! TLS settings, built once in a process and again when one of their files changes.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::config::{Host, TlsOptions};
use crate::memo::Memo;

type Fallible<T> = Result<T, Box<dyn Error>>;
type FileVersions = [Option<SystemTime>; 3];

static CONFIGS: Memo<(TlsOptions, FileVersions), Arc<ClientConfig>> = Memo::empty();

pub fn session(options: &TlsOptions, host: &Host) -> Fallible<ClientConnection> {
    let name = match (&options.peer_name, host) {
        (Some(name), _) | (None, Host::Tcp(name, _)) => ServerName::try_from(name.clone())?,
        (None, Host::Unix(_)) => return Err("a socket path needs the peer_name option".into()),
    };
    let files = [&options.cafile, &options.local_cert, &options.local_pk];
    let key = (options.clone(), files.map(|file| file.as_ref()?.metadata().ok()?.modified().ok()));
    let config = match CONFIGS.get(&key) {
        Some(config) => config,
        None => {
            let config = Arc::new(build(options)?);
            CONFIGS.set(key, Arc::clone(&config));
            config
        }
    };
    Ok(ClientConnection::new(config, name)?)
}

fn build(options: &TlsOptions) -> Fallible<ClientConfig> {
    #[allow(deprecated, reason = "the other provider needs a much heavier C build; the docs state the limit")]
    let provider = crypto::ring::default_provider();
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(Arc::new(provider)).with_safe_default_protocol_versions()?;
    let builder = if options.trust_any_peer {
        builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyPeer(algorithms)))
    } else {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &options.cafile {
            Some(file) => certificates(file)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        builder.with_root_certificates(roots)
    };
    let Some(chain) = &options.local_cert else { return Ok(builder.with_no_client_auth()) };
    let key_file = options.local_pk.as_ref().unwrap_or(chain);
    // The parser's own message may quote a line of the key.
    let key = PrivateKeyDer::from_pem_file(key_file)
        .map_err(|_| format!("cannot read an unencrypted PEM private key from {}", key_file.display()))?;
    Ok(builder.with_client_auth_cert(certificates(chain)?, key)?)
}

fn certificates(file: &Path) -> Fallible<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let found = found.ok().filter(|found| !found.is_empty());
    Ok(found.ok_or_else(|| format!("cannot read a PEM certificate from {}", file.display()))?)
}

/// `verify_peer => false`: any certificate will do, as long as the peer holds its key.
#[derive(Debug)]
struct AnyPeer(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyPeer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
