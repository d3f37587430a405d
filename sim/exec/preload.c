// libibverbs, with the simulator in place of the kernel and the provider. The simulator reads and writes what
// the arguments point at. What is not here is refused by the stubs that library.py writes.
#include <infiniband/verbs.h>

#include "objects.h"

// The header makes these macros round the real functions.
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

// Most verbs return an errno, and some older ones -1.
#define STATUS(...) (CALL(__VA_ARGS__) < 0 ? errno : 0)
#define MINUS_ONE(...) (CALL(__VA_ARGS__) < 0 ? -1 : 0)

// A program that spins on an empty CQ naps now and then, which leaves the processor to the simulator.
enum { SPINS = 16, NAP_NS = 200000 };

struct cq {
    struct ibv_cq ibv;
    volatile bool ready;  // The simulator keeps this true while there are completions.
};

static struct ibv_device device = {
    .node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB, .name = "verbena0", .dev_name = "verbena0"};

// Events

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event) {
    return next_event(context, context->async_fd, event);
}

void ibv_ack_async_event(struct ibv_async_event *event) {
    if (event->event_type == IBV_EVENT_CQ_ERR)
        ibv_ack_cq_events(event->element.cq, 1);
    else if (event->event_type == IBV_EVENT_SRQ_LIMIT_REACHED)
        acknowledge(&event->element.srq->events_completed, 1);
    else
        acknowledge(&event->element.qp->events_completed, 1);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) {
    struct ibv_comp_channel *channel = NEW(struct ibv_comp_channel, .context = context);
    return kept_if(channel && create_with_queue(REQUEST(CREATE_CHANNEL, channel, context), &channel->fd), channel);
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel) {
    int descriptor = channel->fd, status = destroy(channel);
    if (!status) close(descriptor);
    return status;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context) {
    struct ibv_async_event event;
    if (next_event(channel, channel->fd, &event)) return -1;
    *cq = event.element.cq;
    *cq_context = event.element.cq->cq_context;
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned events) { acknowledge(&cq->comp_events_completed, events); }

// Work, which the header's inline functions reach through the context

static int poll_cq(struct ibv_cq *cq, int entries, struct ibv_wc *wc) {
    static _Thread_local unsigned spins;
    if (((struct cq *)cq)->ready) return CALL(POLL_CQ, cq, entries, wc);
    if (++spins % SPINS || !simulator_is_gone_after(NAP_NS)) return 0;
    errno = EIO;
    return -1;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only) { return STATUS(REQ_NOTIFY_CQ, cq, solicited_only); }

// The simulator moves `wr` past those that it has posted. Callers that expect no failure pass NULL.
#define POST(verb, queue, wr, bad_wr)                   \
    int status = wr ? STATUS(verb, queue, wr, &wr) : 0; \
    if (status && bad_wr) *bad_wr = wr;                 \
    return status

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr) {
    POST(POST_SEND, qp, wr, bad_wr);
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr) {
    POST(POST_RECV, qp, wr, bad_wr);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr) {
    POST(POST_RECV, srq, wr, bad_wr);
}

// The device

struct ibv_device **ibv_get_device_list(int *count) {
    struct ibv_device **list = attach() ? NULL : copy_of((void *[]){&device, NULL}, 2 * sizeof *list);
    if (count) *count = list != NULL;
    return list;
}

void ibv_free_device_list(struct ibv_device **list) { free(list); }
const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }
int ibv_get_device_index(struct ibv_device *device) { return -1; }
int ibv_fork_init(void) { return 0; }
enum ibv_fork_status ibv_is_fork_initialized(void) { return IBV_FORK_UNNEEDED; }

__be64 ibv_get_device_guid(struct ibv_device *device) {
    struct ibv_device_attr attr;
    return attach() || ibv_query_device(NULL, &attr) ? 0 : attr.node_guid;
}

// With no `abi_compat`, the header itself refuses the extended verbs.
struct ibv_context *ibv_open_device(struct ibv_device *device) {
    if (attach()) return NULL;
    struct ibv_context *context = NEW(
        struct ibv_context, .device = device, .cmd_fd = -1, .num_comp_vectors = 1,
        .ops = {.poll_cq = poll_cq, .req_notify_cq = req_notify_cq, .post_srq_recv = post_srq_recv,
                .post_send = post_send, .post_recv = post_recv});
    return kept_if(context && create_with_queue(REQUEST(OPEN_DEVICE, context), &context->async_fd), context);
}

