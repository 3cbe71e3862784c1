#include <stdlib.h>

#include <rte_eal.h>
#include <rte_ethdev.h>

#define CHECK(condition) ((condition) ? (void)0 : rte_exit(1, "not so: %s\n", #condition))

int main(int argc, char **argv)
{
    struct rte_eth_conf conf = { .intr_conf.rxq = 1 };
    struct rte_epoll_event event;
    struct rte_mbuf *frames[8];
    struct rte_mempool *pool;
    int woken;

    CHECK(rte_eal_init(argc, argv) >= 0);
    CHECK(pool = rte_pktmbuf_pool_create("pool", 1023, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, 0));
    CHECK(rte_eth_dev_configure(0, 1, 1, &conf) == 0);
    CHECK(rte_eth_rx_queue_setup(0, 0, 256, 0, NULL, pool) == 0);
    CHECK(rte_eth_tx_queue_setup(0, 0, 256, 0, NULL) == 0);
    CHECK(rte_eth_dev_start(0) == 0);
    CHECK(rte_eth_dev_rx_intr_ctl_q(0, 0, RTE_EPOLL_PER_THREAD, RTE_INTR_EVENT_ADD, NULL) == 0);

    for (woken = 0; woken < 3; woken++) {
        CHECK(rte_eth_dev_rx_intr_enable(0, 0) == 0);
        CHECK(rte_epoll_wait(RTE_EPOLL_PER_THREAD, &event, 1, 0) == 0);
        CHECK(system("python3 broadcast.py") == 0);
        CHECK(rte_epoll_wait(RTE_EPOLL_PER_THREAD, &event, 1, 30000) == 1);
        CHECK(rte_eth_dev_rx_intr_disable(0, 0) == 0);
        CHECK(rte_eth_rx_burst(0, 0, frames, 8) == 1);
    }
    printf("woken %d times\n", woken);
    return 0;
}
