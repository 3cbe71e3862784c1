//! A guest and its driver, as far as the HWC.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

pub use super::machine::{Machine, PAGE, Ring};
use crate::bar::{DOORBELL_OFFSET, SHM_OFFSET};
use crate::pci::reg;
use crate::protocol::bootstrap::*;
use crate::protocol::gdma::*;
use crate::protocol::message::*;
use crate::protocol::queue::*;
use crate::protocol::*;
use crate::{Config, Device, Region};

pub struct Driver {
    pub device: Device,
    pub machine: Machine,
    /// The most that the device gets after each doorbell.
    pub polls: usize,
    next_free: u64,
    pub doorbell_page: DoorbellPage,
    pub eq: Ring,
    pub cq: Ring,
    pub sq: Ring,
    pub rq: Ring,
    pub hwc_key: MemKey,
    pub destination: [u32; 2],
    buffers: [u64; 2],
    /// That of the next request, if not the newest that its body has room for.
    pub version: Option<u16>,
    /// The one that it asks for in every request.
    pub reply_version: u16,
    /// How many requests have got their own CQE.
    pub completed_sends: u32,
    /// If wanted, a copy of each request, for a fuzzer to start from.
    pub sent: Option<Vec<Sent>>,
}

#[derive(Clone)]
pub struct Sent {
    pub opcode: Opcode,
    pub adapter: DeviceType,
    pub body: Vec<u8>,
}

impl Driver {
    /// A device that firmware has enabled, and no driver has touched.
    pub fn power_on(config: Config) -> Self {
        let mut driver = Self {
            device: Device::new(config),
            machine: Machine {
                memory: Vec::with_capacity(1 << 20),
                accesses: 0,
                interrupts: Vec::new(),
                frames: Vec::new(),
                looped: Vec::new(),
                spare: Vec::new(),
            },
            polls: usize::MAX,
            next_free: PAGE_SIZE,
            doorbell_page: DoorbellPage(0),
            eq: Ring::default(),
            cq: Ring::default(),
            sq: Ring::default(),
            rq: Ring::default(),
            hwc_key: MemKey(0),
            destination: [0; 2],
            buffers: [0; 2],
            version: None,
            reply_version: 1,
            completed_sends: 0,
            sent: None,
        };
        driver.enable();
        driver
    }

    pub fn enable(&mut self) {
        self.set_command(reg::COMMAND_MEMORY | reg::COMMAND_MASTER);
    }

    /// Forgets all that it has built, and sets the device up again in the same memory.
    pub fn start_over(&mut self) {
        self.machine.memory.clear();
        self.machine.interrupts.clear();
        self.machine.frames.clear();
        (self.next_free, self.polls) = (PAGE_SIZE, usize::MAX);
        self.enable();
        self.establish();
    }

    pub fn new() -> Self {
        let mut driver = Self::power_on(Config::default());
        driver.establish();
        driver
    }

    pub fn set_command(&mut self, bits: u16) {
        self.device
            .write(Region::Config, reg::COMMAND as u64, bits.as_bytes());
    }

    pub fn settle(&mut self) {
        (0..self.polls).all(|_| self.device.poll(&mut self.machine));
    }

    pub fn skip_to_deadline(&mut self) {
        if let Some(deadline) = self.device.next_deadline() {
            self.device.set_time(deadline);
        }
    }

    pub fn order(&mut self, event: crate::ServiceEvent) {
        self.device.order(&mut self.machine, event).unwrap();
    }

    pub fn allocate(&mut self, size: usize) -> u64 {
        let address = self.next_free;
        self.next_free += size.next_multiple_of(PAGE) as u64;
        let memory = &mut self.machine.memory;
        memory.resize(memory.len().max(self.next_free as usize), 0);
        address
    }

    pub fn store(&mut self, bytes: &[u8]) -> u64 {
        let address = self.allocate(bytes.len());
        self.machine
            .at(address, bytes.len())
            .unwrap()
            .copy_from_slice(bytes);
        address
    }

