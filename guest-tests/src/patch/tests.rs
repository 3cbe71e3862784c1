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
        "renamed\" is left out: there is a later",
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
