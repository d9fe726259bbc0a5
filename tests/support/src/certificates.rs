use std::path::PathBuf;

use crate::process::Folder;

/// A private CA with a server and a client certificate, as PEM files made by `openssl`.
///
/// The certificates are valid for `localhost`, `127.0.0.1` and `::1`; the keys are PKCS #8.
pub struct Certificates {
    folder: Folder,
}

impl Certificates {
    /// Makes a new CA, which no other set of certificates trusts.
    pub fn generate() -> Self {
        let folder = Folder::new();
        folder.write("openssl.cnf", include_str!("openssl.cnf"));
        let certificates = Self { folder };
        certificates.issue("ca", "-extensions ca");
        for name in ["server", "client"] {
            certificates.issue(name, "-extensions leaf -CA ca.crt -CAkey ca.key");
        }
        certificates
    }

    /// The CA's certificate.
    pub fn ca(&self) -> PathBuf {
        self.folder.join("ca.crt")
    }

    /// The certificate that a client presents.
    pub fn client_certificate(&self) -> PathBuf {
        self.folder.join("client.crt")
    }

    /// The client's private key.
    pub fn client_key(&self) -> PathBuf {
        self.folder.join("client.key")
    }

    pub(crate) fn server_certificate(&self) -> PathBuf {
        self.folder.join("server.crt")
    }

    pub(crate) fn server_key(&self) -> PathBuf {
        self.folder.join("server.key")
    }

    fn issue(&self, name: &str, signing: &str) {
        let arguments = format!(
            "req -x509 -config openssl.cnf -days 7 -nodes -subj /CN={name} {signing} \
             -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout {name}.key -out {name}.crt"
        );
        let output = self.folder.command("openssl").args(arguments.split(' ')).output();
        let output = output.expect("start openssl, which ./tests/run installs");
        assert!(
            output.status.success(),
            "openssl failed: {}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
}
