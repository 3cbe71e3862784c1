/* rss CQS: makes an RSS queue pair of two WQs over that many CQs, and says how that went. */
#include <assert.h>
#include <errno.h>
#include <infiniband/manadv.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEPTH = 256, WQS = 2 };

static void *allocate(size_t size, void *unused)
{
	return memset(aligned_alloc(getpagesize(), size), 0, size);
}

static void release(void *memory, void *unused)
{
	free(memory);
}

int main(int argc, char **argv)
{
	struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
	assert(context && argc == 2);
	struct manadv_ctx_allocators allocators = { allocate, release };
	assert(!manadv_set_context_attr(context, MANADV_CTX_ATTR_BUF_ALLOCATORS, &allocators));
	struct ibv_parent_domain_init_attr raw = {
		.pd = ibv_alloc_pd(context),
		.comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
		.pd_context = (void *)1,
	};
	struct ibv_pd *pd = ibv_alloc_parent_domain(context, &raw);
	struct ibv_cq *cq = ibv_create_cq(context, DEPTH, NULL, NULL, 0);
	assert(pd && cq);

	/* A send queue configures the port. */
	struct ibv_qp_init_attr sender = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { DEPTH, 1, 1, 1 },
		.qp_type = IBV_QPT_RAW_PACKET,
	};
	assert(ibv_create_qp(pd, &sender));

	struct ibv_wq *wqs[WQS];
	for (int i = 0; i < WQS; i++) {
		if (i < atoi(argv[1]))
			cq = ibv_create_cq(context, DEPTH, NULL, NULL, 0);
		struct ibv_wq_init_attr wq = {
			.wq_type = IBV_WQT_RQ, .max_wr = DEPTH, .max_sge = 1, .pd = pd, .cq = cq,
		};
		wqs[i] = ibv_create_wq(context, &wq);
		assert(wqs[i]);
	}
	struct ibv_rwq_ind_table_init_attr table = { .log_ind_tbl_size = 1, .ind_tbl = wqs };
	uint8_t key[40] = { 1 };
	struct ibv_qp_init_attr_ex receiver = {
		.qp_type = IBV_QPT_RAW_PACKET,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_RX_HASH | IBV_QP_INIT_ATTR_IND_TABLE,
		.pd = pd,
		.rwq_ind_tbl = ibv_create_rwq_ind_table(context, &table),
		.rx_hash_conf = { IBV_RX_HASH_FUNC_TOEPLITZ, sizeof(key), key, IBV_RX_HASH_SRC_IPV4 },
	};
	assert(receiver.rwq_ind_tbl);
	if (ibv_create_qp_ex(context, &receiver))
		puts("made");
	else
		printf("refused: %s\n", strerror(errno));
}
