/* crowd GID_INDEX COMMAND: runs the command while all of its objects exist. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <infiniband/verbs.h>

#define CHECK(condition) ((condition) ? (void)0 : (printf("not so: %s (%m)\n", #condition), exit(1)))

enum { QPS = 900, MRS = 10000 };

static struct ibv_qp *qps[QPS];
static struct ibv_mr *mrs[MRS];
static int source, targets[MRS];

static struct ibv_qp *looped_qp(struct ibv_pd *pd, struct ibv_cq *cq, int gid)
{
    struct ibv_qp_init_attr wanted = { .send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_RC };
    struct ibv_qp_attr attr = {
        .port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE, .path_mtu = IBV_MTU_1024, .timeout = 14,
        .ah_attr = { .is_global = 1, .port_num = 1, .grh = { .sgid_index = gid, .hop_limit = 1 } },
    };
    struct ibv_qp *qp;

    CHECK(qp = ibv_create_qp(pd, &wanted));
    CHECK(!ibv_query_gid(pd->context, 1, gid, &attr.ah_attr.grh.dgid));
    attr.dest_qp_num = qp->qp_num;
    attr.qp_state = IBV_QPS_INIT;
    CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    attr.qp_state = IBV_QPS_RTR;
    CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                    IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    attr.qp_state = IBV_QPS_RTS;
    CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                    IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
    return qp;
}

int main(int argc, char **argv)
{
    struct ibv_device **device = ibv_get_device_list(NULL);
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_mr *own;

    while (*device && strcmp(ibv_get_device_name(*device), "mana_0"))
        device++;
    CHECK(*device && (context = ibv_open_device(*device)) && (pd = ibv_alloc_pd(context)));
    CHECK(cq = ibv_create_cq(context, 16, NULL, NULL, 0));
    CHECK(own = ibv_reg_mr(pd, &source, sizeof(source), 0));
    for (int i = 0; i < QPS; i++)
        qps[i] = looped_qp(pd, cq, atoi(argv[1]));
    for (int i = 0; i < MRS; i++)
        CHECK(mrs[i] = ibv_reg_mr(pd, &targets[i], sizeof(int), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));

    for (int i = 0; i < MRS; i++) {
        struct ibv_sge sge = { (uintptr_t)&source, sizeof(source), own->lkey };
        struct ibv_send_wr *bad, wr = {
            .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED,
            .wr.rdma = { (uintptr_t)&targets[i], mrs[i]->rkey },
        };
        struct ibv_wc wc;
        int count;

        source = i + 1;
        CHECK(!ibv_post_send(qps[i % QPS], &wr, &bad));
        while (!(count = ibv_poll_cq(cq, 1, &wc)))
            usleep(20);
        CHECK(count == 1 && wc.status == IBV_WC_SUCCESS && targets[i] == source);
    }
    return system(argv[2]) != 0;
}