    pub fn new_ring(&mut self, size: u32) -> Ring {
        let address = self.allocate(size as usize);
        Ring {
            address,
            size,
            ..Ring::default()
        }
    }

    /// Submits a message on shared memory, and returns the reply's status.
    pub fn shared_memory(&mut self, kind: SmcType, mut message: SmcMessage) -> u8 {
        message.header = SmcHeader::new()
            .with_msg_type(kind.0)
            .with_msg_version(self.version.take().unwrap_or(0) as u8);
        for (dword, offset) in message.as_bytes().chunks(4).zip((SHM_OFFSET..).step_by(4)) {
            self.device.write(Region::Bar0, offset, dword);
        }
        self.settle();
        self.device
            .read(Region::Bar0, SHM_OFFSET, message.as_mut_bytes());
        let header = message.header;
        assert!(header.is_response() && !header.owner_is_pf() && header.msg_type() == kind.0);
        header.status()
    }

    pub fn try_establish(&mut self) -> u8 {
        let rings = [(); 4].map(|()| self.new_ring(PAGE as u32));
        [self.eq, self.cq, self.rq, self.sq] = rings;
        let frames_low = rings.map(|ring| {
            *(ring.address / PAGE_SIZE)
                .to_le_bytes()
                .first_chunk()
                .unwrap()
        });
        self.shared_memory(
            SmcType::ESTABLISH_HWC,
            SmcMessage {
                frames_low,
                ..FromZeros::new_zeroed()
            },
        )
    }

    pub fn establish(&mut self) {
        assert_eq!(self.try_establish(), 0);
        let events: Vec<Eqe> = std::iter::from_fn(|| self.eq.take(&mut self.machine)).collect();
        let [first, data @ .., last] = &events[..] else {
            panic!("too few events")
        };
        assert_eq!(
            (first.kind, last.kind),
            (EqeType::HWC_INIT_EQ_ID_DB, EqeType::HWC_INIT_DONE)
        );
        let identity = InitEqIdDb::from(first.details[0]);
        self.eq.id = identity.eq_id().into();
        self.doorbell_page = DoorbellPage(identity.doorbell().into());
        for data in data.iter().map(|event| InitData::from(event.details[0])) {
            match InitKey(data.key()) {
                InitKey::CQID => self.cq.id = data.value(),
                InitKey::RQID => self.rq.id = data.value(),
                InitKey::SQID => self.sq.id = data.value(),
                InitKey::PF_DEST_RQ_ID => self.destination[0] = data.value(),
                InitKey::PF_DEST_CQ_ID => self.destination[1] = data.value(),
                InitKey::GPA_MKEY => self.hwc_key = MemKey(data.value()),
                _ => {}
            }
        }
        self.arm_eq(self.eq);
        self.buffers = [(); 2].map(|()| self.allocate(PAGE));
        self.post_reply_buffer();
    }

    pub fn ring(&mut self, register: DoorbellRegister, value: u64) {
        self.write_doorbell(register, value.as_bytes());
    }

    pub fn write_doorbell(&mut self, register: DoorbellRegister, data: &[u8]) {
        let page = DOORBELL_OFFSET + u64::from(self.doorbell_page.0) * PAGE_SIZE;
        self.device
            .write(Region::Bar0, page + u64::from(register.0), data);
        self.settle();
    }

    pub fn ring_wq(&mut self, register: DoorbellRegister, ring: Ring) {
        self.ring(
            register,
            WqDoorbell::new()
                .with_id(ring.id)
                .with_tail_ptr(ring.count)
                .into(),
        );
    }

    fn arm<Entry>(&mut self, register: DoorbellRegister, ring: Ring) {
        let entries = ring.size / size_of::<Entry>() as u32;
        let tail = (entries + ring.count) % (8 * entries);
        let doorbell = NotifyDoorbell::new().with_id(ring.id).with_tail_ptr(tail);
        self.ring(register, doorbell.with_arm(true).into());
    }

