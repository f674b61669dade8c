//! Acting as another user. kube takes only ASCII for that, and Go sends a name's bytes as they are.

use http::{HeaderName, HeaderValue};
use kube::Config;

use crate::BoxError;

/// Moves whom to act as from the user to the plain headers.
pub(super) fn spell_out(Config { auth_info: user, headers, .. }: &mut Config) -> Result<(), BoxError> {
    let mut fields = vec![
        ("user".to_owned(), Vec::from_iter(user.impersonate.take())),
        ("uid".to_owned(), Vec::from_iter(user.impersonate_uid.take())),
        ("group".to_owned(), user.impersonate_groups.take().unwrap_or_default()),
    ];
    let extras = user.impersonate_user_extra.take().into_iter().flatten();
    fields.extend(extras.map(|(key, values)| (format!("extra-{}", escaped(&key)), values)));
    for (field, values) in fields {
        let name = HeaderName::try_from(format!("impersonate-{field}"))?;
        for value in values {
            let value = HeaderValue::from_bytes(value.as_bytes()).map_err(|_| {
                format!("the {field} to impersonate has a control character, which a header cannot carry")
            })?;
            headers.push((name.clone(), value));
        }
    }
    Ok(())
}

fn escaped(key: &str) -> String {
    let escape = |byte: u8| {
        if byte.is_ascii_alphanumeric() { char::from(byte).into() } else { format!("%{byte:02x}") }
    };
    key.bytes().map(escape).collect()
}
