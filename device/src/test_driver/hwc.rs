//! A guest and its driver, as far as the HWC.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::bar::{DOORBELL_OFFSET, SHM_OFFSET};
use crate::pci::reg;
use crate::protocol::bootstrap::*;
use crate::protocol::gdma::*;
use crate::protocol::message::*;
use crate::protocol::queue::*;
use crate::protocol::*;
use crate::{Config, Device, DmaError, Host, Region};

pub const PAGE: usize = PAGE_SIZE as usize;

/// Guest memory, and a record of all else that the device does.
pub struct Machine {
    pub memory: Vec<u8>,
    pub accesses: usize,
    pub interrupts: Vec<u16>,
    pub frames: Vec<(usize, Vec<u8>)>,
    pub looped: Vec<Vec<u8>>,
    /// Buffers for `frames`, so that the benchmark does not time the allocator.
    pub spare: Vec<Vec<u8>>,
}

impl Machine {
    pub fn at(&mut self, address: u64, length: usize) -> Result<&mut [u8], DmaError> {
        let rest = self.memory.get_mut(address as usize..);
        rest.and_then(|rest| rest.get_mut(..length))
            .ok_or(DmaError { address })
    }
}

impl Host for Machine {
    fn dma_read(&mut self, address: u64, data: &mut [u8]) -> Result<(), DmaError> {
        self.accesses += 1;
        self.at(address, data.len())
            .map(|source| data.copy_from_slice(source))
    }

    fn dma_write(&mut self, address: u64, data: &[u8]) -> Result<(), DmaError> {
        self.accesses += 1;
        self.at(address, data.len())
            .map(|target| target.copy_from_slice(data))
    }

    fn interrupt(&mut self, vector: u16) {
        self.interrupts.push(vector);
    }

    fn transmit(&mut self, port: usize, frame: &[u8]) {
        let mut copy = self.spare.pop().unwrap_or_default();
        frame.clone_into(&mut copy);
        self.frames.push((port, copy));
    }

    fn loop_back(&mut self, _: usize, frame: &[u8]) {
        self.looped.push(frame.to_vec());
    }
}

/// The driver's side of a ring in contiguous memory.
#[derive(Clone, Copy, Default)]
pub struct Ring {
    pub id: u32,
    pub address: u64,
    pub size: u32,
    /// Bytes produced on a work queue, or entries consumed on another.
    pub count: u32,
}

impl Ring {
    /// Takes the next entry if its owner bits say that it is new.
    pub fn take<Entry: Layout>(&mut self, machine: &mut Machine) -> Option<Entry> {
        let entries = self.size / size_of::<Entry>() as u32;
        let offset = u64::from(self.count % entries) * size_of::<Entry>() as u64;
        let bytes = machine
            .at(self.address + offset, size_of::<Entry>())
            .unwrap();
        let (owner, lap) = (u32::from(bytes[bytes.len() - 1] >> 5), self.count / entries);
        if owner == lap % 8 {
            return None;
        }
        assert_eq!(owner, (lap + 1) % 8, "the ring has overflowed");
        self.count += 1;
        Entry::read_from_bytes(bytes).ok()
    }

    pub fn put(&mut self, machine: &mut Machine, flags: WqeFlags, oob: &[u8], sges: &[Sge]) {
        let flags = flags
            .with_num_sge(sges.len() as u8)
            .with_inline_oob_size_div4(INLINE_OOB_EXTRA_LARGE.min(oob.len() as u32) / 4);
        let header = WqeHeader {
            flags,
            ..FromZeros::new_zeroed()
        };
        for part in [header.as_bytes(), oob, sges.as_bytes()] {
            let offset = (self.count % self.size) as usize;
            let ring = machine.at(self.address, self.size as usize).unwrap();
            let (first, wrapped) = part.split_at(part.len().min(ring.len() - offset));
            ring[offset..][..first.len()].copy_from_slice(first);
            ring[..wrapped.len()].copy_from_slice(wrapped);
            self.count = self.count.wrapping_add(part.len() as u32);
        }
        self.count = self
            .count
            .wrapping_add(self.count.wrapping_neg() % WQE_BU_SIZE);
    }
}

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
    buffers: [u64; 2],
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
            buffers: [0; 2],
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
        message.header = SmcHeader::new().with_msg_type(kind.0);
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
        header.req.hwc_msg_id = 7;
        header.req.msg_size = (size_of::<RequestHeader>() + body.len()) as u32;
        header.resp.msg_size = (size_of::<ReplyHeader>() + reply_size) as u32;
        header.dev_id.kind = adapter;
        let message = [header.as_bytes(), body].concat();
        self.machine
            .at(self.buffers[0], message.len())
            .unwrap()
            .copy_from_slice(&message);
        let sge = sge(self.buffers[0], self.hwc_key, message.len());
        self.sq
            .put(&mut self.machine, WqeFlags::new(), &[0; 24], &[sge]);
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
        let cqe: Cqe = self.cq.take(&mut self.machine)?;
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
            doorbell_id: registration.db_id,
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
