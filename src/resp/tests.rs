//! Seeded property tests, with the `redis` crate's parser as the oracle.

use fastrand::Rng;
use redis::Value;

use super::{AllocationCosts, ErrorLine, Item, MAX_DEPTH, Reader, Reply, ScanError, Scanner, encode};

fn write_random(rng: &mut Rng, depth: usize, out: &mut Vec<u8>) {
    match rng.u8(..if depth == 0 { 6 } else { 9 }) {
        0 => out.extend(format!("+S{}\r\n", rng.u32(..)).bytes()),
        1 => out.extend(format!("-WRONG cause {}\r\n", rng.u32(..)).bytes()),
        2 => encode::int(out, rng.i64(..) >> rng.u8(..64)),
        3 => out.extend(if rng.bool() { b"$-1\r\n" } else { b"*-1\r\n" }),
        4 | 5 => {
            let length = rng.usize(..1200) >> rng.u8(..8);
            encode::bulk(out, &(0..length).map(|_| b"\r\n$*-1\0\xff"[rng.usize(..8)]).collect::<Vec<u8>>());
        }
        _ => {
            let count = rng.usize(..12) >> rng.u8(..3);
            encode::array(out, count);
            for _ in 0..count {
                write_random(rng, depth - 1, out);
            }
        }
    }
}

fn agrees(reader: &mut Reader<'_>, expected: &Value) -> bool {
    match (reader.item(), expected) {
        (Item::Status(ours), Value::SimpleString(theirs)) => ours == theirs.as_bytes(),
        (Item::Error(ours), Value::ServerError(theirs)) => {
            ours == format!("{} {}", theirs.code(), theirs.details().unwrap()).as_bytes()
        }
        (Item::Int(ours), Value::Int(theirs)) => ours == *theirs,
        (Item::Bulk(ours), Value::BulkString(theirs)) => ours == theirs,
        (Item::Nil | Item::NilArray, Value::Nil) => true,
        (Item::Array(count), Value::Array(theirs)) => {
            count == theirs.len() && theirs.iter().all(|element| agrees(reader, element))
        }
        _ => false,
    }
}

fn scan(bytes: &[u8], mut memory_left: usize) -> Result<Option<usize>, ScanError> {
    Scanner::new(&AllocationCosts::FLAT).scan(bytes, &mut memory_left)
}

#[test]
fn random_replies_in_random_fragments_match_the_oracle() {
    for seed in 0..3000 {
        let mut rng = Rng::with_seed(seed);
        let mut bytes = Vec::new();
        write_random(&mut rng, 4, &mut bytes);
        let length = bytes.len();
        write_random(&mut rng, 1, &mut bytes);

        let mut scanner = Scanner::new(&AllocationCosts::FLAT);
        let mut received = 0;
        let mut memory_left = usize::MAX;
        let end = loop {
            received = (received + 1 + (rng.usize(..400) >> rng.u8(..9))).min(bytes.len());
            match scanner.scan(&bytes[..received], &mut memory_left).unwrap() {
                Some(end) => break end,
                None => assert!(received + scanner.missing().max(1) <= length, "seed {seed}"),
            }
        };
        assert_eq!(end, length, "seed {seed}");
        assert_eq!(Reply(&bytes).reader().reply().0.len(), length, "seed {seed}");
        let expected = redis::parse_redis_value(&bytes[..end]).unwrap();
        assert!(agrees(&mut Reply(&bytes[..end]).reader(), &expected), "seed {seed}");
    }
}

#[test]
fn scanner_and_reader_agree_on_the_end_of_a_damaged_reply() {
    let mut passed = 0;
    for seed in 0..5000 {
        let mut rng = Rng::with_seed(seed);
        let mut bytes = Vec::new();
        write_random(&mut rng, 3, &mut bytes);
        let position = rng.usize(..bytes.len());
        bytes[position] = b"\r\n$*-+:09x"[rng.usize(..10)];
        let walked = Reply(&bytes).reader().reply().0.len();
        if let Ok(Some(end)) = scan(&bytes, usize::MAX) {
            assert_eq!(walked, end, "seed {seed}");
            passed += 1;
        }
    }
    assert!((500..4500).contains(&passed));
}

#[test]
fn limits_are_enforced_at_the_header() {
    assert_eq!(scan(b"$2000000\r\n", 1 << 20), Err(ScanError::TooLarge));
    assert_eq!(scan(b"*2000000\r\n", 1 << 20), Err(ScanError::TooLarge));
    assert_eq!(scan(b"$9223372036854775807\r\n", usize::MAX), Err(ScanError::TooLarge));
    assert_eq!(scan(&b"*1\r\n".repeat(MAX_DEPTH), usize::MAX), Ok(None));
    assert_eq!(scan(&b"*1\r\n".repeat(MAX_DEPTH + 1), usize::MAX), Err(ScanError::TooDeep));
}

#[test]
fn malformed_headers_are_refused() {
    for bytes in ["?", "$-2\r\n", "$\r\n", "$1\r\nab\r\n", ":1x\r\n", ":99999999999999999999\r\n", "*1\rx", "%1\r\n"] {
        assert_eq!(scan(bytes.as_bytes(), usize::MAX), Err(ScanError::Malformed), "{bytes:?}");
    }
}

#[test]
fn an_error_line_may_hold_any_bytes() {
    assert_eq!(Reply(b"-ERR \xff\xfe\r\n").item(), Item::Error(b"ERR \xff\xfe"));
}

#[test]
fn commands_encode_as_the_oracle_does() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..300 {
        let words: Vec<Vec<u8>> = (0..rng.usize(1..130)).map(|_| vec![rng.u8(..); rng.usize(..130)]).collect();
        let words: Vec<&[u8]> = words.iter().map(Vec::as_slice).collect();
        let mut expected = redis::Cmd::new();
        for word in &words {
            expected.arg(*word);
        }
        assert_eq!(encode::packed(&words), expected.get_packed_command());
    }
}

#[test]
fn a_proxy_on_either_c_library_can_report_a_failed_backend() {
    for cause in ["No route to host", "Host is unreachable", "Socket not connected", "Too many open files"] {
        assert!(ErrorLine(format!("ERR {cause}").as_bytes()).is_backend_failure(), "{cause}");
    }
    assert!(!ErrorLine(b"ERR syntax error").is_backend_failure());
}
