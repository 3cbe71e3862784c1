//! The messages in a file, and what their subjects say.

use anyhow::Result;
use mail_parser::mailbox::mbox::MessageIterator;
use mail_parser::{Message, MessageParser, MimeHeaders};

#[derive(Default)]
pub struct Mail {
    pub subject: String,
    /// The subject without its tags.
    pub title: String,
    pub is_reply: bool,
    pub version: u32,
    /// Such as 2 of 5. A cover letter is 0.
    pub place: Option<(u32, u32)>,
    pub diff: Option<String>,
}

/// `name` is the subject of a diff that is no mail.
pub fn read(name: &str, bytes: &[u8]) -> Result<Vec<Mail>> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let bytes = bytes.trim_ascii_start();
    let mut messages: Vec<Vec<u8>> = Vec::new();
    if bytes.starts_with(b"From ") {
        for piece in MessageIterator::new(bytes) {
            let piece = piece?.unwrap_contents();
            match messages.last_mut() {
                // git does not quote a line of the commit message that begins with "From ".
                Some(last) if parse(&piece).is_none() => last.extend(piece),
                _ => messages.push(piece),
            }
        }
    } else {
        messages.push(bytes.to_vec());
    }
    let mail = |bytes: &Vec<u8>| match parse(bytes) {
        Some(message) => Mail::new(message.subject().unwrap_or_default(), &texts_of(&message)),
        None => Mail {
            subject: name.to_owned(),
            diff: diff_in(&String::from_utf8_lossy(bytes)),
            ..Mail::default()
        },
    };
    Ok(messages.iter().map(mail).collect())
}

fn parse(bytes: &[u8]) -> Option<Message<'_>> {
    let message = MessageParser::default().parse(bytes)?;
    message.subject().is_some().then_some(message)
}

/// The body and the attachments.
fn texts_of(message: &Message) -> Vec<String> {
    let parts = message.parts.iter();
    let parts = parts.filter(|part| !part.is_multipart() && !part.is_content_type("text", "html"));
    parts
        .map(|part| String::from_utf8_lossy(part.contents()).into_owned())
        .collect()
}

/// git passes over the words before and after it.
fn diff_in(text: &str) -> Option<String> {
    let lines: Vec<_> = text.lines().collect();
    let has_header = |pair: &[&str]| {
        pair[0].starts_with("diff --git ")
            || (pair[0].starts_with("--- ") && pair[1].starts_with("+++ "))
    };
    (lines.windows(2).any(has_header)).then(|| lines.join("\n") + "\n")
}

impl Mail {
    fn new(subject: &str, texts: &[String]) -> Self {
        let subject = Vec::from_iter(subject.split_whitespace()).join(" ");
        let diffs: String = texts.iter().filter_map(|text| diff_in(text)).collect();
        let mut mail = Self {
            version: 1,
            diff: (!diffs.is_empty()).then_some(diffs),
            ..Self::default()
        };
        let mut rest = subject.as_str();
        loop {
            if let Some((tags, after)) =
                rest.strip_prefix('[').and_then(|rest| rest.split_once(']'))
            {
                tags.split([' ', ',']).for_each(|tag| mail.note(tag));
                rest = after.trim_start();
            } else if rest
                .get(..3)
                .is_some_and(|start| start.eq_ignore_ascii_case("re:"))
            {
                mail.is_reply = true;
                rest = rest[3..].trim_start();
            } else {
                break;
            }
        }
        mail.title = rest.to_owned();
        Self { subject, ..mail }
    }

    fn note(&mut self, tag: &str) {
        let tag = tag.to_ascii_lowercase();
        let version = tag.trim_start_matches("patch").strip_prefix('v');
        self.version = version
            .and_then(|text| text.parse().ok())
            .unwrap_or(self.version);
        let place = |(number, count): (&str, &str)| number.parse().ok().zip(count.parse().ok());
        self.place = tag.split_once('/').and_then(place).or(self.place);
    }
}
