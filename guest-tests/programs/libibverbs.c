/*
 * Takes rdma-core's provider through the verbs. It destroys all that it has made on every path, so whatever leaks
 * is the provider's. Its arguments are one of `jobs`, at the end, and the index of a GID.
 */
#include <errno.h>
#include <infiniband/manadv.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define DEPTH 8
#define PART 100
#define RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)
#define COUNT(array) (int)(sizeof(array) / sizeof(*(array)))
#define TRY(...) do { int error = (__VA_ARGS__); if (error) { printf("%s: %s\n", #__VA_ARGS__, outcome(error)); return error; } } while (0)
/* It notes how the object is to be destroyed. */
#define MAKE(call, destroy) (errno = 0, keep(call, (int (*)(void *))destroy))
#define NEED(object) do { if (!(object)) return errno ?: EIO; } while (0)

struct end {
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    unsigned char bytes[4096];
};

struct transfer {
    enum ibv_wr_opcode opcode;
    int sends, receives, flags;
    /* These are added to what would be right. */
    int lkey, rkey, receive_lkey, receive_address, receive_length, address, remote_address;
};

static struct ibv_context *context;
static struct ibv_comp_channel *channel;
static struct ibv_pd *pd;
static struct end from, to;
static int gid, signals_all, far_rights = RIGHTS, made_count, undestroyed_count;
static void *volatile undestroyed[64];
static struct {
    void *object;
    int (*destroy)(void *);
} made[64];

static const char *outcome(int error)
{
    return error ? strerror(abs(error)) : "success";
}

static void *keep(void *object, int (*destroy)(void *))
{
    if (object) {
        made[made_count].object = object;
        made[made_count++].destroy = destroy;
    }
    return object;
}

/* A pointer that is left would hide a leak. What cannot be destroyed is still the program's. */
static void destroy_down_to(int count)
{
    while (made_count > count) {
        made_count--;
        if (made[made_count].destroy(made[made_count].object))
            undestroyed[undestroyed_count++ % COUNT(undestroyed)] = made[made_count].object;
        made[made_count].object = NULL;
    }
    from = to = (struct end){};
}

static int modify(struct end *end, enum ibv_qp_state state, int mask)
{
    struct ibv_qp_attr attr = {
        .qp_state = state, .port_num = 1, .qp_access_flags = RIGHTS, .path_mtu = IBV_MTU_1024,
        .dest_qp_num = (end == &from ? &to : &from)->qp->qp_num, .rq_psn = 0xfffffc, .sq_psn = mask & IBV_QP_SQ_PSN ? 0xfffffc : 0,
        .max_dest_rd_atomic = 1, .max_rd_atomic = 1, .min_rnr_timer = 1, .timeout = 14, .retry_cnt = 2, .rnr_retry = 2,
        .ah_attr = { .is_global = 1, .port_num = 1, .grh = { .sgid_index = gid, .hop_limit = 1 } },
    };

    return ibv_query_gid(context, 1, gid, &attr.ah_attr.grh.dgid) ?: ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | mask);
}

