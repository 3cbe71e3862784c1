//! Which revision of a series is meant, among all that a mailbox has.
//!
//! It is the latest, as for b4, and a partial re-roll is filled up from those before it. Unlike
//! b4's, a mailbox here may also have patches that have nothing to do with each other.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::{Result, ensure};

use super::mail::{Mail, Revision};

/// Titles that are so much alike name one patch.
const SAME_TITLE: f64 = 0.9;

/// A series or a single patch, as it was sent once.
#[derive(Clone)]
pub struct Posting<'a> {
    /// By their numbers.
    pub patches: BTreeMap<u32, &'a Mail>,
    pub cover: Option<&'a Mail>,
    /// The one that comes first in the file, and where.
    first: &'a Mail,
    position: usize,
    revision: Revision,
    count: u32,
}

/// The mails by their ids.
struct Thread<'a>(BTreeMap<&'a str, &'a Mail>);

impl<'a> Thread<'a> {
    fn parent(&self, mail: &Mail) -> Option<&'a Mail> {
        self.0.get(mail.parent.as_deref()?).copied()
    }

    /// Nearest first. Ids may lead in a circle.
    fn ancestors(&self, mail: &Mail) -> impl Iterator<Item = &'a Mail> {
        std::iter::successors(self.parent(mail), |mail| self.parent(mail)).take(100)
    }

    /// Some give the tags only to the cover letter, or to the first patch.
    fn revision(&self, mail: &Mail) -> Revision {
        let is_head = |head: &&Mail| match (head.place, mail.place) {
            (Some((first @ 0..=1, count)), Some((number, own))) => first < number && count == own,
            _ => false,
        };
        let head = self.parent(mail).filter(|head| !head.is_reply);
        let head = head.filter(is_head).map(|head| head.revision.version);
        Revision {
            version: mail.revision.version.or(head.flatten()).or(Some(1)),
            ..mail.revision
        }
    }
}

pub fn left_out(mail: &Mail, why: &str) -> String {
    format!("\"{}\" is left out: {why}", mail.subject)
}

fn has_same_title(one: &Mail, other: &Mail) -> bool {
    !one.title.is_empty() && one.title.eq_ignore_ascii_case(&other.title)
}

impl Posting<'_> {
    fn pairs<'b>(&'b self, other: &'b Self) -> impl Iterator<Item = (&'b Mail, &'b Mail)> {
        let own = self.patches.values();
        own.flat_map(|&one| other.patches.values().map(move |&other| (one, other)))
    }

    fn is_later_than(&self, old: &Self) -> bool {
        let time = |posting: &Self| (posting.first.date, posting.position);
        let (own, its) = (self.revision, old.revision);
        match (own.is_rfc, its.is_rfc) {
            // The versions may begin anew after an RFC, and an RFC may go on with them.
            (false, true) => own.version >= its.version || time(self) > time(old),
            (true, false) => !old.is_later_than(self),
            _ => (own.version, own.is_resend, time(self)) > (its.version, its.is_resend, time(old)),
        }
    }

    fn replaces(&self, old: &Self, thread: &Thread) -> bool {
        let (one, other) = (self.first, old.first);
        // A diff that is no mail has no revision.
        if one.title.is_empty() || other.title.is_empty() || !self.is_later_than(old) {
            return false;
        }
        if self.pairs(old).any(|(new, old)| has_same_title(new, old)) {
            return true;
        }
        let is_alike = || {
            let [one, other] = [one, other].map(|mail| mail.title.to_lowercase());
            let is_short = one.len().max(other.len()) < 200;
            is_short && strsim::normalized_levenshtein(&one, &other) >= SAME_TITLE
        };
        let root = |mail: &Mail| {
            let top = thread.ancestors(mail).last().unwrap_or(mail);
            top.parent.clone().or(top.id.clone())
        };
        let is_one_thread = root(one).is_some() && root(one) == root(other);
        // A folder's single patches are each a matter of their own.
        let is_one_matter = one.mailbox == other.mailbox || self.count.max(old.count) > 1;
        self.revision != old.revision
            && (is_one_thread || (is_one_matter && one.author == other.author) || is_alike())
    }

    /// Whether its author has sent only the patches that changed. Otherwise mails are lost.
    fn is_partial_reroll(&self, thread: &Thread) -> bool {
        let answers_earlier_posting = |mail: &&Mail| match thread.parent(mail) {
            Some(parent) => parent.is_reply || thread.revision(parent) != self.revision,
            None => mail.parent.is_none(),
        };
        self.cover.is_none() && self.patches.values().all(answers_earlier_posting)
    }
}

