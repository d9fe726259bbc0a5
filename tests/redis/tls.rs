//! TLS with a private CA, the system's roots and client certificates.

use std::fs;
use std::path::Path;

use distmutex::{ClientBuilder, DistMutex, Error};
use support::{Certificates, Redis, Role};

use crate::addresses::assert_same_lock;
use crate::input::refusal;
use crate::rig::{NAME, assert_works, builder, claim, waiting};

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

fn trusting(url: &str, certificates: &Certificates) -> String {
    format!("{url}?tls_ca={}", certificates.ca().display())
}

/// The CA's certificate, and the client's certificate and key.
fn pems(certificates: &Certificates) -> [String; 3] {
    [certificates.ca(), certificates.client_certificate(), certificates.client_key()].map(read)
}

fn with_pems(server: &Redis, [ca, chain, key]: [String; 3]) -> ClientBuilder {
    builder(server.url()).tls_roots(ca).tls_identity(chain, key)
}

#[test]
fn private_ca_is_trusted_by_url_and_by_builder() {
    let server = Redis::builder().tls().ipv6().password("secret").start();
    let certificates = server.certificates();
    assert_works(builder(server.url()).tls_roots(read(certificates.ca())));
    for url in [server.ipv6_url(), server.url().replace("127.0.0.1", "localhost")] {
        let [by_address, other] = [server.url(), url].map(|url| trusting(&url, certificates));
        assert_same_lock(&server, &by_address, &other);
    }
}

#[test]
fn client_certificate_is_shown_by_url_and_by_builder() {
    let server = Redis::builder().mutual_tls().start();
    let certificates = server.certificates();
    assert_works(with_pems(&server, pems(certificates)));
    let url = format!(
        "{}&tls_cert={}&tls_key={}",
        trusting(&server.url(), certificates),
        certificates.client_certificate().display(),
        certificates.client_key().display(),
    );
    assert_same_lock(&server, &url, &url);
}

#[test]
fn server_that_speaks_only_tls_1_2_works() {
    let server = Redis::builder().mutual_tls().config("tls-protocols TLSv1.2").start();
    assert_works(with_pems(&server, pems(server.certificates())));
}

#[test]
fn system_roots_are_trusted_unless_others_are_given() {
    let connector = Role::define("connector", |parent| {
        parent.send(match builder(parent.arg(0)).connect() {
            Ok(client) => format!("{:?}", claim(&client).unlock()),
            Err(Error::Denied(_)) => "denied".to_owned(),
            Err(error) => error.to_string(),
        });
    });
    let (server, strangers) = (Redis::builder().tls().start(), Certificates::generate());
    let connect = |url: &str, system: &Certificates| {
        connector.spawn_with_env(&[url], &[("SSL_CERT_FILE", system.ca().to_str().unwrap())])
    };
    connect(&server.url(), server.certificates()).expect("Ok(())");
    connect(&server.url(), &strangers).expect("denied");
    connect(&trusting(&server.url(), &strangers), server.certificates()).expect("denied");
}

#[test]
fn untrusted_server_is_denied_with_the_setting_to_change() {
    let server = Redis::builder().tls().start();
    for url in [server.url(), trusting(&server.url(), &Certificates::generate())] {
        assert_matches!(refusal(url), Error::Denied(why) if why.contains("tls_ca"));
    }
}

#[test]
fn missing_or_untrusted_client_certificate_is_denied() {
    let [_, chain, key] = pems(&Certificates::generate());
    for protocol in ["TLSv1.3", "TLSv1.2"] {
        let server =
            Redis::builder().mutual_tls().config(format!("tls-protocols {protocol}")).start();
        let anonymous = builder(trusting(&server.url(), server.certificates()));
        for settings in [anonymous.clone(), anonymous.tls_identity(&*chain, &*key)] {
            assert_matches!(settings.connect(), Err(Error::Denied(why)) if why.contains("tls_cert"));
        }
    }
}