int ibv_close_device(struct ibv_context *context) {
    if (CALL(CLOSE_DEVICE, context) < 0) return -1;
    close(context->async_fd);
    free(context);
    return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr) { return STATUS(QUERY_DEVICE, attr); }

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr) {
    return STATUS(QUERY_PORT, port, attr);
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index, struct ibv_gid_entry *entry,
                      uint32_t flags, size_t size) {
    int64_t found = CALL(QUERY_GID, port, index, entry, flags, size);
    return found < 0 ? errno : found ? 0 : ENODATA;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries, size_t room,
                             uint32_t flags, size_t size) {
    struct ibv_port_attr port;
    struct ibv_gid_entry entry;
    size_t count = 0;
    int status = STATUS(QUERY_PORT, PORT, &port);
    for (int index = 0; !status && index < port.gid_tbl_len; index++) {
        status = _ibv_query_gid_ex(context, PORT, index, &entry, flags, size);
        if (!status && count == room) return -EINVAL;
        if (!status) memcpy((char *)entries + size * count++, &entry, sizeof entry);
        if (status == ENODATA) status = 0;
    }
    return status ? -status : (ssize_t)count;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid) {
    struct ibv_gid_entry entry;
    if (CALL(QUERY_GID, port, index, &entry, 0, sizeof entry) < 0) return -1;
    *gid = entry.gid;
    return 0;
}

// Private to rdma-core, whose ibv_devinfo uses it. The type is 1 for RoCE v2, and else 0.
int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned index, int *type) {
    struct ibv_gid_entry entry;
    if (CALL(QUERY_GID, port, index, &entry, 0, sizeof entry) < 0) return -1;
    *type = entry.gid_type == IBV_GID_TYPE_ROCE_V2;
    return 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *key) {
    return MINUS_ONE(QUERY_PKEY, port, index, key);
}

int ibv_get_pkey_index(struct ibv_context *context, uint8_t port, __be16 wanted) {
    __be16 key;
    for (int index = 0; !ibv_query_pkey(context, port, index, &key); index++)
        if (key == wanted) return index;
    return -1;
}

// Memory

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
    struct ibv_pd *pd = NEW(struct ibv_pd, .context = context);
    return CREATE(ALLOC_PD, pd, context);
}

int ibv_dealloc_pd(struct ibv_pd *pd) { return destroy(pd); }

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access) {
    struct ibv_mr *mr = NEW(struct ibv_mr, .context = pd->context, .pd = pd, .addr = addr, .length = length);
    mr = CREATE(REG_MR, mr, pd, addr, length, iova, access, &mr->lkey);
    if (mr) mr->rkey = mr->lkey;
    return mr;
}

struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, int access) {
    return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access) {
    return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length, int access) {
    errno = EOPNOTSUPP;
    return IBV_REREG_MR_ERR_INPUT;
}

int ibv_dereg_mr(struct ibv_mr *mr) { return destroy(mr); }

// Queues

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *cq_context,
                             struct ibv_comp_channel *channel, int vector) {
    struct cq *cq = NEW(struct cq, .ibv = {.context = context, .channel = channel, .cq_context = cq_context});
    return CREATE(CREATE_CQ, cq, context, entries, channel, vector, &cq->ibv.cqe, &cq->ready);
}

int ibv_destroy_cq(struct ibv_cq *cq) { return destroy_acknowledged(cq, &cq->comp_events_completed); }

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init) {
    struct ibv_srq *srq = NEW(struct ibv_srq, .context = pd->context, .srq_context = init->srq_context, .pd = pd);
    return CREATE(CREATE_SRQ, srq, pd, &init->attr);
}

int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask) {
    return STATUS(MODIFY_SRQ, srq, attr, mask);
}

int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr) { return STATUS(QUERY_SRQ, srq, attr); }
int ibv_destroy_srq(struct ibv_srq *srq) { return destroy_acknowledged(srq, &srq->events_completed); }

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init) {
    struct ibv_qp *qp = NEW(struct ibv_qp, .context = pd->context, .qp_context = init->qp_context, .pd = pd,
                            .send_cq = init->send_cq, .recv_cq = init->recv_cq, .srq = init->srq,
                            .qp_type = init->qp_type);
    return CREATE(CREATE_QP, qp, pd, init, &qp->qp_num);
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask) {
    return STATUS(MODIFY_QP, qp, attr, mask, &qp->state);
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init) {
    return STATUS(QUERY_QP, qp, attr, init, &qp->state);
}

int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t flags) { return 0; }
int ibv_destroy_qp(struct ibv_qp *qp) { return destroy_acknowledged(qp, &qp->events_completed); }

// Addresses

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr) {
    struct ibv_ah *ah = NEW(struct ibv_ah, .context = pd->context, .pd = pd);
    return CREATE(CREATE_AH, ah, pd, attr);
}

int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port, struct ibv_wc *wc, struct ibv_grh *grh,
                        struct ibv_ah_attr *attr) {
    return MINUS_ONE(INIT_AH_FROM_WC, port, wc, grh, attr);
}

struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh, uint8_t port) {
    struct ibv_ah_attr attr;
    return ibv_init_ah_from_wc(pd->context, port, wc, grh, &attr) ? NULL : ibv_create_ah(pd, &attr);
}

int ibv_destroy_ah(struct ibv_ah *ah) { return destroy(ah); }

int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid) {
    return STATUS(MULTICAST, qp, gid, true);
}

int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid) {
    return STATUS(MULTICAST, qp, gid, false);
}
