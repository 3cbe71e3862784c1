/* late-arm GID: waits for an event, polls through five laps of its CQ, and waits for another. */
#include <poll.h>

#include "loop-qp.h"

enum { ENTRIES = 64, PATIENCE_MS = 10000 };

static struct ibv_qp *qp;
static struct ibv_sge sge;

static void transfer(void)
{
    struct ibv_recv_wr *bad_receive, receive = { .sg_list = &sge, .num_sge = 1 };
    struct ibv_send_wr *bad_send, send = {
        .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED };
    struct ibv_cq *cqs[] = { qp->recv_cq, qp->send_cq };
    struct ibv_wc wc;

    assert(!ibv_post_recv(qp, &receive, &bad_receive) && !ibv_post_send(qp, &send, &bad_send));
    for (int i = 0; i < 2; i++) {
        while (!ibv_poll_cq(cqs[i], 1, &wc))
            ;
        assert(!wc.status);
    }
}

int main(int argc, char **argv)
{
    static char data[8];
    struct ibv_context *context = open_mana();
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_mr *mr = ibv_reg_mr(pd, data, sizeof(data), IBV_ACCESS_LOCAL_WRITE);
    struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
    struct ibv_cq *cq = ibv_create_cq(context, ENTRIES, NULL, channel, 0);
    void *unused;

    qp = loop_qp(pd, ibv_create_cq(context, ENTRIES, NULL, NULL, 0), cq, atoi(argv[1]));
    sge = (struct ibv_sge){ (uintptr_t)data, sizeof(data), mr->lkey };
    for (int events = 1; events <= 2; events++) {
        assert(!ibv_req_notify_cq(cq, 0));
        transfer();
        if (!poll(&(struct pollfd){ channel->fd, POLLIN }, 1, PATIENCE_MS))
            return 1;
        assert(!ibv_get_cq_event(channel, &cq, &unused));
        ibv_ack_cq_events(cq, 1);
        printf("events so far: %d\n", events);
        fflush(stdout);
        /* Five laps are more than the hardware can tell from three laps back. */
        for (int i = 1; events == 1 && i < 5 * ENTRIES; i++)
            transfer();
    }
}
