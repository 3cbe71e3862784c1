#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <infiniband/verbs.h>

int main(int argc, char **argv)
{
    static char data[32] = "aaaa....bbbb";
    struct ibv_device **device = ibv_get_device_list(NULL);

    while (strcmp(ibv_get_device_name(*device), "mana_0"))
        device++;
    struct ibv_context *context = ibv_open_device(*device);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_mr *mr = ibv_reg_mr(pd, data, sizeof(data), IBV_ACCESS_LOCAL_WRITE);
    struct ibv_cq *cq = ibv_create_cq(context, 8, NULL, NULL, 0);
    struct ibv_qp *qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){
        .send_cq = cq, .recv_cq = cq, .cap = { 4, 4, 2, 2 }, .qp_type = IBV_QPT_RC });

    /* The queue pair is its own peer. */
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT, .port_num = 1, .path_mtu = IBV_MTU_1024, .dest_qp_num = qp->qp_num,
        .ah_attr = { .is_global = 1, .port_num = 1, .grh = { .sgid_index = atoi(argv[1]), .hop_limit = 1 } },
    };
    assert(!ibv_query_gid(context, 1, atoi(argv[1]), &attr.ah_attr.grh.dgid));
    assert(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    attr.qp_state = IBV_QPS_RTR;
    assert(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                          IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    attr.qp_state = IBV_QPS_RTS;
    assert(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                          IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));

    struct ibv_sge sges[] = {
        { (uintptr_t)data, 4, mr->lkey }, { (uintptr_t)data + 8, 4, mr->lkey }, { (uintptr_t)data + 16, 8, mr->lkey },
    };
    struct ibv_recv_wr *bad_receive, receive = { .sg_list = sges + 2, .num_sge = 1 };
    struct ibv_send_wr *bad_send, send = { .sg_list = sges, .num_sge = 2, .opcode = IBV_WR_SEND };
    struct ibv_wc wc;

    assert(!ibv_post_recv(qp, &receive, &bad_receive) && !ibv_post_send(qp, &send, &bad_send));
    while (!ibv_poll_cq(cq, 1, &wc))
        ;
    printf("got %s\n", data + 16);
    return wc.status;
}
