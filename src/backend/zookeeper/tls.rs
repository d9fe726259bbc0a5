//! The certificates of a `zookeepers` URL, in the form that the library takes.

use std::fmt::Display;

use pem::Pem;
use rustls::pki_types::ServerName;
use zookeeper_client::TlsOptions;

use crate::backend::{Address, invalid, tls};
use crate::error::{Error, Result};
use crate::settings::{Settings, Tls};

pub(super) fn options(address: &mut Address, settings: &Settings) -> Result<TlsOptions> {
    // The library panics at such a host.
    if address.hosts.iter().any(|(host, _)| ServerName::try_from(host.as_str()).is_err()) {
        return Err(invalid("TLS needs each host to be a DNS name or an IP address"));
    }
    let Tls { roots, identity } = tls::prepare(address, settings)?;
    let options = match roots {
        Some(roots) => {
            TlsOptions::new().with_pem_ca(&text(&roots)).map_err(unusable("the trusted roots"))
        }
        None => (TlsOptions::new().with_pem_ca(&system_roots()))
            .map_err(unusable("the system's roots, for which tls_ca can stand in")),
    }?;
    let Some((chain, key)) = identity else { return Ok(options) };
    options.with_pem_identity(&text(&chain), &text(&key)).map_err(unusable("the client's identity"))
}

fn text(pem: &[u8]) -> String {
    String::from_utf8_lossy(pem).into_owned()
}

fn system_roots() -> String {
    let roots = rustls_native_certs::load_native_certs().certs;
    roots.iter().map(|root| pem::encode(&Pem::new("CERTIFICATE", root.as_ref()))).collect()
}

fn unusable<E: Display>(what: &str) -> impl Fn(E) -> Error {
    move |error| Error::InvalidSetting(format!("TLS: cannot use {what}: {error}"))
}
