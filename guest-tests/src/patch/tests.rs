use std::fs;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::{PatchFile, mail, review};

fn diff(word: &str) -> String {
    format!(
        "diff --git a/f.c b/f.c\n--- a/f.c\n+++ b/f.c\n@@ -1 +1 @@\n-\tx = 0;\n+\tx = {word};\n"
    )
}

fn message(subject: &str, body: &str) -> String {
    format!(
        "From x Mon Sep 17 00:00:00 2001\nFrom: A <a@example.org>\nSubject: {subject}\n\n{body}\n"
    )
}

fn read(text: &str) -> anyhow::Result<PatchFile> {
    PatchFile::of(mail::read("file", text.as_bytes())?)
}

fn subjects(file: &PatchFile) -> Vec<&str> {
    file.patches.iter().map(|patch| &*patch.subject).collect()
}

#[test]
fn a_thread_gives_its_latest_series_in_order_and_names_the_rest() {
    let thread = [
        message("[PATCH net 1/2] one", &diff("old")),
        message("[PATCH net 2/2] renamed", &diff("old")),
        message("[PATCH net v2 2/2] two", &diff("2")),
        message("[PATCH net v2 0/2] cover", &diff("range")),
        message("RE: [EXTERNAL] Re: [PATCH net v2 2/2] two", &diff("idea")),
        message(
            "[PATCH net v2 1/2]\n one",
            &format!("From the log:\n\n{}", diff("1")),
        ),
        message("[PATCH net v2 2/2] two", &diff("2")),
    ];
    let file = read(&thread.concat()).unwrap();
    assert_eq!(
        subjects(&file),
        ["[PATCH net v2 1/2] one", "[PATCH net v2 2/2] two"]
    );
    assert!(file.patches[0].diff.contains(&diff("1")));
    let remarks = review(&[file]).unwrap().join("\n");
    for why in [
        "cover letter",
        "a reply",
        "there twice",
        "renamed\" is left out: \"[PATCH net v2 1/2] one\" is of a later",
    ] {
        assert!(remarks.contains(why), "{remarks}");
    }
}

#[test]
fn every_form_gives_the_same_diff() {
    let header = "Subject: =?utf-8?q?caf=C3=A9?=\nMIME-Version: 1.0\n";
    let quoted = diff("1")
        .replace('=', "=3D")
        .replace('\t', "=09")
        .replace("+++ b", "+++=\n b");
    let forms = [
        diff("1"),
        format!(
            "commit 1234\nAuthor: A\n\n    words\n\n{}",
            diff("1").trim_end()
        ),
        message("[PATCH] a", &diff("1")),
        format!("{header}Content-Transfer-Encoding: quoted-printable\n\n{quoted}"),
        format!(
            "{header}Content-Type: multipart/mixed; boundary=b\n\n--b\n\nhello\n--b\n\
             Content-Type: application/octet-stream\n\n{}\n--b--\n",
            diff("1")
        ),
    ];
    for form in forms {
        for text in [
            format!("\u{feff}\n{form}"),
            form.replace('\n', "\r\n"),
            form,
        ] {
            let patches = read(&text).unwrap().patches;
            assert!(
                patches.len() == 1 && patches[0].diff.contains(&diff("1")),
                "{text}"
            );
        }
    }
}

#[test]
fn what_is_missing_or_in_doubt_is_said() {
    let part = read(&message("[PATCH 2/3] two", &diff("2"))).unwrap();
    assert_eq!(
        review(&[part]).unwrap(),
        ["of a series of 3 patches, there is only number 2"]
    );
    let complaint = |text: String| {
        read(&text)
            .and_then(|file| review(&[file]))
            .unwrap_err()
            .to_string()
    };
    assert!(complaint(message("[PATCH 0/3] cover", "words")).contains("there is no patch"));
    assert!(complaint(message("[PATCH 1/3] one", "words")).contains("has no diff"));
    let twins = message("[PATCH 1/2] a", &diff("1")) + &message("[PATCH 1/2] b", &diff("2"));
    assert!(complaint(twins).contains("the same number"));
}

/// Each subject may have a line of more headers behind it.
fn thread(subjects: &[&str]) -> String {
    let mail = |(number, subject): (usize, &&str)| {
        let headers = format!("{subject}\nMessage-ID: <{number}@x>");
        message(&headers, &diff(&number.to_string()))
    };
    subjects.iter().enumerate().map(mail).collect()
}

