/*
 * Takes DPDK's ports through resets as the ethdev API tells a program to, whether the driver recovers by itself or
 * reports a removal. It sleeps while it waits, so that the guest's time can be skipped. Each argument is one of
 * `orders`, at the end, or a setting such as queues=4, or shell after a "!". An order after a "?" may fail.
 * DPDK gets the first ports, and the kernel's next one is the far end.
 */
#define _GNU_SOURCE
#include <net/if.h>
#include <netpacket/packet.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <sys/resource.h>
#include <unistd.h>

#include <rte_dev.h>
#include <rte_eal.h>
#include <rte_ethdev.h>
#include <rte_interrupts.h>
#include <rte_mbuf_pool_ops.h>

#define MOST_PORTS 2
#define BUFFERS 767
#define DESCRIPTORS 64
#define FLOWS 48
#define PATIENCE 150
#define NO_RECOVERY 77
#define TRY(call) do { int error = (call); if (error) return fail("%s: %s", #call, strerror(abs(error))); } while (0)
#define fail(...) (printf(__VA_ARGS__), puts(""), 1)
#define EACH_PORT for (int port = 0; port < ports; port++)

enum state { WELL, RECOVERING, RECOVERED, FAILED, REMOVED };

struct __attribute__((packed)) frame {
    unsigned char to[6], from[6];
    uint16_t type;
    unsigned char ip[20];
    uint16_t flow, udp[3];
    char text[38];
};

static int ports = 1, queues = 1, interrupts, secondary, must_recover;
static _Atomic enum state states[MOST_PORTS];
static int is_running, to_secondary = -1, from_secondary;
static struct rte_device *device;
static struct rte_mempool *pool;
static char function[100] = "0000:01:00.0", **arguments;

static int note(uint16_t port, enum rte_eth_event_type event, void *state, void *unused)
{
    if (port < MOST_PORTS)
        states[port] = (intptr_t)state;
    /* The ports then recover one after the other, so that no race between them decides what happens. */
    if (ports > 1 && (intptr_t)state == RECOVERING)
        sleep(2);
    return 0;
}

static int configure(void)
{
    struct rte_eth_conf conf = { .rxmode.mq_mode = RTE_ETH_MQ_RX_RSS, .intr_conf = { .rxq = interrupts, .rmv = 1 } };

    EACH_PORT
        TRY(rte_eth_dev_configure(port, queues, queues, &conf));
    return 0;
}

static int set_up(void)
{
    if (configure())
        return 1;
    EACH_PORT
        for (int queue = 0; queue < queues; queue++) {
            TRY(rte_eth_rx_queue_setup(port, queue, DESCRIPTORS, 0, NULL, pool));
            TRY(rte_eth_tx_queue_setup(port, queue, DESCRIPTORS, 0, NULL));
        }
    return 0;
}

static int start(void)
{
    EACH_PORT
        TRY(rte_eth_dev_start(port));
    is_running = 1;
    return 0;
}

static int stop(void)
{
    is_running = 0;
    EACH_PORT
        if (rte_eth_dev_is_valid_port(port))
            TRY(rte_eth_dev_stop(port));
    return 0;
}

static int close_ports(void)
{
    if (stop())
        return 1;
    EACH_PORT
        if (rte_eth_dev_is_valid_port(port))
            TRY(rte_eth_dev_close(port));
    return 0;
}

static int find_device(void)
{
    struct rte_eth_dev_info info;

    if (rte_eth_dev_count_avail() != ports)
        return fail("there are %d ports", rte_eth_dev_count_avail());
    TRY(rte_eth_dev_info_get(0, &info));
    device = info.device;
    return 0;
}

/* Nothing tells a program when the kernel has the device again, so it has to try. */
static int attach(void)
{
    if (close_ports())
        return 1;
    TRY(rte_dev_remove(device));
    EACH_PORT
        states[port] = WELL;
    for (int waited = 0; sleep(2), access("/sys/class/infiniband/manae_0", F_OK) || rte_dev_probe(function); waited += 2)
        if (waited > PATIENCE)
            return fail("the device cannot be probed again");
    return find_device() || set_up();
}

static struct frame make(int from, int to, int flow)
{
    return (struct frame){ { 2, 'M', 'A', 'N', 'A', to }, { 2, 'M', 'A', 'N', 'A', from }, htons(RTE_ETHER_TYPE_IPV4),
                           { 0x45, 0, 0, 66, [8] = 64, 17, [12] = 198, 51, 100, flow, 203, 0, 113, 1 },
                           flow, { htons(9), htons(46) }, "This frame has come through a reset." };
}

/* Returns the flow of a frame that is as it was sent, or -1. */
static int flow_of(const struct frame *frame, int size, int from, int to)
{
    struct frame sent = make(from, to, frame->flow);

    return size == sizeof(sent) && frame->flow < FLOWS && !memcmp(frame, &sent, size) ? frame->flow : -1;
}

