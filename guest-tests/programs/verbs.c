#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <infiniband/verbs.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))
#define LENGTH(array) (sizeof(array) / sizeof(*(array)))
#define MIB (1 << 20)
#define ALL (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)
#define IMMEDIATE 0x01020304
#define SGES 8
#define CQES 64

/* Each end has a context of its own, as two programs would. */
static struct end {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    unsigned char *data;
} a, b;
static union ibv_gid gid;
static int gid_index, size = 65536, rnr_retry = 7;

static void fail(int line, const char *what)
{
    printf("line %d: not so: %s (%m)\n", line, what);
    exit(1);
}

static void open_end(struct end *end)
{
    struct ibv_device **device = ibv_get_device_list(NULL);

    while (*device && strcmp(ibv_get_device_name(*device), "mana_0"))
        device++;
    CHECK(*device && (end->context = ibv_open_device(*device)));
    CHECK(end->pd = ibv_alloc_pd(end->context));
    CHECK(end->data = calloc(1, size));
    CHECK(end->mr = ibv_reg_mr(end->pd, end->data, size, ALL));
    for (gid_index = -1; gid.raw[12] != 192 || gid_index < 0;)
        CHECK(!ibv_query_gid(end->context, 1, ++gid_index, &gid));
}

static void set_state(struct end *end, enum ibv_qp_state state)
{
    CHECK(!ibv_modify_qp(end->qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE));
}

static void connect_end(struct end *end, struct end *peer)
{
    int rc = end->qp->qp_type == IBV_QPT_RC;
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = ALL,
        .path_mtu = IBV_MTU_1024, .dest_qp_num = peer->qp->qp_num,
        .rq_psn = 0xfffff0, .sq_psn = 0xfffff0, .max_rd_atomic = 4, .max_dest_rd_atomic = 4,
        .min_rnr_timer = 12, .timeout = 14, .retry_cnt = 3, .rnr_retry = rnr_retry,
        .ah_attr = { .is_global = 1, .port_num = 1,
                     .grh = { .dgid = gid, .sgid_index = gid_index, .hop_limit = 1 } },
    };

    CHECK(!ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    attr.qp_state = IBV_QPS_RTR;
    CHECK(!ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                         IBV_QP_RQ_PSN | rc * (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)));
    attr.qp_state = IBV_QPS_RTS;
    CHECK(!ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN |
                         rc * (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)));
}

/* Joins the ends by new queue pairs. a's data has no zeros, and b's nothing else. */
static void pair(enum ibv_qp_type type)
{
    for (struct end *end = &a; end; end = end == &a ? &b : NULL) {
        struct ibv_qp_init_attr attr = { .qp_type = type, .sq_sig_all = 1, .cap = { 128, 128, SGES, SGES } };

        if (!end->context)
            open_end(end);
        CHECK(!end->qp || (!ibv_destroy_qp(end->qp) && !ibv_destroy_cq(end->cq)));
        CHECK(end->cq = attr.send_cq = attr.recv_cq = ibv_create_cq(end->context, CQES, NULL, NULL, 0));
        CHECK(end->qp = ibv_create_qp(end->pd, &attr));
    }
    connect_end(&a, &b);
    connect_end(&b, &a);
    for (int i = 0; i < size; i++)
        a.data[i] = 1 + i % 251;
    memset(b.data, 0, size);
}

static struct ibv_sge part(struct ibv_mr *mr, int offset, int length)
{
    return (struct ibv_sge){ (uintptr_t)mr->addr + offset, length, mr->lkey };
}

/* Cuts a buffer into SGEs, at places that differ with the skew. */
static int cut(struct ibv_sge whole, int skew, struct ibv_sge *sges)
{
    int count = 0;

    for (; whole.length; whole.addr += sges[count].length, whole.length -= sges[count++].length) {
        sges[count] = whole;
        if (count < SGES - 1)
            sges[count].length = whole.length / skew + 1;
    }
    return count;
}

