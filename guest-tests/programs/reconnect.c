#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <arpa/inet.h>
#include <rdma/rdma_verbs.h>

#define CHECK(condition) ((condition) ? (void)0 : (printf("not so: %s (%m)\n", #condition), exit(1)))

static struct rdma_event_channel *channel;
static struct rdma_cm_id *listener, *client, *server;

static struct rdma_cm_id *expect(enum rdma_cm_event_type type)
{
    struct rdma_cm_event *event;
    struct rdma_cm_id *id;

    CHECK(!rdma_get_cm_event(channel, &event));
    puts(rdma_event_str(event->event));
    CHECK(event->event == type);
    id = event->id;
    rdma_ack_cm_event(event);
    return id;
}

static void connect_and_send(void)
{
    static char data[2][16];
    struct sockaddr_in address = { AF_INET, htons(7000), { inet_addr("192.0.2.1") } };
    const struct ibv_qp_init_attr wanted = { .cap = { 4, 4, 1, 1 }, .qp_type = IBV_QPT_RC };
    struct ibv_qp_init_attr attrs[] = { wanted, wanted };
    struct ibv_mr *mr;
    struct ibv_wc wc;

    CHECK(!rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
    CHECK(!rdma_bind_addr(listener, (void *)&address) && !rdma_listen(listener, 1));
    CHECK(!rdma_create_id(channel, &client, NULL, RDMA_PS_TCP));
    CHECK(!rdma_resolve_addr(client, NULL, (void *)&address, 30000));
    expect(RDMA_CM_EVENT_ADDR_RESOLVED);
    CHECK(!rdma_resolve_route(client, 30000));
    expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
    CHECK(!rdma_create_qp(client, NULL, &attrs[0]) && !rdma_connect(client, NULL));
    server = expect(RDMA_CM_EVENT_CONNECT_REQUEST);
    CHECK(!rdma_create_qp(server, NULL, &attrs[1]) && !rdma_accept(server, NULL));
    expect(RDMA_CM_EVENT_ESTABLISHED);
    expect(RDMA_CM_EVENT_ESTABLISHED);

    memset(data, 0, sizeof(data));
    strcpy(data[0], "it has arrived");
    CHECK(mr = rdma_reg_msgs(client, data, sizeof(data)));
    CHECK(!rdma_post_recv(server, NULL, data[1], 16, mr) && !rdma_post_send(client, NULL, data[0], 16, mr, 0));
    CHECK(rdma_get_recv_comp(server, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
    puts(data[1]);
}

int main(void)
{
    struct rdma_cm_event *event;
    struct ibv_context *old;
    int removed = 0;

    setlinebuf(stdout);
    CHECK(channel = rdma_create_event_channel());
    connect_and_send();
    old = client->verbs;
    while (removed < 3 && !rdma_get_cm_event(channel, &event)) {
        puts(rdma_event_str(event->event));
        removed += event->event == RDMA_CM_EVENT_DEVICE_REMOVAL;
        rdma_ack_cm_event(event);
    }
    while (access("recovered", F_OK))
        usleep(100000);

    printf("ibv_alloc_pd on the old context: %s\n", strerror(ibv_alloc_pd(old) ? 0 : errno));
    connect_and_send();
    printf("done, on %s context\n", client->verbs == old ? "the old" : "a new");
}