static int to_init(struct end *end)
{
    return modify(end, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

static int to_rts(struct end *end)
{
    return modify(end, IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) ?:
           modify(end, IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

static int make_end(struct end *end, int rights)
{
    struct ibv_qp_init_attr attr = { .cap = { DEPTH, DEPTH, 3, 3 }, .qp_type = IBV_QPT_RC, .sq_sig_all = signals_all };

    NEED(end->mr = MAKE(ibv_reg_mr(pd, end->bytes, 2048, rights), ibv_dereg_mr));
    NEED(attr.send_cq = attr.recv_cq = end->cq = MAKE(ibv_create_cq(context, 4 * DEPTH, NULL, channel, 0), ibv_destroy_cq));
    NEED(end->qp = MAKE(ibv_create_qp(pd, &attr), ibv_destroy_qp));
    return 0;
}

static int make_pair(void)
{
    return make_end(&from, RIGHTS) ?: make_end(&to, far_rights) ?: to_init(&from) ?: to_init(&to);
}

static int connect_pair(void)
{
    return make_pair() ?: to_rts(&from) ?: to_rts(&to);
}

/* The parts lie apart, so that each SGE matters. */
static void fill(struct ibv_sge *parts, struct end *end, int key, int address, int length)
{
    for (int at = 0; at < 3; at++)
        parts[at] = (struct ibv_sge){ (uintptr_t)end->bytes + 2 * PART * at + address, PART + length, end->mr->lkey + key };
}

static int receive(struct transfer it)
{
    struct ibv_sge parts[3];
    struct ibv_recv_wr *bad, request = { .wr_id = 2, .sg_list = parts, .num_sge = it.receives };

    fill(parts, &to, it.receive_lkey, it.receive_address, it.receive_length);
    return ibv_post_recv(to.qp, &request, &bad);
}

static int send(struct transfer it)
{
    struct ibv_sge parts[3];
    struct ibv_send_wr *bad, request = {
        .wr_id = 1, .sg_list = parts, .num_sge = it.sends, .opcode = it.opcode, .send_flags = it.flags ^ IBV_SEND_SIGNALED,
        .imm_data = 7, .wr.rdma = { (uintptr_t)to.bytes + it.remote_address, to.mr->rkey + it.rkey },
    };

    for (int at = 0; at < (int)sizeof(from.bytes); at++) {
        from.bytes[at] = at % 251;
        to.bytes[at] = at % 241 + 1;
    }
    fill(parts, &from, it.lkey, it.address, 0);
    return ibv_post_send(from.qp, &request, &bad);
}

/* Returns whether one has come within two seconds. */
static int await(struct end *end, struct ibv_wc *done)
{
    for (int round = 0; round < 11; usleep(1000 << round++))
        if (ibv_poll_cq(end->cq, 1, done) == 1)
            return 1;
    return 0;
}

static int carry(struct transfer it, int posts_receive)
{
    struct ibv_wc sent, received;

    TRY((posts_receive ? receive(it) : 0) ?: send(it));
    if (!await(&from, &sent) || !await(&to, &received) || sent.status || received.status || sent.wr_id != 1 || received.wr_id != 2)
        return EIO;
    for (int at = 0; at < it.sends; at++)
        if (memcmp(from.bytes + 2 * PART * at, to.bytes + (it.opcode == IBV_WR_SEND ? 2 : 1) * PART * at, PART))
            return EBADMSG;
    return (int)received.byte_len == it.sends * PART ? 0 : EBADMSG;
}

static const struct transfer plain = { IBV_WR_SEND, 1, 1 };

static void *allocate(size_t size, void *data)
{
    return memset(aligned_alloc(4096, size), 0, size);
}

static void release(void *buffer, void *data)
{
    free(buffer);
}

/* As DPDK makes them, on the second port. */
static int make_raw(void)
{
    uint8_t key[40] = { 1 };
    struct ibv_qp_init_attr sender = { .cap = { 64, 0, 2 }, .qp_type = IBV_QPT_RAW_PACKET };
    struct ibv_qp_init_attr_ex receiver = {
        .qp_type = IBV_QPT_RAW_PACKET, .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_RX_HASH | IBV_QP_INIT_ATTR_IND_TABLE,
        .rx_hash_conf = { IBV_RX_HASH_FUNC_TOEPLITZ, sizeof(key), key, IBV_RX_HASH_SRC_IPV4 },
    };
    struct ibv_wq_init_attr queue = { .wq_type = IBV_WQT_RQ, .max_wr = 64, .max_sge = 1 };
    struct manadv_obj object = { .qp.out = &(struct manadv_qp){}, .cq.out = &(struct manadv_cq){}, .rwq.out = &(struct manadv_rwq){} };
    struct ibv_parent_domain_init_attr domain = { pd, .comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT, .pd_context = (void *)2 };

    TRY(manadv_set_context_attr(context, MANADV_CTX_ATTR_BUF_ALLOCATORS, &(struct manadv_ctx_allocators){ allocate, release }));
    NEED(receiver.pd = queue.pd = MAKE(ibv_alloc_parent_domain(context, &domain), ibv_dealloc_pd));
    NEED(sender.send_cq = sender.recv_cq = MAKE(ibv_create_cq(context, 64, NULL, NULL, 0), ibv_destroy_cq));
    NEED(object.qp.in = MAKE(ibv_create_qp(queue.pd, &sender), ibv_destroy_qp));
    NEED(object.cq.in = queue.cq = MAKE(ibv_create_cq(context, 64, NULL, NULL, 0), ibv_destroy_cq));
    NEED(object.rwq.in = MAKE(ibv_create_wq(context, &queue), ibv_destroy_wq));
    NEED(receiver.rwq_ind_tbl = MAKE(ibv_create_rwq_ind_table(context, &(struct ibv_rwq_ind_table_init_attr){ 0, &object.rwq.in }),
                                     ibv_destroy_rwq_ind_table));
    NEED(MAKE(ibv_create_qp_ex(context, &receiver), ibv_destroy_qp));
    TRY(manadv_init_obj(&object, MANADV_OBJ_QP | MANADV_OBJ_CQ | MANADV_OBJ_RWQ));
    printf("raw queues: %u sends in %u bytes, %u completions, %u receives in %u bytes\n", object.qp.out->sq_count,
           object.qp.out->sq_size, object.cq.out->count, object.rwq.out->count, object.rwq.out->size);
    return 0;
}

static int wake(void)
{
    struct ibv_cq *cq;
    void *own;

    TRY(ibv_req_notify_cq(to.cq, 0) ?: carry(plain, 1));
    alarm(10);
    TRY(ibv_get_cq_event(channel, &cq, &own));
    alarm(0);
    ibv_ack_cq_events(cq, 1);
    return cq == to.cq ? 0 : EIO;
}

/* It must pass on every release that can be a base, and those before 61 garble a second SGE. */
static int work(void)
{
    struct ibv_device_attr device;
    struct ibv_port_attr port;

    TRY(ibv_query_device(context, &device) ?: ibv_query_port(context, 1, &port));
    TRY(connect_pair() ?: carry(plain, 1) ?: wake());
    TRY(carry((struct transfer){ IBV_WR_RDMA_WRITE_WITH_IMM, 1, 1 }, 1));
    return 0;
}

static unsigned sum(struct end *end)
{
    unsigned sum = 0;

    for (int at = 0; at < (int)sizeof(end->bytes); at++)
        sum = 31 * sum + end->bytes[at];
    return sum;
}

static void tell_completion(struct end *end)
{
    struct ibv_wc done;

    if (!await(end, &done))
        printf("; none");
    else if (done.status)
        printf("; %s", ibv_wc_status_str(done.status));
    else
        printf("; opcode %d of %u bytes, immediate %u", done.opcode, end == &to ? done.byte_len : 0,
               done.wc_flags & IBV_WC_WITH_IMM ? done.imm_data : 0);
}

static void tell_transfer(const char *what, struct transfer it)
{
    int before = made_count, error = connect_pair() ?: receive(it) ?: send(it);

    printf("%s: %s", what, outcome(error));
    if (!error) {
        tell_completion(&from);
        tell_completion(&to);
        printf("; sum of the data %04x", (sum(&from) ^ sum(&to)) % 65521);
    }
    printf("\n");
    destroy_down_to(before);
}

static int tell_transfers(void)
{
#define TELL(opcode, ...) tell_transfer(#opcode " " #__VA_ARGS__, (struct transfer){ IBV_WR_##opcode, __VA_ARGS__ })
#define SHAPES(opcode) TELL(opcode, 0, 0), TELL(opcode, 0, 1), TELL(opcode, 1, 1), TELL(opcode, 2, 3), TELL(opcode, 3, 3)
    SHAPES(SEND), SHAPES(SEND_WITH_IMM), SHAPES(RDMA_WRITE), SHAPES(RDMA_WRITE_WITH_IMM), SHAPES(RDMA_READ);
    TELL(RDMA_WRITE_WITH_IMM, 1, 0), TELL(ATOMIC_FETCH_AND_ADD, 1, 1), TELL(LOCAL_INV, 0, 1), TELL(SEND, 3, 2);
    TELL(SEND, 1, 1, IBV_SEND_SIGNALED), TELL(SEND, 1, 1, IBV_SEND_FENCE), TELL(SEND, 1, 1, IBV_SEND_SOLICITED), TELL(SEND, 1, 1, IBV_SEND_INLINE);
    TELL(SEND, 1, 1, .lkey = 0x10000), TELL(SEND, 1, 1, .address = 2000), TELL(SEND, 1, 1, .receive_lkey = 0x10000);
    TELL(SEND, 1, 1, .receive_address = 2000), TELL(SEND, 1, 1, .receive_length = -1), TELL(RDMA_READ, 1, 1, .lkey = 0x10000);
    TELL(RDMA_WRITE, 1, 1, .rkey = 0x10000), TELL(RDMA_WRITE, 1, 1, .remote_address = 2000), TELL(RDMA_READ, 1, 1, .rkey = 0x10000);
    signals_all = 1;
    tell_transfer("SEND on a QP that signals all", (struct transfer){ IBV_WR_SEND, 1, 1, IBV_SEND_SIGNALED });
    signals_all = far_rights = 0;
    tell_transfer("SEND to memory that is read-only", plain);
    tell_transfer("RDMA_WRITE to memory that is read-only", (struct transfer){ IBV_WR_RDMA_WRITE, 1, 1 });
    return 0;
}

static int carry_many(int count)
{
    while (count--)
        TRY(carry((struct transfer){ IBV_WR_SEND, 1, 1 + count % 3 }, 1));
    return 0;
}

static int overfill(void)
{
    int count = 0;

    while (count < 1000 && !receive(plain))
        count++;
    printf("a queue of %d takes %d receives\n", DEPTH, count);
    return 0;
}

static int flush(void)
{
    TRY(receive(plain) ?: modify(&to, IBV_QPS_ERR, 0));
    printf("a receive on a QP in error");
    tell_completion(&to);
    printf("\n");
    return 0;
}

static int reuse(struct end *end)
{
    return modify(end, IBV_QPS_RESET, 0) ?: to_init(end) ?: to_rts(end);
}

#define STORY(what, calls) do { int before = made_count, result = (calls); printf(what ": %s\n", outcome(result)); destroy_down_to(before); } while (0)

static int tell_states(void)
{
    STORY("a send before RTS", make_pair() ?: send(plain));
    STORY("a receive that is posted in INIT", make_pair() ?: receive(plain) ?: to_rts(&from) ?: to_rts(&to) ?: carry(plain, 0));
    STORY("from INIT to INIT", make_pair() ?: receive(plain) ?: to_init(&to) ?: to_rts(&from) ?: to_rts(&to) ?: carry(plain, 0));
    STORY("from RTS to RTS", connect_pair() ?: carry(plain, 1) ?: modify(&from, IBV_QPS_RTS, IBV_QP_MIN_RNR_TIMER) ?: carry(plain, 1));
    STORY("through RESET", connect_pair() ?: carry(plain, 1) ?: receive(plain) ?: reuse(&from) ?: reuse(&to) ?: carry(plain, 1));
    STORY("round the rings", connect_pair() ?: carry_many(300) ?: wake() ?: wake());
    STORY("a full queue", connect_pair() ?: overfill());
    STORY("a flush", connect_pair() ?: flush());
    return 0;
}

#define OBJECT(what, call, destroy, ...) \
    do { int before = made_count, result = MAKE(call, destroy) ? 0 : errno ?: -1; \
         printf(what ": %s\n", ##__VA_ARGS__, outcome(result)); destroy_down_to(before); } while (0)

static int tell_objects(void)
{
    static const int types[] = { 0, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_RAW_PACKET, IBV_QPT_XRC_SEND, IBV_QPT_DRIVER };
    static const int sizes[] = { 1, 3, 1000, 1 << 20 };
    static const int rights[] = { 0, IBV_ACCESS_REMOTE_WRITE, RIGHTS | IBV_ACCESS_MW_BIND, IBV_ACCESS_ON_DEMAND, IBV_ACCESS_RELAXED_ORDERING };
    struct ibv_device_attr device;
    struct ibv_cq *cq;

    TRY(ibv_query_device(context, &device));
    printf("limits: %d WRs, %d SGEs, %d CQEs\n", device.max_qp_wr, device.max_sge, device.max_cqe);
    NEED(cq = MAKE(ibv_create_cq(context, 64, NULL, NULL, 0), ibv_destroy_cq));
    for (int at = 0; at < COUNT(types); at++) {
        struct ibv_qp_init_attr_ex attr = { NULL, cq, cq, NULL, { 4, 4, 1, 1 }, types[at], .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd };

        OBJECT("a QP of type %d", ibv_create_qp(pd, (void *)&attr), ibv_destroy_qp, types[at]);
        attr.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
        OBJECT("an extended QP of type %d", ibv_create_qp_ex(context, &attr), ibv_destroy_qp, types[at]);
    }
    for (int at = 0; at < COUNT(sizes); at++) {
        int size = sizes[at];

        OBJECT("a CQ of %d", ibv_create_cq(context, size, NULL, NULL, 0), ibv_destroy_cq, size);
        OBJECT("a QP of %d WRs", ibv_create_qp(pd, &(struct ibv_qp_init_attr){ NULL, cq, cq, NULL, { size, size, 1, 1 }, IBV_QPT_RC }), ibv_destroy_qp, size);
        OBJECT("a QP of %d SGEs", ibv_create_qp(pd, &(struct ibv_qp_init_attr){ NULL, cq, cq, NULL, { 4, 4, size - 1, size - 1 }, IBV_QPT_RC }), ibv_destroy_qp, size - 1);
        OBJECT("device memory of %d", ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ size }), ibv_free_dm, size);
    }
    for (int at = 0; at < COUNT(rights); at++)
        OBJECT("an MR with the rights %#x", ibv_reg_mr(pd, from.bytes, PART, rights[at]), ibv_dereg_mr, rights[at]);
    for (int mask = 0; mask < 5; mask++)
        OBJECT("a parent domain with the mask %d", ibv_alloc_parent_domain(context, &(struct ibv_parent_domain_init_attr){ pd, NULL, mask }), ibv_dealloc_pd, mask);
    for (int type = 1; type <= 2; type++)
        OBJECT("a memory window of type %d", ibv_alloc_mw(pd, type), ibv_dealloc_mw, type);
    OBJECT("a CQ on vector 99", ibv_create_cq(context, 8, NULL, NULL, 99), ibv_destroy_cq);
    OBJECT("a WQ with no allocator", ibv_create_wq(context, &(struct ibv_wq_init_attr){ .max_wr = 8, .max_sge = 1, .pd = pd, .cq = cq }), ibv_destroy_wq);
    OBJECT("an SRQ", ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1 } }), ibv_destroy_srq);
    return 0;
}

static const struct {
    const char *name, *device;
    int (*run)(void);
} jobs[] = {
    { "work", "mana_0", work }, { "raw", "manae_0", make_raw }, { "transfers", "mana_0", tell_transfers },
    { "states", "mana_0", tell_states }, { "objects", "mana_0", tell_objects },
};

static int run(int (*job)(void))
{
    NEED(pd = MAKE(ibv_alloc_pd(context), ibv_dealloc_pd));
    NEED(channel = MAKE(ibv_create_comp_channel(context), ibv_destroy_comp_channel));
    return job();
}

int main(int argc, char **argv)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    int job = 0, error;

    /* It needs a few seconds. The time that a driver spins is not skipped. */
    setrlimit(RLIMIT_CPU, &(struct rlimit){ 15, 30 });
    setlinebuf(stdout);
    gid = atoi(argv[2]);
    while (strcmp(argv[1], jobs[job].name))
        job++;
    /* Older drivers have one device for both. */
    for (int at = 0; devices && devices[at] && !context; at++)
        if (!strcmp(devices[at]->name, jobs[job].device) || (!at && !devices[1]))
            context = ibv_open_device(devices[at]);
    ibv_free_device_list(devices);
    if (!context)
        return puts("the device cannot be opened"), 1;
    error = run(jobs[job].run);
    destroy_down_to(0);
    pd = NULL, channel = NULL;
    if (error)
        printf("%s: %s\n", argv[1], outcome(error));
    return ibv_close_device(context) || error || undestroyed_count;
}
