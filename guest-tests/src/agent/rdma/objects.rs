//! Making and destroying one of each object that `mana_0` has verbs for.

use std::io::Write;

use anyhow::Result;
use nix::errno::Errno;

use super::call::Session;
use super::context::{Context, GID, QpChange, QpState, QpType, Verb, await_gid};
use super::methods;
use crate::agent::errors::errno_of;

// The attributes that each state needs, as `ib_qp_attr_mask` has them.
const FOR_INIT: u32 = 0x38;
const FOR_RTR: u32 = 0x12_9180;
const FOR_RTS: u32 = 0x1_2e00;
const MTU_1024: u8 = 3;

/// What the driver does not offer fails it at the end, so that the rest runs on an older one too.
pub fn make_and_destroy(output: &mut Vec<u8>) -> Result<()> {
    let gid_index = await_gid()?;
    let mut session = Session::new(Context::open()?);
    let pd = session.usual("alloc-pd")?;
    let mr = session.usual("reg-mr")?;
    let mut lack = Ok(());
    let lacks = [Errno::EOPNOTSUPP, Errno::EPROTONOSUPPORT];
    let mw = unless(&lacks, session.usual("alloc-mw"), &mut lack)?;
    let dm = unless(&lacks, session.usual("alloc-dm"), &mut lack)?;
    let dm_mr = dm.map(|_| session.usual("reg-dm-mr")).transpose()?;
    if methods::has_dma_bufs() {
        let mr = unless(&lacks, session.usual("reg-dmabuf-mr"), &mut lack)?;
        mr.map_or(Ok(()), |mr| session.context.destroy(Verb::DeregMr, mr))?;
    } else {
        writeln!(
            output,
            "verbs: no dma-buf was registered: the kernel has no udmabuf"
        )?;
    }
    let context = &mut session.context;
    let cq = context.create_cq()?.0.handle;

    let rc = context.create_qp(QpType::Rc, pd, cq)?;
    let change = |mask| QpChange {
        mask,
        gid: GID,
        gid_index,
        mtu: MTU_1024,
        peer: rc.number,
        ..QpChange::default()
    };
    context.modify_qp(rc, QpState::Init, &change(FOR_INIT))?;
    context.modify_qp(rc, QpState::Rtr, &change(FOR_RTR))?;
    context.modify_qp(rc, QpState::Rts, &change(FOR_RTS))?;
    context.destroy(Verb::DestroyQp, rc.handle)?;
    // The driver calls a type that it does not know invalid.
    let uc = context.create_qp(QpType::Uc, pd, cq);
    if let Some(uc) = unless(&[Errno::EOPNOTSUPP, Errno::EINVAL], uc, &mut lack)? {
        context.modify_qp(uc, QpState::Init, &change(FOR_INIT))?;
        context.destroy(Verb::DestroyQp, uc.handle)?;
    }

    context.destroy(Verb::DestroyCq, cq)?;
    dm_mr.map_or(Ok(()), |mr| context.destroy(Verb::DeregMr, mr))?;
    dm.map_or(Ok(()), |dm| methods::free_dm(context, dm))?;
    mw.map_or(Ok(()), |mw| context.destroy(Verb::DeallocMw, mw))?;
    context.destroy(Verb::DeregMr, mr)?;
    context.destroy(Verb::DeallocPd, pd).and(lack)
}

fn unless<T>(lacks: &[Errno], made: Result<T>, lack: &mut Result<()>) -> Result<Option<T>> {
    match made {
        Err(error) if errno_of(&error).is_some_and(|errno| lacks.contains(&errno)) => {
            *lack = Err(error);
            Ok(None)
        }
        made => made.map(Some),
    }
}
