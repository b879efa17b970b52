//! A request's path, and the ways in which servers read it.

use percent_encoding::percent_decode_str;

use super::{Unreadable, excerpt};

#[derive(Clone, Debug)]
pub struct Path {
    /// With one spelling for each escape; otherwise as sent.
    normal: String,
    /// What else a server might take it for, the most thorough clean-up first. Empty for an ordinary path.
    others: Vec<String>,
}

impl Path {
    pub fn parse(sent: &str) -> Result<Self, Unreadable> {
        let sent = if sent.is_empty() { "/" } else { sent };
        if !sent.contains(['%', ';', '\\']) && !sent.contains("//") && !sent.contains("/.") {
            return Ok(Self { normal: sent.into(), others: Vec::new() });
        }
        let normal = normalise_escapes(sent);
        let others = readings(&normal).ok_or_else(|| {
            Unreadable::Ambiguous(format!("The path {} can climb out of the upstream's base path.", excerpt(sent)))
        })?;
        Ok(Self { normal, others })
    }

    pub fn as_str(&self) -> &str {
        &self.normal
    }

    pub fn other_readings(&self) -> &[String] {
        &self.others
    }

    /// One text for the spellings that a server may take for the same resource.
    pub(super) fn loosest(&self) -> &str {
        self.others.first().unwrap_or(&self.normal).trim_end_matches('/')
    }
}

/// Decodes the escapes that cannot change a path's structure, and writes the rest in capitals.
fn normalise_escapes(path: &str) -> String {
    let mut parts = path.split('%');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        // After a stray `%`, a decoded digit would make an escape that was never sent.
        let after_stray = matches!(bytes[..], [.., b'%'] | [.., b'%', _]);
        let is_harmless = |byte: u8| {
            (byte.is_ascii_alphanumeric() || b"-._~".contains(&byte)) && !(after_stray && byte.is_ascii_hexdigit())
        };
        match part.get(..2).and_then(|digits| const_hex::decode_to_array::<_, 1>(digits).ok()) {
            Some([byte]) if is_harmless(byte) => bytes.push(byte),
            Some([byte]) => bytes.extend(format!("%{byte:02X}").bytes()),
            None => {
                bytes.extend(b"%".iter().chain(part.as_bytes()));
                continue;
            }
        }
        bytes.extend(part[2..].bytes());
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Applies every subset of the clean-ups that servers make. `None` if one of them climbs above the root.
fn readings(path: &str) -> Option<Vec<String>> {
    let decode = |path: &str| Some(percent_decode_str(path).decode_utf8_lossy().into_owned());
    let without_parameters = |path: &str| {
        Some(path.split('/').map(|segment| segment.split(';').next().unwrap_or_default()).collect::<Vec<_>>().join("/"))
    };
    type CleanUp = fn(&str) -> Option<String>;
    let steps: [CleanUp; 8] = [
        without_parameters,
        decode,
        decode,
        |path| path.split(['\0', '?', '#']).next().map(Into::into),
        |path| Some(path.replace('\\', "/")),
        without_parameters,
        |path| Some(merge_slashes(path)),
        resolve_dots,
    ];
    let mut readings = vec![path.to_owned()];
    for step in steps {
        let mut next = readings.iter().map(|reading| step(reading)).collect::<Option<Vec<_>>>()?;
        readings.retain(|reading| !next.contains(reading));
        next.dedup();
        next.append(&mut readings);
        readings = next;
    }
    readings.retain(|reading| reading != path);
    Some(readings)
}

fn merge_slashes(path: &str) -> String {
    let mut merged = String::with_capacity(path.len());
    for c in path.chars() {
        if c != '/' || !merged.ends_with('/') {
            merged.push(c);
        }
    }
    merged
}

fn resolve_dots(path: &str) -> Option<String> {
    let mut kept = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => drop(kept.pop()?),
            _ => kept.push(segment),
        }
    }
    Some(format!("/{}", kept.join("/")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn harmless_escapes_have_one_spelling() {
        assert_eq!(Path::parse("/v1/%72efunds/a%2fb/100%").unwrap().as_str(), "/v1/refunds/a%2Fb/100%");
        assert!(Path::parse("/v1/%72efunds/.well-known").unwrap().other_readings().is_empty());
    }

    #[test]
    fn a_stray_percent_sign_never_becomes_an_escape() {
        for (sent, normal) in [("/a%%32Fb", "/a%%32Fb"), ("/a%2%46b", "/a%2%46b"), ("/a%%32%46b", "/a%%32Fb")] {
            let path = Path::parse(sent).unwrap();
            assert_eq!((path.as_str(), path.loosest()), (normal, "/a/b"));
        }
    }

    #[test]
    fn every_disguise_has_the_plain_path_among_its_readings() {
        for sent in [
            "/a/../admin",
            "//admin",
            "/./admin",
            "/a/%2e%2e/admin",
            "/a%2F..%2Fadmin",
            "/a/..;x/admin",
            "/admin;v=1",
            "/a\\..\\admin",
            "/a%252F..%252Fadmin",
            "/admin%00.txt",
            "/admin%3Fx",
        ] {
            assert_eq!(Path::parse(sent).unwrap().loosest(), "/admin", "{sent}");
        }
    }

    #[test]
    fn a_path_may_not_climb_above_the_root() {
        for sent in ["/../x", "/a/%2e%2e/%2e%2e/x", "/a//../../x", "/..%2Fx"] {
            assert!(Path::parse(sent).is_err(), "{sent}");
        }
    }
}
