//! Blocking distributed locks that read like `std::sync`.
