//! Streams, errors and cancellation pass as they are, and limits give a clear error.

use sandwatch_tests::{assert_has, wait_until};

use crate::{agent, keys::with_model};

const URL: &str = "url = os.environ['ANTHROPIC_BASE_URL']\n";

#[test]
fn an_event_arrives_before_its_stream_ends_and_the_server_sees_the_client_go() {
    let (scene, api) = with_model();
    let program = "response = start('POST', url + '/slow/messages', '{}')\nprint(response.readline(), flush=True)\nresponse.close()\n\
                   while not os.path.exists('end'): time.sleep(0.05)";
    let running = scene.spawn(&agent(&scene, &format!("{URL}{program}")));
    wait_until("the server to see the client go", || api.seen().contains(&"hung up".into()));
    scene.write("end", "");
    assert_has(&running.wait().succeeded().stdout, r#"data: {"type":"ping"}"#);
}

#[test]
fn an_error_passes_once_as_it_is_and_a_broken_stream_is_seen_to_be() {
    let (scene, api) = with_model();
    let program = "response = start('POST', url + '/busy/messages', '{}')\n\
                   print(response.status, response.getheader('retry-after'), response.read())\n\
                   try: ask('POST', url + '/broken/messages', '{}')\n\
                   except http.client.IncompleteRead as error: print('cut after', error.partial)";
    let run = scene.run(&agent(&scene, &format!("{URL}{program}"))).succeeded();
    assert_has(&run.stdout, "429 7 b'slow down'");
    assert_has(&run.stdout, r#"cut after b'data: {"type":"ping"}"#);
    assert_eq!(api.first_lines(), ["POST /busy/messages", "POST /broken/messages"]);
}

#[test]
fn a_body_or_an_event_past_its_limit_gets_a_clear_error() {
    let (scene, api) = with_model();
    let program = "print(ask('POST', url + '/v1/messages', 'x' * ((64 << 20) + 1)))\n\
                   try: ask('POST', url + '/huge/messages', '{}')\n\
                   except http.client.IncompleteRead as error: print(error.partial)";
    let run = scene.run(&agent(&scene, &format!("{URL}{program}"))).succeeded();
    assert_has(&run.stdout, "(413, ");
    assert_has(&run.stdout, "body is over 64 MiB");
    assert_has(&run.stdout, "stream is over 16 MiB");
    assert_eq!(api.first_lines(), ["POST /huge/messages"]);
}
