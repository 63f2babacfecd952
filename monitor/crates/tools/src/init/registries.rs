//! The hosts that lock files and settings name.

use std::net::IpAddr;

use sandwatch_core::policy::{Endpoint, Host, needs_own_entry, proxy::entries_for};

fn urls(text: &str) -> impl Iterator<Item = &str> {
    let starts = ["https://", "http://"].into_iter().flat_map(|it| text.match_indices(it));
    starts.filter_map(|(at, _)| {
        text[at..].split(|c: char| c.is_whitespace() || "\"',|<>{}".contains(c)).next()
    })
}

/// The egress entries of the URLs in a text. A checkout can name any address, so link-local and metadata ones are left out.
pub fn hosts_in(text: &str) -> impl Iterator<Item = String> {
    let is_off_limits = |addr: IpAddr| needs_own_entry(addr) && !addr.is_loopback();
    let is_fine = move |entry: &String| match entry.parse::<Endpoint>() {
        Ok(Endpoint { host: Host::Net(net), .. }) => !is_off_limits(net.addr()),
        other => other.is_ok(),
    };
    urls(text).flat_map(|url| entries_for(url, &[])).filter(is_fine)
}

/// The lines that have one of `keys` and are no comments, with the lines that continue such a key's value.
pub fn lines_with<'a>(text: &'a str, keys: &'a [&str]) -> impl Iterator<Item = &'a str> {
    let mut is_wanted = false;
    let lines = text.lines().map(str::trim).filter(|it| !it.starts_with(['#', ';']));
    lines.filter(move |line| {
        let continues = is_wanted
            && urls(line).next().is_some_and(|it| line.starts_with(it))
            && !line.contains(' ');
        is_wanted = continues || keys.iter().any(|key| line.contains(key));
        is_wanted
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_lines_of_a_key_name_hosts() {
        let text = "\"resolved\": \"https://r.example/a.tgz\",\n\"url\": \"https://fund.example\"\n# \"resolved\" http://old.example\n\
                    \"resolved\": \"http://169.254.0.1/\"\n\"resolved\" =\n  http://u:p@localhost:4873/\n\"resolved\": \"https://*.example/\"";
        let hosts: Vec<_> = lines_with(text, &["\"resolved\""]).flat_map(hosts_in).collect();
        assert_eq!(hosts, ["r.example:443", "127.0.0.1:4873", "[::1]:4873"]);
    }
}
