/* Tries one thing on a kernel UD queue pair of mana_0 as it is loaded, and shows the outcome in its parameters. */
#include <linux/delay.h>
#include <linux/module.h>
#include <rdma/ib_verbs.h>

/* As many receives as fill a ring of one page. */
#define DEPTH 128

static bool send;
module_param(send, bool, 0444);
MODULE_PARM_DESC(send, "post a send with a bad key, and not receives that the error state must flush");

static int successes, flushes, errors, repost;
module_param(successes, int, 0444);
module_param(flushes, int, 0444);
module_param(errors, int, 0444);
module_param(repost, int, 0444);
MODULE_PARM_DESC(repost, "what one more receive gives after the flush, as a drain posts it");

static int outcome = -ENODEV;

static int enter(struct ib_qp *qp, enum ib_qp_state state, int mask)
{
	struct ib_qp_attr attr = { .qp_state = state, .port_num = 1, .qkey = 1 };

	return ib_modify_qp(qp, &attr, IB_QP_STATE | mask);
}

static void count_completions(struct ib_cq *cq, int wanted)
{
	struct ib_wc wc;

	for (int naps = 0; naps < 200 && successes + flushes + errors < wanted;) {
		if (ib_poll_cq(cq, 1, &wc) < 1) {
			msleep(10);
			naps++;
		} else if (wc.status == IB_WC_SUCCESS) {
			successes++;
		} else if (wc.status == IB_WC_WR_FLUSH_ERR) {
			flushes++;
		} else {
			errors++;
		}
	}
}

static int send_badly(struct ib_qp *qp)
{
	struct rdma_ah_attr path = { .type = RDMA_AH_ATTR_TYPE_ROCE, .port_num = 1, .roce.dmac = { 2 } };
	union ib_gid peer = { .raw = { 0xfe, 0x80, [15] = 1 } };
	struct ib_sge sge = { .length = 8, .lkey = ~qp->pd->local_dma_lkey };
	struct ib_ud_wr wr = {
		.wr = { .opcode = IB_WR_SEND, .send_flags = IB_SEND_SIGNALED, .sg_list = &sge, .num_sge = 1 },
	};
	int err;

	rdma_ah_set_grh(&path, &peer, 0, 0, 64, 0);
	wr.ah = rdma_create_ah(qp->pd, &path, RDMA_CREATE_AH_SLEEPABLE);
	if (IS_ERR(wr.ah))
		return PTR_ERR(wr.ah);
	err = ib_post_send(qp, &wr.wr, NULL);
	count_completions(qp->send_cq, 1);
	rdma_destroy_ah(wr.ah, RDMA_DESTROY_AH_SLEEPABLE);
	return err;
}

/* Nothing is sent to it, so the buffer is never written. */
static int flush_receives(struct ib_qp *qp)
{
	struct ib_sge sge = { .lkey = qp->pd->local_dma_lkey };
	struct ib_recv_wr wr = { .sg_list = &sge, .num_sge = 1 };
	int err = 0;

	for (int i = 0; i < DEPTH && !err; i++)
		err = ib_post_recv(qp, &wr, NULL);
	err = err ?: enter(qp, IB_QPS_ERR, 0);
	count_completions(qp->recv_cq, DEPTH);
	repost = ib_post_recv(qp, &wr, NULL);
	return err;
}

static int try_on(struct ib_pd *pd, struct ib_cq *cq)
{
	struct ib_qp_init_attr attr = {
		.qp_type = IB_QPT_UD, .port_num = 1, .send_cq = cq, .recv_cq = cq,
		.cap = { .max_send_wr = 4, .max_recv_wr = DEPTH, .max_send_sge = 2, .max_recv_sge = 1 },
	};
	struct ib_qp *qp = ib_create_qp(pd, &attr);
	int err;

	if (IS_ERR(qp))
		return PTR_ERR(qp);
	err = enter(qp, IB_QPS_INIT, IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_QKEY);
	err = err ?: enter(qp, IB_QPS_RTR, 0);
	err = err ?: enter(qp, IB_QPS_RTS, IB_QP_SQ_PSN);
	err = err ?: send ? send_badly(qp) : flush_receives(qp);
	ib_destroy_qp(qp);
	return err;
}

static int add(struct ib_device *device)
{
	struct ib_cq_init_attr size = { .cqe = 2 * DEPTH };
	struct ib_pd *pd;
	struct ib_cq *cq;

	if (strcmp(dev_name(&device->dev), "mana_0"))
		return -EOPNOTSUPP;
	pd = ib_alloc_pd(device, 0);
	if (IS_ERR(pd))
		return outcome = PTR_ERR(pd);
	cq = ib_create_cq(device, NULL, NULL, NULL, &size);
	outcome = IS_ERR(cq) ? PTR_ERR(cq) : try_on(pd, cq);
	if (!IS_ERR(cq))
		ib_destroy_cq(cq);
	ib_dealloc_pd(pd);
	return outcome;
}

static struct ib_client client = { .name = "ud", .add = add };

static int __init begin(void)
{
	int err = ib_register_client(&client);

	if (!err)
		ib_unregister_client(&client);
	return err ?: outcome;
}
module_init(begin);

MODULE_DESCRIPTION("A test of kernel UD queue pairs");
MODULE_LICENSE("Apache-2.0");
