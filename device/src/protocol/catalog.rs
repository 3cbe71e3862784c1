//! Every request with its layouts, for those who handle all of them alike.

use std::mem::offset_of;

use super::eth::*;
use super::gdma::*;
use super::message::{DeviceType, MsgHeader, Opcode, ReplyHeader, RequestHeader, StatusCode};
use super::rnic::*;
use super::{Field, Layout};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The object that its reply names.
    Creates,
    /// The last object that it names.
    Destroys,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub opcode: Opcode,
    pub name: &'static str,
    pub role: Role,
    pub request: &'static [Field],
    pub reply: &'static [Field],
    /// The versions of the request that a driver is known to send, oldest first, each with
    /// the size of its body.
    pub versions: Versions,
    /// The newest version of the reply.
    pub reply_version: u16,
}

type Versions = &'static [(u16, usize)];

impl Layout for () {}

/// Lets a macro's optional argument stand before its default.
const fn first(choices: &[Versions]) -> Versions {
    choices[0]
}

macro_rules! catalog {
    ($(
        $name:ident($request:tt $([$($version:literal: $size:literal),*])? -> $reply:tt $($newest:literal)?) $role:ident,
    )*) => {
        pub const CATALOG: &[Entry] = &[$(Entry {
            opcode: Opcode::$name,
            name: stringify!($name),
            role: Role::$role,
            request: <$request>::FIELDS,
            reply: <$reply>::FIELDS,
            versions: first(&[$(&[$(($version, $size)),*],)? &[(1, size_of::<$request>())]]),
            reply_version: [$($newest,)? 1][0],
        },)*];
    };
}

catalog! {
    VERIFY_VF_DRIVER_VERSION(VerifyVerReq -> VerifyVerResp) Other,
    QUERY_MAX_RESOURCES(() -> QueryMaxResourcesResp) Other,
    LIST_DEVICES(() -> ListDevicesResp) Other,
    REGISTER_DEVICE(() -> RegisterDeviceResp) Other,
    DEREGISTER_DEVICE(() -> ()) Other,
    GENERATE_TEST_EQE(GenerateTestEventReq -> ()) Other,
    CREATE_QUEUE(CreateQueueReq -> CreateQueueResp) Creates,
    DISABLE_QUEUE(DisableQueueReq -> ()) Destroys,
    ALLOCATE_RESOURCE_RANGE(AllocateResourceRangeReq -> AllocateResourceRangeResp) Creates,
    DESTROY_RESOURCE_RANGE(DestroyResourceRangeReq -> ()) Destroys,
    CREATE_DMA_REGION(CreateDmaRegionReq -> CreateDmaRegionResp) Creates,
    DMA_REGION_ADD_PAGES(DmaRegionAddPagesReq -> ()) Other,
    DESTROY_DMA_REGION(DestroyDmaRegionReq -> ()) Destroys,
    CREATE_PD(CreatePdReq -> CreatePdResp) Creates,
    DESTROY_PD(DestroyPdReq -> ()) Destroys,
    CREATE_MR(CreateMrReq [1: 40, 2: 48] -> CreateMrResp) Creates,
    DESTROY_MR(DestroyMrReq -> ()) Destroys,
    CHANGE_MSIX_FOR_EQ(ChangeMsixReq -> ()) Other,
    QUERY_HWC_TIMEOUT(QueryHwcTimeout -> QueryHwcTimeout) Other,
    ALLOC_DM(AllocDmReq -> DmRef) Creates,
    DESTROY_DM(DmRef -> ()) Destroys,
    QUERY_DEV_CONFIG(QueryDeviceCfgReq -> QueryDeviceCfgResp 4) Other,
    QUERY_GF_STAT(QueryStatReq -> QueryGfStatResp 2) Other,
    CONFIG_VPORT_TX(ConfigVportReq -> ConfigVportResp) Other,
    CREATE_WQ_OBJ(CreateWqObjReq [1: 48, 3: 56] -> CreateWqObjResp 2) Creates,
    DESTROY_WQ_OBJ(DestroyWqObjReq -> ()) Destroys,
    FENCE_RQ(FenceRqReq -> ()) Other,
    CONFIG_VPORT_RX(CfgRxSteerReq [1: 72, 2: 73, 5: 80] -> () 2) Other,
    QUERY_VPORT_CONFIG(QueryVportCfgReq -> QueryVportCfgResp) Other,
    QUERY_LINK_CONFIG(QueryLinkConfigReq -> QueryLinkConfigResp 2) Other,
    SET_BW_CLAMP(SetBwClampReq -> ()) Other,
    QUERY_PHY_STAT(QueryStatReq -> QueryPhyStatResp) Other,
    VTL2_ASSIGN_SERIAL_NUMBER(SerialNumberReq -> ()) Other,
    VTL2_MOVE_FILTER(MoveFilterReq [2: 16] -> ()) Other,
    REGISTER_FILTER(RegisterFilterReq -> FilterRef) Creates,
    DEREGISTER_FILTER(FilterRef -> ()) Destroys,
    REGISTER_HW_PORT(RegisterHwVportReq -> HwVportRef) Creates,
    DEREGISTER_HW_PORT(HwVportRef -> ()) Destroys,
    GET_ADAPTER_CAP(() -> AdapterCapsResp 4) Other,
    CREATE_ADAPTER(CreateAdapterReq [2: 16] -> AdapterRef) Creates,
    DESTROY_ADAPTER(AdapterRef -> ()) Destroys,
    CONFIG_IP_ADDR(ConfigAddrReq -> ()) Other,
    CONFIG_MAC_ADDR(ConfigMacAddrReq -> ()) Other,
    CREATE_UD_QP(CreateUdQpReq [1: 72, 2: 80] -> CreateUdQpResp) Creates,
    DESTROY_UD_QP(DestroyQpReq -> ()) Destroys,
    CREATE_CQ(CreateCqReq -> CreateCqResp) Creates,
    DESTROY_CQ(DestroyCqReq -> ()) Destroys,
    CREATE_RC_QP(CreateRcQpReq -> CreateRcQpResp) Creates,
    DESTROY_RNIC_QP(DestroyQpReq -> ()) Destroys,
    SET_QP_STATE(SetQpStateReq [1: 120, 3: 144] -> ()) Other,
    CREATE_UC_QP(CreateUcQpReq -> CreateUcQpResp) Creates,
    QUERY_VF_COUNTERS(AdapterRef -> VfCountersResp 2) Other,
    QUERY_DEVICE_COUNTERS(AdapterRef -> DeviceCountersResp) Other,
}

