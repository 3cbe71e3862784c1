//! The commands that the drivers serve, as `rdma/ib_user_verbs.h`, `rdma/ib_user_ioctl_cmds.h` and
//! `rdma/mana-abi.h` lay them out, each with values that work.

use super::layout::Usual::{
    DmaBuf, Flags, GidIndex, Key, Memory, NewHandle, Number, Object, QpType,
};
use super::layout::Way::{Extended, Method, Write};
use super::layout::{Command, DriverPart, Field, Usual, Way};

pub const DEVICES: [&str; 2] = ["mana_0", "manae_0"];
pub const RAW_PACKET: u8 = 8;
const PAGE: i64 = 4096;
/// The first port is up for its GID, and a raw queue pair needs one that is down.
const IDLE_PORT: i64 = 2;

const fn field(name: &'static str, size: usize, usual: Usual) -> Field {
    Field { name, size, usual }
}

const fn number(name: &'static str, size: usize, usual: i64) -> Field {
    field(name, size, Number(usual))
}

const fn zeros(size: usize) -> Field {
    number("", size, 0)
}

const NOTHING: DriverPart = part(&[], 0);

const fn part(fields: &'static [Field], answer_size: u16) -> DriverPart {
    DriverPart {
        fields,
        answer_size,
        qp_type: 0,
        after: None,
    }
}

const fn command(name: &'static str, way: Way, kind: &'static str, answer_size: u16) -> Command {
    Command {
        name,
        way,
        kind,
        device: DEVICES[0],
        fields: &[],
        answer_size,
        handle_at: Some(0),
        driver: NOTHING,
    }
}

const PD: Field = field("pd_handle", 4, Object("alloc-pd", 1));
const ACCESS: Field = field("access_flags", 4, Flags(1));

const fn create_qp(name: &'static str, qp_type: u8, driver: DriverPart) -> Command {
    const FIELDS: &[Field] = &[
        zeros(8),
        PD,
        field("send_cq_handle", 4, Object("create-cq", 0)),
        field("recv_cq_handle", 4, Object("create-cq", 0)),
        zeros(4),
        number("max_send_wr", 4, 4),
        number("max_recv_wr", 4, 4),
        number("max_send_sge", 4, 1),
        number("max_recv_sge", 4, 1),
        number("max_inline_data", 4, 0),
    ];
    Command {
        fields: const { &[FIELDS, QP_KIND, &[zeros(4), QP_FLAGS, zeros(8)]] },
        driver: DriverPart { qp_type, ..driver },
        ..command(name, Extended(24), "qp", 40)
    }
}

const QP_KIND: &[Field] = &[
    number("sq_sig_all", 1, 0),
    field("qp_type", 1, QpType),
    zeros(2),
];
const QP_FLAGS: Field = number("create_flags", 4, 0);

