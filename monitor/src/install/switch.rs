//! One switch in a TOML file of a client's, set so that it can be taken out byte for byte.

use serde_json::Value;

use crate::clients::Switch;

const MARK: &str = " # Added by `agentwatch init --attach`.\n";

/// `text`, which is `None` for a missing file, with the switch off. `None` if the user has set it
/// otherwise, or the file has no place for the line.
pub(super) fn turn_off(text: Option<&str>, switch: &Switch) -> Option<String> {
    let Switch { table, key, .. } = *switch;
    let is_off =
        |text: &String| toml::from_str::<Value>(text).is_ok_and(|it| it[table][key] == false);
    let (heading, line) = (format!("[{table}]"), format!("{key} = false{MARK}"));
    let Some(text) = text else { return Some(format!("{heading}{MARK}{line}")) };
    let beneath_heading = text.split_inclusive('\n').flat_map(|it| {
        let is_heading = it.split('#').next().is_some_and(|code| code.trim() == heading);
        [it, if is_heading { &line } else { "" }]
    });
    let at_end = format!("{text}\n{heading}{MARK}{line}");
    [text.to_owned(), beneath_heading.collect(), at_end].into_iter().find(is_off)
}

/// `text` without what [`turn_off`] added. `None` if that was the whole file.
pub(super) fn take_out(text: &str, switch: &Switch) -> Option<String> {
    let text = text.replacen(&format!("{} = false{MARK}", switch.key), "", 1);
    let Some((before, after)) = text.split_once(&format!("[{}]{MARK}", switch.table)) else {
        return Some(text);
    };
    // Keys that were added beneath the heading rely on it.
    if !after.trim().is_empty() && !after.trim_start().starts_with('[') {
        return Some(text);
    }
    let was_made = before.is_empty() && after.is_empty();
    (!was_made).then(|| format!("{}{after}", before.strip_suffix('\n').unwrap_or(before)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SWITCH: Switch = Switch { file: "", table: "features", key: "shared" };

    #[test]
    fn a_file_comes_back_byte_for_byte() {
        for text in [
            None,
            Some(""),
            Some("model = 'a'"),
            Some("[features] # mine\r\nhooks = true\r\n\r\n[other]\r\n"),
            Some("[features]\nshared = false\n"),
        ] {
            let off = turn_off(text, &SWITCH).unwrap();
            assert_eq!(turn_off(Some(&off), &SWITCH).as_ref(), Some(&off));
            assert_eq!(take_out(&off, &SWITCH).as_deref(), text);
        }
    }

    #[test]
    fn the_users_own_keys_stay() {
        for text in ["[features]\nshared = true\n", "features = { hooks = true }\n", "broken ["] {
            assert_eq!(turn_off(Some(text), &SWITCH), None, "{text}");
        }
        let added_to = turn_off(None, &SWITCH).unwrap() + "hooks = true\n";
        assert!(take_out(&added_to, &SWITCH).unwrap().starts_with("[features]"));
    }
}