static int post(int port, int queue, int flow)
{
    struct rte_mbuf *buffer = rte_pktmbuf_alloc(pool);

    if (!buffer)
        return 0;
    *(struct frame *)rte_pktmbuf_append(buffer, sizeof(struct frame)) = make(port, ports, flow);
    if (rte_eth_tx_burst(port, queue, &buffer, 1))
        return 1;
    rte_pktmbuf_free(buffer);
    return 0;
}

/* Returns a bit for each flow that the queue had. */
static uint64_t take(int port, int queue)
{
    struct rte_mbuf *buffers[64];
    int count = rte_eth_rx_burst(port, queue, buffers, RTE_DIM(buffers));
    uint64_t flows = 0;

    for (int at = 0; at < count; at++) {
        int flow = flow_of(rte_pktmbuf_mtod(buffers[at], struct frame *), buffers[at]->data_len, ports, port);

        flows |= flow < 0 ? 0 : 1ull << flow;
    }
    rte_pktmbuf_free_bulk(buffers, count);
    return flows;
}

static int check_sending(int port, int far)
{
    for (int queue = 0; queue < queues; queue++) {
        struct frame frame;
        int size;

        /* The frames of `follow` have flow 0. */
        if (!post(port, queue, queue + 1))
            return fail("queue %d of port %d takes no frame", queue, port);
        do
            if ((size = recv(far, &frame, sizeof(frame), MSG_TRUNC)) < 0)
                return fail("the frame from queue %d of port %d has not come", queue, port);
        while (flow_of(&frame, size, port, ports) != queue + 1);
    }
    return 0;
}

/* A recovery is a restart, after which a program has to add the queues to its epoll set again. */
static int arm(int port)
{
    for (int queue = 0; queue < queues; queue++) {
        TRY(rte_eth_dev_rx_intr_ctl_q(port, queue, RTE_EPOLL_PER_THREAD, RTE_INTR_EVENT_ADD, (void *)(intptr_t)queue));
        TRY(rte_eth_dev_rx_intr_enable(port, queue));
    }
    return 0;
}

static int await_interrupts(int port)
{
    for (int left = queues; left; left--) {
        struct rte_epoll_event event;
        int queue;

        if (rte_epoll_wait(RTE_EPOLL_PER_THREAD, &event, 1, 5000) != 1)
            return fail("%d queues of port %d have given no interrupt", left, port);
        queue = (intptr_t)event.epdata.data;
        TRY(rte_eth_dev_rx_intr_disable(port, queue));
        TRY(rte_eth_dev_rx_intr_ctl_q(port, queue, RTE_EPOLL_PER_THREAD, RTE_INTR_EVENT_DEL, NULL));
    }
    return 0;
}

static int check_receiving(int port, int far)
{
    uint64_t flows = 0, busy_queues = 0;

    if (interrupts && arm(port))
        return 1;
    for (int flow = 0; flow < FLOWS; flow++) {
        struct frame frame = make(ports, port, flow);

        TRY(send(far, &frame, sizeof(frame), 0) < 0 ? errno : 0);
    }
    if (interrupts && await_interrupts(port))
        return 1;
    for (int turn = 0; turn < 12 && __builtin_popcountll(flows) < FLOWS; usleep(1000 << turn++))
        for (int queue = 0; queue < queues; queue++) {
            uint64_t taken = take(port, queue);

            flows |= taken;
            busy_queues |= (uint64_t)!!taken << queue;
        }
    if (__builtin_popcountll(flows) < FLOWS || __builtin_popcountll(busy_queues) < queues)
        return fail("port %d has received %d of %d frames, on %d of %d queues", port, __builtin_popcountll(flows), FLOWS,
                    __builtin_popcountll(busy_queues), queues);
    return 0;
}

/* The netdev may be a new one after a reset. */
static int open_far_end(int far)
{
    struct sockaddr_ll address = { AF_PACKET, htons(RTE_ETHER_TYPE_IPV4) };
    struct ifreq request = { .ifr_flags = IFF_UP | IFF_BROADCAST };

    sprintf(request.ifr_name, "eth%d", ports);
    TRY(ioctl(far, SIOCSIFFLAGS, &request) ? errno : 0);
    for (int turn = 0; turn < 50 && !ioctl(far, SIOCGIFFLAGS, &request) && !(request.ifr_flags & IFF_RUNNING); turn++)
        usleep(100000);
    address.sll_ifindex = if_nametoindex(request.ifr_name);
    TRY(bind(far, (void *)&address, sizeof(address)) ? errno : 0);
    TRY(setsockopt(far, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ 4 }, sizeof(struct timeval)) ? errno : 0);
    return 0;
}

