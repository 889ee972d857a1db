//! Phrases that several findings use.

use crate::{
    profile::{Catalog, FrameKind, Name, SiteId, StackId},
    show,
};

pub const NO_CULPRIT: &str = "No call stack could be tied to it.";

/// `new_buffer (poll_storm.c:25) < read_channel < poll_selector`, with the wrapper that was
/// skipped, if any: `[through xmalloc]`.
pub fn chain(catalog: &Catalog, stack: StackId) -> String {
    const CALLERS: usize = 2;
    let culprit = catalog.culprit(stack);
    let callers = (catalog.frames_of(stack))
        .skip_while(|&frame| !std::ptr::eq(frame, culprit))
        .skip(1)
        .filter(|frame| matches!(frame.kind, FrameKind::Program | FrameKind::Library))
        .take(CALLERS);
    let chain =
        callers.fold(show::frame(culprit), |chain, it| format!("{chain} < {}", it.function));
    let skipped =
        catalog.frames_of(stack).take_while(|&frame| !std::ptr::eq(frame, culprit)).last();
    match skipped.filter(|frame| !frame.is_generated()) {
        Some(wrapper) => format!("{chain} [through {}]", wrapper.function),
        None => chain,
    }
}

/// A rate to three figures: `0.4`, `186`, `38,200`.
pub fn rate(per_second: f64) -> String {
    if per_second < 100.0 {
        return show::count(per_second);
    }
    let step = 10_f64.powf(per_second.log10().floor() - 2.0);
    show::whole(((per_second / step).round() * step) as u64)
}

/// ` of byte[]`, where the runtime names types.
pub fn of_type(catalog: &Catalog, site: SiteId) -> String {
    catalog[site].type_name.as_ref().map(|name| format!(" of {name}")).unwrap_or_default()
}

/// Says what a share would be untraced, where the probes have changed it much.
pub fn without_probes(measured: f64, corrected: f64) -> String {
    if (corrected - measured).abs() < 0.1 {
        return String::new();
    }
    format!(" (~{} without the probes' own cost)", show::percent(corrected))
}

/// The sentences that there are, as one text.
pub fn joined<const N: usize>(sentences: [Option<String>; N]) -> String {
    Vec::from_iter(sentences.into_iter().flatten().filter(|it| !it.is_empty())).join(" ")
}

/// A runtime's sentence, or the general one where it has none.
pub fn advice(specific: &str, general: &str) -> String {
    if specific.is_empty() { general } else { specific }.to_owned()
}

/// Why large objects cost more, if that applies; the cure in the code; and the runtime's own.
pub fn advice_on_allocation(on_size: Option<&Name>, specific: &str) -> String {
    let sentences = match on_size {
        Some(on_size) => [on_size, "Reuse the buffer.", specific],
        None => ["", "Allocate less there, or reuse the objects.", specific],
    };
    Vec::from_iter(sentences.into_iter().filter(|sentence| !sentence.is_empty())).join(" ")
}

pub fn heap_command(pid: u32) -> String {
    format!("`gcprobe heap --pid {pid}` shows what is kept, and by whom.")
}
