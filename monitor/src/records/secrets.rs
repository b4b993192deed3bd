//! Keeps secrets out of recorded commands.
//!
//! It is a plain scan rather than a set of regular expressions, which every hook process would
//! have to compile.

use std::ops::Range;

const MASK: &str = "***";

/// How the tokens of well-known services start.
const TOKEN_PREFIXES: &str = "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- sk- sk_live_ sk_test_ \
    rk_live_ whsec_ xoxa- xoxb- xoxp- xoxr- xoxs- xapp- AKIA ASIA AIza ya29. npm_ pypi- hf_ eyJ \
    dop_v1_ dckr_pat_ hvs. SG. AGE-SECRET-KEY-";
/// The fewest characters that follow such a prefix in a token.
const MIN_TOKEN_LENGTH: usize = 16;
/// The longest user name before a password.
const MAX_USER_LENGTH: usize = 256;

/// A variable or option holds a secret if any part of its name ends in one of these.
const SECRET_PARTS: &str = "password passwd passphrase secret token apikey accesskey secretkey \
    privatekey credential credentials authorization cookie";
/// It also holds one if the last part of its name is one of these.
const SECRET_ENDS: &str = "key pass pwd pw auth pat sig signature";
/// A name with one of these as its last part only says where a secret is, or of what kind.
const HARMLESS_ENDS: &str = "file path dir name id url type stdin helper length count limit";

/// Programs that take a secret after a short option.
const SHORT_OPTIONS: [(&str, &str); 6] = [
    ("mysql mysqldump mysqladmin mariadb 7z", "-p"),
    ("sshpass login mongo mongosh", "-p"),
    ("redis-cli", "-a"),
    ("zip unzip", "-P"),
    ("curl", "-u --user -U --proxy-user"),
    ("openssl", "-k -passin -passout"),
];

/// `command` with its secrets masked. Masking twice changes nothing more.
pub(crate) fn mask(command: &str) -> String {
    let mut text = without_patch(command);
    // Masking can join or split the words around a secret, so repeat until nothing changes. Each
    // pass leaves less to mask.
    loop {
        let masked = mask_once(&text);
        if masked == text {
            return masked;
        }
        text = masked;
    }
}

/// `command` without the text of a patch that it carries: that is file contents.
fn without_patch(command: &str) -> String {
    let parts = command.split_once("*** Begin Patch\n");
    let Some((before, patch)) = parts else { return command.to_owned() };
    let after = patch.rfind("\n*** End Patch").map_or("", |end| &patch[end..]);
    format!("{before}*** Begin Patch\n{MASK}{after}")
}

fn mask_once(text: &str) -> String {
    let mut masked = String::with_capacity(text.len());
    let (mut copied, mut at) = (0, 0);
    // The short options of the program whose arguments these are.
    let mut options = "";
    while let Some(gap) = text[at..].find(is_word) {
        if text[at..at + gap].contains([';', '|', '&']) {
            options = "";
        }
        let start = at + gap;
        at = end_of(text, start, |c| !is_word(c));
        let word = &text[start..at];
        if let Some((_, program_options)) =
            SHORT_OPTIONS.iter().find(|(names, _)| is_among(word, names))
        {
            options = program_options;
        }
        let secret = private_key(text, start)
            .or_else(|| is_token(word).then_some(start..at))
            .or_else(|| in_url(text, at))
            .or_else(|| after_short_option(text, start..at, options))
            .or_else(|| after_name(text, start..at));
        if let Some(secret) = secret.filter(|secret| !secret.is_empty()) {
            masked.extend([&text[copied..secret.start], MASK]);
            (copied, at) = (secret.end, secret.end.max(at));
        }
    }
    masked + &text[copied..]
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.')
}

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|other| other == word)
}

/// The offset of the first character from `start` on for which `ends` is true.
fn end_of(text: &str, start: usize, ends: impl Fn(char) -> bool) -> usize {
    text[start..].find(ends).map_or(text.len(), |length| start + length)
}

fn is_token(word: &str) -> bool {
    let looks_random = |rest: &str| {
        rest.len() >= MIN_TOKEN_LENGTH
            && (rest.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase())
                || !rest.contains(['-', '_', '.']))
    };
    word.len() > MIN_TOKEN_LENGTH
        && TOKEN_PREFIXES
            .split(' ')
            .any(|prefix| word.strip_prefix(prefix).is_some_and(looks_random))
}

