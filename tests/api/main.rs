//! What the types promise: the programs that must not compile, and the traits that must hold.

mod errors;
mod misuse;
mod traits;