static int carry(void)
{
    int far = socket(AF_PACKET, SOCK_RAW, 0), status = open_far_end(far);

    EACH_PORT
        status = status || check_sending(port, far) || check_receiving(port, far);
    close(far);
    return status;
}

static int is_any(enum state state)
{
    EACH_PORT
        if (states[port] == state)
            return 1;
    return 0;
}

/* The bursts go on meanwhile, as they would on a program's other threads. */
static int await_end_of(enum state state)
{
    for (int turn = 0; is_any(state); turn++) {
        if (turn > 2 * PATIENCE)
            return fail(state == WELL ? "no event tells of the reset" : "the recovery does not end");
        EACH_PORT
            for (int queue = 0; queue < queues && is_running; queue++)
                post(port, queue, 0), take(port, queue);
        usleep(500000);
    }
    return 0;
}

static int notice(void)
{
    return await_end_of(WELL);
}

static int follow_events(int may_give_up)
{
    int was_running = is_running;

    if (notice() || await_end_of(RECOVERING))
        return 1;
    if (!is_any(REMOVED) && !is_any(FAILED)) {
        EACH_PORT
            states[port] = WELL;
        puts("the driver has recovered");
        return 0;
    }
    puts(is_any(FAILED) ? "the driver has given up" : "the driver reports a removal");
    if (is_any(REMOVED) && must_recover)
        return NO_RECOVERY;
    return (is_any(FAILED) && !may_give_up) || attach() || (was_running && start());
}

static int follow(void)
{
    return follow_events(0);
}

static int outlast(void)
{
    return follow_events(1);
}