    pub fn arm_eq(&mut self, ring: Ring) {
        self.arm::<Eqe>(DoorbellRegister::EQ, ring);
    }

    pub fn arm_cq(&mut self, ring: Ring) {
        self.arm::<Cqe>(DoorbellRegister::CQ, ring);
    }

    pub fn post_reply_buffer(&mut self) {
        let sge = sge(self.buffers[1], self.hwc_key, PAGE);
        self.rq
            .put(&mut self.machine, WqeFlags::new(), &[0; 8], &[sge]);
        self.ring_wq(DoorbellRegister::RQ, self.rq);
    }

    pub fn post_request(
        &mut self,
        opcode: Opcode,
        adapter: DeviceType,
        body: &[u8],
        reply_size: usize,
    ) {
        if let Some(sent) = &mut self.sent {
            sent.push(Sent {
                opcode,
                adapter,
                body: body.to_vec(),
            });
        }
        let mut header = RequestHeader::new_zeroed();
        header.req.msg_type = opcode;
        let versions = catalog::Entry::of(opcode).map_or(&[][..], |entry| entry.versions);
        let fitting = versions.iter().rfind(|&&(_, size)| size <= body.len());
        let usual = fitting
            .or(versions.first())
            .map_or(1, |&(version, _)| version);
        header.req.msg_version = self.version.take().unwrap_or(usual);
        header.resp.msg_version = self.reply_version;
        header.req.hwc_msg_id = 7;
        header.req.msg_size = (size_of::<RequestHeader>() + body.len()) as u32;
        header.resp.msg_size = (size_of::<ReplyHeader>() + reply_size) as u32;
        header.dev_id.kind = adapter;
        let message = [header.as_bytes(), body].concat();
        self.machine
            .at(self.buffers[0], message.len())
            .unwrap()
            .copy_from_slice(&message);
        self.post_message(self.buffers[0], message.len());
    }

    pub fn post_message(&mut self, address: u64, size: usize) {
        let oob = HwcTxOob {
            reserved: [0; 2],
            vrq_id: self.destination[0],
            vrcq_id: self.destination[1],
            vscq_id: self.cq.id,
            vsq_id: self.sq.id,
        };
        let sge = sge(address, self.hwc_key, size);
        self.sq
            .put(&mut self.machine, WqeFlags::new(), oob.as_bytes(), &[sge]);
        self.ring_wq(DoorbellRegister::SQ, self.sq);
    }

    /// Returns the reply's buffer, and expects nothing of the device or of the rings.
    pub fn ask_blindly(&mut self, request: &Sent, reply_size: usize) -> Vec<u8> {
        self.machine.at(self.buffers[1], PAGE).unwrap().fill(0);
        self.post_request(request.opcode, request.adapter, &request.body, reply_size);
        let reply = self
            .machine
            .at(self.buffers[1], size_of::<ReplyHeader>() + reply_size)
            .unwrap()
            .to_vec();
        self.post_reply_buffer();
        reply
    }

    /// Handles the HWC's interrupt as Linux does, and returns the reply if any.
    pub fn take_reply(&mut self) -> Option<(StatusCode, Vec<u8>)> {
        let mut events = std::iter::from_fn(|| self.eq.take::<Eqe>(&mut self.machine));
        let announced = events.any(|event| event.kind == EqeType::COMPLETION);
        self.arm_eq(self.eq);
        let before = self.cq.count;
        let mut cqes = std::iter::from_fn(|| self.cq.take::<Cqe>(&mut self.machine));
        let reply = cqes.find(|cqe| !cqe.info.is_sq());
        self.completed_sends += self.cq.count - before - u32::from(reply.is_some());
        if reply.is_none() && self.cq.count != before {
            self.arm_cq(self.cq);
        }
        let cqe = reply?;
        assert!(announced, "the reply came without an event");
        let (oob, _) = HwcRxOob::read_from_prefix(&cqe.data).unwrap();
        assert_eq!(
            oob.wqe_offset,
            self.rq.count.wrapping_sub(WQE_BU_SIZE) % self.rq.size
        );
        let reply = self
            .machine
            .at(self.buffers[1], oob.tx_oob_data_size as usize)
            .unwrap();
        let (header, body) = ReplyHeader::read_from_prefix(reply).unwrap();
        assert_eq!(header.response.hwc_msg_id, 7);
        let reply = (header.status, body.to_vec());
        self.post_reply_buffer();
        self.arm_cq(self.cq);
        Some(reply)
    }

