use std::net::Ipv4Addr;

use hickory_proto::rr::rdata::{CNAME, TXT, opt::EdnsOption};
use proptest::prelude::*;

use super::*;

fn name(text: &str) -> Name {
    Name::from_ascii(format!("{text}.")).unwrap()
}

fn query(text: &str) -> Message {
    let mut query = Message::new(7, MessageType::Query, OpCode::Query);
    query.add_query(Query::query(name(text), RecordType::A));
    query
}

fn request(query: &Message) -> Request {
    Request::parse(&query.to_vec().unwrap()).unwrap()
}

fn a(owner: &str, ttl: u32, host: u8) -> Record {
    Record::from_rdata(name(owner), ttl, RData::A(Ipv4Addr::new(192, 0, 2, host).into()))
}

fn cname(owner: &str, ttl: u32, target: &str) -> Record {
    Record::from_rdata(name(owner), ttl, RData::CNAME(CNAME(name(target))))
}

fn answer(records: impl IntoIterator<Item = Record>) -> Message {
    let mut answer = Message::response(99, OpCode::Query);
    answer.add_answers(records);
    answer
}

#[test]
fn only_one_internet_question_is_a_plain_lookup() {
    let code = |change: fn(&mut Message)| {
        let mut query = query("example.com");
        change(&mut query);
        request(&query).plain_question().err()
    };
    assert_eq!(code(|_| ()), None);
    assert_eq!(code(|q| q.queries.clear()), Some(ResponseCode::FormErr));
    assert_eq!(code(|q| q.queries.push(q.queries[0].clone())), Some(ResponseCode::FormErr));
    assert_eq!(code(|q| q.metadata.op_code = OpCode::Update), Some(ResponseCode::NotImp));
    assert_eq!(code(|q| q.queries[0].query_class = DNSClass::CH), Some(ResponseCode::NotImp));
    assert_eq!(code(|q| q.queries[0].query_type = RecordType::AXFR), Some(ResponseCode::NotImp));
    assert!(Request::parse(&answer([]).to_vec().unwrap()).is_none());
}

#[test]
fn a_rebuilt_query_keeps_only_the_name_and_type() {
    let mut sent = query("ExAmPlE.com");
    let mut options = Edns::new();
    options.options_mut().insert(EdnsOption::Unknown(65001, b"hidden".to_vec()));
    sent.set_edns(options).add_additional(a("hidden.example.net", 1, 1));
    let bytes = rebuild(request(&sent).plain_question().unwrap(), true).to_vec().unwrap();
    assert_eq!(&bytes[12..], b"\x07example\x03com\0\0\x01\0\x01\0\0\x29\x04\xd0\0\0\0\0\0\0");
}

#[test]
fn an_answer_must_repeat_the_id_and_the_question() {
    let sent = query("example.com").to_vec().unwrap();
    let response = |text, id| {
        let mut response = query(text).into_response();
        response.metadata.id = id;
        response.to_vec().unwrap()
    };
    assert!(answers(&sent, &response("EXAMPLE.com", 7)));
    assert!(!answers(&sent, &response("example.com", 8)));
    assert!(!answers(&sent, &response("example.net", 7)));
    assert!(!answers(&sent, &sent));
}

#[test]
fn a_reply_has_the_clients_id_and_spelling() {
    let records = answer([a("example.com", u32::MAX, 1)]);
    let bytes = request(&query("ExAmPlE.com")).reply(records, Transport::Udp).unwrap();
    let reply = Message::from_vec(&bytes).unwrap();
    assert!(reply.id == 7 && reply.recursion_available && reply.edns.is_none());
    assert_eq!(reply.queries[0].name.to_ascii(), "ExAmPlE.com.");
    assert_eq!(reply.answers[0].name.to_ascii(), "ExAmPlE.com.");
    assert_eq!(reply.answers[0].ttl, MAX_TTL);
}

#[test]
fn a_long_answer_keeps_the_addresses_that_fit() {
    let reply = |records: &Message, transport| {
        let bytes = request(&query("example.com")).reply(records.clone(), transport).unwrap();
        let reply = Message::from_vec(&bytes).unwrap();
        (bytes.len() <= 512, reply.truncation, reply.answers.len())
    };
    let many = answer((0..100).map(|host| a("example.com", 60, host)));
    assert_eq!(reply(&many, Transport::Udp), (true, true, 30));
    assert_eq!(reply(&many, Transport::Tcp), (false, false, 100));
    let text = RData::TXT(TXT::try_new([[b'x'; 250]; 3].into_iter()).unwrap());
    let long = answer([Record::from_rdata(name("example.com"), 60, text)]);
    assert_eq!(reply(&long, Transport::Udp), (true, true, 0));
}

#[test]
fn only_addresses_on_the_chain_count_and_at_its_least_ttl() {
    let answer = answer([
        a("edge.example.net", 300, 1),
        a("stray.example.net", 300, 2),
        cname("cdn.example.net", 600, "EDGE.example.net"),
        cname("example.com", 20, "cdn.example.net"),
        cname("edge.example.net", 600, "example.com"),
    ]);
    let expected = [(IpAddr::from([192, 0, 2, 1]), Duration::from_secs(20))];
    assert_eq!(addresses(&answer, &name("example.com")), expected);
}

#[test]
fn a_dot_within_a_label_is_not_a_separator() {
    let odd = Name::from_labels([&b"A.example"[..], b"com"]).unwrap();
    assert_eq!(text(&odd), "a\\x2eexample.com");
    assert_eq!(text(&Name::root()), ".");
}

proptest! {
    #[test]
    fn a_damaged_query_is_answered_under_its_id(
        damage in prop::collection::vec((3..29usize, any::<u8>()), 0..6), length in 12..=29usize
    ) {
        let mut bytes = query("example.com").to_vec().unwrap();
        for (at, byte) in damage {
            bytes[at] = byte;
        }
        let refusal = Request::parse(&bytes[..length]).unwrap().refuse(ResponseCode::FormErr);
        prop_assert_eq!(Message::from_vec(&refusal.unwrap()).unwrap().id, 7);
    }
}

#[test]
fn fuzzed_queries_and_answers_give_replies_that_fit() {
    let mut asked = query("www.example.com");
    let plain = asked.to_vec().unwrap();
    asked.set_edns(edns());
    let mut answered =
        answer([cname("www.example.com", 9, "example.net"), a("example.net", 60, 1)]);
    answered.add_query(asked.queries[0].clone());
    let samples = [plain.clone(), asked.to_vec().unwrap(), answered.to_vec().unwrap()];
    sandwatch_fuzz::run("dns", &samples, |bytes| {
        if let Some(request) = Request::parse(bytes) {
            request.refuse(ResponseCode::FormErr);
            if let Ok(question) = request.plain_question() {
                assert!(text(&question.name).is_ascii());
                rebuild(question, true).to_vec().unwrap();
            }
        }
        let _ = (answers(&plain, bytes), is_truncated(bytes), is_failure(bytes));
        if let Ok(answer) = Message::from_vec(bytes) {
            addresses(&answer, &name("www.example.com"));
            let reply = Request::parse(&plain).unwrap().reply(answer, Transport::Udp);
            assert!(reply.is_none_or(|reply| reply.len() <= 512));
        }
    });
}
