//! The messages in a file, and what their subjects say.

use anyhow::Result;
use mail_parser::mailbox::mbox::MessageIterator;
use mail_parser::{Message, MessageParser, MimeHeaders};

/// The trailers that name what a patch is to be applied on, as git, b4 and Patchew write them.
const PREREQUISITES: [&str; 7] = [
    "prerequisite-patch-id",
    "prerequisite-change-id",
    "prerequisite-message-id",
    "depends-on",
    "depends on",
    "based-on",
    "based on",
];

/// What the tags of a subject say of the posting that it belongs to.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Revision {
    pub version: Option<u32>,
    pub is_rfc: bool,
    pub is_resend: bool,
}

#[derive(Default)]
pub struct Mail {
    pub subject: String,
    /// The subject without its tags.
    pub title: String,
    pub is_reply: bool,
    pub revision: Revision,
    /// Such as 2 of 5. A cover letter is 0.
    pub place: Option<(u32, u32)>,
    pub diff: Option<String>,
    pub prerequisites: Vec<String>,
    pub base_commit: Option<String>,
    pub author: Option<String>,
    pub date: Option<i64>,
    pub id: Option<String>,
    /// The id of the mail that it answers.
    pub parent: Option<String>,
    /// Which of a folder's files it is in. A maildir counts as one.
    pub mailbox: usize,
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
        Some(message) => Mail::new(&message),
        None => Mail::plain(
            name.to_owned(),
            &[String::from_utf8_lossy(bytes).into_owned()],
        ),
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

fn is_prerequisite(line: &&str) -> bool {
    line.split_once(':').is_some_and(|(key, value)| {
        PREREQUISITES.contains(&&*key.to_ascii_lowercase()) && !value.trim().is_empty()
    })
}

impl Mail {
    fn plain(subject: String, texts: &[String]) -> Self {
        let diffs: String = texts.iter().filter_map(|text| diff_in(text)).collect();
        let lines = texts.iter().flat_map(|text| text.lines());
        let bases = lines
            .clone()
            .filter_map(|line| Some(line.strip_prefix("base-commit:")?.trim()));
        let mut bases =
            bases.filter(|hash| hash.len() >= 7 && hash.bytes().all(|it| it.is_ascii_hexdigit()));
        Self {
            subject,
            base_commit: bases.next_back().map(str::to_owned),
            diff: (!diffs.is_empty()).then_some(diffs),
            prerequisites: lines.filter(is_prerequisite).map(str::to_owned).collect(),
            ..Self::default()
        }
    }

    fn new(message: &Message) -> Self {
        let subject = message.subject().unwrap_or_default();
        let subject = Vec::from_iter(subject.split_whitespace()).join(" ");
        let author = message.from().and_then(|from| from.first());
        let author = author.and_then(|author| author.name().or(author.address()));
        let mut mail = Self {
            author: author.map(str::to_lowercase),
            date: message.date().map(|date| date.to_timestamp()),
            id: message.message_id().map(str::to_owned),
            parent: message.in_reply_to().as_text().map(str::to_owned),
            ..Self::plain(subject.clone(), &texts_of(message))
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
        mail
    }

    fn note(&mut self, tag: &str) {
        let tag = tag.to_ascii_lowercase();
        let revision = &mut self.revision;
        revision.is_rfc |= tag.starts_with("rfc") || tag.ends_with("rfc");
        revision.is_resend |= tag.contains("resend") || tag.contains("repost");
        let version = tag.trim_start_matches("rfc").trim_start_matches("patch");
        let version = version.trim_start_matches('-').strip_prefix('v');
        revision.version = (version.and_then(|text| text.parse().ok())).or(revision.version);
        let place = |(number, count): (&str, &str)| number.parse().ok().zip(count.parse().ok());
        self.place = tag.split_once('/').and_then(place).or(self.place);
    }
}
