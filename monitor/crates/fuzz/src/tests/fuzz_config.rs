//! The parser of the daemon's config.

use std::path::Path;

use sandwatch_core::config::{decode, parse};

#[test]
fn fuzzed_configs_are_read_or_refused() {
    let sample = "version = 1\nlisten = '127.0.0.1:9'\n[retention]\ndays = 3\nmegabytes = 99\n\
        [[sandboxes]]\ncgroup = '/agents/*'\nimage = 'example.com/a:*'\ntool_logs = ['/logs']\n\
        [[sinks]]\nkind = 'alertmanager'\nurls = ['http://example.com:9093/a']\n";
    let file = Path::new("/nowhere/config.toml");
    parse(file, sample).unwrap();
    crate::run("config", &[sample], |bytes| {
        drop(decode(file, bytes).map(|text| parse(file, &text)));
    });
}