static void post(enum ibv_wr_opcode opcode, struct ibv_sge local, struct ibv_sge remote, int flags)
{
    struct ibv_sge sges[SGES];
    struct ibv_send_wr *bad, wr = {
        .opcode = opcode, .sg_list = sges, .num_sge = cut(local, 3, sges), .send_flags = flags,
        .imm_data = IMMEDIATE, .wr.rdma = { remote.addr, remote.lkey },
    };

    CHECK(!ibv_post_send(a.qp, &wr, &bad));
}

static void send_bytes(int length)
{
    post(IBV_WR_SEND, part(a.mr, 0, length), part(b.mr, 0, 0), 0);
}

static void receive(struct end *end, struct ibv_sge buffer)
{
    struct ibv_sge sges[SGES];
    struct ibv_recv_wr *bad, wr = { .sg_list = sges, .num_sge = cut(buffer, 5, sges) };

    CHECK(!ibv_post_recv(end->qp, &wr, &bad));
}

#define EXPECT(end, status) expect(__LINE__, &end, IBV_WC_##status)
static struct ibv_wc expect(int line, struct end *end, enum ibv_wc_status status)
{
    struct ibv_wc wc;
    int count;

    while (!(count = ibv_poll_cq(end->cq, 1, &wc)))
        ;
    CHECK(count == 1);
    printf("line %d: %s, vendor code %#x\n", line, ibv_wc_status_str(wc.status), wc.vendor_err);
    if (wc.status != status)
        fail(line, ibv_wc_status_str(status));
    return wc;
}

static int untouched(void)
{
    return !b.data[0] && !memcmp(b.data, b.data + 1, size - 1);
}

static void transfers(void)
{
    static const int lengths[] = { 0, 1, 1023, 1024, 1025, 100001, 16 * MIB };
    static const enum ibv_wr_opcode opcodes[] = {
        IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ,
    };

    size = 16 * MIB + 1;
    for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UC; type++) {
        pair(type);
        for (int i = 0; i < LENGTH(lengths); i++) {
            for (int j = 0; j < LENGTH(opcodes) - (type == IBV_QPT_UC); j++) {
                int length = lengths[i], is_read = opcodes[j] == IBV_WR_RDMA_READ;
                int has_immediate = j % 2, needs_receive = j < 2 || has_immediate;
                struct ibv_wc wc;

                /* A READ brings back what the WRITE before it took there. */
                memset(is_read ? a.data : b.data, 0, length);
                if (needs_receive)
                    receive(&b, part(b.mr, 0, j < 2 ? length : 0));
                post(opcodes[j], part(a.mr, 0, length), part(b.mr, 0, length), 0);
                EXPECT(a, SUCCESS);
                if (needs_receive) {
                    wc = EXPECT(b, SUCCESS);
                    CHECK(wc.byte_len == length);
                    CHECK(wc.opcode == (j < 2 ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM));
                    CHECK(has_immediate ? wc.wc_flags == IBV_WC_WITH_IMM && wc.imm_data == IMMEDIATE : !wc.wc_flags);
                } else if (type == IBV_QPT_UC) {
                    /* Nothing tells of a UC WRITE's arrival but what follows it. */
                    receive(&b, part(b.mr, 0, 0));
                    send_bytes(0);
                    EXPECT(a, SUCCESS);
                    EXPECT(b, SUCCESS);
                }
                CHECK(!memcmp(a.data, b.data, length) && !b.data[length] && (!length || b.data[length - 1]));
            }
        }
    }
}

static void fence(void)
{
    size = 2 * MIB;
    pair(IBV_QPT_RC);
    memset(b.data, 0xee, MIB);
    receive(&b, part(b.mr, MIB, 64));
    post(IBV_WR_RDMA_READ, part(a.mr, 0, MIB), part(b.mr, 0, MIB), 0);
    post(IBV_WR_SEND, part(a.mr, MIB - 64, 64), part(b.mr, 0, 0), IBV_SEND_FENCE);
    CHECK(EXPECT(a, SUCCESS).opcode == IBV_WC_RDMA_READ);
    CHECK(EXPECT(a, SUCCESS).opcode == IBV_WC_SEND);
    EXPECT(b, SUCCESS);
    CHECK(!memcmp(b.data, b.data + MIB, 64));
}

