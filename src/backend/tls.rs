//! The TLS settings that Redis and ZooKeeper share.

use super::Address;
use crate::error::{Error, Result};
use crate::settings::{Settings, Tls};

/// The builder's certificates, completed from the files that the URL's options name.
pub(super) fn prepare(address: &mut Address, settings: &Settings) -> Result<Tls> {
    // rustls panics without a provider, and cannot choose when a program links two. One that the
    // program has installed stays.
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but needs no C toolchain beyond cc"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();

    let mut read = |option: &str| {
        let contents = address.take(option).map(|path| {
            let unreadable = |error| Error::InvalidSetting(format!("{option}={path:?}: {error}"));
            std::fs::read(&path).map_err(unreadable)
        });
        contents.transpose()
    };
    let roots = read("tls_ca")?;
    let identity = match (read("tls_cert")?, read("tls_key")?) {
        (Some(chain), Some(key)) => Some((chain, key)),
        (None, None) => None,
        _ => return Err(Error::InvalidSetting("tls_cert and tls_key go together".into())),
    };
    let chosen = settings.tls.clone();
    Ok(Tls { roots: chosen.roots.or(roots), identity: chosen.identity.or(identity) })
}
