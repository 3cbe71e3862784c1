//! The channel in BAR0 on which the driver sets up and destroys the HWC.

use zerocopy::IntoBytes;

use super::{Device, Phase};
use crate::bar::SHM_OFFSET;
use crate::config::SharedMemoryAway;
use crate::counters::Counters;
use crate::fault::site::Site;
use crate::gdma::table::Generation;
use crate::host::Host;
use crate::io::Io;
use crate::journal::Entry;
use crate::ledger::Activity;
use crate::limit::Novelty;
use crate::protocol::bootstrap::{HwcTimeoutReport, SmcHeader, SmcMessage, SmcType};
use crate::refusal::Refusal;
use crate::session::Session;

impl Device {
    pub(super) fn write_shared_memory(&mut self, offset: u64, data: &[u8]) {
        let Some(start) = offset.checked_sub(SHM_OFFSET).map(|start| start as usize) else {
            return;
        };
        let end = start + data.len();
        if let Some(bytes) = self.shared_memory.as_mut_bytes().get_mut(start..end) {
            bytes.copy_from_slice(data);
            if end == size_of::<SmcMessage>() && start < end {
                self.shared_memory.header.set_owner_is_pf(true);
                self.has_message = true;
            }
        }
    }

    pub(super) fn is_away(&self) -> bool {
        self.outside.now < self.back_at
    }

    pub(super) fn serve_shared_memory(&mut self, host: &mut dyn Host) {
        let msg_type = SmcType(self.shared_memory.header.msg_type());
        let answers_while_away = msg_type == SmcType::DESTROY_HWC
            && self.config.service.shared_memory == SharedMemoryAway::Answers;
        if !self.has_message || (self.is_away() && !answers_while_away) {
            return;
        }
        self.has_message = false;
        let effects = self.faults.meet(
            &mut self.counters.journal,
            Site::SharedMemory(msg_type),
            &[],
        );
        let served = match msg_type {
            _ if effects.fail.is_some() => Ok(()),
            SmcType::ESTABLISH_HWC => self.establish(host),
            SmcType::DESTROY_HWC => {
                self.destroy_hwc();
                Ok(())
            }
            SmcType::REPORT_HWC_TIMEOUT => {
                let report: HwcTimeoutReport = zerocopy::transmute!(self.shared_memory);
                log::warn!("the driver reports a slow HWC: {:?}", report.wait);
                Ok(())
            }
            _ => Err(Refusal::unexpected("msg_type", msg_type.0, SmcType::NAMES)),
        };
        let version = self.shared_memory.header.msg_version();
        if version > msg_type.version() && effects.fail.is_none() && served.is_ok() {
            let text = Novelty::Version(version.into()).text(format_args!("{msg_type:?}"));
            (self.counters.limits).note(&mut self.counters.journal, text, false);
        }
        if let Err(refusal) = &served {
            let what = format_args!("shared-memory message {msg_type:?}");
            self.counters.report(Activity::SharedMemory, what, refusal);
        }
        let status = effects
            .fail
            .map_or(served.is_err().into(), |status| status.0 as u8);
        self.counters.journal.record(|| Entry::SharedMemory {
            name: format!("{msg_type:?}"),
            status,
        });
        // Without a response the driver at least gets the channel back.
        self.shared_memory.header = SmcHeader::new()
            .with_msg_type(msg_type.0)
            .with_msg_version(version.min(msg_type.version()))
            .with_is_response(!effects.drop)
            .with_status(status);
    }

    fn destroy_hwc(&mut self) {
        log::info!("the driver destroys the HWC");
        // A driver that gets no replies, or waits for none, cannot clean up.
        if let Phase::Running(session) = &self.phase
            && !session.hwc.is_dead
            && session.in_service.is_none()
        {
            let Counters {
                journal, ledger, ..
            } = &mut self.counters;
            if session.hwc.has_unread_request(&session.gdma) {
                ledger.note_lost_request();
            }
            ledger.audit(journal, self.generation.0);
        }
        self.drop_all_objects();
    }

    fn establish(&mut self, host: &mut dyn Host) -> Result<(), Refusal> {
        // A crash kernel establishes without a destroy.
        self.drop_all_objects();
        if !self.pci.is_bus_master() {
            return Err(Refusal::WrongState("bus mastering is off"));
        }
        let generation = Generation(self.generation.0 + 1);
        let io = &mut Io::new(host, &mut self.counters, &mut self.faults, self.outside);
        let session = Session::establish(
            io,
            &self.config,
            generation,
            &self.shared_memory,
            &self.chosen_ids,
        )?;
        self.chosen_ids.clear();
        log::info!(
            "the driver establishes the HWC: generation {}",
            generation.0
        );
        self.generation = generation;
        self.phase = Phase::Running(Box::new(session));
        Ok(())
    }
}
