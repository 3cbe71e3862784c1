//! One request and its reply, with the faults, the ledger and the trace around them.

use crate::fault::site::Site;
use crate::io::Io;
use crate::journal::{Entry, Fields, Value, decode};
use crate::ledger::{Activity, Exchange};
use crate::limit::Novelty;
use crate::protocol::catalog::{self, HWC_MSG_ID, REQUEST_HEADER};
use crate::protocol::message::{
    DeviceType, MsgHeader, Opcode, Reply, Request, RequestHeader, StatusCode,
};
use crate::refusal::Refusal;
use crate::session::Session;

impl Session {
    pub fn serve_request(&mut self, io: &mut Io) -> Result<(), Refusal> {
        let Some(message) = self.hwc.receive(io, &mut self.gdma)? else {
            return Ok(());
        };
        let mut request = Request::new(&message)?;
        let opcode = request.opcode();
        let known = io.faults.additions.entry(opcode);
        let envelope = known
            .ok_or(Refusal::Limit(Novelty::Request(opcode.0)))
            .and_then(|known| self.read_version(&mut request, known));
        io.counters.requests += 1;
        io.counters.journal.forget_shapes();
        let number = io.counters.requests;
        let name = || known.map_or_else(|| format!("{:#x}", opcode.0), |it| it.name.into());
        io.counters.journal.record(|| {
            let fields = REQUEST_HEADER
                .iter()
                .copied()
                .chain(known.into_iter().flat_map(catalog::Entry::request_fields));
            let mut fields = decode(fields, request.bytes());
            if let Some(body) = request.bytes().get(size_of::<RequestHeader>()..) {
                fields.extend(known.is_none().then(|| ("body", Value::bytes(body))));
            }
            Entry::Request {
                number,
                name: name(),
                fields,
            }
        });
        if self.hwc.is_dead {
            log::debug!("request {number}, {opcode:?}: the HWC is dead");
            return Ok(());
        }

        if self
            .hwc
            .is_overwritten(&self.gdma, request.header.req.hwc_msg_id)
        {
            io.counters.ledger.note_lost_request();
        }

        let effects = io.meet(Site::Request(Some(opcode)), request.bytes());
        let served = effects.fail.map_or_else(
            || envelope.and_then(|()| self.dispatch(io, &request)),
            |status| Ok(Reply::bare(status)),
        );
        if let Some(known) = known.filter(|_| effects.fail.is_none()) {
            self.note_newer_versions(io, &request, known, &served);
        }
        let reply = served.unwrap_or_else(|refusal| {
            io.counters.report(
                Activity::Request(opcode),
                format_args!("request {opcode:?}"),
                &refusal,
            );
            Reply::bare(match (opcode, refusal.status()) {
                (Opcode::DESTROY_WQ_OBJ, StatusCode::INVALID_HANDLE) => {
                    StatusCode::INVALID_WQ_HANDLE
                }
                (_, status) => status,
            })
        });
        let mut bytes = reply.encode(
            &request.header,
            known.map_or(1, |known| known.reply_version),
        );
        let succeeded = effects.fail.is_none() && reply.status.is_success();
        if succeeded {
            io.faults.additions.fill_in(opcode, &mut bytes);
        }
        let own = bytes.clone();
        effects.alter(&mut io.counters.journal, &mut bytes);
        let is_misaddressed = HWC_MSG_ID.get(&bytes) != HWC_MSG_ID.get(&own);
        let exchange = Exchange {
            number,
            request: &request,
            succeeded,
            own: &own,
            told: &bytes,
            delay: effects.wait(),
            delivery: effects.delivery(is_misaddressed),
        };
        let counters = &mut *io.counters;
        counters.ledger.observe(&mut counters.journal, &exchange);
        log::debug!("request {number}, {opcode:?}: {:?}", reply.status);
        self.hwc.complete_send(io, &mut self.gdma);
        (0..effects.copies()).try_for_each(|_| {
            io.counters.journal.record(|| {
                let fields = known
                    .filter(|_| succeeded)
                    .map_or_else(Fields::new, |known| decode(known.reply_fields(), &bytes));
                Entry::Reply {
                    number,
                    name: name(),
                    status: Reply::status_in(&bytes).0,
                    fields,
                }
            });
            self.hwc.queue_reply(io.now, &effects, bytes.clone())
        })?;
        self.hwc.send_replies(io, &mut self.gdma);
        Ok(())
    }

    fn read_version(&self, request: &mut Request, known: &catalog::Entry) -> Result<(), Refusal> {
        let MsgHeader {
            hdr_type,
            msg_version,
            ..
        } = request.header.req;
        if hdr_type != 0 {
            return Err(Refusal::unknown_value("hdr_type", hdr_type));
        }
        let skips_newer = self.gdma.capabilities.newer_versions;
        match known.read_as(msg_version) {
            Some((version, size)) if version == msg_version || skips_newer => {
                request.limit_to(size)
            }
            // Versions count from 1.
            None if msg_version > 0 && skips_newer => {
                Err(Refusal::Limit(Novelty::Version(msg_version)))
            }
            _ => Err(Refusal::invalid("msg_version", msg_version)),
        }
    }

    /// Notes that fields of the request were skipped, or that some of the reply's are missing.
    fn note_newer_versions(
        &self,
        io: &mut Io,
        request: &Request,
        known: &catalog::Entry,
        served: &Result<Reply, Refusal>,
    ) {
        let activity = Activity::Request(known.opcode);
        let (sent, wanted) = (
            request.header.req.msg_version,
            request.header.resp.msg_version,
        );
        let is_newer = known
            .read_as(sent)
            .is_some_and(|(version, _)| version < sent);
        if is_newer && self.gdma.capabilities.newer_versions {
            // The newer version may give the old fields other sizes or values.
            let is_refused = matches!(served, Err(Refusal::Short { .. } | Refusal::Invalid { .. }));
            io.counters
                .note_limit(activity, Novelty::Version(sent), is_refused);
        }
        if wanted > known.reply_version && served.is_ok() {
            io.counters
                .note_limit(activity, Novelty::ReplyVersion(wanted), false);
        }
    }

    fn dispatch(&mut self, io: &mut Io, request: &Request) -> Result<Reply, Refusal> {
        // A request that the config has added changes nothing.
        if catalog::Entry::of(request.opcode()).is_none() {
            return Ok(Reply::DONE);
        }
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