/* One huge page, mapped over and over, makes a chunk of just over 4 GiB. The buffers are all in its first mapping. */
static int use_big_pool(void)
{
    const size_t page = 2 << 20, size = (4ull << 30) + (64 << 10);
    int file = memfd_create("page", MFD_HUGETLB);
    char *room = mmap(NULL, size + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *chunk = RTE_PTR_ALIGN(room, page);

    TRY(file < 0 || room == MAP_FAILED || ftruncate(file, page) ? errno : 0);
    for (size_t at = 0; at < size; at += page)
        TRY(mmap(chunk + at, page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED ? errno : 0);
    rte_mempool_free(pool);
    pool = rte_mempool_create_empty("pool", BUFFERS, sizeof(struct rte_mbuf) + RTE_MBUF_DEFAULT_BUF_SIZE, 0,
                                    sizeof(struct rte_pktmbuf_pool_private), 0, 0);
    TRY(pool ? rte_mempool_set_ops_byname(pool, rte_mbuf_best_mempool_ops(), NULL) : rte_errno);
    rte_pktmbuf_pool_init(pool, NULL);
    TRY(rte_mempool_populate_iova(pool, chunk, (uintptr_t)chunk, size, NULL, NULL) == BUFFERS ? 0 : ENOMEM);
    rte_mempool_obj_iter(pool, rte_pktmbuf_init, NULL);
    return 0;
}

/* Offers as many frames of four segments as there are descriptors. A queue may be full for a while, but not for good. */
static int fill(void)
{
    struct rte_mbuf *frames[DESCRIPTORS], *parts[4];
    struct frame frame = make(0, ports, 0);
    int taken;

    for (int at = 0; at < DESCRIPTORS; at++) {
        TRY(rte_pktmbuf_alloc_bulk(pool, parts, 4));
        for (int part = 0; part < 4; part++) {
            memcpy(rte_pktmbuf_append(parts[part], sizeof(frame)), &frame, sizeof(frame));
            TRY(part ? rte_pktmbuf_chain(parts[0], parts[part]) : 0);
        }
        frames[at] = parts[0];
    }
    taken = rte_eth_tx_burst(0, 0, frames, DESCRIPTORS);
    rte_pktmbuf_free_bulk(frames + taken, DESCRIPTORS - taken);
    printf("%d of %d frames are taken\n", taken, DESCRIPTORS);
    sleep(1);
    return !taken;
}

static int count_buffers(void)
{
    struct rte_mbuf *buffers[BUFFERS + 1];
    int count = 0;

    while (count <= BUFFERS && (buffers[count] = rte_pktmbuf_alloc(pool)))
        count++;
    if (count > BUFFERS)
        return fail("the pool gives out more buffers than it has");
    rte_pktmbuf_free_bulk(buffers, count);
    return count < BUFFERS && fail("the pool has lost %d buffers", BUFFERS - count);
}

static int pause_process(void)
{
    return raise(SIGSTOP);
}

/* The secondary process is this program, which carries frames for each byte that it reads. */
static int serve(void)
{
    for (char answer; read(0, &answer, 1) == 1;) {
        answer = carry();
        TRY(write(3, &answer, 1) < 0 ? errno : 0);
    }
    return 0;
}

static int delegate(void)
{
    char answer = 1, setting[20];
    int orders[2], answers[2];

    if (to_secondary < 0) {
        sprintf(setting, "queues=%d", queues);
        TRY(pipe(orders) || pipe(answers) ? errno : 0);
        if (!fork()) {
            close(orders[1]);
            dup2(orders[0], 0);
            dup2(answers[1], 3);
            execl(arguments[0], arguments[0], "secondary=2", setting, "serve", NULL);
            _exit(1);
        }
        close(orders[0]);
        close(answers[1]);
        to_secondary = orders[1];
        from_secondary = answers[0];
    }
    return write(to_secondary, "", 1) != 1 || read(from_secondary, &answer, 1) != 1 || answer;
}

static int end_secondary(void)
{
    int status = 0;

    if (to_secondary >= 0 && (close(to_secondary) || wait(&status) < 0 || status))
        return fail("the secondary process has ended with %#x", status);
    return 0;
}

static const struct {
    const char *name;
    int (*run)(void);
} orders[] = {
    { "configure", configure },  /* Gives the ports their number of queues, and sets none up. */
    { "set-up", set_up }, { "start", start }, { "stop", stop }, { "close", close_ports },
    { "attach", attach },        /* Closes the ports, removes the device, probes it and sets it up. */
    { "carry", carry },          /* Checks frames in both directions on each queue. */
    { "delegate", delegate },    /* Has a secondary process do that. It needs secondary=1. */
    { "notice", notice },        /* Waits for the first event of a reset. */
    { "follow", follow },        /* Waits for the recovery, or attaches after a removal. With must-recover=1 that gives 77. */
    { "outlast", outlast },      /* Also attaches after a failed recovery. */
    { "big-pool", use_big_pool }, { "fill", fill }, { "count-buffers", count_buffers }, { "pause", pause_process }, { "serve", serve },
};

static int obey(const char *order)
{
    if (*order == '!')
        return !!system(order + 1);
    if (*order == '?')
        return obey(order + 1), 0;
    for (size_t at = 0; at < RTE_DIM(orders); at++)
        if (!strcmp(order, orders[at].name))
            return orders[at].run();
    return fail("there is no such order");
}

static int is_setting(const char *word)
{
    return sscanf(word, "ports=%d", &ports) || sscanf(word, "queues=%d", &queues) || sscanf(word, "interrupts=%d", &interrupts) ||
           sscanf(word, "secondary=%d", &secondary) || sscanf(word, "must-recover=%d", &must_recover);
}

static int begin(void)
{
    char *roles[] = { "--in-memory", "--proc-type=primary", "--proc-type=secondary" };
    /* ASan's shadow covers the default address. At a random one, a secondary process may find a library in its way. */
    char *words[] = { arguments[0], "-l", "0", "-a", function, "--iova-mode=va", "--no-telemetry", "--log-level=3", roles[secondary],
                      "--base-virtaddr=0x200000000000" };

    EACH_PORT
        sprintf(function + strlen(function), ",mac=02:4d:41:4e:41:%02x", port);
    TRY(rte_eal_init(RTE_DIM(words), words) < 0 ? rte_errno : 0);
    pool = secondary == 2 ? rte_mempool_lookup("pool") : rte_pktmbuf_pool_create("pool", BUFFERS, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, 0);
    TRY(pool ? 0 : rte_errno);
    TRY(rte_eth_dev_callback_register(RTE_ETH_ALL, RTE_ETH_EVENT_ERR_RECOVERING, note, (void *)RECOVERING));
    TRY(rte_eth_dev_callback_register(RTE_ETH_ALL, RTE_ETH_EVENT_RECOVERY_SUCCESS, note, (void *)RECOVERED));
    TRY(rte_eth_dev_callback_register(RTE_ETH_ALL, RTE_ETH_EVENT_RECOVERY_FAILED, note, (void *)FAILED));
    TRY(rte_eth_dev_callback_register(RTE_ETH_ALL, RTE_ETH_EVENT_INTR_RMV, note, (void *)REMOVED));
    return find_device();
}

int main(int argc, char **argv)
{
    int at = 1, status = 0;

    /* It needs a few seconds. The time that a driver spins is not skipped. */
    setrlimit(RLIMIT_CPU, &(struct rlimit){ 15, 30 });
    arguments = argv;
    setlinebuf(stdout);
    while (at < argc && is_setting(argv[at]))
        at++;
    if (ports > MOST_PORTS || begin())
        return 1;
    for (; at < argc && !status; at++)
        if ((status = obey(argv[at])) == 1)
            printf("order %d has failed: %s\n", at, argv[at]);
    if (secondary != 2) {
        /* No port may be stopped while it recovers. */
        if (end_secondary() | (await_end_of(RECOVERING) || close_ports()))
            return 1;
        rte_mempool_free(pool);
    }
    return rte_eal_cleanup() ? 1 : status;
}
