//! C++, Rust and Crystal symbols as their authors wrote them.

/// A few bytes of mangled name can stand for gigabytes.
const MAX_BYTES: usize = 1024;

/// Without parameter lists, hashes, or the suffixes of a compiler's clones.
pub fn demangle(symbol: &str) -> String {
    if let Some(crystal) = crystal_method(symbol).or_else(|| crystal_proc(symbol)) {
        return crystal;
    }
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

/// From `*Receiver@Definer#method<Arguments>:Result`, where only the method is always there.
fn crystal_method(symbol: &str) -> Option<String> {
    let symbol = symbol.strip_prefix('*')?;
    let mut depth = 0;
    let is_result = |&(at, byte): &(usize, u8)| {
        depth += i32::from(byte == b')') - i32::from(byte == b'(');
        byte == b':'
            && depth == 0
            && !symbol[..at].ends_with(':')
            && !symbol[at..].starts_with("::")
    };
    let (result, _) = symbol.bytes().enumerate().rfind(is_result)?;
    let call = &symbol[..result];
    // Types have no angle brackets of their own, but an operator's name may.
    let name = call.rsplit_once('<').filter(|_| call.ends_with('>')).map_or(call, |(name, _)| name);
    let Some((receiver, definer)) = name.split_once('@') else { return Some(name.into()) };
    let method = definer.rfind('#').or_else(|| definer.rfind("::")).unwrap_or(0);
    Some(format!("{}{}", receiver.trim_end_matches('+'), &definer[method..]))
}

/// From `~procProc(Types)@/path/file.cr:line`.
fn crystal_proc(symbol: &str) -> Option<String> {
    let (_, place) = symbol.strip_prefix("~proc")?.split_once('@')?;
    Some(format!("proc at {}", place.rsplit('/').next()?))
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

    #[test]
    fn crystal_names_lose_their_types() {
        for (symbol, name) in [
            ("*String#+<String>:String", "String#+"),
            ("*IO+@IO#<<<Char>:IO+", "IO#<<"),
            ("*Fiber#run:(IO::FileDescriptor | Nil)", "Fiber#run"),
            ("*Hash(String, Int32)@Hash(K, V)#resize:Nil", "Hash(String, Int32)#resize"),
            ("*URI::encode_path<String>:NamedTuple(path: String)", "URI::encode_path"),
            ("*raise<Socket::Error>:NoReturn", "raise"),
            ("~proc2Proc(Int32, Nil)@/srv/app.cr:18", "proc at app.cr:18"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }
}
