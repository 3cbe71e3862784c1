#include "loop-qp.h"

int main(int argc, char **argv)
{
    static char data[32] = "aaaa....bbbb";
    struct ibv_context *context = open_mana();
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_mr *mr = ibv_reg_mr(pd, data, sizeof(data), IBV_ACCESS_LOCAL_WRITE);
    struct ibv_cq *cq = ibv_create_cq(context, 8, NULL, NULL, 0);
    struct ibv_qp *qp = loop_qp(pd, cq, cq, atoi(argv[1]));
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
