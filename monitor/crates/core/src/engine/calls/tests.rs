use super::*;

fn at(milliseconds: usize) -> Time {
    Time(i64::try_from(milliseconds).unwrap() * 1000)
}

fn ask(calls: &mut Calls, id: usize, time: Time, via: Via) -> Option<CallCell> {
    let call = Call {
        id: id.to_string().as_str().into(),
        session: "s".into(),
        time,
        started: false,
        tool: "tool".into(),
        input: serde_json::Value::Null,
        intent: Intent::Nothing,
        background: false,
        harness: None,
        via,
    };
    calls.add(call, None)
}

fn end(calls: &mut Calls, id: usize, time: Time, status: Status, background: bool) {
    let id = id.to_string().as_str().into();
    calls.end(&CallResult { id, session: None, time, status, background, via: Via::Log }).unwrap();
}

fn ids<'a>(calls: impl IntoIterator<Item = &'a CallCell>) -> Vec<usize> {
    calls.into_iter().map(|call| call.borrow().id.as_str().parse().unwrap()).collect()
}

#[test]
fn a_search_looks_at_as_few_calls_among_many_as_among_some() {
    let looks = [100, 4000].map(|count| {
        let mut calls = Calls::default();
        for id in 0..count {
            ask(&mut calls, id, at(2 * id), Via::Log);
            end(&mut calls, id, at(2 * id + 1), Status::Ok, false);
        }
        let (id, last) = ("50".into(), at(2 * count - 1));
        [Among::at(at(100)), Among::Named(&id), Among::Since(last), Among::Lasting(last)]
            .map(|among| calls.recent.select(among, |_| true).len())
    });
    assert_eq!(looks, [[1; 4]; 2]);
}

#[test]
fn refused_background_and_misdated_calls_are_found_after_their_end_and_after_a_restart() {
    let mut calls = Calls::default();
    for id in 0..5 {
        ask(&mut calls, id, at(10), Via::Log);
    }
    end(&mut calls, 1, at(20), Status::Ok, false);
    end(&mut calls, 2, at(20), Status::Denied, false);
    end(&mut calls, 3, at(4000), Status::Ok, true);
    end(&mut calls, 4, at(5), Status::Ok, false);
    let restored = serde_json::from_value(serde_json::to_value(&calls).unwrap()).unwrap();
    for calls in [calls, restored] {
        let all = |among| ids(&calls.recent.select(among, |_| true));
        assert_eq!(all(Among::at(at(5000))), [0, 3]);
        assert_eq!(all(Among::Since(at(7000))), [0]);
        assert_eq!(all(Among::Lasting(at(7000))), [0, 2, 3]);
        assert_eq!(all(Among::at(at(10))), [0, 1, 2, 3, 4]);
    }
}

#[test]
fn a_second_source_joins_a_call_by_its_id_long_after_its_end() {
    let mut calls = Calls::default();
    ask(&mut calls, 1, at(0), Via::Log);
    end(&mut calls, 1, at(1), Status::Ok, false);
    assert!(ask(&mut calls, 1, at(9000), Via::Otlp).is_none());
}

#[test]
fn the_oldest_ended_call_is_forgotten_first_and_an_open_one_last() {
    let mut calls = Calls::default();
    for id in 0..MAX_CALLS {
        ask(&mut calls, id, at(0), Via::Log);
    }
    end(&mut calls, 2, at(1), Status::Ok, false);
    end(&mut calls, 1, at(2), Status::Ok, false);
    for (more, oldest) in [[0, 2], [0, 3], [3, 4]].into_iter().enumerate() {
        ask(&mut calls, MAX_CALLS + more, at(3), Via::Log);
        assert_eq!(ids(calls.all().take(2)), oldest);
    }
    end(&mut calls, 5, at(4), Status::Ok, false);
    end(&mut calls, 6, at(4), Status::Ok, false);
    ask(&mut calls, 2 * MAX_CALLS, at(31_000), Via::Log);
    assert_eq!(ids(calls.all().take(3)), [3, 4, 7]);
}
