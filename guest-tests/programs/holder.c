#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#define CHECK(condition) ((condition) ? (void)0 : (printf("not so: %s\n", #condition), exit(1)))
/* For a call that returns an error number, and one that returns an object. */
#define TRY(name, ...) printf("%s: %s\n", #name, strerror(name(__VA_ARGS__)))
#define TRY_TO_MAKE(name, ...) printf("%s: %s\n", #name, strerror(name(__VA_ARGS__) ? 0 : errno))

static int has_news(int fd)
{
    return poll(&(struct pollfd){ fd, POLLIN }, 1, 0) == 1;
}

int main(void)
{
    static char data[4096];
    struct sockaddr_in address = { AF_INET, htons(7000), { inet_addr("192.0.2.1") } };
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };
    struct ibv_port_attr port;
    struct ibv_async_event event;
    struct rdma_cm_event *cm_event;
    struct rdma_cm_id *id;
    struct ibv_recv_wr *bad;
    struct ibv_pd *pd;
    struct ibv_mr *mr;
    struct ibv_cq *cq;
    struct ibv_wc wc;

    setlinebuf(stdout);
    CHECK(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) && !rdma_bind_addr(id, (void *)&address));
    CHECK(pd = ibv_alloc_pd(id->verbs));
    CHECK(mr = ibv_reg_mr(pd, data, sizeof(data), IBV_ACCESS_LOCAL_WRITE));
    CHECK(cq = ibv_create_cq(id->verbs, 8, NULL, NULL, 0));
    CHECK(!rdma_create_qp(id, pd, &(struct ibv_qp_init_attr){
        .send_cq = cq, .recv_cq = cq, .cap = { 4, 4, 1, 1 }, .qp_type = IBV_QPT_RC }));
    CHECK(!ibv_post_recv(id->qp, &(struct ibv_recv_wr){}, &bad));
    puts("holding");
    while (access("recovered", F_OK))
        usleep(100000);

    while (has_news(id->verbs->async_fd) && !ibv_get_async_event(id->verbs, &event)) {
        printf("async event: %s\n", ibv_event_type_str(event.event_type));
        ibv_ack_async_event(&event);
    }
    while (has_news(channel->fd) && !rdma_get_cm_event(channel, &cm_event)) {
        printf("cm event: %s\n", rdma_event_str(cm_event->event));
        rdma_ack_cm_event(cm_event);
    }
    printf("ibv_poll_cq: %d completions\n", ibv_poll_cq(cq, 1, &wc));
    TRY(ibv_post_recv, id->qp, &(struct ibv_recv_wr){}, &bad);
    TRY(ibv_query_port, id->verbs, 1, &port);
    TRY_TO_MAKE(ibv_alloc_pd, id->verbs);
    TRY_TO_MAKE(ibv_reg_mr, pd, data, sizeof(data), 0);
    TRY(ibv_modify_qp, id->qp, &attr, IBV_QP_STATE);
    TRY(ibv_destroy_qp, id->qp);
    TRY(ibv_destroy_cq, cq);
    TRY(ibv_dereg_mr, mr);
    TRY(ibv_dealloc_pd, pd);
    puts("done");
}
