/*
 * Takes DPDK's ports through the ethdev API on one thread that sleeps while it waits. It gives back all that it
 * has taken on every path, so whatever leaks is the driver's. Its argument names one of `jobs`, at the end.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include <rte_dev.h>
#include <rte_eal.h>
#include <rte_ethdev.h>
#include <rte_ip.h>
#include <rte_tcp.h>
#include <rte_udp.h>

#define FUNCTION "0000:01:00.0"
#define MOST 600
#define HEADERS 74
#define TRY(call) do { int error = (call); if (error) { printf("%s: %s\n", #call, outcome(error)); return 1; } } while (0)

struct setup {
    int queues, descriptors, interrupts, strips;
};

struct frame {
    int size, segments, vlan, ipv6, tcp, is_forged;
};

static const struct setup usual = { 2, 128 };
static struct rte_mempool *pool;
static uint64_t flags_seen;
static const char *program;

static const char *outcome(int result)
{
    return result ? strerror(abs(result)) : "success";
}

static int configure(int port, struct setup setup)
{
    struct rte_eth_conf conf = { .intr_conf.rxq = setup.interrupts };
    int error;

    conf.rxmode.offloads = setup.strips ? RTE_ETH_RX_OFFLOAD_VLAN_STRIP : 0;
    error = rte_eth_dev_configure(port, setup.queues, setup.queues, &conf);
    for (int queue = 0; queue < setup.queues && !error; queue++)
        error = rte_eth_rx_queue_setup(port, queue, setup.descriptors, 0, NULL, pool) ?:
                rte_eth_tx_queue_setup(port, queue, setup.descriptors, 0, NULL);
    return error;
}

static int start(int port, struct setup setup)
{
    return rte_eth_dev_stop(port) ?: configure(port, setup) ?: rte_eth_dev_start(port);
}

/* Each has its number as its source port and in its payload. */
static struct rte_mbuf *make(int from, struct frame frame, int number)
{
    static unsigned char bytes[16384];
    struct rte_ether_hdr *ether = (void *)bytes;
    struct rte_ipv4_hdr *v4 = (void *)(ether + 1);
    struct rte_ipv6_hdr *v6 = (void *)(ether + 1);
    int network = frame.ipv6 ? sizeof(*v6) : sizeof(*v4), rest = frame.size - sizeof(*ether) - network, done = 0;
    struct rte_udp_hdr *udp = (void *)(bytes + sizeof(*ether) + network);
    struct rte_mbuf *first = NULL;

    memset(bytes, 0, HEADERS);
    for (int at = HEADERS; at < frame.size; at++)
        bytes[at] = at + frame.size;
    rte_eth_macaddr_get(from, &ether->src_addr);
    rte_eth_macaddr_get(!from, &ether->dst_addr);
    ether->src_addr.addr_bytes[4] ^= frame.is_forged;
    ether->ether_type = rte_cpu_to_be_16(frame.ipv6 ? RTE_ETHER_TYPE_IPV6 : RTE_ETHER_TYPE_IPV4);
    if (frame.ipv6)
        *v6 = (struct rte_ipv6_hdr){ .vtc_flow = 0x60, .payload_len = rte_cpu_to_be_16(rest), .proto = frame.tcp ? 6 : 17 };
    else
        *v4 = (struct rte_ipv4_hdr){ .version_ihl = 0x45, .total_length = rte_cpu_to_be_16(rest + network),
                                     .next_proto_id = frame.tcp ? 6 : 17, .src_addr = 1, .dst_addr = 2 };
    udp->src_port = number + 1;
    if (frame.tcp)
        ((struct rte_tcp_hdr *)udp)->data_off = 0x50;
    else
        udp->dgram_len = rte_cpu_to_be_16(rest);

    for (int left = frame.segments ?: 1; left; left--) {
        struct rte_mbuf *part = rte_pktmbuf_alloc(pool);
        int size = left == 1 ? frame.size - done : done ? (frame.size - done) / left : HEADERS;

        if (!part)
            rte_exit(1, "the pool is empty\n");
        memcpy(rte_pktmbuf_append(part, size), bytes + done, size);
        done += size;
        if (first)
            rte_pktmbuf_chain(first, part);
        first = first ?: part;
    }
    first->l2_len = sizeof(*ether);
    first->l3_len = network;
    first->vlan_tci = frame.vlan;
    first->ol_flags = (frame.ipv6 ? RTE_MBUF_F_TX_IPV6 : RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM) |
                      (frame.tcp ? RTE_MBUF_F_TX_TCP_CKSUM : RTE_MBUF_F_TX_UDP_CKSUM) | (frame.vlan ? RTE_MBUF_F_TX_VLAN : 0);
    return first;
}

