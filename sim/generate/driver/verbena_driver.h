/* A driver for the Verbena HCA, in freestanding C99. verbena_example.c shows it in use.
 *
 * It allocates nothing and has no globals. Each object is a struct of yours, which must stay in place from the
 * call that makes it to the one that destroys it. Its members are the driver's; read only those that have a comment.
 * A config is not needed after its call, and a member that you leave out of one is 0.
 *
 * A function that returns int gives a negative `enum verbena_error` if it fails, and else 0 unless it says more.
 *
 * There are no locks. Posting, polling and arming may overlap if they concern different CQs, and reading events and
 * counters may overlap those. Any other call must run alone.
 */
#ifndef VERBENA_DRIVER_H
#define VERBENA_DRIVER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "verbena_hca.h"

#ifdef __cplusplus
extern "C" {
#endif

enum verbena_error {
    VERBENA_OK = 0,
    VERBENA_ERR_NO_DEVICE = -1,    /* The registers do not answer as an HCA's do. */
    VERBENA_ERR_VERSION = -2,      /* The register map is not the version in verbena_hca.h. */
    VERBENA_ERR_BUILD = -3,        /* The HCA was generated with other parameters than verbena_hca.h. */
    VERBENA_ERR_TIMEOUT = -4,      /* The HCA is still busy. The command may yet take effect, so keep its memory. */
    VERBENA_ERR_ARGUMENT = -5,     /* A value is missing or out of range, or the object has been destroyed. */
    VERBENA_ERR_ALIGNMENT = -6,    /* A bus address is not aligned. */
    VERBENA_ERR_SIZE = -7,         /* Memory is too small, or is not a size that a ring can have. */
    VERBENA_ERR_IN_USE = -8,       /* The number is taken, or the CQ still has QPs. */
    VERBENA_ERR_STATE = -9,        /* The QP's state does not allow it. */
    VERBENA_ERR_FULL = -10,        /* The ring has no room until more completions have been polled. */
    VERBENA_ERR_UNSUPPORTED = -11, /* This build, or this type of QP, lacks it. */
    VERBENA_ERR_REFUSED = -12,     /* The HCA did not accept a command's arguments. */
    VERBENA_ERR_LINK_DOWN = -13,   /* The InfiniBand link has not come up. */
    VERBENA_ERR_CORRUPT = -14      /* A completion is for work that is not outstanding. */
};

/* Such as "VERBENA_ERR_FULL". Never NULL. */
const char *verbena_error_name(int error);

/* ---- What you supply ---- */

struct verbena_platform {
    void *user; /* The first argument of each function. */

    /* One access of 32 bits to the register at a byte offset. Accesses must reach the HCA in order. */
    uint32_t (*read)(void *user, uint32_t offset);
    void (*write)(void *user, uint32_t offset, uint32_t value);

    /* Each is a full barrier for memory and registers. If DMA does not see the CPU's cache, the first also
     * writes these bytes back from it, and the second discards them from it. */
    void (*to_device)(void *user, void *memory, size_t bytes);
    void (*from_device)(void *user, void *memory, size_t bytes);

    uint32_t patience; /* How many times to read a busy STATUS before giving up. 0 means a million. */
};

/* Memory that the HCA can reach, and that is contiguous on its bus. */
struct verbena_memory {
    void *cpu;
    uint64_t bus;
    size_t bytes;
};

/* A ring has a power of two of entries, from 16 to 32,768, and its bus address is a multiple of 4,096. */
#define VERBENA_WORK_RING_BYTES(entries) ((size_t)(entries) * VERBENA_SLOT_BYTES)
#define VERBENA_CQ_RING_BYTES(entries) ((size_t)(entries) * VERBENA_CQE_BYTES)

/* Enough for a region of `length` bytes, wherever it starts. The bus address is a multiple of 64. */
#define VERBENA_PAGE_LIST_BYTES(length) ((size_t)(((length) / 4096 + 9) / 8) * VERBENA_PAGE_LINE_BYTES)

/* ---- The HCA and its port ---- */

struct verbena_hca {
    struct verbena_platform platform;
    struct verbena_region *regions[VERBENA_PARAM_REGIONS];
    struct verbena_cq *cqs[VERBENA_PARAM_CQS];
    struct verbena_qp *qps[VERBENA_PARAM_QPS];
};

/* Checks that the HCA is the one that verbena_hca.h describes, and waits for it to come out of reset. It does not
 * reset the HCA, so whatever an earlier program made must have been destroyed. */
int verbena_open(struct verbena_hca *hca, const struct verbena_platform *platform);

/* These give a counter, which wraps at 2^32, or an error. The second takes an `enum verbena_link_counter`, or on
 * InfiniBand an `enum verbena_port_counter`. */
int64_t verbena_read_counter(struct verbena_hca *hca, enum verbena_counter counter);
int64_t verbena_read_port_counter(struct verbena_hca *hca, unsigned counter);

#if VERBENA_PARAM_INFINIBAND

/* Gives the port its LID and makes it Active, as a subnet manager would. After LINK_DOWN, try again later. */
int verbena_activate(struct verbena_hca *hca, uint16_t lid);

#else

/* An IPv6 address in network order, or what verbena_ipv4 gives. */
struct verbena_gid {
    uint8_t bytes[16];
};

struct verbena_gid verbena_ipv4(uint8_t a, uint8_t b, uint8_t c, uint8_t d);

/* 02:00:00:00:00:01 is 0x020000000001. */
int verbena_set_mac(struct verbena_hca *hca, uint64_t mac);

/* Gives the port a RoCE v2 address, as entry `index` of VERBENA_PARAM_GIDS. A `vlan` of 0 means no tag. */
int verbena_set_gid(struct verbena_hca *hca, unsigned index, struct verbena_gid gid, unsigned vlan);

/* Makes one priority send and obey PFC pauses, in a lane of its own if the build has two, and the others lossy.
 * `headroom` is the bytes that may still arrive once the port decides to pause. Call it before connecting QPs. */
int verbena_set_lossless(struct verbena_hca *hca, unsigned priority, uint32_t headroom);

#endif

/* ---- Regions ---- */

struct verbena_region_config {
    uint32_t key;     /* Both L_Key and R_Key. No two regions' may be equal modulo VERBENA_PARAM_REGIONS. */
    uint16_t pd;      /* Only QPs of the same protection domain can use it. */
    unsigned access;  /* Flags of `enum verbena_access`. */
    uint64_t address; /* What requests call its first byte. It has the same place in its page as on the bus. */
    uint64_t length;
    bool huge; /* Its pages have 2 MiB, not 4 KiB. */

    /* Either the bus address of each of its pages or, if `pages` is NULL, that of its first byte. */
    const uint64_t *pages;
    size_t page_count;
    uint64_t bus;

    struct verbena_memory page_list; /* The driver fills it. */
};

struct verbena_region {
    struct verbena_hca *hca;
    uint32_t key; /* As configured. */
};

int verbena_register(struct verbena_hca *hca, struct verbena_region *region,
                     const struct verbena_region_config *config);

/* Once this or any other destruction has succeeded, the HCA has finished with the memory. */
int verbena_deregister(struct verbena_region *region);

/* ---- Completion queues ---- */

struct verbena_cq {
    struct verbena_hca *hca;
    uint32_t number; /* As given. */
    uint32_t entries, users;
    uint8_t *ring;
    uint64_t taken;
};

struct verbena_completion {
    struct verbena_qp *qp;
    bool receive;   /* It is for the receive ring, not the send ring. */
    uint32_t index; /* How many requests were posted to that ring before this one, which have all finished. */
    enum verbena_wc_status status;

    /* These count only on success. */
    enum verbena_wc_opcode opcode;
    uint32_t length;
    bool has_immediate;
    uint32_t immediate;
};

/* `number` is below VERBENA_PARAM_CQS. A CQ that overflows fails its QPs, so give it as many entries as all their
 * rings have. */
int verbena_create_cq(struct verbena_hca *hca, struct verbena_cq *cq, uint32_t number, struct verbena_memory ring);
int verbena_destroy_cq(struct verbena_cq *cq);

/* Takes up to `most` completions without waiting, and returns how many. */
int verbena_poll(struct verbena_cq *cq, struct verbena_completion *completions, int most);

/* Asks for one event when the CQ has a completion that has not been polled, which may be at once. */
int verbena_arm(struct verbena_cq *cq, bool solicited_only);

/* ---- Queue pairs ---- */

struct verbena_qp_config {
    uint32_t number;     /* From 2 to 0xfffffe. No two QPs' may be equal modulo VERBENA_PARAM_QPS. */
    bool unreliable;     /* UC, not RC. */
    uint16_t pd;         /* Its protection domain. */
    unsigned access;     /* What the peer may do, as flags of `enum verbena_access`. */
    struct verbena_cq *send_cq, *receive_cq;
    struct verbena_memory send_ring, receive_ring; /* Leave out one that you will not post to. */
    struct verbena_memory reply_ring; /* VERBENA_REPLY_RING_BYTES, if `access` allows READs or atomics. */
};

struct verbena_work_ring {
    uint32_t entries;  /* Its size. */
    uint32_t posted;   /* The index that the next request will have. */
    uint32_t finished; /* The index of the oldest that still has its entry. */
    uint8_t *slots;
    struct verbena_cq *cq;
    uint64_t first_completion;
};

struct verbena_qp {
    struct verbena_hca *hca;
    uint32_t number;                          /* As configured. */
    struct verbena_work_ring sends, receives; /* How far each has come. */
    bool unreliable, may_send;
    uint8_t record[VERBENA_QP_BYTES];
};

/* Start from verbena_default_connection(), whose values are in brackets. */
struct verbena_connection {
    uint32_t peer_qp;
#if VERBENA_PARAM_INFINIBAND
    uint16_t peer_lid;
    uint8_t sl; /* [0] */
#else
    struct verbena_gid peer_gid;
    uint64_t peer_mac;     /* The next hop's. The port's own means loopback. */
    uint8_t gid_index;     /* [0] The port's address to send from, of the same IP version. */
    uint8_t traffic_class; /* [0] The DSCP times 4, plus the ECN. Its top three bits are the priority. */
    uint8_t hop_limit;     /* [64] */
#endif
    uint32_t send_psn, receive_psn; /* [0] Each must be the peer's other one. */
    uint16_t mtu;                   /* [1024] A power of two from 256 to 4,096, the same as the peer's. */
    uint16_t pkey;                  /* [0xffff] */
    uint8_t reads_out, reads_in;    /* [16] READs and atomics that each end may have outstanding, up to 64. */
    uint8_t timeout;                /* [14] An ACK may take 4.096 us times 2^timeout. 0 means for ever. */
    uint8_t retries;                /* [7] Up to 7. */
    uint8_t rnr_timer;              /* [12] The code of the peer's wait when it finds no receive: 0.64 ms. */
    uint8_t rnr_retries;            /* [7] Up to 6, or 7 for no limit. */
};

struct verbena_connection verbena_default_connection(void);

/* From RESET to INIT, where it takes receives. */
int verbena_create_qp(struct verbena_hca *hca, struct verbena_qp *qp, const struct verbena_qp_config *config);

/* From INIT through RTR to RTS, where it also takes sends. */
int verbena_connect(struct verbena_qp *qp, const struct verbena_connection *connection);

/* To ERR, where all its work completes with WR_FLUSH_ERR. A request that fails does the same. */
int verbena_flush(struct verbena_qp *qp);

/* To RESET, from any state. Its completions that have not been polled never will be. */
int verbena_destroy_qp(struct verbena_qp *qp);

/* Returns its `enum verbena_qp_state`. Unless `cause` is NULL, it also tells why the QP has failed. */
int verbena_query(struct verbena_qp *qp, enum verbena_cause *cause);

/* ---- Work requests ---- */

/* Some bytes of a region. */
struct verbena_buffer {
    uint64_t address;
    uint32_t length;
    uint32_t key;
};

struct verbena_send {
    enum verbena_wr_opcode opcode; /* Any but the two that invalidate. UC has only SEND and WRITE. */
    struct verbena_buffer local;   /* For an atomic, the 8 bytes that get the old value, little-endian. */
    uint64_t remote_address;
    uint32_t remote_key;
    uint32_t immediate;
    uint64_t swap_or_add, compare; /* For atomics. */
    bool unsignaled; /* No completion on success. Its entry is free once a later request's has been polled. */
    bool solicited;  /* Wake a peer that is armed for solicited completions only. */
    bool fence;      /* Wait for all earlier READs and atomics. */
};

/* Each posts all `count` requests with one doorbell, or none. */
int verbena_post_send(struct verbena_qp *qp, const struct verbena_send *sends, size_t count);
int verbena_post_receive(struct verbena_qp *qp, const struct verbena_buffer *buffers, size_t count);

/* ---- Events ---- */

struct verbena_event {
    enum verbena_event_kind kind;
    struct verbena_cq *cq;    /* For COMPLETION. NULL if it has been destroyed since. */
    struct verbena_qp *qp;    /* For QP_FAILED and ESTABLISHED, likewise. */
    enum verbena_cause cause; /* For QP_FAILED. */
};

/* Takes the oldest event and returns 1, or returns 0 if there is none. `irq` is high until then. */
int verbena_next_event(struct verbena_hca *hca, struct verbena_event *event);

#ifdef __cplusplus
}
#endif

#endif
