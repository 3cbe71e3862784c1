//! One request and its reply, with the faults, the ledger and the trace around them.

use crate::fault::site::Site;
use crate::host::Io;
use crate::journal::{Entry, Fields, decode};
use crate::ledger::{Occasion, Outcome};
use crate::protocol::catalog::{self, REQUEST_HEADER};
use crate::protocol::message::{DeviceType, Opcode, Reply, Request, StatusCode};
use crate::refusal::Refusal;
use crate::session::Session;

impl Session {
    pub fn serve_request(&mut self, io: &mut Io) -> Result<(), Refusal> {
        let Some(message) = self.hwc.receive(io, &mut self.gdma)? else {
            return Ok(());
        };
        let request = Request::new(&message)?;
        let (opcode, known) = (request.opcode(), catalog::Entry::of(request.opcode()));
        io.counters.requests += 1;
        let (number, name) = (io.counters.requests, || format!("{opcode:?}"));
        io.counters.journal.record(|| {
            let fields = REQUEST_HEADER
                .iter()
                .copied()
                .chain(known.into_iter().flat_map(catalog::Entry::request_fields));
            Entry::Request {
                number,
                name: name(),
                fields: decode(fields, request.bytes()),
            }
        });
        if self.hwc.is_dead {
            log::debug!("request {number}, {opcode:?}: the HWC is dead");
            return Ok(());
        }

        let effects = io.meet(Site::Request(Some(opcode)), request.bytes());
        let served = effects.fail.map_or_else(
            || self.dispatch(io, &request),
            |status| Ok(Reply::bare(status)),
        );
        let reply = served.unwrap_or_else(|refusal| {
            io.counters.report(
                Occasion::Request(opcode),
                format_args!("request {opcode:?}"),
                &refusal,
            );
            Reply::bare(refusal.status())
        });
        let mut bytes = reply.encode(&request.header);
        let outcome = Outcome {
            succeeded: effects.fail.is_none()
                && matches!(reply.status, StatusCode::SUCCESS | StatusCode::MORE_ENTRIES),
            is_unheard: effects.drop || !effects.delay.is_zero(),
            is_overridden: !effects.overrides.is_empty(),
            is_failed_by_rule: effects.fail.is_some(),
        };
        io.counters
            .ledger
            .observe(&mut io.counters.journal, number, &request, &bytes, outcome);
        effects.alter(&mut bytes);
        log::debug!("request {number}, {opcode:?}: {:?}", reply.status);
        (0..effects.copies()).try_for_each(|_| {
            io.counters.journal.record(|| {
                let fields = known
                    .filter(|_| outcome.succeeded)
                    .map_or_else(Fields::new, |known| decode(known.reply_fields(), &bytes));
                Entry::Reply {
                    number,
                    name: name(),
                    status: Reply::status_in(&bytes).0,
                    fields,
                }
            });
            self.hwc
                .reply_at(io.now.saturating_add(effects.delay), bytes.clone())
        })?;
        self.hwc.send_replies(io, &mut self.gdma);
        Ok(())
    }

    fn dispatch(&mut self, io: &mut Io, request: &Request) -> Result<Reply, Refusal> {
        let adapter = request.opcode().served_by();
        if adapter == DeviceType::HWC {
            return self.gdma.serve(io, request, self.hwc.eq);
        }
        // Linux 7.3 asks for the number of ports before it registers.
        if request.opcode() != Opcode::QUERY_DEV_CONFIG {
            self.gdma.check_registered(adapter)?;
        }
        match adapter {
            DeviceType::MANA => self.ethernet.serve(io, &mut self.gdma, request),
            _ => self.rdma.serve(io, &mut self.gdma, request),
        }
    }
}