/* Every frame is `frame` but the second, which is `second`. Returns how many the driver has taken. */
static int post(int from, int queue, int count, struct frame frame, struct frame second)
{
    struct rte_mbuf *frames[MOST];
    int taken;

    for (int number = 0; number < count; number++)
        frames[number] = make(from, number == 1 ? second : frame, number);
    taken = rte_eth_tx_burst(from, queue, frames, count);
    rte_pktmbuf_free_bulk(frames + taken, count - taken);
    return taken;
}

static int is_whole(struct rte_mbuf *frame)
{
    unsigned char *bytes = rte_pktmbuf_mtod(frame, unsigned char *);
    int tag = bytes[12] == 0x81 ? 4 : 0, size = frame->pkt_len - tag;

    for (int at = HEADERS; at < size; at++)
        if (bytes[at + tag] != (unsigned char)(at + size))
            return 0;
    return size >= HEADERS && frame->data_len == frame->pkt_len;
}

/* Returns how many whole frames have come, once there are so many or none has for a second. */
static int take(int port, int count, int burst)
{
    int whole = 0, queues = 0;
    struct rte_eth_dev_info info;

    if (!rte_eth_dev_info_get(port, &info))
        queues = info.nb_rx_queues;
    flags_seen = 0;
    for (int idle = 0; idle < 10 && whole < count; idle++) {
        usleep(idle ? 1000 << idle : 0);
        for (int queue = 0; queue < queues; queue++) {
            struct rte_mbuf *frames[64];
            int got = rte_eth_rx_burst(port, queue, frames, burst);

            for (int at = 0; at < got; at++) {
                whole += is_whole(frames[at]);
                flags_seen |= frames[at]->ol_flags | (uint64_t)(frames[at]->ol_flags & RTE_MBUF_F_RX_VLAN ? frames[at]->vlan_tci : 0) << 32;
                idle = -1;
            }
            rte_pktmbuf_free_bulk(frames, got);
        }
    }
    return whole;
}

static int carry(int from, int queue, int count, struct frame frame)
{
    return post(from, queue, count, frame, frame) == count && take(!from, count, 32) == count ? 0 : -EIO;
}

static int carry_both_ways(void)
{
    return carry(0, 0, 8, (struct frame){ 200 }) ?: carry(1, 0, 8, (struct frame){ 1514, 3, .tcp = 1 });
}

static int start_both(void)
{
    return start(0, usual) ?: start(1, (struct setup){ 1, 128, .interrupts = 1, .strips = 1 });
}

static int work(void)
{
    TRY(start_both());
    TRY(carry_both_ways());
    for (int round = 0; round < 3; round++)
        TRY(carry(0, 1, 50, (struct frame){ 100, .vlan = round, .ipv6 = round & 1 }));
    TRY(rte_eth_dev_stop(0));
    TRY(rte_eth_dev_start(0));
    TRY(carry_both_ways());
    return 0;
}

