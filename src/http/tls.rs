//! The TLS settings of HTTP requests. Only requests to an `https://` address depend on the system's CA certificates.

use std::sync::{Arc, OnceLock};

use rustls::{
    ClientConfig, DigitallySignedStruct, Error, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use rustls_platform_verifier::Verifier;

/// The cached verifier. A failure to read the certificates is not cached, because its cause may be a temporary shortage
/// of file descriptors.
static SYSTEM_VERIFIER: OnceLock<Arc<Verifier>> = OnceLock::new();

/// Returns settings that trust the system's CAs. Each call reads their certificates until one call has succeeded.
pub fn settings() -> Result<ClientConfig, Error> {
    let verifier = match SYSTEM_VERIFIER.get() {
        Some(verifier) => verifier,
        None => {
            let verifier = Verifier::new(Arc::new(aws_lc_rs::default_provider()))?;
            SYSTEM_VERIFIER.get_or_init(|| Arc::new(verifier))
        }
    };
    Ok(verified_by(verifier.clone()))
}

/// Returns fallback settings for when `settings` has failed with `cause`. Plain HTTP works, and each TLS handshake
/// fails with that cause.
pub fn refusing_every_server(cause: Error) -> ClientConfig {
    let cause = if let Error::General(text) = cause { text } else { cause.to_string() };
    let refusal = format!("{cause}; install `ca-certificates`, or set SSL_CERT_FILE");
    verified_by(Arc::new(NoAuthorities(Error::General(refusal))))
}

fn verified_by(verifier: Arc<dyn ServerCertVerifier>) -> ClientConfig {
    let mut settings = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .expect("the default provider has the default versions")
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_no_client_auth();
    settings.alpn_protocols = vec![b"http/1.1".to_vec()];
    settings
}

#[derive(Debug)]
struct NoAuthorities(Error);

impl ServerCertVerifier for NoAuthorities {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Err(self.0.clone())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(self.0.clone())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(self.0.clone())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        aws_lc_rs::default_provider().signature_verification_algorithms.supported_schemes()
    }
}