/// What stands between the lines that frame a private key.
fn private_key(text: &str, start: usize) -> Option<Range<usize>> {
    let (label, body) = text[start..].strip_prefix("-----BEGIN ")?.split_once("-----")?;
    let start = text.len() - body.len();
    label
        .contains("PRIVATE KEY")
        .then(|| start..start + body.find("-----END").unwrap_or(body.len()))
}

/// After a scheme: the password, a user name that is itself a token, or a webhook's secret path.
fn in_url(text: &str, scheme_end: usize) -> Option<Range<usize>> {
    let rest = text[scheme_end..].strip_prefix("://")?;
    let start = text.len() - rest.len();
    let ends_url = |c: char| c.is_whitespace() || matches!(c, '\'' | '"');
    let hooks = ["hooks.slack.com/services/", "discord.com/api/webhooks/"];
    if let Some(hook) = hooks.iter().find(|hook| rest.starts_with(**hook)) {
        return Some(start + hook.len()..end_of(text, start, ends_url));
    }
    let authority = &text[start..end_of(text, start, |c| c == '/' || ends_url(c))];
    let (user, _) = authority.rsplit_once('@')?;
    let secret = match user.split_once(':') {
        Some((name, _)) => start + name.len() + 1,
        None => (user.len() > MIN_TOKEN_LENGTH).then_some(start)?,
    };
    (!text[secret..].starts_with('$')).then_some(secret..start + user.len())
}

fn after_short_option(text: &str, word: Range<usize>, options: &str) -> Option<Range<usize>> {
    let name = &text[word.clone()];
    let is_given =
        |option: &&str| name == *option || (option.len() == 2 && name.starts_with(option));
    let option = options.split(' ').find(is_given)?;
    let start = end_of(text, word.start + option.len(), |c| c != ' ' && c != '=');
    // Rule a value out before scanning it, or a long run of options would take quadratic time.
    if !options.contains("--user") {
        return value(text, (!text[start..].starts_with('-')).then_some(start)?);
    }
    text[start..].bytes().take(MAX_USER_LENGTH).find(|&byte| byte == b':')?;
    let found = value(text, start)?;
    Some(found.start + text[found.clone()].find(':')? + 1..found.end)
}

/// The value in `NAME=value`, `"name": "value"`, `Name: value`, `--name value` or `Bearer value`.
fn after_name(text: &str, word: Range<usize>) -> Option<Range<usize>> {
    let name = &text[word.clone()];
    let skip = |from, skipped: &str| end_of(text, from, |c| !skipped.contains(c));
    let next = skip(skip(word.end, "\\\"']"), " \t");
    let rest = &text[next..];
    let is_spaced = text[word.end..].starts_with(' ');
    if name.eq_ignore_ascii_case("bearer") && is_spaced {
        return value(text, next).filter(|found| found.len() >= 8);
    }
    let takes_next = name.starts_with('-') || is_among(name, "aws_secret_access_key _authToken");
    let start = match rest.bytes().next()? {
        b'=' if rest.starts_with("==") => return None,
        b'=' if !is_spaced => next + 1,
        b':' if rest.starts_with("::") || rest.starts_with(":/") => return None,
        b'=' | b':' => skip(next + 1, " \t"),
        b'-' => return None,
        _ if takes_next && is_spaced => next,
        _ => return None,
    };
    if !is_secret_name(name) {
        return None;
    }
    let name = name.to_ascii_lowercase();
    if rest.starts_with(':') && (name.ends_with("authorization") || name.ends_with("cookie")) {
        // A header's value has several words.
        let start = skip(start, "\\\"'");
        let end = end_of(text, start, |c| matches!(c, '\'' | '"' | '\\' | '\n' | '$'));
        return (!text[end..].starts_with('$')).then_some(start..end);
    }
    value(text, start)
}

fn is_secret_name(name: &str) -> bool {
    let name = name.rsplit('.').next().unwrap_or(name).to_ascii_lowercase();
    let parts: Vec<_> = name.split(['_', '-']).filter(|part| !part.is_empty()).collect();
    let is_secret = |part: &&str| SECRET_PARTS.split(' ').any(|secret| part.ends_with(secret));
    match parts[..] {
        [] | ["key" | "pwd"] | ["no", ..] => false,
        [.., last] if is_among(last, HARMLESS_ENDS) => false,
        [.., last] => is_among(last, SECRET_ENDS) || parts.iter().any(is_secret),
    }
}