const fn modify_qp(name: &'static str, fields: &'static [&'static [Field]]) -> Command {
    Command {
        fields,
        handle_at: None,
        ..command(name, Extended(26), "qp", 8)
    }
}

/// That of 192.0.2.1, which is the port's own.
const GID: &[Field] = &[
    zeros(8),
    number("", 8, i64::from_le_bytes([0, 0, 255, 255, 192, 0, 2, 1])),
];

const fn qp(command: &'static str) -> Field {
    field("qp_handle", 4, Object(command, 0))
}

const fn mask(usual: i64) -> Field {
    field("attr_mask", 4, Flags(usual))
}

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    Command {
        fields: &[&[number("comp_mask", 4, 0), zeros(4)]],
        ..command("query-device", Extended(1), "", 304)
    },
    Command {
        fields: &[&[number("port_num", 1, 1), zeros(7)]],
        ..command("query-port", Write(2), "", 40)
    },
    Command {
        driver: part(&[number("comp_mask", 4, 0), number("reserved", 4, 0)], 8),
        ..command("alloc-pd", Write(3), "pd", 4)
    },
    Command {
        fields: &[&[
            field("start", 8, Memory), number("length", 8, 16 * PAGE), field("hca_va", 8, Memory), PD, ACCESS,
        ]],
        ..command("reg-mr", Write(9), "mr", 12)
    },
    Command {
        fields: &[&[PD, number("mw_type", 1, 2), zeros(3)]],
        ..command("alloc-mw", Write(14), "mw", 8)
    },
    Command {
        fields: &[&[field("", 4, NewHandle), number("length", 8, PAGE), number("alignment", 4, 0)]],
        ..command("alloc-dm", Method([14, 0]), "dm", 0)
    },
    Command {
        fields: &[&[
            field("", 4, NewHandle), number("offset", 8, 0), number("length", 8, PAGE), PD,
            field("access_flags", 4, Flags(0x21)), field("dm_handle", 4, Object("alloc-dm", 0)),
            field("", 4, Key), field("", 4, Key),
        ]],
        ..command("reg-dm-mr", Method([7, 0]), "mr", 0)
    },
    Command {
        fields: &[&[
            field("", 4, NewHandle), PD, number("offset", 8, 0), number("length", 8, 4 * PAGE), number("iova", 8, 0),
            field("", 4, DmaBuf), ACCESS, field("", 4, Key), field("", 4, Key),
        ]],
        ..command("reg-dmabuf-mr", Method([7, 4]), "mr", 0)
    },
    Command {
        fields: &[&[zeros(8), PD, zeros(4)], GID, &[
            zeros(4), field("sgid_index", 1, GidIndex), number("", 1, 64), zeros(7), number("is_global", 1, 1),
            number("port_num", 1, 1), zeros(1),
        ]],
        ..command("create-ah", Write(5), "ah", 4)
    },
    Command {
        fields: &[&[
            zeros(8), number("cqe", 4, 64), number("comp_vector", 4, 0), number("", 4, -1), zeros(4),
            number("flags", 4, 0), zeros(4),
        ]],
        driver: part(&[
            field("buf_addr", 8, Memory), number("comp_mask", 2, 1), number("reserved0", 2, 0), zeros(4),
        ], 8),
        ..command("create-cq", Extended(18), "cq", 16)
    },
    create_qp("create-rc-qp", 2, part(&[
        field("queue_buf0", 8, Memory), field("", 8, Memory), field("", 8, Memory),
        field("queue_buf3", 8, Memory), number("queue_size0", 4, PAGE), number("queue_size1", 4, PAGE),
        number("queue_size2", 4, PAGE), number("queue_size3", 4, PAGE),
    ], 16)),
    create_qp("create-uc-qp", 3, part(&[
        field("queue_buf0", 8, Memory), field("", 8, Memory), field("queue_buf2", 8, Memory),
        number("queue_size0", 4, PAGE), number("queue_size1", 4, PAGE), number("queue_size2", 4, PAGE),
        number("comp_mask", 4, 0),
    ], 16)),
    modify_qp("modify-qp-to-init", &[&[
        zeros(64), qp("create-rc-qp"), mask(0x39), zeros(16), field("qp_access_flags", 4, Flags(0)),
        number("pkey_index", 2, 0), zeros(2), number("qp_state", 1, 1), zeros(7), number("port_num", 1, 1), zeros(15),
    ]]),
    modify_qp("modify-qp-to-rtr", &[GID, &[
        number("flow_label", 4, 7), zeros(4), field("sgid_index", 1, GidIndex), number("hop_limit", 1, 64),
        field("traffic_class", 1, Flags(0)), number("sl", 1, 0), zeros(2), number("is_global", 1, 1),
        number("dest_port_num", 1, 1), zeros(32),
        qp("modify-qp-to-init"), mask(0x12_9181), zeros(4), number("rq_psn", 4, 0), zeros(4),
        number("dest_qp_num", 4, 100), zeros(8), number("qp_state", 1, 2), zeros(1), number("path_mtu", 1, 3), zeros(3),
        number("max_dest_rd_atomic", 1, 1), number("min_rnr_timer", 1, 12), zeros(16),
    ]]),
    modify_qp("modify-qp-to-rts", &[&[
        zeros(64), qp("modify-qp-to-rtr"), mask(0x1_2e01), zeros(8), number("sq_psn", 4, 0), zeros(12),
        number("qp_state", 1, 3), zeros(4), number("max_rd_atomic", 1, 1), zeros(3), number("timeout", 1, 14),
        number("retry_cnt", 1, 7), number("rnr_retry", 1, 6), zeros(4), number("rate_limit", 4, 0), zeros(4),
    ]]),
    Command {
        device: DEVICES[1],
        ..create_qp("create-raw-qp", RAW_PACKET, part(&[
            field("sq_buf_addr", 8, Memory), number("sq_buf_size", 4, PAGE), number("port", 4, IDLE_PORT),
        ], 16))
    },
    Command {
        device: DEVICES[1],
        fields: &[&[
            zeros(4), number("wq_type", 4, 0), zeros(8), PD, field("cq_handle", 4, Object("create-cq", 0)),
            number("max_wr", 4, 4), number("max_sge", 4, 1), number("create_flags", 4, 0), zeros(4),
        ]],
        handle_at: Some(2),
        driver: part(&[field("wq_buf_addr", 8, Memory), number("wq_buf_size", 4, PAGE), number("reserved", 4, 0)], 0),
        ..command("create-wq", Extended(52), "wq", 24)
    },
    Command {
        device: DEVICES[1],
        fields: &[&[number("", 4, 1), field("wq_handle", 4, Object("create-wq", 0)), number("wq_state", 4, 1), zeros(12)]],
        handle_at: None,
        ..command("modify-wq", Extended(53), "", 0)
    },
    Command {
        device: DEVICES[1],
        fields: &[&[
            zeros(4), number("log_ind_tbl_size", 4, 1), field("wq_handle0", 4, Object("create-wq", 2)),
            field("wq_handle1", 4, Object("create-wq", 3)),
        ]],
        handle_at: Some(2),
        ..command("create-ind-table", Extended(55), "table", 16)
    },
    Command {
        device: DEVICES[1],
        fields: &[
            &[
                zeros(8), PD, zeros(12), number("max_send_wr", 4, 0), number("max_recv_wr", 4, 0), zeros(4),
                number("max_recv_sge", 4, 0), zeros(4),
            ],
            QP_KIND,
            &[number("comp_mask", 4, 1), QP_FLAGS, field("rwq_ind_tbl_handle", 4, Object("create-ind-table", 0)), zeros(4)],
        ],
        ..create_qp("create-rss-qp", RAW_PACKET, DriverPart {
            after: Some("create-raw-qp"),
            ..part(&[
                number("rx_hash_fields_mask", 8, 0), number("rx_hash_function", 1, 1), zeros(7),
                number("rx_hash_key_len", 4, 40), zeros(40), number("port", 4, IDLE_PORT),
            ], 520)
        })
    },
];
