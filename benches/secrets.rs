//! How fast the default secret check reads a small call, large bodies and text made to slow it down.

use std::{hint::black_box, time::Instant};

use base64::{Engine, engine::general_purpose::STANDARD};
use holdpoint::action::secrets::find;

const SIZE: usize = 8 << 20;

fn main() -> anyhow::Result<()> {
    let start = Instant::now();
    find(&[b' '; 64]);
    println!("{:44}{:8.2?}", "the first call, which builds the filter", start.elapsed());

    let call = serde_json::json!({
        "charge": "ch_3MmlLrLkdIwHu7ix0snN0B15", "amount": 1250, "currency": "usd", "reason": "requested_by_customer",
        "metadata": { "order": "6735", "ticket": "https://support.example.com/tickets/88121" },
        "note": "The parcel arrived two weeks late and the box was open.\nThe customer asked for their money back. ".repeat(4),
    });
    let call = &call.to_string().into_bytes()[..481];
    let each = fastest(|| (0..10_000).for_each(|_| drop(black_box(find(black_box(call)))))) / 10_000.0;
    println!("{:44}{:6.0} ns", "a call of 481 bytes", each * 1e9);

    let mut image = vec![0; SIZE];
    blake3::Hasher::new().finalize_xof().fill(&mut image);
    let (code, encoded) = (include_str!("../src/gate/effect.rs"), STANDARD.encode(&image));
    let lines: Vec<_> = encoded.as_bytes().chunks(76).collect();
    rate("source code", code);
    rate("source code in a JSON string", serde_json::to_string(code)?);
    rate("a lock file", include_str!("../Cargo.lock"));
    rate("an image", &image);
    rate("an image in base64", &encoded);
    rate("an image in wrapped base64", lines.join(&b"\r\n"[..]));
    rate("an image in hex", const_hex::encode(&image));
    rate("source code, percent-encoded", form_urlencoded::byte_serialize(code.as_bytes()).collect::<String>());
    for unit in ["-AIza", "glpat-", "sk-", "-BEGIN PRIVATE KEY-----Version:", "%41", "\\", "\n"] {
        rate(&format!("{unit:?} repeated"), unit);
    }
    for unit in ["-AIza", "ghp_", "-BEGIN PRIVATE KEY-----Version:"] {
        rate(&format!("{unit:?} repeated, in base64"), STANDARD.encode(unit.repeat(3)));
    }
    Ok(())
}

/// The same rate at both sizes shows that time is linear.
fn rate(name: &str, unit: impl AsRef<[u8]>) {
    let text: Vec<_> = unit.as_ref().iter().copied().cycle().take(SIZE).collect();
    let [small, large] =
        [SIZE / 8, SIZE].map(|size| size as f64 / 1e6 / fastest(|| drop(black_box(find(&text[..size])))));
    println!("{name:44}{small:6.0} MB/s at 1 MiB {large:6.0} MB/s at 8 MiB");
}

/// In seconds.
fn fastest(run: impl Fn()) -> f64 {
    let time = |_| {
        let start = Instant::now();
        run();
        start.elapsed().as_secs_f64()
    };
    (0..7).map(time).fold(f64::INFINITY, f64::min)
}