fn group<'a>(
    all: &'a [Mail],
    patches: &[&'a Mail],
    thread: &Thread,
    remarks: &mut Vec<String>,
) -> Result<Vec<Posting<'a>>> {
    let mut postings = Vec::<Posting>::new();
    for (position, &mail) in patches.iter().enumerate() {
        let ((number, count), revision) = (mail.place.unwrap_or((1, 1)), thread.revision(mail));
        let is_its =
            |one: &&mut Posting| count > 1 && (one.count, one.revision) == (count, revision);
        let Some(posting) = postings.iter_mut().find(is_its) else {
            let is_cover = |one: &&Mail| {
                one.place == Some((0, count)) && !one.is_reply && thread.revision(one) == revision
            };
            postings.push(Posting {
                patches: [(number, mail)].into(),
                cover: all.iter().find(is_cover),
                first: mail,
                position,
                revision,
                count,
            });
            continue;
        };
        match posting.patches.entry(number) {
            Entry::Vacant(place) => drop(place.insert(mail)),
            Entry::Occupied(mut place) => {
                let twin = *place.get();
                ensure!(
                    has_same_title(mail, twin),
                    "\"{}\" and \"{}\" have the same number; give each series as a file of its own",
                    twin.subject,
                    mail.subject
                );
                let old = if mail.date < twin.date {
                    mail
                } else {
                    place.insert(mail)
                };
                remarks.push(left_out(old, "it was sent again"));
            }
        }
    }
    Ok(postings)
}

/// Of `patches`, which are among `all`. Postings keep the order of the file.
pub fn latest_postings<'a>(
    all: &'a [Mail],
    patches: &[&'a Mail],
    remarks: &mut Vec<String>,
) -> Result<Vec<Posting<'a>>> {
    let ids = all
        .iter()
        .filter_map(|mail| Some((mail.id.as_deref()?, mail)));
    let thread = Thread(ids.collect());
    let postings = group(all, patches, &thread, remarks)?;
    let successor = |old: &Posting| {
        let mut others = postings.iter().filter(|new| new.position != old.position);
        others.rfind(|new| new.replaces(old, &thread))
    };
    let (mut latest, mut outdated) = (Vec::new(), Vec::new());
    for posting in &postings {
        match successor(posting) {
            Some(new) => outdated.push((posting, new)),
            None => latest.push(posting.clone()),
        }
    }
    let mut borrowed = Vec::new();
    for posting in latest
        .iter_mut()
        .filter(|one| one.is_partial_reroll(&thread))
    {
        let earlier = outdated.iter().map(|(old, _)| *old);
        let is_kin = |old: &&Posting| old.count == posting.count && posting.replaces(old, &thread);
        let mut earlier = Vec::from_iter(earlier.filter(is_kin));
        earlier.sort_by_key(|old| (old.revision.version, old.revision.is_resend, old.first.date));
        for (&number, &mail) in earlier.iter().rev().flat_map(|old| &old.patches) {
            let is_moved = posting
                .patches
                .values()
                .any(|new| has_same_title(new, mail));
            if !is_moved && let Entry::Vacant(place) = posting.patches.entry(number) {
                borrowed.push(*place.insert(mail));
                remarks.push(format!(
                    "\"{}\" is applied, since the later revision has no patch {number} of its own",
                    mail.subject
                ));
            }
        }
    }
    for (old, new) in outdated {
        let newer = new.patches.values().next().unwrap_or(&new.first);
        let why = format!("\"{}\" is of a later revision", newer.subject);
        let is_unused = |mail: &&&Mail| !borrowed.iter().any(|one| std::ptr::eq(*one, **mail));
        let unused = old.patches.values().filter(is_unused);
        remarks.extend(unused.map(|mail| left_out(mail, &why)));
    }
    Ok(latest)
}
