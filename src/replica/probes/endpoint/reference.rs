//! Where a redirect leads. As in Go, what a strict parser would refuse is escaped instead.

use http::Uri;

pub(super) fn has_scheme(reference: &[u8]) -> bool {
    let mut rest = reference.iter().skip_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte));
    reference.first().is_some_and(u8::is_ascii_alphabetic) && rest.next() == Some(&b':')
}

/// `base` has a scheme and a host.
pub(super) fn resolve(base: &Uri, reference: &[u8]) -> Result<Uri, http::Error> {
    let text = escaped(reference.split(|byte| *byte == b'#').next().unwrap_or_default());
    let (scheme, path) = (base.scheme_str().unwrap_or_default(), base.path());
    let origin = format!("{scheme}://{}", base.authority().map_or("", |it| it.as_str()));
    let url: Uri = match text.as_bytes() {
        whole if has_scheme(whole) => text,
        [] => base.to_string(),
        [b'/', b'/', ..] => format!("{scheme}:{text}"),
        [b'/', ..] => format!("{origin}{text}"),
        [b'?', ..] => format!("{origin}{path}{text}"),
        _ => format!("{origin}{}{text}", path.trim_end_matches(|c| c != '/')),
    }
    .parse()?;
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    let target = format!("/{}{query}", without_dots(url.path()));
    http::uri::Builder::from(url).path_and_query(target).build()
}

fn escaped(bytes: &[u8]) -> String {
    let escape = |&byte: &u8| match byte.is_ascii_graphic() && !b"\"<>`".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    bytes.iter().map(escape).collect()
}

/// And without its first slash.
fn without_dots(path: &str) -> String {
    let mut kept = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => _ = kept.pop(),
            name => kept.push(name),
        }
    }
    kept.extend((path.ends_with("/.") || path.ends_with("/..")).then_some(""));
    kept.join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_is_resolved_against_the_last_url() {
        let base = Uri::from_static("http://[::1]:80/a/b?q");
        for (reference, expected) in [
            ("https://other", "https://other/"),
            ("//other:1/c?r#part", "http://other:1/c?r"),
            ("/c d/é", "http://[::1]:80/c%20d/%C3%A9"),
            ("c?next=http://x/../y", "http://[::1]:80/a/c?next=http://x/../y"),
            ("./c/", "http://[::1]:80/a/c/"),
            ("../../c/..", "http://[::1]:80/"),
            ("?r", "http://[::1]:80/a/b?r"),
            ("#part", "http://[::1]:80/a/b?q"),
        ] {
            assert_eq!(resolve(&base, reference.as_bytes()).unwrap().to_string(), expected);
        }
        assert!(resolve(&base, b"http://").is_err());
    }
}
