//! Finding the disks of a guest that sleeps, and bringing it back from hibernation.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail};
use manasim_subject::TREE_IN_GUEST;
use nix::mount::umount;

use super::modules;
use super::root::{has_disks, mount_at};
use crate::channel::{BUILD_TAG, MODULES_TAG};

const SWAP_DISK: &str = "/dev/vdb";
/// It ends the first page of a swap area that holds an image.
const IMAGE_SIGNATURE: [u8; 10] = *b"S1SUSPEND\0";
const SIGNATURE_OFFSET: u64 = 4096 - IMAGE_SIGNATURE.len() as u64;
const FILE_SYSTEM_DRIVER: &str = "/sys/bus/virtio/drivers/virtiofs";

/// Does not return if there is an image and the kernel takes it.
pub fn restore_any_image() -> Result<()> {
    if !has_disks() {
        return Ok(());
    }
    load_disk_driver()?;
    let mut signature = [0; IMAGE_SIGNATURE.len()];
    File::open(SWAP_DISK)
        .and_then(|disk| disk.read_exact_at(&mut signature, SIGNATURE_OFFSET))
        .context("cannot read the swap disk")?;
    if signature != IMAGE_SIGNATURE {
        return Ok(());
    }
    // It would refuse to freeze.
    for entry in fs::read_dir(FILE_SYSTEM_DRIVER)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if name.starts_with("virtio") {
            fs::write(format!("{FILE_SYSTEM_DRIVER}/unbind"), name)?;
        }
    }
    fs::write("/sys/power/resume", SWAP_DISK)?;
    bail!("the kernel did not take the image; see its log")
}

fn load_disk_driver() -> Result<()> {
    mount_at("virtiofs", MODULES_TAG, modules::FOLDER, "")?;
    // The host has not yet said whether the modules are links into a build tree.
    let has_tree = mount_at("virtiofs", BUILD_TAG, TREE_IN_GUEST, "").is_ok();
    modules::load("virtio_blk")?;
    if has_tree {
        umount(TREE_IN_GUEST)?;
    }
    Ok(umount(modules::FOLDER)?)
}
