//! C++ and Rust symbols as their authors wrote them.

/// A few bytes of mangled name can stand for gigabytes.
const MAX_BYTES: usize = 1024;

/// Without parameter lists, hashes, or the suffixes of a compiler's clones.
pub fn demangle(symbol: &str) -> String {
    let mut name = Bounded(String::new());
    // A name that runs over the bound is kept as far as it got.
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        _ = std::fmt::Write::write_fmt(&mut name, format_args!("{rust:#}"));
        return name.0;
    }
    let is_clone = |suffix: &str| {
        ["cold", "part", "isra", "constprop", "lto_priv", "llvm"]
            .iter()
            .any(|kind| suffix.split('.').next() == Some(kind))
    };
    let symbol = symbol
        .split_once('.')
        .filter(|(_, suffix)| is_clone(suffix))
        .map_or(symbol, |(own, _)| own);
    if symbol.starts_with("_Z")
        && let Ok(cpp) = cpp_demangle::Symbol::new(symbol)
    {
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        _ = cpp.structured_demangle(&mut name, &options);
    }
    if name.0.is_empty() { symbol.into() } else { name.0 }
}

struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_BYTES { Err(std::fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn names_read_as_in_the_source() {
        assert_eq!(demangle("_Znwm"), "operator new");
        assert_eq!(demangle("_ZN3app6Parser4nextEi.cold"), "app::Parser::next");
        assert_eq!(demangle("_ZN3app4main17h0123456789abcdefE"), "app::main");
        assert_eq!(demangle("parse.constprop.0"), "parse");
        assert_eq!(demangle("main.serve"), "main.serve");
    }
}