/// The quoted or bare value at `start`, unless it only refers to a variable or runs a command.
fn value(text: &str, start: usize) -> Option<Range<usize>> {
    let quotes = ["\\\"", "\"", "'", "$'"];
    let quote = quotes.into_iter().find(|quote| text[start..].starts_with(quote));
    let start = start + quote.map_or(0, str::len);
    if text[start..].starts_with(['$', '`']) && quote != Some("'") {
        return None;
    }
    let Some(quote) = quote.map(|quote| quote.trim_start_matches('$')) else {
        return Some(start..end_of(text, start, |c| c.is_whitespace() || "'\"`;&|<>)".contains(c)));
    };
    let rest = &text[start..];
    let is_escaped = |at: usize| quote == "\"" && rest[..at].ends_with('\\');
    let length = rest.match_indices(quote).map(|(at, _)| at).find(|at| !is_escaped(*at))?;
    // In `grep "TOKEN=" "file"` the quote ends a string and does not start one.
    (!rest.starts_with(' ')).then_some(start..start + length)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each `§` is a secret.
    const WITH_SECRETS: &[&str] = &[
        "API_KEY=§ make",
        "export GITHUB_TOKEN='§'; ls",
        "PGPASSWORD=\"§\" psql",
        "SECRET_KEY_BASE=§ DB_PASS=§ rails s",
        "tool --password § --api-key=§ --token '§' -v",
        "curl -H 'Authorization: §' -H \"X-Api-Key: §\" https://example.com",
        "curl -H 'Cookie: §' 'https://example.com/?a=1&access_token=§&b=2'",
        "curl -u dev:§ https://example.com",
        "http example.com 'Bearer §'",
        r#"curl -d '{"password": "§", "apiKey":"§"}' -d "{\"token\":\"§\"}""#,
        "git clone https://dev:§@example.com/r.git",
        "psql postgres://:§@db:5432/x",
        "mysql -u root -p§ db; mkdir -p a",
        "sshpass -p § true && docker login -u dev -p §",
        "aws configure set aws_secret_access_key §",
        "echo //registry.example.com/:_authToken=§ > .npmrc",
        "cat > c.toml <<E\npassword = \"§\"\nE",
        "echo '-----BEGIN OPENSSH PRIVATE KEY-----§-----END OPENSSH PRIVATE KEY-----' > k",
        "curl https://hooks.slack.com/services/§ -d x",
    ];

    #[test]
    fn secrets_are_masked_and_the_rest_is_kept() {
        for command in WITH_SECRETS {
            assert_eq!(mask(&command.replace('§', "hunter2+x9")), command.replace('§', MASK));
        }
        assert_eq!(mask("PASSWORD='two words' x"), "PASSWORD='***' x");
        assert_eq!(mask("-H 'authorization: Basic ZGV2'"), "-H 'authorization: ***'");
        for prefix in TOKEN_PREFIXES.split(' ') {
            assert_eq!(mask(&format!("echo {prefix}A1B2C3D4E5F6G7H8|x")), "echo ***|x");
        }
    }

    #[test]
    fn ordinary_commands_are_unchanged() {
        for command in [
            "grep -rn token src/token.rs:12 && cargo test secret::tests",
            "TOKEN=$(cat t) API_KEY=\"$KEY\" run --token-file t --max-tokens 5",
            "curl -H \"Authorization: Bearer $TOKEN\" https://example.com:8080/a@b",
            "docker run -u 1000:1000 -p 80:80 image; git clone ssh://git@example.com/r",
            "sort --key=2 f; PWD=/x npm_config_registry_of_the_team=y z",
            "grep \"PASSWORD=\" \"a file\"; docker login --password-stdin host",
        ] {
            assert_eq!(mask(command), command);
        }
    }

    #[test]
    fn masking_twice_changes_nothing_more() {
        let mut rng = fastrand::Rng::with_seed(1);
        let pieces = WITH_SECRETS.iter().flat_map(|it| it.split_inclusive(|c| !is_word(c)));
        let pieces: Vec<_> = pieces.collect();
        for _ in 0..5000 {
            let command: String = (0..12).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            let masked = mask(&command);
            assert_eq!(mask(&masked), masked, "{command}");
        }
    }
}
