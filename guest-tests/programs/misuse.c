/* Asks mana_0 for what its kernel verbs must refuse as it is loaded, and shows the answers in a parameter. */
#include <linux/module.h>
#include <rdma/ib_verbs.h>

/* More than any queue here holds. */
#define FLOOD 1000

static char answers[2048];
module_param_string(answers, answers, sizeof(answers), 0444);

static int outcome = -ENODEV;

static void tell(const char *what, int err)
{
	size_t used = strlen(answers);

	if (err)
		snprintf(answers + used, sizeof(answers) - used, "%s: %pe\n", what, ERR_PTR(err));
	else
		snprintf(answers + used, sizeof(answers) - used, "%s: accepted\n", what);
}

static struct ib_qp *create_qp(struct ib_pd *pd, struct ib_cq *cq, enum ib_qp_type type)
{
	struct ib_qp_init_attr attr = {
		.qp_type = type, .port_num = 1, .send_cq = cq, .recv_cq = cq,
		.cap = { .max_send_wr = 4, .max_recv_wr = 4, .max_send_sge = 1, .max_recv_sge = 1 },
	};

	return ib_create_qp(pd, &attr);
}

static int try_qp(struct ib_pd *pd, struct ib_cq *cq, enum ib_qp_type type)
{
	struct ib_qp *qp = create_qp(pd, cq, type);

	return IS_ERR(qp) ? PTR_ERR(qp) : ib_destroy_qp(qp);
}

static int try_cq(struct ib_device *device, unsigned int entries)
{
	struct ib_cq_init_attr size = { .cqe = entries };
	struct ib_cq *cq = ib_create_cq(device, NULL, NULL, NULL, &size);

	if (!IS_ERR(cq))
		ib_destroy_cq(cq);
	return PTR_ERR_OR_ZERO(cq);
}

static int enter(struct ib_qp *qp, enum ib_qp_state state, int mask)
{
	struct ib_qp_attr attr = { .qp_state = state, .port_num = 1, .qkey = 1 };

	return ib_modify_qp(qp, &attr, IB_QP_STATE | mask);
}

/* Its buffers are empty, so nothing is read or written. */
static void post_badly(struct ib_qp *qp, struct ib_ah *ah)
{
	struct ib_sge sges[32] = { [0 ... 31] = { .lkey = qp->pd->local_dma_lkey } };
	struct ib_recv_wr receive = { .sg_list = sges, .num_sge = ARRAY_SIZE(sges) };
	struct ib_ud_wr send = {
		.wr = { .opcode = IB_WR_SEND, .send_flags = IB_SEND_SIGNALED, .sg_list = sges, .num_sge = ARRAY_SIZE(sges) },
		.ah = ah,
	};
	int err = 0;

	tell("a receive with too many SGEs", ib_post_recv(qp, &receive, NULL));
	tell("a send with too many SGEs", ib_post_send(qp, &send.wr, NULL));
	receive.num_sge = send.wr.num_sge = 1;
	send.wr.opcode = IB_WR_RDMA_WRITE;
	tell("a WRITE as a datagram", ib_post_send(qp, &send.wr, NULL));
	send.wr.opcode = IB_WR_SEND;

	for (int i = 0; i < FLOOD && !err; i++)
		err = ib_post_recv(qp, &receive, NULL);
	tell("a receive on a full queue", err);
	err = 0;
	for (int i = 0; i < FLOOD && !err; i++)
		err = ib_post_send(qp, &send.wr, NULL);
	tell("a send on a full queue", err);
}

static int misuse_ud(struct ib_pd *pd, struct ib_cq *cq)
{
	struct rdma_ah_attr path = { .type = RDMA_AH_ATTR_TYPE_ROCE, .port_num = 1, .roce.dmac = { 2 } };
	union ib_gid peer = { .raw = { 0xfe, 0x80, [15] = 1 } };
	struct ib_qp *qp = create_qp(pd, cq, IB_QPT_UD);
	struct ib_ah *ah;
	int err;

	if (IS_ERR(qp))
		return PTR_ERR(qp);
	rdma_ah_set_grh(&path, &peer, 0, 0, 64, 0);
	ah = rdma_create_ah(pd, &path, RDMA_CREATE_AH_SLEEPABLE);
	err = PTR_ERR_OR_ZERO(ah);
	err = err ?: enter(qp, IB_QPS_INIT, IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_QKEY);
	err = err ?: enter(qp, IB_QPS_RTR, 0);
	err = err ?: enter(qp, IB_QPS_RTS, IB_QP_SQ_PSN);
	if (!err)
		post_badly(qp, ah);
	ib_destroy_qp(qp);
	if (!IS_ERR(ah))
		rdma_destroy_ah(ah, RDMA_DESTROY_AH_SLEEPABLE);
	return err;
}

static int misuse(struct ib_pd *pd, struct ib_cq *cq)
{
	u16 pkey;

	tell("a second partition key", ib_query_pkey(pd->device, 1, 1, &pkey));
	tell("a CQ of 4 GiB", try_cq(pd->device, 1 << 26));
	tell("an RC queue pair", try_qp(pd, cq, IB_QPT_RC));
	tell("a UC queue pair", try_qp(pd, cq, IB_QPT_UC));
	tell("a raw queue pair", try_qp(pd, cq, IB_QPT_RAW_PACKET));
	tell("a queue pair for subnet management", try_qp(pd, cq, IB_QPT_SMI));
	return misuse_ud(pd, cq);
}

static int add(struct ib_device *device)
{
	struct ib_cq_init_attr size = { .cqe = 2 * FLOOD };
	struct ib_pd *pd;
	struct ib_cq *cq;

	if (strcmp(dev_name(&device->dev), "mana_0"))
		return -EOPNOTSUPP;
	pd = ib_alloc_pd(device, 0);
	if (IS_ERR(pd))
		return outcome = PTR_ERR(pd);
	cq = ib_create_cq(device, NULL, NULL, NULL, &size);
	outcome = IS_ERR(cq) ? PTR_ERR(cq) : misuse(pd, cq);
	if (!IS_ERR(cq))
		ib_destroy_cq(cq);
	ib_dealloc_pd(pd);
	return outcome;
}

static struct ib_client client = { .name = "misuse", .add = add };

static int __init begin(void)
{
	int err = ib_register_client(&client);

	if (!err)
		ib_unregister_client(&client);
	return err ?: outcome;
}
module_init(begin);

MODULE_DESCRIPTION("A test of what kernel verbs refuse");
MODULE_LICENSE("Apache-2.0");
