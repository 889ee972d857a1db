//! Ruby methods, from the names that JRuby gives their bytecode.

use crate::profile::Frame;

const INTERPRETED: &str = "JRuby interprets a method until it has been called often, and it shows \
    as (interpreted Ruby) until then. Start JRuby with -Xjit.threshold=0 to have every one named.";

/// What lies between one Ruby method and the next.
const PLUMBING: &[&str] = &[
    "org.jruby.ir.",
    "org.jruby.internal.runtime.methods.",
    "org.jruby.internal.runtime.AbstractIRMethod",
    "org.jruby.runtime.callsite.",
    "org.jruby.runtime.Block",
    "org.jruby.runtime.CallBlock",
    "org.jruby.runtime.CompiledIRBlockBody",
    "org.jruby.runtime.IRBlockBody",
    "org.jruby.runtime.InterpretedIRBlockBody",
    "org.jruby.runtime.MixedModeIRBlockBody",
];

/// In a name that starts with `\=`, a backslash and the first of a pair stand for the second.
const ESCAPES: [(char, char); 10] = [
    ('-', '\\'),
    ('|', '/'),
    (',', '.'),
    ('?', ';'),
    ('!', ':'),
    ('%', '$'),
    ('{', '['),
    ('}', ']'),
    ('^', '<'),
    ('_', '>'),
];

pub enum Role {
    /// With a note for the reader.
    Ruby(Frame, Option<&'static str>),
    Plumbing,
    Java,
}

/// `class` has dots, and `source` is the file that the class says it came from.
pub fn recognise(class: &str, method: &str, source: Option<&str>) -> Role {
    let ruby = |function: String, file: Option<String>, note: Option<&'static str>| {
        let (function, file) = (function.into(), file.map(Into::into));
        let module = note.is_none().then(|| "[ruby]".into());
        let frame = Frame { function, file, module, ..Frame::default() };
        Role::Ruby(frame, note)
    };
    if class.starts_with("org.jruby.") && method.starts_with("INTERPRET_") {
        return ruby("(interpreted Ruby)".into(), None, Some(INTERPRETED));
    }
    if PLUMBING.iter().any(|start| class.starts_with(start))
        || class.contains("$INVOKER$")
        || method.ends_with("$__VARARGS__")
        || method.ends_with("\u{a0}**")
    {
        return Role::Plumbing;
    }
    match scope(method, class.starts_with("ruby.")) {
        Some(name) => {
            ruby(as_typed(name), Some(source.map_or_else(|| file_of(class), String::from)), None)
        }
        // A script's class also holds call sites and an entry point.
        None if source.is_some_and(|file| file.ends_with(".rb") || file == "-e") => Role::Plumbing,
        None => Role::Java,
    }
}

/// As Ruby's own backtraces have it.
fn scope(method: &str, is_old_class: bool) -> Option<String> {
    let words = match method.split_once("❤\u{a0}") {
        // From JRuby 9.4 on.
        Some((_, rest)) => Vec::from_iter(["RUBY"].into_iter().chain(rest.split('\u{a0}'))),
        None => Vec::from_iter(method.split('$')),
    };
    Some(match words[..] {
        ["RUBY", "script", ..] => "<main>".into(),
        ["RUBY", "metaclass", ..] => "singleton class".into(),
        ["RUBY", "method" | "def", name, ..] => unescape(name),
        ["RUBY", "block" | "{}", name, ..] => format!("block in {}", unescape(name)),
        ["RUBY", kind @ ("class" | "module"), name, ..] => format!("<{kind}:{}>", unescape(name)),
        // JRuby 1.x.
        ["__file__"] if is_old_class => "<main>".into(),
        [kind, "RUBY", "__file__" | "__block__"] if kind.starts_with("block_") => "block".into(),
        [kind, "RUBY", name] if kind.starts_with("block_") => format!("block in {}", old(name)),
        [_, "RUBY", name] => old(name),
        _ => return None,
    })
}

/// JRuby makes a character of each byte of a name.
fn as_typed(name: String) -> String {
    let bytes: Result<_, _> = name.chars().map(u8::try_from).collect();
    bytes.ok().and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or(name)
}

fn unescape(name: &str) -> String {
    let Some(escaped) = name.strip_prefix("\\=") else { return name.into() };
    let mut letters = escaped.chars();
    let plain = std::iter::from_fn(|| match letters.next()? {
        '\\' => letters.next().map(|code| {
            ESCAPES.iter().find(|&&(known, _)| known == code).map_or(code, |&(_, letter)| letter)
        }),
        letter => Some(letter),
    });
    plain.collect()
}

/// Some old versions spell a name's last sign out instead.
fn old(name: &str) -> String {
    let signs = [("_p_", "?"), ("_b_", "!"), ("_equal_", "=")];
    let spelt =
        signs.iter().find_map(|(word, sign)| Some(format!("{}{sign}", name.strip_suffix(word)?)));
    spelt.unwrap_or_else(|| unescape(name))
}

/// A script's class is named for its path.
fn file_of(class: &str) -> String {
    match class.strip_prefix("ruby.").unwrap_or(class) {
        "__dash_e__" | "DashE" => "-e".into(),
        path => format!("{}.rb", path.replace('.', "/")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(class: &str, method: &str, source: Option<&str>) -> String {
        match recognise(class, method, source) {
            Role::Ruby(frame, _) => {
                format!("{} {}", frame.function, frame.file.unwrap())
            }
            Role::Plumbing => "plumbing".into(),
            Role::Java => "java".into(),
        }
    }

    #[test]
    fn bytecode_names_read_as_ruby() {
        for (method, ruby) in [
            ("RUBY$method$foo$0", "foo shop.rb"),
            ("RUBY$method$empty?$12", "empty? shop.rb"),
            (r"RUBY$method$\=\{\}=$3", "[]= shop.rb"),
            (r"RUBY$block$\=\^main\_$1", "block in <main> shop.rb"),
            ("RUBY$method$grÃ¶Ã\u{9f}e$4", "größe shop.rb"),
            ("RUBY$class$Cart$2", "<class:Cart> shop.rb"),
            ("RUBY$script", "<main> shop.rb"),
            ("RUBY$method$foo$0$__VARARGS__", "plumbing"),
            ("\u{fe0f}❤\u{a0}def\u{a0}foo\u{a0}#0", "foo shop.rb"),
            ("\u{fe0f}❤\u{a0}{}\u{a0}foo\u{a0}#1", "block in foo shop.rb"),
            ("\u{fe0f}❤\u{a0}def\u{a0}foo\u{a0}#0\u{a0}**", "plumbing"),
            ("run", "plumbing"),
        ] {
            assert_eq!(shown("shop", method, Some("shop.rb")), ruby);
        }
        assert_eq!(shown("Shop", "run", Some("Shop.java")), "java");
    }

    #[test]
    fn so_do_those_of_jruby_1() {
        assert_eq!(shown("ruby.__dash_e__", "method__0$RUBY$foo", None), "foo -e");
        assert_eq!(shown("ruby.lib.cart", "method__4$RUBY$empty_p_", None), "empty? lib/cart.rb");
        assert_eq!(shown("ruby.cart", "block_0$RUBY$total", None), "block in total cart.rb");
    }
}
