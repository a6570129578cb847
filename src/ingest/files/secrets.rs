//! Keeping the secrets of addresses out of messages.

use super::address::Cloud;

/// An address without its user, password, query and fragment. A local path is returned as it is.
pub(crate) fn public_address(address: &str) -> String {
    let Some((scheme, rest)) = address.split_once("://") else { return address.into() };
    let (cloud, authority) = (Cloud::of_scheme(scheme), rest.split('/').next().unwrap_or_default());
    let rest = if cloud.is_some() {
        without_settings(rest)
    } else {
        rest.split(['?', '#']).next().unwrap_or_default()
    };
    // Azure writes a container where others write a user.
    let has_container = cloud == Some(Cloud::Azure) && !authority.contains(':');
    format!("{scheme}://{}", if has_container { rest } else { without_login(rest) })
}

/// Cuts a query from an address in a bucket. A question mark there is a wildcard or part of a key, unless `name=` follows it.
fn without_settings(rest: &str) -> &str {
    let is_setting = |after: &str| after.split_once('=').is_some_and(|(name, _)| !name.contains('/'));
    let mut marks = rest.match_indices('?').map(|(offset, _)| offset);
    marks.find(|&offset| is_setting(&rest[offset..])).map_or(rest, |offset| &rest[..offset])
}

/// Cuts the user and the password from the part of an address that follows its scheme.
fn without_login(rest: &str) -> &str {
    let authority = rest.split('/').next().unwrap_or_default();
    // A colon starts a password, unless a port follows it or it is inside an IPv6 address.
    let has_password = !authority.ends_with(']')
        && authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err());
    // A password may have a slash in it, as AWS's secret keys do, so its `@` is looked for in the whole address.
    let searched = if has_password { rest } else { authority };
    searched.rfind('@').map_or(rest, |login_len| &rest[login_len + 1..])
}

/// A message from another library, with only the public part of each address in it.
#[cfg(any(feature = "remote", feature = "datafusion"))]
pub(crate) fn without_secrets(message: &str) -> String {
    const DELIMITERS: [char; 6] = [' ', '\n', '\t', '"', '\'', '`'];
    let public = |piece: &str| {
        let word = piece.trim_end_matches(DELIMITERS);
        public_address(word) + &piece[word.len()..]
    };
    message.split_inclusive(DELIMITERS).map(public).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_public_part_of_an_address_is_shown() {
        for (address, shown) in [
            ("https://user:secret@host:8443/a@b.csv?token=secret#secret", "https://host:8443/a@b.csv"),
            ("https://secret@host/a.csv?secret", "https://host/a.csv"),
            ("http://[::1]/a@b.csv", "http://[::1]/a@b.csv"),
            ("s3://key:sec/ret@bucket/year=2024/a.csv?X-Amz-Signature=secret", "s3://bucket/year=2024/a.csv"),
            ("s3://bucket/part-?.parquet", "s3://bucket/part-?.parquet"),
            ("gs://bucket/a#1/k=?/j=2/b.csv", "gs://bucket/a#1/k=?/j=2/b.csv"),
            (
                "abfss://rows@account.dfs.core.windows.net/a.csv?sv=1&sig=secret",
                "abfss://rows@account.dfs.core.windows.net/a.csv",
            ),
            ("rows/a?.csv", "rows/a?.csv"),
        ] {
            assert_eq!(public_address(address), shown);
        }
    }
}
