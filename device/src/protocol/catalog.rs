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

#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    pub opcode: Opcode,
    pub name: &'static str,
    pub role: Role,
    request: &'static [Field],
    reply: &'static [Field],
}

impl Layout for () {}

macro_rules! catalog {
    ($($name:ident($request:tt -> $reply:tt) $role:ident,)*) => {
        pub const CATALOG: &[Entry] = &[$(Entry {
            opcode: Opcode::$name,
            name: stringify!($name),
            role: Role::$role,
            request: <$request>::FIELDS,
            reply: <$reply>::FIELDS,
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
    CREATE_MR(CreateMrReq -> CreateMrResp) Creates,
    DESTROY_MR(DestroyMrReq -> ()) Destroys,
    QUERY_HWC_TIMEOUT(QueryHwcTimeout -> QueryHwcTimeout) Other,
    ALLOC_DM(AllocDmReq -> DmRef) Creates,
    DESTROY_DM(DmRef -> ()) Destroys,
    QUERY_DEV_CONFIG(QueryDeviceCfgReq -> QueryDeviceCfgResp) Other,
    QUERY_GF_STAT(QueryStatReq -> QueryGfStatResp) Other,
    CONFIG_VPORT_TX(ConfigVportReq -> ConfigVportResp) Other,
    CREATE_WQ_OBJ(CreateWqObjReq -> CreateWqObjResp) Creates,
    DESTROY_WQ_OBJ(DestroyWqObjReq -> ()) Destroys,
    FENCE_RQ(FenceRqReq -> ()) Other,
    CONFIG_VPORT_RX(CfgRxSteerReq -> ()) Other,
    QUERY_VPORT_CONFIG(QueryVportCfgReq -> QueryVportCfgResp) Other,
    QUERY_LINK_CONFIG(QueryLinkConfigReq -> QueryLinkConfigResp) Other,
    SET_BW_CLAMP(SetBwClampReq -> ()) Other,
    QUERY_PHY_STAT(QueryStatReq -> QueryPhyStatResp) Other,
    REGISTER_FILTER(RegisterFilterReq -> FilterRef) Creates,
    DEREGISTER_FILTER(FilterRef -> ()) Destroys,
    REGISTER_HW_PORT(RegisterHwVportReq -> HwVportRef) Creates,
    DEREGISTER_HW_PORT(HwVportRef -> ()) Destroys,
    GET_ADAPTER_CAP(() -> AdapterCapsResp) Other,
    CREATE_ADAPTER(CreateAdapterReq -> AdapterRef) Creates,
    DESTROY_ADAPTER(AdapterRef -> ()) Destroys,
    CONFIG_IP_ADDR(ConfigAddrReq -> ()) Other,
    CONFIG_MAC_ADDR(ConfigMacAddrReq -> ()) Other,
    CREATE_UD_QP(CreateUdQpReq -> CreateUdQpResp) Creates,
    DESTROY_UD_QP(DestroyQpReq -> ()) Destroys,
    CREATE_CQ(CreateCqReq -> CreateCqResp) Creates,
    DESTROY_CQ(DestroyCqReq -> ()) Destroys,
    CREATE_RC_QP(CreateRcQpReq -> CreateRcQpResp) Creates,
    DESTROY_RNIC_QP(DestroyQpReq -> ()) Destroys,
    SET_QP_STATE(SetQpStateReq -> ()) Other,
    CREATE_UC_QP(CreateUcQpReq -> CreateUcQpResp) Creates,
    QUERY_VF_COUNTERS(AdapterRef -> VfCountersResp) Other,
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

    /// Those of the body, placed as in the whole message.
    pub fn request_fields(&self) -> impl Iterator<Item = Field> + Clone {
        placed(self.request, size_of::<RequestHeader>())
    }

    pub fn reply_fields(&self) -> impl Iterator<Item = Field> + Clone {
        placed(self.reply, size_of::<ReplyHeader>())
    }
}

fn placed(fields: &[Field], offset: usize) -> impl Iterator<Item = Field> + Clone {
    fields
        .iter()
        .filter(|field| !field.is_reserved())
        .map(move |field| field.after(offset))
}