static int tell_settings(void)
{
    static const struct setup setups[] = {
        { 1, 64 }, { 3, 128 }, { 4, 64 }, { 2, 100 }, { 1, 1024 }, { 2, 64, 1 }, { 16, 64 },
    };
    static const int mtus[] = { 0, 68, 9000, 9001, 1500 };
    uint8_t key[64] = { 1, 2, 3 };
    struct rte_eth_dev_info info;
    struct rte_eth_link link;

    TRY(rte_eth_dev_info_get(0, &info));
#define TELL(field) printf(#field " %#lx\n", (long)info.field)
    TELL(min_mtu), TELL(max_mtu), TELL(min_rx_bufsize), TELL(max_rx_pktlen), TELL(max_rx_queues), TELL(max_tx_queues);
    TELL(rx_offload_capa), TELL(tx_offload_capa), TELL(reta_size), TELL(hash_key_size), TELL(flow_type_rss_offloads);
    TELL(rx_desc_lim.nb_min), TELL(rx_desc_lim.nb_max), TELL(rx_desc_lim.nb_seg_max), TELL(speed_capa), TELL(max_mac_addrs);
    TELL(tx_desc_lim.nb_min), TELL(tx_desc_lim.nb_max), TELL(tx_desc_lim.nb_seg_max), TELL(dev_capa), TELL(err_handle_mode);
    TRY(start(1, usual));
    TRY(rte_eth_link_get_nowait(1, &link));
    printf("link %d, %u Mbit/s\n", link.link_status, link.link_speed);
    printf("packet types %d\n", rte_eth_dev_get_supported_ptypes(1, RTE_PTYPE_ALL_MASK, NULL, 0));
    printf("promiscuous: %s\n", outcome(rte_eth_promiscuous_enable(1)));
    printf("other numbers of Rx and Tx queues: %s\n", outcome(rte_eth_dev_configure(0, 1, 2, &(struct rte_eth_conf){})));
    for (size_t at = 0; at < RTE_DIM(setups); at++) {
        struct setup setup = setups[at];

        printf("%d queues of %d%s: %s\n", setup.queues, setup.descriptors, setup.interrupts ? " with interrupts" : "",
               outcome(start(0, setup) ?: carry_both_ways()));
    }
    TRY(rte_eth_dev_stop(0) ?: rte_eth_dev_configure(0, 2, 2, &(struct rte_eth_conf){ .rxmode.mq_mode = RTE_ETH_MQ_RX_RSS }));
    for (int length = 39; length <= 41; length++) {
        struct rte_eth_rss_conf rss = { key, length, info.flow_type_rss_offloads };

        printf("an RSS key of %d bytes: %s\n", length, outcome(rte_eth_dev_rss_hash_update(0, &rss)));
    }
    memset(key, 0, sizeof(key));
    TRY(rte_eth_dev_rss_hash_conf_get(0, &(struct rte_eth_rss_conf){ key, sizeof(key) }));
    printf("the RSS key begins with %d %d\n", key[0], key[1]);
    for (size_t at = 0; at < RTE_DIM(mtus); at++)
        printf("MTU %d: %s\n", mtus[at], outcome(rte_eth_dev_set_mtu(0, mtus[at])));
    TRY(start(0, usual) ?: carry_both_ways());
    return 0;
}

static void tell_burst(const char *what, int count, int burst, struct frame frame, struct frame second)
{
    struct rte_eth_stats out, in;
    int taken, whole;

    rte_eth_stats_reset(0);
    rte_eth_stats_reset(1);
    taken = post(0, 0, count, frame, second);
    whole = take(1, taken, burst);
    usleep(50000);
    rte_eth_tx_burst(0, 0, NULL, 0);
    rte_eth_stats_get(0, &out);
    rte_eth_stats_get(1, &in);
    printf("%s: %d of %d taken, %d whole, flags %#lx; out %lu of %lu bytes, %lu errors; in %lu of %lu bytes, %lu errors\n", what,
           taken, count, whole, flags_seen, out.opackets, out.obytes, out.oerrors, in.ipackets, in.ibytes, in.ierrors);
}

static int tell_frames(void)
{
    const struct frame plain = { 200 };

    TRY(start(0, (struct setup){ 1, 512 }) ?: start(1, (struct setup){ 1, 1024 }));
#define SAME(count, burst, ...) tell_burst(#__VA_ARGS__, count, burst, (struct frame){ __VA_ARGS__ }, (struct frame){ __VA_ARGS__ })
#define AMONG(...) tell_burst("one with " #__VA_ARGS__, 4, 32, plain, (struct frame){ __VA_ARGS__ })
    SAME(1, 1, .size = HEADERS), SAME(9, 2, .size = 1514), SAME(4, 32, .size = 300, .tcp = 1), SAME(4, 32, .size = 300, .ipv6 = 1);
    SAME(4, 32, .size = 300, .ipv6 = 1, .tcp = 1), SAME(4, 32, .size = 300, .vlan = 0x2005), SAME(4, 32, .size = 1000, .segments = 2);
    SAME(4, 32, .size = 1000, .segments = 15), SAME(MOST, 64, .size = 100);
    SAME(4, 32, .size = 200, .is_forged = 1), AMONG(.size = 200, .is_forged = 1), AMONG(.size = 4000, .segments = 3);
    SAME(4, 32, .size = 200);
    TRY(start(1, (struct setup){ 1, 128, .strips = 1 }));
    SAME(4, 32, .size = 300, .vlan = 7);
    TRY(start(1, (struct setup){ 1, 1024 }));
    SAME(400, 64, .size = 400, .segments = 4);
    return 0;
}