    pub fn try_request<R: FromBytes>(
        &mut self,
        opcode: Opcode,
        adapter: DeviceType,
        body: &(impl IntoBytes + Immutable + ?Sized),
    ) -> (StatusCode, R) {
        self.post_request(opcode, adapter, body.as_bytes(), size_of::<R>());
        let (status, body) = self.take_reply().expect("the device answers");
        (
            status,
            R::read_from_bytes(&body).expect("the reply has the size asked for"),
        )
    }

    pub fn status_of(
        &mut self,
        opcode: Opcode,
        body: &(impl IntoBytes + Immutable + ?Sized),
    ) -> StatusCode {
        self.try_request::<()>(opcode, DeviceType::MANA, body).0
    }

    #[track_caller]
    pub fn request<R: FromBytes>(
        &mut self,
        opcode: Opcode,
        body: &(impl IntoBytes + Immutable + ?Sized),
    ) -> R {
        let (status, reply) = self.try_request(opcode, DeviceType::MANA, body);
        assert_eq!(status, StatusCode::SUCCESS, "{}", self.last_refusal());
        reply
    }

    pub fn last_refusal(&self) -> String {
        self.device.status().last_refusal.unwrap_or_default()
    }

    pub fn register(&mut self, adapter: DeviceType) -> RegisterDeviceResp {
        let (status, reply) = self.try_request(Opcode::REGISTER_DEVICE, adapter, &());
        assert_eq!(status, StatusCode::SUCCESS);
        reply
    }

    /// A ring, and the handle of a DMA region over it.
    pub fn region_ring(&mut self, size: u32) -> (Ring, RegionHandle) {
        let ring = self.new_ring(size);
        let pages: Vec<u64> = (ring.address..ring.address + u64::from(size))
            .step_by(PAGE)
            .collect();
        let body = region_request(size.into(), 0, 0, pages.len() as u32, &pages);
        let reply: CreateDmaRegionResp = self.request(Opcode::CREATE_DMA_REGION, &body[..]);
        (ring, reply.dma_region_handle)
    }

    pub fn create_eq(&mut self, adapter: DeviceType, vector: u32) -> Ring {
        let registration = self.register(adapter);
        let (ring, gdma_region) = self.region_ring(PAGE as u32);
        let request = CreateQueueReq {
            kind: QueueType::EQ,
            pdid: registration.pdid,
            doorbell_id: self.doorbell_page,
            gdma_region,
            queue_size: ring.size,
            eq_pci_msix_index: vector,
            ..FromZeros::new_zeroed()
        };
        let (status, reply): (_, CreateQueueResp) =
            self.try_request(Opcode::CREATE_QUEUE, adapter, &request);
        assert_eq!(status, StatusCode::SUCCESS);
        Ring {
            id: reply.queue_index.0,
            ..ring
        }
    }
}

pub fn sge(address: u64, mem_key: MemKey, size: usize) -> Sge {
    let size = size as u32;
    Sge {
        address,
        mem_key,
        size,
    }
}

pub fn region_request(
    length: u64,
    offset_in_page: u32,
    gdma_page_type: u32,
    page_count: u32,
    pages: &[u64],
) -> Vec<u8> {
    let request = CreateDmaRegionReq {
        length,
        offset_in_page,
        gdma_page_type,
        page_count,
        page_addr_list_len: pages.len() as u32,
    };
    [request.as_bytes(), pages.as_bytes()].concat()
}
