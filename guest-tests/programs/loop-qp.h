#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <infiniband/verbs.h>

static struct ibv_context *open_mana(void)
{
    struct ibv_device **device = ibv_get_device_list(NULL);

    while (strcmp(ibv_get_device_name(*device), "mana_0"))
        device++;
    return ibv_open_device(*device);
}

/* An RC queue pair that is its own peer. */
static struct ibv_qp *loop_qp(struct ibv_pd *pd, struct ibv_cq *send_cq, struct ibv_cq *recv_cq, int gid)
{
    struct ibv_qp *qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){
        .send_cq = send_cq, .recv_cq = recv_cq, .cap = { 4, 4, 2, 2 }, .qp_type = IBV_QPT_RC });
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT, .port_num = 1, .path_mtu = IBV_MTU_1024, .dest_qp_num = qp->qp_num,
        .ah_attr = { .is_global = 1, .port_num = 1, .grh = { .sgid_index = gid, .hop_limit = 1 } },
    };
    assert(!ibv_query_gid(pd->context, 1, gid, &attr.ah_attr.grh.dgid));
    assert(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    attr.qp_state = IBV_QPS_RTR;
    assert(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                          IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    attr.qp_state = IBV_QPS_RTS;
    assert(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                          IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
    return qp;
}
