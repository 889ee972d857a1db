//! Methods and types as a Java programmer writes them.

use super::jruby;
use crate::profile::{Frame, FrameKind};

/// Packages that allocate and look things up for someone else. The blame goes to their caller.
const LIBRARIES: &[&str] =
    &["java.", "javax.", "jdk.", "sun.", "com.sun.", "jnr.", "com.kenai.jffi.", "org.jruby."];

/// Generated glue, which Java's own stack traces leave out too.
const GLUE: &[&str] = &["java.lang.invoke.LambdaForm$", "$Holder", "$$Lambda"];

pub struct Shown {
    /// Without its line.
    pub frame: Frame,
    /// For the reader, once the frame has been seen.
    pub note: Option<&'static str>,
}

/// `class` is in the JVM's form: `java/util/Map$Entry`.
pub fn of_method(class: &str, method: &str, source: Option<&str>) -> Option<Shown> {
    let class = of_type(class);
    match jruby::recognise(&class, method, source) {
        jruby::Role::Ruby(frame, note) => return Some(Shown { frame, note }),
        jruby::Role::Plumbing => return None,
        jruby::Role::Java => {}
    }
    let is_generated = class.starts_with("java.lang.invoke.") || class.contains("$$");
    if is_generated && GLUE.iter().any(|glue| class.contains(glue)) {
        return None;
    }
    let file = source.map(|file| match class.rsplit_once('.') {
        Some((package, _)) => format!("{}/{file}", package.replace('.', "/")),
        None => file.into(),
    });
    let frame = Frame {
        function: format!("{class}.{method}").into(),
        file: file.map(Into::into),
        module: Some("[java]".into()),
        kind: if is_library(&class) { FrameKind::Wrapper } else { FrameKind::Program },
        ..Frame::default()
    };
    Some(Shown { frame, note: None })
}

/// `class` is as `of_type` gives it.
pub fn is_library(class: &str) -> bool {
    LIBRARIES.iter().any(|package| class.starts_with(package))
}

/// `[B` is `byte[]`.
pub fn of_type(name: &str) -> String {
    let element = name.trim_start_matches('[');
    let dimensions = name.len() - element.len();
    let element = match element {
        _ if dimensions == 0 => element,
        "Z" => "boolean",
        "B" => "byte",
        "C" => "char",
        "S" => "short",
        "I" => "int",
        "J" => "long",
        "F" => "float",
        "D" => "double",
        _ => element.strip_prefix('L').unwrap_or(element).trim_end_matches(';'),
    };
    // A hidden class's name ends in its address, which differs from run to run.
    let element = element.split_once("+0x").map_or(element, |(name, _)| name);
    element.replace('/', ".") + &"[]".repeat(dimensions)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_read_as_in_the_source() {
        assert_eq!(of_type("[B"), "byte[]");
        assert_eq!(of_type("[[Ljava/lang/String;"), "java.lang.String[][]");
        assert_eq!(of_type("B"), "B");
        assert_eq!(of_type("app/Main$$Lambda$7+0x00007f3c0c001200"), "app.Main$$Lambda$7");
    }

    #[test]
    fn the_program_is_blamed_and_glue_is_left_out() {
        let kind = |class| of_method(class, "run", None).map(|shown| shown.frame.kind);
        assert_eq!(kind("app/Cache$Holder"), Some(FrameKind::Program));
        assert_eq!(kind("java/util/ArrayList"), Some(FrameKind::Wrapper));
        assert_eq!(kind("java/lang/invoke/Invokers$Holder"), None);
        let frame = of_method("app/net/Server$1", "poll", Some("Server.java")).unwrap().frame;
        assert_eq!(&*frame.function, "app.net.Server$1.poll");
        assert_eq!(frame.file.as_deref(), Some("app/net/Server.java"));
    }
}
