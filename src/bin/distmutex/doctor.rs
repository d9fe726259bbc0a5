//! `distmutex doctor`: the library's findings, and what to change.

use std::io::{self, ErrorKind, Write};

use distmutex::{ClientBuilder, Severity};

use crate::exit::{self, Exit, Outcome};
use crate::text;

pub fn report(server: ClientBuilder) -> Outcome {
    let findings = server.diagnose()?;
    let mut rows = Vec::new();
    for finding in &findings {
        let verdict = match finding.severity {
            Severity::Ok => "ok",
            Severity::Warning => "warning",
            Severity::Fault => "FAULT",
        };
        rows.push([verdict.into(), finding.topic.into(), text::explain(&finding.fact)]);
        let advice = finding.advice.as_ref();
        rows.extend(advice.map(|advice| [String::new(), String::new(), format!("-> {advice}")]));
    }
    match io::stdout().write_all(text::table(rows)?.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ if findings.iter().any(|finding| finding.severity == Severity::Fault) => {
            Ok(Exit::Code(exit::CONFIG))
        }
        _ => Ok(Exit::SUCCESS),
    }
}