#[test]
fn wrong_scheme_for_the_port_fails_in_time() {
    let (plain, secure) = (Redis::start(), Redis::builder().tls().start());
    let to_plain = trusting(&plain.url().replace("redis:", "rediss:"), secure.certificates());
    for url in [to_plain, secure.url().replace("rediss:", "redis:")] {
        assert_matches!(refusal(url), Error::Unavailable(_));
    }
}

#[test]
fn pem_is_read_as_editors_and_tools_save_it() {
    let server = Redis::builder().mutual_tls().start();
    type Save = fn(&str) -> String;
    let variants: [(&str, Save); 7] = [
        ("CRLF", |pem| pem.replace('\n', "\r\n")),
        ("no last newline", |pem| pem.trim_end().to_owned()),
        ("blank lines", |pem| format!("\n\n{pem}\n\n")),
        ("trailing spaces", |pem| pem.replace('\n', "  \n")),
        ("text before it", |pem| format!("Bag Attributes\nsubject=CN = jobs\n{pem}")),
        ("BOM", |pem| format!("\u{feff}{pem}")),
        ("BOM and CRLF", |pem| format!("\u{feff}{}", pem.replace('\n', "\r\n"))),
    ];
    let failures = variants.map(|(name, save)| {
        let pems = pems(server.certificates()).map(|pem| save(&pem));
        with_pems(&server, pems).connect().err().map(|error| format!("{name}: {error}"))
    });
    assert_eq!(failures.iter().flatten().collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn bundles_work() {
    let server = Redis::builder().mutual_tls().start();
    let [ca, chain, key] = pems(server.certificates());
    let roots = read(Certificates::generate().ca()) + &ca;
    let both = key + &chain;
    assert_works(with_pems(&server, [roots, both.clone(), both]));
}

#[test]
fn pem_that_cannot_be_used_is_an_invalid_setting_and_the_key_is_not_shown() {
    let server = Redis::builder().mutual_tls().start();
    let [ca, chain, key] = &pems(server.certificates());
    let [_, _, strangers_key] = &pems(&Certificates::generate());
    let (empty, cut_short) = (&String::new(), &key[..key.len() / 2].to_owned());
    let cases = [
        ("empty roots", [empty, chain, key]),
        ("a key as roots", [key, chain, key]),
        ("empty chain", [ca, empty, key]),
        ("empty key", [ca, chain, empty]),
        ("half a key", [ca, chain, cut_short]),
        ("swapped", [ca, key, chain]),
        ("another's key", [ca, chain, strangers_key]),
    ];
    let secret = key.lines().nth(1).unwrap();
    let failures =
        cases.map(|(name, pems)| match with_pems(&server, pems.map(String::clone)).connect() {
            Err(Error::InvalidSetting(why)) if !why.contains(secret) => None,
            other => Some(format!("{name}: {other:?}")),
        });
    assert_eq!(failures.iter().flatten().collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn missing_file_and_half_an_identity_are_named() {
    let server = Redis::builder().tls().start();
    let ca = server.certificates().ca();
    let error = refusal(format!("{}?tls_ca={}.absent", server.url(), ca.display()));
    assert_matches!(error, Error::InvalidSetting(why) if why.contains("ca.crt.absent"));
    let error = refusal(format!("{}?tls_cert={}", server.url(), ca.display()));
    assert_matches!(error, Error::InvalidSetting(why) if why.contains("tls_key"));
}

#[test]
fn holder_and_waiter_ride_out_a_restart() {
    let server = Redis::builder().tls().start();
    let url = trusting(&server.url(), server.certificates());
    let text =
        || DistMutex::shared(&distmutex::Client::connect(&url).unwrap(), NAME, String::new());
    let (mut held, theirs) = (text().claim().unwrap(), text());
    let next = waiting(move || theirs.claim().unwrap());
    server.restart();
    crate::rig::wait_for_waiters(&distmutex::Client::connect(&url).unwrap(), 1);
    // The hand-over's message spans several TLS records.
    *held = "x".repeat(60_000);
    held.unlock().unwrap();
    assert_eq!(next.join().unwrap().len(), 60_000);
}
