//! A benchmark starts copies of itself, each to play a part.

use std::{env, ffi::OsString};

use serde::{Serialize, de::DeserializeOwned};

const MARK: &str = "--part";

/// The program and the arguments that start a copy as `part`.
pub fn command_line(part: &impl Serialize) -> anyhow::Result<[OsString; 3]> {
    Ok([env::current_exe()?.into(), MARK.into(), serde_json::to_string(part)?.into()])
}

/// The part that this process was started as, if any.
pub fn given<Part: DeserializeOwned>() -> serde_json::Result<Option<Part>> {
    let part = env::args().skip_while(|word| word != MARK).nth(1);
    part.map(|part| serde_json::from_str(&part)).transpose()
}
