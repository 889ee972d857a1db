//! Functions that the user names with `--probe`: a pool allocator, or anything to be timed.

use std::{collections::BTreeSet, fmt, os::unix::fs::MetadataExt, path::Path, str::FromStr};

use gcprobe_ebpf::Register;

use super::{Allocation, Key, Module, Probe, Role, Runtime};
use crate::elf::{Binary, Body, demangle};

const FORM: &str = "write [LIBRARY:]FUNCTION[:size=argN], as in libpool.so:pool_get:size=arg1";

pub static CUSTOM: Runtime = Runtime { name: "custom", ..Runtime::EMPTY };

/// One `--probe`. Its names are kept for as long as gcprobe runs, like every runtime's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CustomProbe {
    library: Option<&'static str>,
    function: &'static str,
    size_argument: Option<usize>,
}

impl FromStr for CustomProbe {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let mut fields = fields(typed.trim().to_owned().leak());
        let option = fields.pop_if(|last| last.starts_with("size") && last.contains('='));
        let size_argument = option.map(|option| {
            let index = option.strip_prefix("size=arg").and_then(|index| index.parse().ok());
            (index.filter(|&index| index < Register::ARGUMENTS.len()))
                .ok_or("the size is one of size=arg0 (the first argument) to size=arg5")
        });
        let (library, function) = match fields[..] {
            [function] => (None, function),
            [library, function] if !library.is_empty() => (Some(library), function),
            _ => return Err(FORM.into()),
        };
        if function.is_empty() || function.ends_with('*') || function.contains('=') {
            return Err(FORM.into());
        }
        Ok(Self { library, function, size_argument: size_argument.transpose()? })
    }
}

/// Split at each colon that stands alone, so that `app::Pool::get` stays whole.
fn fields(typed: &str) -> Vec<&str> {
    let is_alone = |at: usize| !typed[..at].ends_with(':') && !typed[at + 1..].starts_with(':');
    let colons = typed.match_indices(':').map(|(at, _)| at).filter(|&at| is_alone(at));
    let mut start = 0;
    let field = |end| &typed[std::mem::replace(&mut start, end + 1)..end];
    colons.chain([typed.len()]).map(field).collect()
}

impl CustomProbe {
    /// `arguments` is the calling convention of the function's language.
    pub(super) fn probe(&self, arguments: &[Register; 6], body: &Body) -> Probe {
        let pool = |index: usize| {
            let size = arguments[index];
            // The function's first use of it tells its width.
            let width = body.instructions.iter().find_map(|it| it.bytes_used_of(size));
            Allocation {
                size,
                is_narrow: width.is_some_and(|bytes| bytes <= 4),
                ..Allocation::of(0)
            }
        };
        let role = self.size_argument.map(pool).map_or(Role::Lookup(Key::None), Role::Allocation);
        Probe::new(self.function, role)
    }

    /// By its symbol, or else every overload and instance that has this name in the source.
    pub(super) fn starts(&self, binary: &Binary) -> BTreeSet<u64> {
        if self.library.is_some_and(|library| !is_library(library, binary)) {
            return BTreeSet::new();
        }
        let by_symbol = super::recover::Recovered::default().starts(binary, self.function);
        if !by_symbol.is_empty() {
            return by_symbol;
        }
        // Demangling is slow, and a mangled name spells out the last word.
        let word = self.function.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next();
        let word = word.filter(|_| !self.function.contains("operator")).unwrap_or_default();
        let mangled = binary.symbols.matching("_Z*").chain(binary.symbols.matching("_R*"));
        // A compiler's clone takes other arguments, or is only a part of the function.
        let is_clone = |name: &str| {
            [".cold", ".part", ".isra", ".constprop"].iter().any(|suffix| name.contains(suffix))
        };
        mangled
            .filter(|symbol| symbol.is_code && symbol.name.contains(word) && !is_clone(symbol.name))
            .filter(|symbol| demangle(symbol.name) == self.function)
            .map(|symbol| symbol.addresses.start)
            .collect()
    }

    /// Fails unless it is in one of the target's modules, or in a library that may yet be loaded.
    pub fn check<'a>(&self, modules: impl Iterator<Item = &'a Module>) -> anyhow::Result<()> {
        let modules = Vec::from_iter(modules);
        let mut located = (modules.iter().flat_map(|module| &module.probes))
            .filter(|it| std::ptr::eq(it.runtime, &CUSTOM) && it.probe.function == self.function);
        if located.clone().all(|it| it.refusal.is_some())
            && let Some(refusal) = located.find_map(|it| it.refusal.as_ref())
        {
            anyhow::bail!("--probe: {refusal}; name its caller, or a function that it calls");
        }
        let is_in =
            |binary: &Binary| self.starts(binary).iter().any(|&at| binary.body(at).is_some());
        let awaited = self.library.filter(|library| library.contains('/'));
        let awaited = awaited.and_then(|path| crate::target::read_binary(path.as_ref()).ok());
        anyhow::ensure!(
            modules.iter().any(|module| is_in(&module.binary))
                || awaited.as_ref().is_some_and(is_in),
            "--probe: no function {self} was found in the target; check the spelling, and that it \
             is neither inlined nor stripped; for a library that is loaded later, give its path"
        );
        Ok(())
    }
}

impl fmt::Display for CustomProbe {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.function)?;
        self.library.map_or(Ok(()), |library| write!(out, " of {library}"))
    }
}

/// A path, or a file's name with or without `lib` and its version: `pool` fits `libpool.so.1`.
fn is_library(library: &str, binary: &Binary) -> bool {
    if library.contains('/') {
        let id = |file: std::fs::Metadata| (file.dev(), file.ino());
        let is_same_file = |named| binary.file.metadata().is_ok_and(|file| id(file) == id(named));
        return binary.path == Path::new(library)
            || std::fs::metadata(library).is_ok_and(is_same_file);
    }
    let name = binary.file_name();
    [Some(&*name), name.strip_prefix("lib")].into_iter().flatten().any(|name| {
        name.strip_prefix(library)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '-']))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_read_and_paths_in_names_stay_whole() {
        for (typed, library, function, size_argument) in [
            ("parse", None, "parse", None),
            (" pool_get:size=arg1 ", None, "pool_get", Some(1)),
            ("./libp.so:app::Pool::get:size=arg0", Some("./libp.so"), "app::Pool::get", Some(0)),
            ("server:main.(*Pool).Get", Some("server"), "main.(*Pool).Get", None),
        ] {
            assert_eq!(typed.parse(), Ok(CustomProbe { library, function, size_argument }));
        }
        for typed in
            ["", ":f", "f:", "size=arg0", "f:size=1", "f:size=arg6", "f:n=arg1", "a:b:c", "f*"]
        {
            assert!(typed.parse::<CustomProbe>().is_err(), "{typed}");
        }
    }
}