static int send_too_many_segments(void)
{
    TRY(start_both());
    tell_burst("one with 60 segments", 4, 32, (struct frame){ 200 }, (struct frame){ 1000, 60 });
    return carry_both_ways();
}

static int outnumber_vectors(void)
{
    TRY(start(0, (struct setup){ 8, 64, .interrupts = 1 }));
    return start(1, usual) ?: carry_both_ways();
}

static int plug_again(void)
{
    struct rte_eth_dev_info info;

    TRY(rte_eth_dev_info_get(0, &info));
    TRY(rte_eth_dev_stop(0) ?: rte_eth_dev_stop(1));
    TRY(rte_eth_dev_close(0) ?: rte_eth_dev_close(1));
    TRY(rte_dev_remove(info.device));
    TRY(rte_dev_probe(FUNCTION));
    return start_both();
}

static int hotplug(void)
{
    TRY(start_both());
    for (int round = 0; round < 2; round++)
        TRY(plug_again() ?: carry_both_ways());
    return 0;
}

/* A secondary process sends a burst for each line that it reads, and answers with how many were taken. */
static int serve(void)
{
    for (int letter; (letter = getchar()) != EOF;)
        dprintf(3, "%d\n", post(0, 1, 8, (struct frame){ 200 }, (struct frame){ 200 }));
    return 0;
}

static int have_carry(FILE *orders, FILE *answers)
{
    int taken = 0;

    fputs("\n", orders);
    fflush(orders);
    return fscanf(answers, "%d", &taken) == 1 && taken == 8 && take(1, 8, 32) == 8 ? 0 : -EIO;
}

static int with_secondary(FILE *orders, FILE *answers)
{
    TRY(have_carry(orders, answers));
    TRY(rte_eth_dev_stop(0) ?: rte_eth_dev_start(0));
    TRY(have_carry(orders, answers));
    TRY(plug_again());
    TRY(have_carry(orders, answers));
    return 0;
}

static int secondary(void)
{
    char command[200];
    FILE *orders, *answers;
    int ends[2], error;

    TRY(start_both() ?: pipe(ends));
    snprintf(command, sizeof(command), "exec %s serve 3>/dev/fd/%d", program, ends[1]);
    orders = popen(command, "w");
    close(ends[1]);
    answers = fdopen(ends[0], "r");
    error = with_secondary(orders, answers);
    fclose(answers);
    return pclose(orders) || error;
}

static const struct {
    const char *name;
    int (*run)(void);
} jobs[] = {
    { "work", work }, { "settings", tell_settings }, { "frames", tell_frames }, { "segments", send_too_many_segments },
    { "vectors", outnumber_vectors }, { "hotplug", hotplug }, { "secondary", secondary }, { "serve", serve },
};

int main(int argc, char **argv)
{
    int is_secondary = !strcmp(argv[1], "serve"), is_alone = !is_secondary && strcmp(argv[1], "secondary"), port, status = 1;
    /* ASan's shadow covers the default address. At a random one, a secondary process may find a library in its way. */
    char *words[] = { argv[0], "-l", "0", "-a", FUNCTION, "--iova-mode=va", "--no-telemetry", "--log-level=3", "--base-virtaddr=0x200000000000",
                      is_alone ? "--in-memory" : is_secondary ? "--proc-type=secondary" : "--proc-type=primary" };

    /* It needs a few seconds. The time that a driver spins is not skipped. */
    setrlimit(RLIMIT_CPU, &(struct rlimit){ 15, 30 });
    program = argv[0];
    setlinebuf(stdout);
    if (rte_eal_init(RTE_DIM(words), words) < 0)
        return 1;
    pool = is_secondary ? rte_mempool_lookup("pool") :
           rte_pktmbuf_pool_create("pool", strcmp(argv[1], "work") ? 4095 : 767, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, 0);
    for (size_t at = 0; at < RTE_DIM(jobs) && pool && rte_eth_dev_count_avail() == 2; at++)
        if (!strcmp(argv[1], jobs[at].name))
            status = jobs[at].run();
    if (!is_secondary) {
        RTE_ETH_FOREACH_DEV(port)
            status |= rte_eth_dev_stop(port) | rte_eth_dev_close(port);
        rte_mempool_free(pool);
    }
    return rte_eal_cleanup() || status;
}
