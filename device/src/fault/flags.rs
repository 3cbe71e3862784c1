//! The flags within fields, by the names that rules may give them.

use super::site::{CompletionKind, Site};
use crate::protocol::Field;
use crate::protocol::eth::{PF_FLAG_CQE_8_COALESCING, RxFlags};
use crate::protocol::gdma::*;
use crate::protocol::message::Opcode;
use crate::protocol::rnic::*;

/// Each flag is placed as if its field began the message.
pub fn flags_of(site: Site, field: &Field) -> Vec<Field> {
    let opcode = match site {
        Site::Request(Some(opcode)) => opcode,
        Site::Completion(Some(CompletionKind::Rx)) if field.name == "flags" => {
            return RxFlags::PARTS.to_vec();
        }
        _ => return Vec::new(),
    };
    let masks: &[(_, u64)] = match (opcode, field.name) {
        (Opcode::VERIFY_VF_DRIVER_VERSION, "gd_drv_cap_flags") => {
            &[("hw_vport_link_aware", DRV_CAP_HW_VPORT_LINK_AWARE)]
        }
        (Opcode::VERIFY_VF_DRIVER_VERSION, "pf_cap_flags") => &[
            ("hwc_timeout_reconfig", PF_CAP_HWC_TIMEOUT_RECONFIG),
            ("pages_4mb_1gb_2gb", PF_CAP_PAGES_4MB_1GB_2GB),
            ("dyn_interrupt_moderation", PF_CAP_DYN_INTERRUPT_MODERATION),
        ],
        (Opcode::QUERY_DEV_CONFIG, "pf_cap_flags") => {
            &[("cqe_8_coalescing", PF_FLAG_CQE_8_COALESCING)]
        }
        (Opcode::CREATE_PD, "flags") => &[("allow_gpa_mr", PD_FLAG_ALLOW_GPA_MR.into())],
        (Opcode::CREATE_MR, "access_flags") => &[
            ("local_read", ACCESS_LOCAL_READ.into()),
            ("local_write", ACCESS_LOCAL_WRITE.into()),
            ("remote_read", ACCESS_REMOTE_READ.into()),
            ("remote_write", ACCESS_REMOTE_WRITE.into()),
        ],
        (Opcode::GET_ADAPTER_CAP, "feature_flags") => &[
            ("client_error_cqe_support", FEATURE_CLIENT_ERROR_CQE_SUPPORT),
            ("dev_counters_support", FEATURE_DEV_COUNTERS_SUPPORT),
            ("multi_ports_support", FEATURE_MULTI_PORTS_SUPPORT),
        ],
        (Opcode::CREATE_ADAPTER, "feature_flags") => {
            &[("client_error_cqe_request", FEATURE_CLIENT_ERROR_CQE_REQUEST)]
        }
        (Opcode::CREATE_RC_QP, "flags") => &[("no_fmr", RC_FLAG_NO_FMR)],
        (Opcode::SET_QP_STATE, "qp_access_flags") => &[
            ("remote_write", QP_ACCESS_REMOTE_WRITE.into()),
            ("remote_read", QP_ACCESS_REMOTE_READ.into()),
        ],
        (Opcode::SET_QP_STATE, "attr_mask") => qp_attr::NAMES,
        _ => &[],
    };
    let flag = |&(name, mask): &(_, u64)| Field::bits(name, 0, mask.trailing_zeros() as usize, 1);
    masks.iter().map(flag).collect()
}
