use super::Compression;
use super::Compression::{Lz4, Lzf, Zstd};

fn expanded(compression: Compression, bytes: &[u8]) -> Option<Vec<u8>> {
    compression.recognize(bytes)?.expand()
}

fn random_bytes(random: &mut fastrand::Rng) -> Vec<u8> {
    let max_length = 1 << random.usize(..14);
    let highest_byte = random.u8(..);
    (0..random.usize(1..=max_length)).map(|_| random.u8(..=highest_byte)).collect()
}

#[test]
fn the_bytes_are_those_of_phpredis() {
    assert_eq!(Lzf.compress(b"hello", 0).as_deref(), Some(&b"\x04hello"[..]));
    assert_eq!(Lz4.compress(b"hello", 0).as_deref(), Some(&b"\x42\x05\0\0\0\x50hello"[..]));
    assert_eq!([Lzf, Lz4].map(|compression| compression.compress(b"", 0)), [None, None]);
}

#[test]
fn what_is_compressed_expands_to_itself() {
    let mut random = fastrand::Rng::with_seed(1);
    for compression in [Lzf, Zstd, Lz4] {
        for bytes in (0..200).map(|_| random_bytes(&mut random)).chain([vec![0; 4 << 20]]).collect::<Vec<_>>() {
            let packed = compression.compress(&bytes, random.i64(-1..6)).unwrap_or_default();
            assert!(expanded(compression, &packed) == Some(bytes), "{compression:?}");
        }
    }
}

#[test]
fn a_value_that_is_cut_short_never_expands_to_the_whole() {
    let mut random = fastrand::Rng::with_seed(2);
    for compression in [Lzf, Zstd, Lz4] {
        for _ in 0..200 {
            let bytes = random_bytes(&mut random);
            let packed = compression.compress(&bytes, 0).unwrap_or_default();
            assert!(expanded(compression, &packed[..random.usize(..packed.len())]) != Some(bytes));
        }
    }
}

#[test]
fn counters_are_never_taken_for_compressed_values() {
    for compression in [Lzf, Zstd, Lz4] {
        for number in (0..200_000).chain(1_700_000_000..1_700_010_000) {
            assert!(compression.recognize(number.to_string().as_bytes()).is_none(), "{compression:?} {number}");
        }
    }
}

#[test]
fn a_thread_with_the_stack_size_of_musl_can_compress() {
    for compression in [Lzf, Lz4, Zstd] {
        let round_trip = move || expanded(compression, &compression.compress(&[7; 5000], 0)?);
        let thread = std::thread::Builder::new().stack_size(128 << 10).spawn(round_trip);
        assert_eq!(thread.ok().and_then(|thread| thread.join().ok()), Some(Some(vec![7; 5000])));
    }
}
