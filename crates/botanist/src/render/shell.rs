//! Puts values into the node scripts.
//!
//! A script is valid Bash as it stands. It declares each parameter as `declare -r NAME=''` or
//! `declare -ra NAME=()`, and only those lines are rewritten, so a value can never become code.

pub(super) enum Argument<'a> {
    Text(&'a str),
    List(&'a [String]),
}

pub(super) fn fill(script: &str, arguments: &[(&str, Argument<'_>)]) -> String {
    let fill_line = |line: &str| {
        let (declaration, _) = line.split_once('=').filter(|(_, v)| matches!(*v, "''" | "()"))?;
        let (_, name) = declaration.rsplit_once(' ')?;
        Some(match &arguments.iter().find(|(known, _)| *known == name)?.1 {
            Argument::Text(text) => format!("{declaration}={}", quote(text)),
            Argument::List(items) => {
                let items: String =
                    items.iter().map(|item| format!("  {}\n", quote(item))).collect();
                format!("{declaration}=(\n{items})")
            }
        })
    };
    script.lines().map(|line| fill_line(line).unwrap_or_else(|| line.to_owned()) + "\n").collect()
}

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bash_reads_back_exactly_what_was_given() {
        let text = "it's $(echo run) `echo run` \\ \"$HOME\"\ndeclare -ra B=()";
        let list = [text.to_owned(), "two words".to_owned()];
        let script = "declare -r A=''\ndeclare -ra B=()\nprintf '%s|' \"$A\" \"${B[@]}\"";
        let script = fill(script, &[("A", Argument::Text(text)), ("B", Argument::List(&list))]);
        let output = std::process::Command::new("bash").args(["-c", &script]).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), format!("{text}|{text}|two words|"));
    }
}