#[test]
fn the_latest_revision_is_taken_whatever_its_title_and_a_partial_reroll_is_filled_up() {
    let cases: &[(&[&str], &[usize])] = &[
        (&["[PATCH v3] quite new", "[PATCH v2] Old"], &[0]),
        (&["[PATCH v9] a", "[PATCHv10] a"], &[1]),
        (&["[PATCH RESEND] a", "[PATCH] a"], &[0]),
        (&["[PATCH] a", "[PATCH] a"], &[1]),
        (&["[PATCH] a", "[RFC PATCH] b"], &[0]),
        (&["[RFC v2] a", "[PATCH] a"], &[1]),
        (&["[PATCH v2] a", "[RFC v3] a"], &[1]),
        (&["[RFC 1/2] a", "[RFC 2/2] b", "[PATCH] both"], &[2]),
        (&["[PATCH] a", "[PATCH] b"], &[0, 1]),
        (
            &["[PATCH v2] a\nFrom: B <b@example.org>", "[PATCH] b"],
            &[0, 1],
        ),
        (
            &["[PATCH 1/2] a", "[PATCH 2/2] b", "[PATCH v2 2/2] c"],
            &[0, 2],
        ),
        (
            &["[PATCH 1/2] a", "[PATCH 2/2] b", "[PATCH RESEND 1/2] a"],
            &[2, 1],
        ),
        (
            &[
                "[PATCH 1/2] a",
                "[PATCH 2/2] b",
                "[PATCH v2 1/2] a",
                "[PATCH v3 2/2] b\nIn-Reply-To: <1@x>",
            ],
            &[2, 3],
        ),
        // A mail of this v2 is lost, and none of v1 can stand in for it.
        (
            &[
                "[PATCH 1/2] a",
                "[PATCH v2 0/2] all",
                "[PATCH v2 2/2] b\nIn-Reply-To: <1@x>",
            ],
            &[2],
        ),
        (
            &[
                "[PATCH] a",
                "[PATCH v2 0/2] all",
                "[PATCH 1/2] b\nIn-Reply-To: <1@x>",
                "[PATCH v2 2/2] c",
            ],
            &[2, 3],
        ),
    ];
    for (subjects, expected) in cases {
        let file = read(&thread(subjects)).unwrap();
        let diffs = Vec::from_iter(
            file.patches
                .iter()
                .map(|patch| patch.diff.trim().to_owned()),
        );
        let diff_of = |number: &usize| diff(&number.to_string()).trim().to_owned();
        assert_eq!(
            diffs,
            Vec::from_iter(expected.iter().map(diff_of)),
            "{subjects:?}"
        );
        let remarks = review(&[file]).unwrap();
        let left_out = remarks.iter().filter(|one| one.contains("is left out"));
        assert_eq!(
            left_out.count(),
            subjects.len() - expected.len(),
            "{remarks:?}"
        );
    }
}

#[test]
fn only_the_prerequisites_of_the_revision_that_is_taken_are_named() {
    let text = message("[PATCH] a", &format!("Depends-on: old\n{}", diff("0")))
        + &message("[PATCH v2 0/1] all", "prerequisite-change-id: b:v1")
        + &message(
            "[PATCH v2 1/1] a",
            &(diff("1") + "prerequisite-patch-id: 12ab"),
        );
    let remarks = review(&[read(&text).unwrap()]).unwrap().join("\n");
    assert!(
        remarks.contains("before it: prerequisite-change-id: b:v1"),
        "{remarks}"
    );
    assert!(remarks.contains("prerequisite-patch-id: 12ab") && !remarks.contains("old"));
}

#[test]
fn gzip_and_a_maildir_are_threads_and_a_folder_has_patches_of_their_own() {
    let top = tempfile::tempdir().unwrap();
    let mails = [("[PATCH v2] new", "2"), ("[PATCH] other", "1")];
    let mails = mails.map(|(subject, word)| message(subject, &diff(word)));
    let write = |name: &str, bytes: &[u8]| {
        let path = top.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    };
    let gzip = |text: &str| {
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        packer.write_all(text.as_bytes()).unwrap();
        packer.finish().unwrap()
    };
    for (name, mail) in ["maildir/new/1", "maildir/cur/2:2,S", "folder/1", "folder/2"]
        .iter()
        .zip(mails.iter().cycle())
    {
        write(name, mail.as_bytes());
    }
    let packed = gzip(&mails.concat());
    write("t.mbox.gz", &packed);
    write("cut.gz", &packed[..packed.len() - 9]);
    write("bomb.gz", &gzip(&" ".repeat(1 << 20)).repeat(40));
    let load = |name: &str| PatchFile::load(top.path().join(name).to_str().unwrap());
    for name in ["t.mbox.gz", "maildir"] {
        assert_eq!(subjects(&load(name).unwrap()), ["[PATCH v2] new"]);
    }
    assert_eq!(load("folder").unwrap().patches.len(), 2);
    let complaint = |name| format!("{:#}", load(name).err().unwrap());
    assert!(complaint("cut.gz").contains("cannot unpack its gzip"));
    assert!(complaint("bomb.gz").contains("32 MiB"));
}
