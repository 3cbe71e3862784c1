// Makes and destroys one of each object that mana_0 has verbs for. Any error ends it.
// With an argument, it also asks for what is out of range, and prints the answers.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <linux/udmabuf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define CHECK(call) do if (!(call)) { perror(#call); exit(1); } while (0)
#define REFUSE(what, call) do { CHECK(!(call)); printf("%s: %s\n", what, strerror(errno)); } while (0)

static char buffer[1 << 16];

static struct ibv_qp *queue_pair(struct ibv_pd *pd, struct ibv_cq *cq, enum ibv_qp_type type, int wrs)
{
    struct ibv_qp_init_attr wanted = { .send_cq = cq, .recv_cq = cq, .qp_type = type, .cap = { wrs, 4, 1, 1 } };

    return ibv_create_qp(pd, &wanted);
}

// A kernel without CONFIG_UDMABUF has none to offer.
static void register_dma_buf(struct ibv_pd *pd)
{
    struct udmabuf_create wanted = { .memfd = memfd_create("buffer", MFD_ALLOW_SEALING), .size = sizeof buffer };
    int maker = open("/dev/udmabuf", O_RDWR), file;
    struct ibv_mr *mr;

    if (maker < 0) {
        puts("no dma-buf was registered: there is no /dev/udmabuf");
        return;
    }
    CHECK(!ftruncate(wanted.memfd, wanted.size) && !fcntl(wanted.memfd, F_ADD_SEALS, F_SEAL_SHRINK));
    CHECK((file = ioctl(maker, UDMABUF_CREATE, &wanted)) >= 0);
    CHECK(mr = ibv_reg_dmabuf_mr(pd, 0, wanted.size, 0, file, IBV_ACCESS_LOCAL_WRITE));
    CHECK(!ibv_dereg_mr(mr));
}

int main(int argc, char **argv)
{
    struct ibv_device **device = ibv_get_device_list(NULL);
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_mr *mr, *dm_mr;
    struct ibv_mw *mw;
    struct ibv_dm *dm;
    struct ibv_cq *cq;

    while (device && *device && strcmp(ibv_get_device_name(*device), "mana_0"))
        device++;
    CHECK(device && *device && (context = ibv_open_device(*device)));
    CHECK(pd = ibv_alloc_pd(context));
    CHECK(mr = ibv_reg_mr(pd, buffer, sizeof buffer, IBV_ACCESS_LOCAL_WRITE));
    CHECK(mw = ibv_alloc_mw(pd, IBV_MW_TYPE_2));
    CHECK(dm = ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ .length = 4096 }));
    CHECK(dm_mr = ibv_reg_dm_mr(pd, dm, 0, 4096, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ZERO_BASED));
    register_dma_buf(pd);
    CHECK(cq = ibv_create_cq(context, 16, NULL, NULL, 0));
    for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UC; type++) {
        struct ibv_qp_attr first = { .qp_state = IBV_QPS_INIT, .port_num = 1 };
        struct ibv_qp *qp;

        CHECK(qp = queue_pair(pd, cq, type, 4));
        CHECK(!ibv_modify_qp(qp, &first, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
        if (argc > 1)
            REFUSE("a step past RTR", !ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS }, IBV_QP_STATE));
        CHECK(!ibv_destroy_qp(qp));
    }
    if (argc > 1) {
        REFUSE("a window of no type", ibv_alloc_mw(pd, 3));
        REFUSE("an MR on demand", ibv_reg_mr(pd, buffer, 4096, IBV_ACCESS_ON_DEMAND));
        REFUSE("an MR of no memory", ibv_reg_mr(pd, (void *)4096, 4096, IBV_ACCESS_LOCAL_WRITE));
        REFUSE("an MR past its device memory", ibv_reg_dm_mr(pd, dm, 4096, 4096, IBV_ACCESS_ZERO_BASED));
        REFUSE("too much device memory", ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ .length = 1ul << 40 }));
        REFUSE("too large a CQ", ibv_create_cq(context, 1 << 22, NULL, NULL, 0));
    }
    CHECK(!ibv_destroy_cq(cq) && !ibv_dereg_mr(dm_mr) && !ibv_free_dm(dm));
    CHECK(!ibv_dealloc_mw(mw) && !ibv_dereg_mr(mr) && !ibv_dealloc_pd(pd));
    return ibv_close_device(context);
}
