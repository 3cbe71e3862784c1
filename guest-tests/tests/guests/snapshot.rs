//! Kernels that the mirror has dropped. The mirror and its snapshot are the test's own.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{
    Finished, KERNEL, borrow_entries, doctors, fill_cache, finish, manatest, read, stand_in_for,
};

/// Makes `mirror/`, which has no kernel, and `past/DATE/`, whose index has expired. Of the
/// packages, only the kernel's image is real.
const ARCHIVES: &str = r#"
export GNUPGHOME=$PWD/gnupg
mkdir -m 700 gnupg
trap 'gpgconf --kill all' EXIT
gpg --batch --passphrase '' --quick-generate-key archive ed25519
gpg --export >keys.gpg
release=$KERNEL+deb13-amd64 series=${KERNEL%.*} past=past/20270101T060000Z
source=linux-source-$series

mkdir -p "$past" "linux-image-$release"/{boot,"lib/modules/$release"} "$source/usr/src" \
    tree/"$source"/{drivers/net/ethernet/microsoft/mana,drivers/infiniband/hw/mana,include/{net/mana,uapi/rdma}}
cp "$IMAGE" "linux-image-$release/boot/vmlinuz-$release"
echo 'of the past' >"tree/$source/include/uapi/rdma/mana-abi.h"
tar -C tree -cJf "$source/usr/src/$source.tar.xz" "$source"

package() {
    mkdir -p -m 755 "$1/DEBIAN"
    printf 'Package: %s\nVersion: %s-1\nArchitecture: amd64\nMaintainer: x\nDescription: x\n%b' \
        "$1" "$KERNEL" "${2-}" | tee "$1/DEBIAN/control"
    dpkg-deb -Znone --build "$1" "$past/$1.deb" >&2
    sum=$(sha256sum <"$past/$1.deb")
    printf 'Filename: %s.deb\nSize: %s\nSHA256: %s\n\n' "$1" "$(stat -c %s "$past/$1.deb")" "${sum%% *}"
}
{
    package "linux-image-$release"
    package "$source"
    package "linux-kbuild-$KERNEL+deb13"
    package "linux-headers-$release" "Depends: linux-kbuild-$KERNEL+deb13\n"
} >kernels
printf 'Package: other\nVersion: 1\nArchitecture: all\n' >others

suite() {
    local folder=$1/dists/$2 index=main/binary-amd64/Packages
    mkdir -p "$folder/${index%/*}"
    cp "$3" "$folder/$index"
    sum=$(sha256sum <"$3")
    printf 'Origin: Test\nCodename: %s\nDate: Wed, 01 Jan 2020 00:00:00 UTC\n%s\nSHA256:\n %s %s %s\n' \
        "$2" "$4" "${sum%% *}" "$(stat -c %s "$3")" $index | gpg --clearsign >"$folder/InRelease"
}
for name in trixie trixie-backports; do
    suite mirror $name others "Snapshots: $SERVER/past/@SNAPSHOTID@/"
    suite "$past" $name kernels 'Valid-Until: Wed, 08 Jan 2020 00:00:00 UTC'
done
"#;

/// Serves the files below `root` on loopback, and returns the URL.
fn serve(root: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let request = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join(" ");
            let path = request.split(' ').nth(1).unwrap_or("/").replace("%2b", "+");
            let file = fs::read(root.join(&path[1..]));
            let (status, body) = file.map_or(("404 Not Found", vec![]), |body| ("200 OK", body));
            let head = format!(
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                body.len()
            );
            let _ = client.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    url
}

struct Archives {
    folder: TempDir,
    server: String,
}

impl Archives {
    fn new() -> Self {
        fill_cache();
        let folder = TempDir::new().unwrap();
        let server = serve(folder.path().to_owned());
        let image = format!("{}/kernel-{KERNEL}/vmlinuz", doctors("cache:"));
        let mut shell = Command::new("bash");
        shell.envs([("KERNEL", KERNEL), ("IMAGE", &image), ("SERVER", &server)]);
        finish(shell.args(["-ec", ARCHIVES]).current_dir(&folder)).expect(0, &[]);
        let direct = "Acquire::http::Proxy::127.0.0.1 \"DIRECT\";\n";
        fs::write(folder.path().join("apt.conf"), direct).unwrap();
        borrow_entries(&folder.path().join("cache"), &["helpers."]);
        Self { folder, server }
    }

    fn path(&self) -> &Path {
        self.folder.path()
    }

    /// An expired index is not allowed here.
    fn run(&self, mirror: &str, args: &str) -> Finished {
        let mut command = manatest();
        command.current_dir(self.path()).args(args.split(' '));
        command.args(["--cache=cache", "--keyring=keys.gpg", "--mirror", mirror]);
        for name in ["ALLOW_EXPIRED_INDEX", "SNAPSHOT", "SNAPSHOT_DATE"] {
            command.env_remove(format!("MANATEST_{name}"));
        }
        command.env("APT_CONFIG", self.path().join("apt.conf"));
        finish(command.env(
            "PATH",
            stand_in_for("bwrap", "echo --unshare-all", self.path()),
        ))
    }
}

#[test]
fn a_dropped_kernel_with_its_source_and_headers_comes_from_the_mirrors_snapshot() {
    let archives = Archives::new();
    let run = |args| archives.run(&format!("{}/mirror", archives.server), args);
    run("source new --snapshot=no").expect(125, &["the mirror does not have it"]);
    run("source new").expect(0, &["looking in the snapshot", "/past/20270101T060000Z/"]);
    assert_eq!(
        read(archives.path(), "new/include/uapi/rdma/mana-abi.h"),
        "of the past\n"
    );

    run("sites --rebuild").expect(125, &["cannot fetch a compiler"]);
    let headers = format!("cache/linux-headers-{KERNEL}+deb13-amd64.1/packages");
    assert!(read(archives.path(), &headers).contains("linux-kbuild-"));
    let texts = [
        "neither the mirror nor the snapshot",
        "--snapshot-date",
        KERNEL,
    ];
    run("source other --kernel=6.1").expect(125, &texts);
}

#[test]
fn a_local_mirror_has_a_snapshot_only_if_asked_and_signed() {
    let archives = Archives::new();
    let top = format!("file:{}", archives.path().display());
    let run = |args: &str| archives.run(&format!("{top}/mirror"), &format!("source new{args}"));
    let unasked = run("").expect(125, &["give --snapshot apt"]);
    assert!(!unasked.stderr.contains("looking in the snapshot"));

    let mut shell = Command::new("sh");
    let forge = "cp -r past/2027* past/20200101T000000Z
        sed -i s/Test/Best/ past/2020*/dists/trixie-backports/InRelease";
    finish(shell.args(["-ec", forge]).current_dir(archives.path())).expect(0, &[]);
    let forged = format!(" --snapshot={top}/past/@SNAPSHOTID@ --snapshot-date=20200101T000000Z");
    run(&forged).expect(
        125,
        &[
            "cannot use the snapshot",
            "20200101T000000Z",
            "is not signed",
        ],
    );
    run(" --snapshot=apt").expect(0, &["has the drivers of Linux"]);
}
