//! A host with no apt, no dpkg and no keys of Debian's.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::{borrow_entries, doctors, fill_cache, finish};

/// Runs its arguments as a user who is not root, with all of those hidden.
const ON_BARE_HOST: &str = r#"
for path in /usr/bin/{apt*,dpkg*,sqv} /usr/sbin/debootstrap /usr/lib/x86_64-linux-gnu/libapt-*; do
    [ ! -f "$path" ] || mount --bind /dev/null "$path"
done
for path in /etc/{apt,dpkg} /usr/lib/apt /usr/share/{dpkg,keyrings} /var/lib/{apt,dpkg}; do
    [ ! -d "$path" ] || mount -t tmpfs none "$path"
done
exec unshare --map-user=1000 --map-group=1000 "$@"
"#;

fn on_bare_host(cache: &Path, mirror: Option<&str>) -> Command {
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "bash", "-ec", ON_BARE_HOST]);
    command.args(["bash", env!("CARGO_BIN_EXE_manatest"), "exec", "--cache"]);
    command.arg(cache).env_remove("MANATEST_MIRROR");
    command.args(mirror.iter().flat_map(|url| ["--mirror", url]));
    command.args(["--allow-expired-index", "--", "ls", "/sys/class/infiniband"]);
    command
}

#[test]
fn a_host_with_no_apt_fetches_what_debian_has_signed_and_boots_a_guest() {
    fill_cache();
    let cache = TempDir::new().unwrap();
    finish(&mut on_bare_host(cache.path(), None)).expect(125, &["Give one with --mirror"]);

    // The other parts would only take longer. The kernel is fetched and laid out anew.
    borrow_entries(cache.path(), &["qemu.", "userspace-"]);
    let mut command = on_bare_host(cache.path(), Some(&doctors("mirror:")));
    finish(&mut command).expect(0, &["fetching apt", "fetching Linux", "mana_0"]);

    // The apt that it has fetched takes no index that has been changed.
    let (mirror, lists) = (TempDir::new().unwrap(), cache.path().join("apt-lists"));
    for suite in ["trixie", "trixie-backports"] {
        let mut files = fs::read_dir(&lists)
            .unwrap()
            .map(|file| file.unwrap().path());
        let ending = format!("_{suite}_InRelease");
        let file = files.find(|file| file.to_str().unwrap().ends_with(&ending));
        let text = fs::read_to_string(file.unwrap()).unwrap();
        let folder = mirror.path().join("dists").join(suite);
        fs::create_dir_all(&folder).unwrap();
        fs::write(
            folder.join("InRelease"),
            text.replace("Label: D", "Label: d"),
        )
        .unwrap();
    }
    fs::remove_file(cache.path().join("kernel-newest")).unwrap();
    let url = format!("file:{}", mirror.path().display());
    finish(&mut on_bare_host(cache.path(), Some(&url))).expect(125, &["BADSIG"]);
}

/// A mirror that signs its index with a key of its own, and offers that as Debian's.
const FORGERY: &str = r#"
export GNUPGHOME=$PWD/gnupg
mkdir -p -m 700 gnupg keys/usr/share/keyrings dists/trixie/main/binary-amd64
trap 'gpgconf --kill all' EXIT
gpg --batch --passphrase '' --quick-generate-key forger ed25519
gpg --export >keys/usr/share/keyrings/debian-archive-keyring.pgp
tar -C keys -cJf data.tar.xz .
ar rc keys.deb data.tar.xz
cd dists/trixie
for name in debian-archive-keyring apt dpkg gpgv; do
    printf 'Package: %s\nVersion: 1\nFilename: keys.deb\nSHA256: 0\n\n' $name
done | xz >main/binary-amd64/Packages.xz
sum=$(sha256sum <main/binary-amd64/Packages.xz)
printf 'Codename: trixie\nSHA256:\n %s 0 main/binary-amd64/Packages.xz\n' "${sum%% *}" | gpg --clearsign >InRelease
"#;

#[test]
fn a_mirror_cannot_bring_its_own_keys_nor_change_a_file() {
    let [cache, mirror] = [(); 2].map(|()| TempDir::new().unwrap());
    let in_mirror = |script| {
        let mut shell = Command::new("bash");
        finish(shell.args(["-ec", script]).current_dir(&mirror)).expect(0, &[]);
    };
    in_mirror(FORGERY);
    let url = format!("file:{}", mirror.path().display());
    let mut command = on_bare_host(cache.path(), Some(&url));
    finish(&mut command).expect(125, &["is not signed by Debian"]);

    // With its key trusted, the hashes are still checked.
    let keys = "keys/usr/share/keyrings/debian-archive-keyring.pgp";
    command.env("MANATEST_KEYRING", mirror.path().join(keys));
    finish(&mut command).expect(125, &["keys.deb has not the hash"]);
    in_mirror("xz </dev/null >>dists/trixie/main/binary-amd64/Packages.xz");
    finish(&mut command).expect(125, &["Packages.xz has not the hash"]);
    in_mirror("sed -i s/SHA256:/SHA255:/ dists/trixie/InRelease");
    finish(&mut command).expect(125, &["is not signed with these keys"]);
    assert!(!cache.path().join("apt.2").exists());
}
