//! The part of the matrix that fits in CI: each file sensor once, with the tests that depend most on the kernel.

/// Each guest, with the whole names of its tests. The first takes as long as the other two together.
pub const SAMPLE: &[(&str, &[&[&str]])] = &[
    ("6.1-tracepoints", &[FILES, SANDBOXES, PROCESSES_AND_SOCKETS, EGRESS]),
    ("6.12-lsm", &[FILES, SANDBOXES, LIMITS, REFUSED_SOCKETS]),
    ("6.1-fentry", &[FILES]),
];

/// The first and the last fail if the guest has another sensor than it was booted for.
const FILES: &[&str] = &[
    "a_sensor_that_is_asked_for_is_used_or_refused",
    "every_file_operation_is_reported",
    "less_usual_ways_to_change_a_file_are_reported",
    "paths_are_resolved_even_when_the_symlink_is_gone_at_once",
    "each_change_is_reported_once_and_none_that_failed",
    "a_jail_holds_and_tells_what_it_stopped",
    "io_uring_is_seen_into_or_else_is_a_blind_spot_that_warns_when_it_hides_something",
];

const SANDBOXES: &[&str] = &[
    "child_cgroups_are_watched_and_the_rest_of_the_host_is_not",
    "each_way_out_is_reported_and_what_stays_inside_is_not",
    "cgroups_are_policed_from_their_mkdir_with_the_daemon_up_down_and_back",
];

/// The guests have every controller in cgroup v2, which the host may not.
const LIMITS: &[&str] = &["the_callers_cap_on_processes_holds_with_any_policy"];

/// Only an LSM program can refuse these.
const REFUSED_SOCKETS: &[&str] = &[
    "a_socket_that_is_bound_later_is_refused_or_reported",
    "the_lsm_sensor_refuses_root_a_packet_socket",
];

const PROCESSES_AND_SOCKETS: &[&str] = &[
    "an_exec_has_its_argv_folder_user_and_true_parent",
    "listeners_and_connections_are_reported_with_no_policy",
    "syscalls_of_the_32_bit_abi_are_seen",
    "unix_sockets_are_reported_by_resolved_path_or_abstract_name",
];

const EGRESS: &[&str] = &[
    "tcp_reaches_only_the_allowed_addresses_and_ports",
    "udp_is_judged_with_and_without_connect",
    "ipv4_mapped_into_ipv6_gets_the_verdict_of_ipv4",
    "fast_open_and_multipath_are_judged_like_any_connect",
    "the_harness_reaches_its_model_and_its_children_do_not",
    "the_sandbox_reaches_its_own_listeners",
    "audit_mode_reports_and_blocks_nothing",
    "a_grant_is_for_one_open_call_and_ends_with_its_flows",
    "outside_processes_and_abstract_sockets_are_closed_or_doctor_says_that_they_are_not",
    "service_sockets_are_hidden_and_the_rest_of_run_is_not",
    "the_32_bit_and_x32_calls_are_held_to_the_same",
    "a_denied_name_reaches_no_resolver_however_it_is_asked",
    "a_name_opens_its_addresses_once_asked_and_only_on_its_ports",
    "a_tls_server_name_must_be_allowed_however_the_hello_is_cut",
    "each_target_of_an_http_proxy_is_judged_and_recorded_by_name",
    "another_network_namespace_is_policed_and_an_empty_one_gains_no_dns",
    "a_packet_cannot_be_routed_through_a_denied_host_or_follow_a_route_query",
    "only_inbound_peers_and_the_sandbox_itself_may_connect_in",
    "ping_reaches_only_addresses_that_are_allowed_on_every_port",
    "raw_sockets_are_refused_even_to_root_and_only_reported_in_audit_mode",
    "a_reload_ends_the_flows_that_it_no_longer_allows_and_keeps_the_others",
    "the_policy_outlives_sandwatch_and_is_swept_once_the_sandbox_is_empty",
];

/// Empty for a guest that is not in the sample.
pub fn tests_of(guest: &str) -> Vec<&'static str> {
    let groups = SAMPLE.iter().filter(|(name, _)| *name == guest);
    groups.flat_map(|(_, groups)| groups.concat()).collect()
}