pub const REQUEST_HEADER: &[Field] = &[
    Field::bits("msg_version", offset_of!(MsgHeader, msg_version), 0, 16),
    Field::bits("dev_type", offset_of!(RequestHeader, dev_id), 0, 16).with_names(DeviceType::NAMES),
];

pub const HWC_MSG_ID: Field = Field::bits("hwc_msg_id", offset_of!(MsgHeader, hwc_msg_id), 0, 16);

pub const REPLY_HEADER: &[Field] = &[
    HWC_MSG_ID,
    Field::bits("status", offset_of!(ReplyHeader, status), 0, 32).with_names(StatusCode::NAMES),
];

impl Entry {
    pub fn of(opcode: Opcode) -> Option<&'static Self> {
        CATALOG.iter().find(|entry| entry.opcode == opcode)
    }

    /// The newest known version that is not above `version`, and the size of its body.
    pub fn read_as(&self, version: u16) -> Option<(u16, usize)> {
        (self.versions.iter().copied()).rfind(|&(known, _)| known <= version)
    }

    /// Those of the body, placed as in the whole message.
    pub fn request_fields(&self) -> impl Iterator<Item = Field> + Clone {
        // The one structure within another is given whole, and by its parts.
        let path = self.request.iter().filter(|field| field.name == "ah_attr");
        let parts = path.flat_map(|path| {
            placed(
                AhAttr::FIELDS,
                size_of::<RequestHeader>() + path.bytes().start,
            )
        });
        placed(self.request, size_of::<RequestHeader>()).chain(parts)
    }

    pub fn reply_fields(&self) -> impl Iterator<Item = Field> + Clone {
        placed(self.reply, size_of::<ReplyHeader>())
    }
}

/// Whether this field of a request holds the handle or the id of an object.
pub fn names_object(request: &str, field: &str) -> bool {
    let entry = CATALOG.iter().filter(|entry| entry.name == request);
    (entry.flat_map(|entry| entry.request)).any(|it| it.name == field && it.object.is_some())
}

fn placed(fields: &[Field], offset: usize) -> impl Iterator<Item = Field> + Clone {
    fields
        .iter()
        .filter(|field| !field.is_reserved())
        .map(move |field| field.after(offset))
}