/* The first of three WRs waits for a receive, so all are posted before one fails. */
static void refuse(int line, enum ibv_wr_opcode opcode, struct ibv_sge local, struct ibv_sge remote,
                   enum ibv_wc_status status)
{
    pair(IBV_QPT_RC);
    send_bytes(0);
    post(opcode, local, remote, 0);
    send_bytes(0);
    receive(&b, part(b.mr, 0, 0));
    expect(line, &a, IBV_WC_SUCCESS);
    expect(line, &a, status);
    expect(line, &a, IBV_WC_WR_FLUSH_ERR);
    CHECK(untouched() && a.data[0] == 1);
}
#define REFUSE(opcode, local, remote, status) refuse(__LINE__, IBV_WR_##opcode, local, remote, IBV_WC_##status)

/* The buffer of an end: through an MR that is gone, of another PD, and with no rights. */
static void bad_buffers(struct end *end, struct ibv_sge bad[3])
{
    struct ibv_mr *gone, *foreign, *locked;

    pair(IBV_QPT_RC);
    CHECK(gone = ibv_reg_mr(end->pd, end->data, size, ALL));
    CHECK(foreign = ibv_reg_mr(ibv_alloc_pd(end->context), end->data, size, ALL));
    CHECK(locked = ibv_reg_mr(end->pd, end->data, size, 0));
    bad[0] = part(gone, 0, 5000), bad[1] = part(foreign, 0, 5000), bad[2] = part(locked, 0, 5000);
    CHECK(!ibv_dereg_mr(gone));
}

static void local(void)
{
    struct ibv_sge bad[3];

    bad_buffers(&a, bad);
    REFUSE(RDMA_WRITE, bad[0], part(b.mr, 0, 0), LOC_PROT_ERR);
    REFUSE(RDMA_WRITE, bad[1], part(b.mr, 0, 0), LOC_PROT_ERR);
    REFUSE(RDMA_READ, bad[2], part(b.mr, 0, 0), LOC_PROT_ERR);
    REFUSE(RDMA_WRITE, part(a.mr, 1, size), part(b.mr, 0, 0), LOC_PROT_ERR);
    REFUSE(RDMA_WRITE, part(a.mr, 0, 16 * MIB + 1), part(b.mr, 0, 0), LOC_QP_OP_ERR);
}

static void remote(void)
{
    struct ibv_sge bad[3];

    bad_buffers(&b, bad);
    for (int i = 0; i < 3; i++) {
        REFUSE(RDMA_WRITE, part(a.mr, 0, 5000), bad[i], REM_ACCESS_ERR);
        REFUSE(RDMA_READ, part(a.mr, 0, 5000), bad[i], REM_ACCESS_ERR);
    }
    REFUSE(RDMA_WRITE, part(a.mr, 0, size), part(b.mr, 1, 0), REM_ACCESS_ERR);
    REFUSE(RDMA_READ, part(a.mr, 0, size), part(b.mr, 1, 0), REM_ACCESS_ERR);
}

static void receiver(void)
{
    struct ibv_sge bad[3];

    bad_buffers(&b, bad);
    for (int i = 0; i < 3; i++) {
        pair(IBV_QPT_RC);
        receive(&b, bad[i]);
        send_bytes(100);
        expect(__LINE__, &b, i < 2 ? IBV_WC_LOC_PROT_ERR : IBV_WC_LOC_ACCESS_ERR);
        EXPECT(a, REM_OP_ERR);
        CHECK(untouched());
    }

    /* rdma-core reports the NAK for an invalid request as an operational error. */
    pair(IBV_QPT_RC);
    receive(&b, part(b.mr, 0, 99));
    send_bytes(100);
    EXPECT(b, LOC_LEN_ERR);
    CHECK(EXPECT(a, REM_OP_ERR).vendor_err == 0x161);

    rnr_retry = 2;
    pair(IBV_QPT_RC);
    send_bytes(100);
    EXPECT(a, RNR_RETRY_EXC_ERR);

    pair(IBV_QPT_RC);
    set_state(&b, IBV_QPS_RESET);
    send_bytes(100);
    EXPECT(a, RETRY_EXC_ERR);
}

static void flush(void)
{
    struct ibv_wc wc;

    pair(IBV_QPT_RC);
    for (int i = 0; i < 3; i++) {
        send_bytes(100);
        receive(&a, part(a.mr, 0, 100));
    }
    set_state(&a, IBV_QPS_ERR);
    for (int i = 0; i < 6; i++)
        EXPECT(a, WR_FLUSH_ERR);
    CHECK(ibv_poll_cq(a.cq, 1, &wc) == 0);

    set_state(&a, IBV_QPS_RESET);
    set_state(&b, IBV_QPS_RESET);
    connect_end(&a, &b);
    connect_end(&b, &a);
    receive(&b, part(b.mr, 0, 100));
    send_bytes(100);
    EXPECT(a, SUCCESS);
    EXPECT(b, SUCCESS);
    CHECK(!memcmp(a.data, b.data, 100));
}

static void fatal(void)
{
    struct ibv_async_event event;

    pair(IBV_QPT_RC);
    REFUSE(RDMA_WRITE, part(a.mr, 0, size), part(b.mr, 1, 0), REM_ACCESS_ERR);
    CHECK(!ibv_get_async_event(b.context, &event));
    CHECK(event.event_type == IBV_EVENT_QP_FATAL && event.element.qp == b.qp);
    CHECK(poll(&(struct pollfd){ a.context->async_fd, POLLIN }, 1, 0) == 0);
}

static void overflow(void)
{
    struct ibv_wc wc;

    pair(IBV_QPT_RC);
    for (int i = 0; i <= CQES; i++) {
        receive(&b, part(b.mr, 0, 0));
        send_bytes(0);
        EXPECT(a, SUCCESS);
    }
    CHECK(ibv_poll_cq(b.cq, 1, &wc) < 0);
}

static void memory(void)
{
    struct ibv_dm *dm;
    struct ibv_mr *mr;
    struct ibv_mw *mw;

    pair(IBV_QPT_RC);
    CHECK(dm = ibv_alloc_dm(b.context, &(struct ibv_alloc_dm_attr){ .length = 8192 }));
    CHECK(mr = ibv_reg_dm_mr(b.pd, dm, 4096, 4096, ALL | IBV_ACCESS_ZERO_BASED));
    post(IBV_WR_RDMA_WRITE, part(a.mr, 0, 4000), part(mr, 96, 0), 0);
    post(IBV_WR_RDMA_READ, part(a.mr, 5000, 4000), part(mr, 96, 0), 0);
    EXPECT(a, SUCCESS);
    EXPECT(a, SUCCESS);
    CHECK(!memcmp(a.data, a.data + 5000, 4000));
    REFUSE(RDMA_WRITE, part(a.mr, 0, 4000), part(mr, 97, 0), REM_ACCESS_ERR);
    CHECK(!ibv_dereg_mr(mr) && !ibv_free_dm(dm));

    for (enum ibv_mw_type type = IBV_MW_TYPE_1; type <= IBV_MW_TYPE_2; type++) {
        CHECK(mw = ibv_alloc_mw(b.pd, type));
        REFUSE(RDMA_WRITE, part(a.mr, 0, 1), ((struct ibv_sge){ (uintptr_t)b.data, 1, mw->rkey }), REM_ACCESS_ERR);
        CHECK(!ibv_dealloc_mw(mw));
    }
}

int main(int argc, char **argv)
{
#define CASE(name) if (!strcmp(argv[1], #name)) return name(), 0
    setlinebuf(stdout);
    CASE(transfers);
    CASE(fence);
    CASE(local);
    CASE(remote);
    CASE(receiver);
    CASE(flush);
    CASE(fatal);
    CASE(overflow);
    CASE(memory);
    return 2;
}
